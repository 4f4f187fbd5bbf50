"""The kernel's tests under the address and undefined-behaviour sanitizers, on x86-64 Linux.

    python -m tests.sanitizers

It needs clang and its runtimes. It first plants faults in a copy, to show that it would see them.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tonari_index.native import kernel

PROCESSORS = ["x86-64-v2", "x86-64-v3", "x86-64-v4"][: kernel.SIMD_LEVEL + 1]
FLAGS = [
    *("-O1", "-g", "-shared", "-fPIC", "-ffp-contract=off", "-fno-math-errno", "-Wno-psabi"),
    *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-shared-libasan"),
]
MAX_SECONDS = 600
IN_PROCESS = "not Client and not router and not faiss"
STORED = "tests/releases/test_stored_indexes.py"
SUITES = [
    f"tests/index/search/test_{it}.py"
    for it in ("properties", "behaviour", "true_pages", "binding", "browsing")
]
SUITES += [
    "tests/index/search/test_long_postings.py::"
    "test_pages_are_the_oracles_as_built_with_changes_sealed_and_merged[1]"
]
LIVE = "tests/index/changes/test_machine.py::test_an_index_with_lists"
# The builds differ in how they read codes, vectors and postings, so each of them runs these.
OF_EVERY_BUILD = [
    *(f"tests/index/search/test_{it}.py" for it in ("odd_sizes", "bounds")),
    "tests/index/changes/test_writes.py::test_the_tail_is_scanned_whole",
    "tests/index/euclidean/test_pages.py::test_clusters_far_apart_at_any_scale",
    STORED,
]

# Neither changes any answer.
FAULTS = {
    "heap-buffer-overflow": "volatile float past = vectors->values[vectors->rows * vectors->dim];",
    "signed integer overflow": "volatile int32_t most = INT32_MAX; most += vectors->dim;",
}


def compile_kernel(source, folder, level):
    output = ["-o", folder / f"kernel{level}.so"]
    command = ["clang", f"-march={PROCESSORS[level]}", *FLAGS, *output, *source.rglob("*.c")]
    subprocess.run(command, check=True)


def run_tests(folder, level, tests):
    asked = ["clang", "-print-file-name=libclang_rt.asan-x86_64.so"]
    variables = {
        "LD_PRELOAD": subprocess.check_output(asked, text=True).strip(),
        # Python frees little at exit, and its own allocator would hide small buffers.
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
        "SANITIZED_KERNEL": str(folder),
        "SANITIZED_LEVEL": str(level),
    }
    # A report goes straight to the descriptor and ends the process, so pytest must not hold it.
    options = ["-q", "--capture=sys", "-p", "tests.sanitizers.plugin", "-k", IN_PROCESS]
    command = [sys.executable, "-m", "pytest", *options, *tests]
    # A crash leaves the tests' servers running, and they would hold a pipe open for ever.
    with tempfile.TemporaryFile("w+") as output:
        merged = {"stdout": output, "stderr": output, "process_group": 0}
        process = subprocess.Popen(command, env=os.environ | variables, **merged)
        try:
            status = process.wait(MAX_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return subprocess.CompletedProcess(command, status, output.read())


def check_that_it_sees(report, fault, folder):
    copy = shutil.copytree(kernel.NATIVE, Path(tempfile.mkdtemp(dir=folder), "native"))
    source = copy / "scoring" / "scores.c"
    source.write_text(re.sub(r"void score_rows\([^{]*\{", rf"\g<0>{fault}", source.read_text()))
    compile_kernel(copy, copy, kernel.SIMD_LEVEL)
    done = run_tests(copy, kernel.SIMD_LEVEL, [STORED])
    if not (done.returncode and report in done.stdout):
        sys.exit(f"{done.stdout}\nA planted {report} went unseen.")
    print(f"A planted {report} fails the run.", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        folder = Path(name)
        list(pool.map(check_that_it_sees, FAULTS, FAULTS.values(), [folder] * len(FAULTS)))
        levels = range(len(PROCESSORS))
        list(pool.map(lambda level: compile_kernel(kernel.NATIVE, folder, level), levels))
        runs = [(kernel.SIMD_LEVEL, half) for half in (SUITES[::2], [*SUITES[1::2], LIVE])]
        runs += [(level, OF_EVERY_BUILD) for level in levels]
        outcomes = list(pool.map(lambda it: run_tests(folder, *it), runs))
    for (level, _), done in zip(runs, outcomes, strict=True):
        said = done.stdout if done.returncode else done.stdout.splitlines()[-1]
        print(f"{PROCESSORS[level]}: {said}")
    sys.exit(any(done.returncode for done in outcomes))


if __name__ == "__main__":
    main()
