"""What a user is told about a source: errors, notes, and the words for both."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tonari.errors import TonariError

Note: TypeAlias = Callable[[str], None]
"""A function that is told, in a sentence, of something that the user should know about a file."""

EXAMPLES = 3


class BuildError(TonariError):
    """The index was not published. The previous version, if any, is as it was."""


class SourceError(BuildError, ValueError):
    """A source cannot be read as given. The message names the cause and the remedy."""


class EncodingError(SourceError):
    """A file does not decode. The message names `--encoding`, which a caller may correct."""


class NoColumnError(SourceError):
    """A table lacks a column. A caller that has an option to name it adds that to the message."""


@contextmanager
def naming_items_encoding() -> Iterator[None]:
    """`--encoding` would apply to the source too, and garble its keys."""
    try:
        yield
    except EncodingError as error:
        raise SourceError(str(error).replace("--encoding", "--items-encoding")) from error


@dataclass
class Tally:
    """Counts the keys that something happened to, and remembers the first few."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, keys: Sequence[str]) -> None:
        self.count += len(keys)
        self.examples += keys[: EXAMPLES - len(self.examples)]

    def notes(self, sentence: str) -> list[str]:
        """Puts the number of rows in place of the `{}` of `sentence`. No rows give no note."""
        if not self.count:
            return []
        more = ", ..." if self.count > len(self.examples) else "."
        examples = ", ".join(map(quoted, self.examples))
        return [f"{sentence.format(counted(self.count, 'row'))}: {examples}{more}"]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(value: object) -> str:
    """A value from a source, made safe to print: escapes stay text, and a long one is cut."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(names: Sequence[str], show: Callable[[str], str] = quoted, limit: int = 6) -> str:
    shown = ", ".join(map(show, names[:limit])) or "none"
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def silently(sentence: str) -> None:
    """A `Note` that nobody reads."""


def wrong_row_count(name: str, claimed: int, found: int) -> SourceError:
    return SourceError(
        f"The header of {name} says {counted(claimed, 'row')}, but the file holds {found:,}. "
        "If the file is truncated, copy it again; otherwise correct the header."
    )


def require(module: str, extra: str) -> Any:
    """Imports a module that comes with one of Tonari's extras."""
    return _imported(module, "This file", f'In a clone of Tonari, run: pip install ".[{extra}]"')


def require_gensim(module: str, needer: str, otherwise: str) -> Any:
    """Imports a module of gensim, which is left out where it has no wheel."""
    cure = f"Tonari brings it on Python 3.13 and earlier, so use one of those. Or {otherwise}."
    return _imported(module, needer, cure)


def _imported(module: str, needer: str, cure: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise SourceError(f"{needer} needs {package}, which is not installed. {cure}") from error


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError) as error:
        raise EncodingError(
            f"--encoding {quoted(encoding)} is not a text encoding that Python knows. "
            "Examples are utf-16, cp1252, latin-1 and shift_jis."
        ) from error
