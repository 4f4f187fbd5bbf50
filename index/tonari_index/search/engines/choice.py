"""Opening the engine that was asked for, or the one that can run."""

import warnings

from tonari.errors import SettingsError, quote
from tonari_index.format.files import Files
from tonari_index.format.manifest import StopRule
from tonari_index.search.engines.faiss_engine import FaissEngine
from tonari_index.search.engines.faiss_lists import FaissLists, UnknownLayoutError
from tonari_index.search.engines.kernel_engine import KernelEngine, KernelLists
from tonari_index.search.engines.packed_lists import PackedLists, pack
from tonari_index.search.vectors import Vectors

ENGINES = (KernelEngine.name, FaissEngine.name)


def check_engine(name: object) -> None:
    if name not in ENGINES:
        raise SettingsError(f'engine is "kernel" or "faiss", not {quote(name)}.')


def open_engine(
    name: str, files: Files, vectors: Vectors, rule: StopRule, target: float
) -> KernelEngine | FaissEngine:
    if name == KernelEngine.name:
        try:
            packed = PackedLists.read(files) or pack(FaissLists(files))
            return KernelEngine(KernelLists(packed, files, vectors), target, rule)
        except UnknownLayoutError as error:
            warnings.warn(
                f"{error} Searching through FAISS's own API instead, which is slower. Upgrade "
                f'Tonari, or choose engine="faiss" (--engine faiss) to silence this.',
                RuntimeWarning,
                stacklevel=1,
            )
    return FaissEngine(FaissLists(files), vectors, target, rule)
