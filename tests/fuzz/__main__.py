"""Fuzz a parser with atheris: python -m tests.fuzz TARGET CORPUS_FOLDER -max_total_time=600"""

import sys
import tempfile
from pathlib import Path

import atheris

# The fastText reader imports gensim late, which would count as one very slow input.
import gensim  # noqa: F401

with atheris.instrument_imports(include=["tonari_sources", "tonari_builder", "tonari"]):
    from tests.fuzz import targets


def main():
    target, corpus, *flags = sys.argv[1:]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(targets.seeds(target)):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    limits = ["-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}-"]
    with tempfile.TemporaryDirectory() as folder:
        atheris.Setup(
            [sys.argv[0], corpus, *limits, *flags],
            lambda data: targets.run(target, data, Path(folder)),
        )
        atheris.Fuzz()


main()
