"""How many cores a build uses, on a machine of 64 whose cgroups are the test's own files."""

import os
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits
from typer.testing import CliRunner

import tonari_builder
from tonari_cli.main import app
from tonari_cluster.cores import core_count

V2 = "30 24 0:26 {} {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "33 25 0:29 {} {}/v1 rw,nosuid - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "34 25 0:30 {} {}/cpuset rw - cgroup cgroup rw,cpuset"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 50_000}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def confine(groups, mounts, root, files):
        mounted = "\n".join(it.format(root, tmp_path) for it in mounts)
        for name, text in (files | {"cgroup": groups, "mountinfo": mounted}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    def read_text(path, *arguments, read=Path.read_text, **options):
        own = tmp_path / path.name if path.parent == Path("/proc/self") else path
        return read(own, *arguments, **options)

    monkeypatch.setattr(Path, "read_text", read_text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    return confine


@pytest.mark.parametrize(
    ("groups", "mounts", "root", "files", "cores"),
    [
        ("0::/", [V2], "/", {"v2/cpu.max": "250000 100000"}, 3),
        ("0::/", [V2], "/", {"v2/cpu.max": "10000 100000"}, 1),
        ("0::/", [V2], "/", {"v2/cpu.max": "max 100000"}, 64),
        ("0::/", [V2], "/", {"v2/cpu.max": "9000000 100000"}, 64),
        ("0::/a/b", [V2], "/", {"v2/a/cpu.max": "4000 1000", "v2/a/b/cpu.max": "8000 1000"}, 4),
        ("0::/a/b", [V2], "/", {"v2/c/cpu.max": "4000 1000"}, 64),
        ("4:cpu,cpuacct:/docker/a", [V1], "/docker/a", v1("v1", 100_000), 2),
        ("4:cpu,cpuacct:/a", [V1], "/", v1("v1/a", -1), 64),
        ("5:cpuset:/b\n4:cpu,cpuacct:/a\n0::/b", [V2, CPUSET, V1], "/", v1("v1/a", 250_000), 5),
    ],
)
def test_a_quota_counts(confine, groups, mounts, root, files, cores):
    confine(groups, mounts, root, files)
    assert core_count() == cores


def test_a_system_without_cgroups_has_all_its_cores(confine):
    assert core_count() == 64


@pytest.mark.parametrize(("before", "during"), [(8, 3), (2, 2)])
def test_a_build_holds_its_libraries_to_the_quota(confine, tmp_path, monkeypatch, before, during):
    def most_threads():
        return max(it["num_threads"] for it in threadpool_info())

    def build(build=tonari_builder.build, **options):
        return build(**options | {"progress": lambda *_: seen.add(most_threads())})

    confine("0::/", [V2], "/", {"v2/cpu.max": "300000 100000"})
    np.save(tmp_path / "v.npy", np.eye(3))
    (tmp_path / "keys").write_text("a\nb\nc\n")
    monkeypatch.setattr(tonari_builder, "build", build)
    monkeypatch.chdir(tmp_path)
    seen = set()
    with threadpool_limits(before):
        done = CliRunner().invoke(app, ["build", "v.npy", "index", "--keys", "keys"])
        assert (done.exit_code, seen, most_threads()) == (0, {during}, before)
