"""Measure a sharded build's time and memory, on two one-core Dask workers and then on one.

    python -m benchmarks.synthetic ja.npy 5000000 parts --parts 16
    python -m benchmarks.shards_building parts

Needs Linux and two cores. The scheduler and `tonari build` share those cores with the workers.
"""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness import probes
from harness.dask_cluster import Cluster
from harness.programs import TONARI
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_index.index import verify

MAX_MEGABYTES, MIN_SPEED_UP = 1_500, 1.6
QUERIES = 500


def _build(parts, path, shards, scheduler):
    """Return the build's seconds, and its peak memory in MB."""
    command = [*TONARI, "build", parts, path, "--shards", str(shards), "--scheduler", scheduler]
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            # Not getrusage, which would count this process's own memory from before the exec.
            with suppress(OSError, TypeError):
                peak = probes.megabytes(process.pid, "VmHWM")
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("The build failed.")
    return time.monotonic() - start, peak


def _describe(path):
    version = verify(path).version
    manifest = Directory(path).manifest(version)
    approximate = sum(bool(it.stop_rule) for it in manifest.shards)
    print(
        f"  {manifest.count:,} x {manifest.dimensions} in {len(manifest.shards)} shards, "
        f"{approximate} approximate; lowest recall {min(manifest.recall.values(), default=1):.3f}"
    )
    sizes = {name: it["size"] / manifest.count for name, it in manifest.files.items()}
    codes = sum(size for name, size in sizes.items() if name.endswith(".faiss"))
    print(f"  bytes a row: {sum(sizes.values()):.0f}, of which {codes:.0f} in the FAISS index")
    index = Index.open(path)
    keys, start = index.list_keys(0, QUERIES), time.thread_time()
    for key in keys:
        index.most_similar(key)
    each = 1e3 * (time.thread_time() - start) / len(keys) / len(manifest.shards)
    print(f"  a one-key query, in process: {each:.2f} ms a shard")


def measure(parts, shards, cores, scratch):
    print(f"{len(cores)} workers:", flush=True)
    with Cluster() as cluster, tempfile.TemporaryDirectory(dir=scratch) as folder:
        cluster.add_workers(*(["taskset", "-c", str(core)] for core in cores))
        seconds, peak = _build(parts, Path(folder), shards, cluster.address)
        peaks = {
            "a worker": max(probes.megabytes(it.pid, "VmHWM") for it in cluster.workers.values()),
            "the scheduler": probes.megabytes(cluster.scheduler.pid, "VmHWM"),
            "tonari build": peak,
        }
        _describe(Path(folder))
    listed = ", ".join(f"{name} {it:,.0f}" for name, it in peaks.items())
    print(f"  {seconds:.0f} s; peak resident MB: {listed} (target {MAX_MEGABYTES:,})", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", type=Path, help="a folder of Parquet parts")
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--scratch", type=Path, help="a folder with room for twice the vectors")
    given, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("this needs two cores")
    two, one = (measure(given.parts, given.shards, cores[:it], given.scratch) for it in (2, 1))
    print(f"Two workers are {one / two:.2f}x as fast as one (target {MIN_SPEED_UP}).")


if __name__ == "__main__":
    main()
