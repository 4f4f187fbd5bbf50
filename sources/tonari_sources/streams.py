"""Open a file, compressed or not, as bytes or as lines of bounded length."""

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, Any

from tonari_index.format.directory import check_local
from tonari_index.storage.address import is_address
from tonari_sources.errors import EncodingError, SourceError, check_encoding, quoted
from tonari_sources.reader import MAX_LINE

_SIGNATURES = {
    ".gz": rb"\x1f\x8b\x08",
    ".bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    ".xz": rb"\xfd7zXZ\x00",
    ".zip": rb"PK(\x03\x04|\x05\x06)",
}
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_PYTORCH = (
    "a PyTorch file, which is not read. Save the tensor with "
    'numpy.save("vectors.npy", tensor.detach().cpu().float().numpy()), or as safetensors.'
)
# How a file starts, and what it then is.
_NOT_READ = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself. Run: git lfs pull",
    rb"(?s)\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF": _PYTORCH,
    rb"MATLAB \d": "a MATLAB file, which is not read. Save the matrix with writematrix, as CSV.",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|([^\0]\0){4}|(\0[^\0]){4}")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed. A failure to read it becomes a SourceError."""
    check_local(path, SourceError)
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            compression = _compression(head := file.peek(32))
            for signature, what in _NOT_READ.items():
                if re.match(signature, head):
                    raise SourceError(f"{path.name} is {what}")
            if compression is None:
                yield file
            elif compression == ".zip":
                yield stack.enter_context(_only_member(file, path))
            else:
                yield stack.enter_context(_DECOMPRESSORS[compression](file))
    except FileNotFoundError as error:
        raise SourceError(f"There is no file {path}. Check the path.") from error
    except (OSError, *_DAMAGE) as error:
        # gzip and bz2 report damage as an OSError with no errno.
        if isinstance(error, OSError) and error.errno:
            raise SourceError(f"Cannot read {path}: {error.strerror}.") from error
        raise SourceError(
            f"{path.name} is a truncated or damaged archive ({quoted(str(error))}). Copy it again."
        ) from error


@contextmanager
def refusing_damage(path: Path, expected: str, *errors: type[Exception]) -> Iterator[None]:
    """Reports a library's failure to read the file. `errors` are that library's own."""
    errors += (OSError, ValueError, RuntimeError, OverflowError, *_DAMAGE)
    try:
        yield
    except SourceError:
        raise
    except errors as error:
        # It may be missing, or a Git LFS pointer.
        if not is_address(path):
            read_head(path)
        raise SourceError(
            f"{path.name} is truncated or damaged, or not {expected}: "
            f"{quoted(str(error) or error)}. Copy it again, or check --format."
        ) from error


def read_head(path: Path, size: int = 65_536) -> bytes:
    """The start of a file that will be opened again."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise SourceError(f"{path} is a pipe or a device. Save its content to a file first.")
    with open_bytes(path) as stream:
        return stream.read(size)


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return _compression(file.read(16)) is not None


def names_in_zip(path: Path) -> list[str]:
    """Lists the members of a zip file. Anything but a sound one has none."""
    # Opening a pipe would wait for its writer.
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        if not is_address(path) and path.is_file():
            with zipfile.ZipFile(path) as archive:
                return archive.namelist()
    return []


def content_suffix(path: Path) -> str:
    """The suffix that describes the content: `.txt` for `a.txt.gz`, or for a zip of `a.txt`."""
    name = PurePath(path.name.lower())
    if name.suffix == ".zip":
        with open_bytes(path) as member:
            return PurePath(member.name.lower()).suffix
    return PurePath(name.stem).suffix if name.suffix in _SIGNATURES else name.suffix


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself or, if it is compressed, a temporary copy that allows random access."""
    if not is_compressed(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="tonari-") as folder:
        copy = Path(folder, path.stem)
        with open_bytes(path) as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        yield copy


@contextmanager
def open_text(
    path: Path, encoding: str | None, newline: str | None = None, errors: str = "strict"
) -> Iterator[IO[str]]:
    check_encoding(encoding)
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding or "utf-8", errors, newline)
        except UnicodeError as error:
            raise wrong_encoding(path, encoding) from error


def read_lines(
    path: Path, encoding: str | None, *, newline: str | None = None, errors: str = "strict"
) -> Generator[tuple[int, str], None, None]:
    """Each line with its number, without a byte-order mark."""
    with open_text(path, encoding, newline, errors) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise SourceError(
                    f"{path.name}, line {number}: longer than the limit of {MAX_LINE:,} "
                    "characters. Check that the file holds one row on each line."
                )
            yield number, line.removeprefix("\ufeff") if number == 1 else line


def parse_json(text: str, place: str, cure: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause: object = "too large or too deep"
        if isinstance(error, json.JSONDecodeError):
            cause = error if "\n" in text.rstrip() else f"{error.msg}: column {error.pos + 1}"
        raise SourceError(f"{place}: not valid JSON ({cause}). {cure}") from error


def wrong_encoding(path: Path, encoding: str | None) -> SourceError:
    head = read_head(path, 1_024) if path.is_file() else b""
    if _CONTROL.search(head) and not _WIDE_TEXT.match(head):
        return EncodingError(
            f"{path.name} is not text, nor a binary format that is read here. Export it as "
            "Parquet, CSV or .npy. If it is text after all, name its encoding with --encoding."
        )
    return EncodingError(
        f"{path.name} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding "
        "(such as utf-16, cp1252, latin-1 or shift_jis), or save it as UTF-8."
    )


def _compression(head: bytes) -> str | None:
    return next((name for name, magic in _SIGNATURES.items() if re.match(magic, head)), None)


def _only_member(file: IO[bytes], path: Path) -> IO[bytes]:
    try:
        archive = zipfile.ZipFile(file)
        # The macOS archiver adds files of its own.
        names = [
            name
            for name in archive.namelist()
            if not name.startswith("__MACOSX/") and not name.endswith(("/", ".DS_Store"))
        ]
        if len(names) == 1:
            return archive.open(names[0])
    except (RuntimeError, ValueError) as error:  # A password, or a method that Python lacks.
        raise SourceError(
            f"Cannot open {path.name} ({quoted(str(error))}). Unpack it first."
        ) from error
    if any(name.endswith("/data.pkl") for name in names):
        raise SourceError(f"{path.name} is {_PYTORCH}")
    if "xl/workbook.xml" in names or "content.xml" in names:
        raise SourceError(f"{path.name} is a spreadsheet. Save the sheet as CSV, and pass that.")
    raise SourceError(
        f"{path.name} holds {len(names)} files, not one: {quoted(names)}. "
        "Unpack it, and pass the file that you want."
    )
