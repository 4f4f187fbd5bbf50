"""Indexes with a flipped bit, or a truncated, missing or swapped file."""

from collections import Counter
from functools import partial

from tests.faults.indexes import with_everything
from tonari import TonariError
from tonari_index import Index
from tonari_index.format.manifest import CENTROIDS
from tonari_index.index import verify


def _flipped(data, _, rng):
    # Half the flips fall in a file's head, where a parser would be misled.
    at = rng.randrange(min(len(data), rng.choice([128, len(data)])))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


def _truncated(data, _, rng):
    return data[: rng.choice([0, len(data) - 1, rng.randrange(len(data))])]


def _swapped(data, originals, rng):
    return rng.choice([it for it in originals if it != data])


DAMAGE = {"flipped": _flipped, "truncated": _truncated, "swapped": _swapped, "missing": None}


def _refusal(check, path):
    try:
        check(path)
    except TonariError as error:
        return str(error)
    return "It was accepted."


def run(folder, rng, full):
    path = with_everything(folder)
    answer = Index.open(path).most_similar("k1", exclude="k2", topn=30)
    files = [path / "CURRENT", *sorted(path.glob("versions/*/*"))]
    originals = {file: file.read_bytes() for file in files}
    done = Counter()
    for turn in range(1_000 if full else 2 * len(DAMAGE) * len(files)):
        file, kind = files[turn // len(DAMAGE) % len(files)], list(DAMAGE)[turn % len(DAMAGE)]
        file.unlink()
        if damage := DAMAGE[kind]:
            file.write_bytes(damage(originals[file], originals.values(), rng))
        # The kernel has no use for these, and so does not open them.
        engine = "faiss" if file.name == CENTROIDS else "kernel"
        for check in (verify, partial(Index.open, engine=engine)):
            message = _refusal(check, path)
            assert str(file) in message, f"{file.name} was {kind}. {message}"
        file.write_bytes(originals[file])
        done[kind] += 1
    assert Index.open(path).most_similar("k1", exclude="k2", topn=30) == answer
    yield f"{done.total():,} damaged indexes, over {len(files)} files: {dict(done)}"
    yield "each was refused, with its file's name, by verify and by loading"
