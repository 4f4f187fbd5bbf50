"""Compiles the search kernel into the wheel, with the C compiler that the ziglang wheel brings."""

import platform
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = Path(__file__).parent / "index" / "tonari_index" / "native"

# One library for each level that cpu.c can report, so that a wheel runs on any machine of its kind.
X86_LEVELS = ["x86_64_v2", "x86_64_v3", "x86_64_v4-prefer_256_bit"]
PROCESSORS = {"x86_64": X86_LEVELS, "aarch64": ["baseline"], "arm64": ["baseline"]}

# Fused multiply-adds would make scores differ between processors.
FLAGS = ["-O3", "-shared", "-fPIC", "-s", "-ffp-contract=off", "-fno-math-errno", "-Wall"]
# Wide vectors pass only between inlined functions, so no calling convention applies to them.
FLAGS += ["-Wno-psabi", "-fvisibility=hidden"]
if sys.platform == "darwin":
    # Python's functions are found in the running interpreter, as they are by default on Linux.
    FLAGS += ["-undefined", "dynamic_lookup"]


def compile_kernel() -> list[Path]:
    machine = platform.machine()
    if machine not in PROCESSORS or sys.platform not in ("linux", "darwin"):
        raise SystemExit(
            f"Tonari runs on Linux and macOS, on x86-64 and ARM64, not on {sys.platform} "
            f"{machine}. The client alone runs anywhere: pip install ./client"
        )
    libraries = []
    for level, processor in enumerate(PROCESSORS[machine]):
        library = NATIVE / f"kernel{level}.so"
        # A running process may have the old file mapped, so it is replaced, never rewritten.
        fresh = library.with_name(f"new-{library.name}")
        compiler = [sys.executable, "-m", "ziglang", "cc", f"-mcpu={processor}", *FLAGS]
        subprocess.run([*compiler, "-o", fresh, *sorted(NATIVE.rglob("*.c"))], check=True)
        libraries.append(fresh.replace(library))
    return libraries


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["artifacts"] += [f"/{path.relative_to(self.root)}" for path in compile_kernel()]
        build_data["pure_python"] = False
        system = sysconfig.get_platform().replace("universal2", platform.machine())
        build_data["tag"] = "py3-none-" + re.sub("[-.]", "_", system)


if __name__ == "__main__":
    compile_kernel()
