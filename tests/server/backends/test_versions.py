"""Publishing, rolling back and pruning, with and without a server that follows."""

import json
import os
import signal

import pytest

from harness import probes
from harness.programs import Server, refusal, tonari, wait_for
from tests.samples import clustered, names
from tonari import Client, DamagedIndexError, NewerFormatError, UnknownVersionError
from tonari_builder import BuildError, build
from tonari_builder.publish import publish, staging
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.format.directory import Directory


def rebuild(path, seed, **options):
    return build(clustered(100, 8, seed), path, keys=names(100), **options).version


def damage(path, version):
    file = path / "versions" / version / "vectors.npy"
    whole = file.read_bytes()
    file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    return lambda: file.write_bytes(whole)


def while_stopped(server, change):
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        return change()
    finally:
        os.kill(server.process.pid, signal.SIGCONT)


def test_a_server_follows_its_directory(index):
    first, answer = Index.open(index).info().version, Index.open(index).most_similar("k1")
    options = "--grace", 600, "--log-json", *probes.METRICS
    with Server(index, *options) as server, Client(server.address) as client:
        second = rebuild(index, 1, keep=1)
        wait_for(lambda: client.info().version == second)
        assert not (index / "versions" / first).exists()
        assert client.most_similar("k1", version=first) == answer != client.most_similar("k1")

        # Another worker could have answered from the one that this one never saw.
        missed, last = while_stopped(server, lambda: [rebuild(index, 2), rebuild(index, 3)])
        assert client.most_similar("k1", version=missed).version == missed
        wait_for(lambda: client.info().version == last)

        repair = while_stopped(server, lambda: damage(index, rebuild(index, 4)))
        wait_for(lambda: probes.metric(server, "tonari_swap_failures_total") == 1)
        assert client.most_similar("k1").version == last
        repair()
        wait_for(lambda: client.info().version != last)

        assert last in tonari("rollback", index).stdout
        wait_for(lambda: client.info().version == last)
        [error] = [it for it in map(json.loads, server.log.splitlines()) if it["level"] == "error"]
        assert f"stays at {last}" in error["message"]
        assert "vectors.npy is damaged" in error["message"]


def test_a_replaced_version_is_closed_after_its_grace(index):
    with Server(index, "--grace", 0.2) as server, Client(server.address) as client:
        old, new = client.most_similar("k1").version, rebuild(index, 1)
        wait_for(lambda: probes.mapped_versions(server.process.pid) == {new})
        with pytest.raises(UnknownVersionError, match=new):
            client.most_similar("k1", version=old)


def test_only_the_stated_number_of_versions_is_kept(index):
    versions = [rebuild(index, seed, keep=2) for seed in range(3)]
    assert sorted(it.name for it in (index / "versions").iterdir()) == versions[1:]
    assert rollback(index) == versions[1]
    with pytest.raises(BuildError, match="no earlier version"):
        rollback(index)


def test_a_rollback_does_not_wait_for_a_build_and_is_not_undone_by_it(index):
    first, second, rolled_back = Index.open(index).info().version, rebuild(index, 1), []

    def progress(stage, *_):
        if stage == "Publishing":
            rolled_back.append(rollback(index))

    with pytest.raises(BuildError, match="a rollback has changed"):
        rebuild(index, 2, progress=progress)
    assert rolled_back == Directory(index).history() == [first]
    third = rebuild(index, 2)
    assert Directory(index).history() == [third, first]
    assert not (index / "versions" / second).exists()


def test_a_rollback_refuses_a_damaged_version(index):
    first, second = Index.open(index).info().version, rebuild(index, 1)
    damage(index, first)
    with pytest.raises(DamagedIndexError, match=r"vectors\.npy is damaged.*published\. Build the"):
        rollback(index)
    assert "2-" in tonari("verify", index).stdout
    assert f"{first}/vectors.npy" in refusal("verify", index, "--version", first)
    assert Directory(index).history()[0] == second


def test_a_newer_format_says_to_upgrade(index, monkeypatch):
    directory = Directory(index)
    manifest = directory.manifest(directory.history()[0])
    with monkeypatch.context() as later:
        later.setattr("tonari_index.format.manifest.FORMAT_VERSION", 99)
        checksum = manifest.write(folder := directory.folder(directory.history()[0]))
    folder.rename(directory.folder(f"1-{checksum}"))
    (index / "CURRENT").write_text(f"1-{checksum}\n")
    with pytest.raises(NewerFormatError, match=r"Upgrade Tonari\.$"):
        Index.open(index)


def test_files_that_were_cut_short_unnoticed_are_not_published(index):
    directory = Directory(index)
    [version] = directory.history()
    manifest = directory.manifest(version)

    def publish_short_copy():
        with staging(directory) as folder:
            for name in manifest.files:
                data = (directory.folder(version) / name).read_bytes()
                (folder / name).write_bytes(data[:-8] if name == "keys.slots.npy" else data)
            publish(directory, folder, manifest, keep=3)

    with pytest.raises(BuildError, match=r"keys\.slots\.npy"):
        publish_short_copy()
    assert [it.name for it in (index / "versions").iterdir()] == directory.history() == [version]


@pytest.mark.parametrize("other", ["notes.txt", "CURRENT", "versions/mine"])
def test_a_folder_that_holds_something_else_is_refused(tmp_path, other):
    (tmp_path / other).parent.mkdir(exist_ok=True)
    (tmp_path / other).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(BuildError, match=other):
        rebuild(tmp_path, 0)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("left", [[], ["notes.txt"]])
def test_a_failed_first_build_removes_only_its_own_files(tmp_path, left):
    def interrupt(*_):
        for name in left:
            (tmp_path / "new" / name).touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rebuild(tmp_path / "new", 0, progress=interrupt)
    assert [it.name for it in tmp_path.rglob("*")] == (left and ["new", *left])


def test_everything_is_synced_before_the_pointer_moves(index, monkeypatch):
    old, synced, fsync = Directory(index).history(), {}, os.fsync

    def record(descriptor):
        moved = Directory(index).history() != old
        synced.setdefault(os.fstat(descriptor).st_ino, moved)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    folder = index / "versions" / rebuild(index, 1)
    for path in (*folder.iterdir(), folder, folder.parent, index / "CURRENT"):
        assert synced[path.stat().st_ino] is False, path
    assert synced[index.stat().st_ino] is True
