"""`tonari demo`: the main job from end to end, on text that gensim ships."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import environ
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

from tonari import Client, TonariError
from tonari.query import with_flag
from tonari_cli.output.printing import print_table, remark

WORDS = ["police", "fire"]
TOPN, EXCLUDED, COMMON = 5, 3, 100


def demo(
    console: bool = with_flag(False, "Keep the server up, and print its web console's address."),
) -> None:
    """Train a small model, build and serve its index, and ask it one question beside gensim."""
    from tonari_builder import build
    from tonari_sources.errors import require_gensim

    gensim = require_gensim("gensim", "The demo", "start with your own vectors: tonari build")
    remark("Training Word2Vec on the Lee news corpus that gensim ships...")
    model = _train(gensim)
    with tempfile.TemporaryDirectory() as folder:
        info = build(model, Path(folder, "demo"), live=console)
        remark(f"Built an index of {info.count:,} x {info.dimensions}. Starting a server...")
        with _server(Path(folder, "demo")) as (url, log), Client(url) as client:
            exclude = _ask(client, model)
            if console:
                client.replace_set("common-words", model.wv.index_to_key[:COMMON])
                query = urlencode({"like": WORDS, "exclude": exclude}, doseq=True)
                _stay(f"{url}/#explore?{query}", log)
    print(
        "\nNext, with your own model: tonari build MODEL indexes/mine && tonari serve indexes/mine"
    )


def _ask(client: Client, model: Any) -> list[str]:
    """Returns the keys that it excluded."""
    theirs = model.wv.most_similar(WORDS, topn=TOPN + EXCLUDED)
    exclude = [key for key, _ in theirs[:EXCLUDED]]
    print(f"\nclient.most_similar({WORDS}, topn={TOPN})\n")
    _compare(client.most_similar(WORDS, topn=TOPN), "gensim", theirs[:TOPN])
    print(f"\nclient.most_similar({WORDS}, topn={TOPN}, exclude={exclude})\n")
    without = client.most_similar(WORDS, topn=TOPN, exclude=exclude)
    _compare(without, f"gensim, after its first {EXCLUDED}", theirs[EXCLUDED:])
    return exclude


def _stay(address: str, log: IO[str]) -> None:
    # Either signal must stop the server too, and remove the index.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print(f"\nThe console is at {address}\nPress Ctrl-C to stop it.", flush=True)
        for line in log:
            remark(line.rstrip())
        raise TonariError("The demo's server has stopped.")


def _train(gensim: Any) -> Any:
    corpus = Path(gensim.__path__[0], "test", "test_data", "lee_background.cor")
    articles = list(map(gensim.utils.simple_preprocess, corpus.read_text("utf-8").splitlines()))
    return gensim.models.Word2Vec(
        articles, vector_size=50, min_count=3, epochs=30, workers=1, seed=1
    )


@contextmanager
def _server(index: Path) -> Iterator[tuple[str, IO[str]]]:
    """Runs a server, and yields its URL and the rest of its log."""
    ports = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
    command = [sys.executable, "-P", "-m", "tonari_cli", "serve", str(index), *ports]
    # The user's own settings, such as tokens, are not meant for this server.
    variables = {name: it for name, it in environ.items() if not name.startswith("TONARI_")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            assert server.stderr
            said = url = ""
            for said in server.stderr:
                if "HTTP at" in said:
                    url = said.split()[-1]
                if "Serving" in said:
                    yield url, server.stderr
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
