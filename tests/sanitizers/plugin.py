"""Makes pytest run on the sanitized kernel, with every stored array where it is watched."""

import os
from pathlib import Path

from tonari_index.format.files import Files
from tonari_index.native import kernel

kernel.NATIVE = Path(os.environ["SANITIZED_KERNEL"])
kernel.SIMD_LEVEL = int(os.environ["SANITIZED_LEVEL"])
kernel.use(kernel.SIMD_LEVEL)

# A mapped file has no guard at its end, so a read past it would go unseen.
_mapped = Files.array
Files.array = lambda files, name: _mapped(files, name).copy()

# Servers and commands that the tests start run the ordinary kernel.
del os.environ["LD_PRELOAD"]
