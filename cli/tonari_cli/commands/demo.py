"""`tonari demo`: the main job from end to end, on text that gensim ships."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import environ
from pathlib import Path
from typing import Any

from tonari import Client, TonariError
from tonari_cli.output.printing import print_table, remark

WORDS = ["police", "fire"]
TOPN, EXCLUDED = 5, 3


def demo() -> None:
    """Train a small model, build and serve its index, and ask it one question beside gensim."""
    from tonari_builder import build
    from tonari_builder.sources.reader import require_gensim

    gensim = require_gensim("gensim", "The demo", "start with your own vectors: tonari build")
    remark("Training Word2Vec on the Lee news corpus that gensim ships...")
    model = _train(gensim)
    theirs = model.wv.most_similar(WORDS, topn=TOPN + EXCLUDED)
    exclude = [key for key, _ in theirs[:EXCLUDED]]
    with tempfile.TemporaryDirectory() as folder:
        info = build(model, Path(folder, "demo"))
        remark(f"Built an index of {info.count:,} x {info.dimensions}. Starting a server...")
        with _server(Path(folder, "demo")) as address, Client(address) as client:
            plain = client.most_similar(WORDS, topn=TOPN)
            without = client.most_similar(WORDS, topn=TOPN, exclude=exclude)
    print(f"\nclient.most_similar({WORDS}, topn={TOPN})\n")
    _compare(plain, "gensim", theirs[:TOPN])
    print(f"\nclient.most_similar({WORDS}, topn={TOPN}, exclude={exclude})\n")
    _compare(without, f"gensim, after its first {EXCLUDED}", theirs[EXCLUDED:])
    print(
        "\nNext, with your own model: tonari build MODEL indexes/mine && tonari serve indexes/mine"
    )


def _train(gensim: Any) -> Any:
    corpus = Path(gensim.__path__[0], "test", "test_data", "lee_background.cor")
    articles = list(map(gensim.utils.simple_preprocess, corpus.read_text("utf-8").splitlines()))
    return gensim.models.Word2Vec(
        articles, vector_size=50, min_count=3, epochs=30, workers=1, seed=1
    )


@contextmanager
def _server(index: Path) -> Iterator[str]:
    command = [
        sys.executable,
        "-P",
        "-m",
        "tonari_cli",
        "serve",
        str(index),
        "--listen",
        "127.0.0.1:0",
    ]
    # The user's own settings, such as tokens, are not meant for this server.
    variables = {name: it for name, it in environ.items() if not name.startswith("TONARI_")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            said = ""
            for said in server.stderr or ():
                if "Serving" in said:
                    yield said.split()[-1]
                    return
            raise TonariError(f"The demo's server did not start. {said}")
        finally:
            server.terminate()
            server.communicate()


def _compare(ours: list[tuple[str, float]], title: str, theirs: list[tuple[str, float]]) -> None:
    rows = [
        ("", key, f"{score:.5f}", "", their_key, f"{their_score:.5f}")
        for (key, score), (their_key, their_score) in zip(ours, theirs, strict=True)
    ]
    print_table([("", "Tonari", "", "", title, ""), *rows])
