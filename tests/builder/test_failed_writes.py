"""Each write, sync, rename and link of a seal and of a merge is made to fail in turn."""

import builtins
import errno
import io
import os
import resource
import shutil
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest

from tests.builder.backups.contents import held_by
from tests.samples import build_uncalibrated, clustered, names
from tonari import TonariError
from tonari_builder import compact
from tonari_builder.live.compaction import seal
from tonari_index import Index
from tonari_index.format.directory import Directory

CALLS = ("mkdir", "link", "fsync", "rename", "replace")


class FailingDisk:
    """Lists the steps that change files, and fails one. `room` is how much of a file then fits."""

    def __init__(self, failing=None, room=None):
        self.steps, self.sizes, self._failing, self._room = [], {}, failing, room
        self._limits, self._open = resource.getrlimit(resource.RLIMIT_FSIZE), io.open

    @contextmanager
    def in_use(self):
        with ExitStack() as stack:
            stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, self._limits)
            for module in (builtins, io):
                stack.enter_context(mock.patch.object(module, "open", self._opened))
            for name in CALLS:
                stack.enter_context(mock.patch.object(os, name, self._counted(name)))
            yield self

    def _counted(self, name):
        # No machine crashes here, so a real sync would only take time.
        call = (lambda _: None) if name == "fsync" else getattr(os, name)

        def counted(*given, **options):
            if name != "mkdir" or not Path(given[0]).exists():
                self._step(name, given[0])
            return call(*given, **options)

        return counted

    def _opened(self, path, mode="r", *given, **options):
        if "w" in mode or "x" in mode:
            self._step("write", path)
        return self._open(path, mode, *given, **options)

    def _step(self, kind, path):
        for number, (earlier, file) in enumerate(self.steps if self._failing is None else ()):
            with suppress(OSError):
                if earlier == "write":
                    self.sizes[number] = max(self.sizes.get(number, 0), Path(file).stat().st_size)
        # The disk has room again at once, so only a write that is checked can stop the work.
        resource.setrlimit(resource.RLIMIT_FSIZE, self._limits)
        self.steps.append((kind, path))
        if len(self.steps) - 1 == self._failing:
            if self._room is None:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            # The kernel then refuses the write itself, whichever library makes it.
            resource.setrlimit(resource.RLIMIT_FSIZE, (self._room, self._limits[1]))


def prepared(path, work):
    """Makes an index with lists, a later segment and, for a seal, a tail of each kind of change."""
    build_uncalibrated(clustered(400, 8), path, keys=names(400), live=True)
    index = Index.open(path)
    for turn in range(2):
        seal(path)
        index.upsert([f"new{turn}", f"k{turn}"], clustered(2, 8, turn), [{"price": 9}] * 2)
        index.update_attributes(f"k{turn + 10}", {"price": turn})
        index.delete([f"k{turn + 20}"])
    if work is compact:
        seal(path)
    return path


def found_in(path):
    index = Index.open(path)
    return held_by(path), [key for key, _ in index.most_similar("new1", topn=20, exact=True)]


@pytest.mark.parametrize("work", [seal, compact])
def test_each_step_fails_in_turn(tmp_path, work):
    expected, path = found_in(original := prepared(tmp_path / "original", work)), tmp_path / "shop"
    shutil.copytree(original, path)
    with FailingDisk().in_use() as whole:
        work(path)
    kinds = Counter(kind for kind, _ in whole.steps)
    assert set(kinds) == {"write", *CALLS}
    seen = {Path(it).name for kind, it in whole.steps if kind in ("write", "link")}
    assert {it.name for it in path.glob("versions/**/*") if it.is_file()} <= seen
    cases = [(step, None) for step in range(len(whole.steps))]
    cases += [(step, room) for step, size in whole.sizes.items() for room in (0, size - 1) if size]
    refused = Counter()
    for step, room in cases:
        shutil.rmtree(path)
        shutil.copytree(original, path)
        try:
            with FailingDisk(step, room).in_use():
                work(path)
        except TonariError:
            refused[whole.steps[step][0]] += 1
        assert found_in(path) == expected, (whole.steps[step], room)
        with FailingDisk(-1).in_use():
            compact(path)
        assert found_in(path) == expected, (whole.steps[step], room)
        assert [it.name for it in path.glob("versions/*")] == Directory(path).history()
    # A link that fails is replaced by a copy, but no failed sync or rename may pass unseen.
    assert all(refused[it] == kinds[it] for it in ("fsync", "rename", "replace")), refused
    assert refused["write"] >= 2 * kinds["write"]
