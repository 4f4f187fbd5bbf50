"""Unpickle the arrays and containers of a saved model, without the classes that saved it.

Every other class becomes an inert stand-in. So a file loads whichever version of gensim or
NumPy wrote it, and even if it refers to its author's own callbacks.
"""

import pickle
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from tonari_sources.streams import open_bytes, refusing_damage

_SIGNATURE = re.compile(rb"\x80[\x02-\x05]|ccopy_?reg\n|\(dp\d\n|\}q\x00")
_DATA_TYPES = re.compile(
    r"numpy\.dtype|numpy\._core\.(multiarray\.scalar|numeric\._frombuffer)"
    r"|copy_?reg\._reconstructor|(builtins|__builtin__)\.(object|bytes|list|dict|tuple)"
)


class StandIn:
    """Keeps what a pickle gives an object: its attributes, or a state of another form."""

    state: Any = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)
        else:
            self.state = state

    # A pickle fills subclasses of dict and list through these. No vector is kept in one.
    def __setitem__(self, key: Any, value: Any) -> None: ...

    def extend(self, values: Any) -> None: ...

    def append(self, value: Any) -> None: ...


def is_pickle(head: bytes) -> bool:
    return _SIGNATURE.match(head) is not None


def find_global(module: str, name: str, load: Callable[[str, str], Any]) -> Any:
    """What a pickle gets for a name. Only the makers of plain data are real, and come by `load`."""
    module = module.replace("numpy.core", "numpy._core")
    if (module, name) == ("numpy._core.multiarray", "_reconstruct"):
        # Whatever class the array had: called with a path, a memmap would write over that file.
        return lambda *_: np.empty(0)
    if (module, name) == ("_codecs", "encode"):
        return lambda text, _: str.encode(text, "latin-1")
    if _DATA_TYPES.fullmatch(f"{module}.{name}"):
        return load(module, name)
    return type(name, (StandIn,), {})


def load(path: Path) -> Any:
    with open_bytes(path) as stream, unpickling(path):
        # Latin-1 is how arrays saved by Python 2 keep their bytes.
        return _Unpickler(stream, encoding="latin-1").load()


def unpickling(path: Path) -> AbstractContextManager[None]:
    # Damage to a pickle can surface as any exception.
    return refusing_damage(path, "a pickle", Exception)


class _Unpickler(pickle.Unpickler):
    """Loads plain data, and an inert stand-in for any other class."""

    def find_class(self, module: str, name: str) -> Any:
        return find_global(module, name, super().find_class)
