"""Tell a file's format from its content and its name."""

import re
from pathlib import Path

from tonari_builder.errors import SourceError
from tonari_builder.sources.streams import content_suffix, wrong_encoding
from tonari_builder.sources.vectors import vector_text, word2vec_binary
from tonari_builder.sources.vectors.fasttext import is_fasttext
from tonari_builder.sources.vectors.pickles import is_pickle

_TABLE_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
# Names that promise plain data. Nobody expects opening one to be able to run code.
_DATA_SUFFIXES = {".bin", ".emb", ".ftz", ".json", ".npy", ".npz", ".txt", ".vec", *_TABLE_SUFFIXES}
# A number set off by spaces or tabs alone. It may be cut short, where the head ends.
_ROW_END = re.compile(r"(?<![,;|])[ \t](?:[-+.0-9][-+.,0-9e]*+|nan|-?inf)$", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\ufffd]")
_JSON_OBJECT = re.compile(r'\s*\{\s*"')


def recognise(path: Path, head: bytes, encoding: str | None) -> str:
    suffix = content_suffix(path)
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if is_pickle(head):
        return _pickle_format(path, suffix, head)
    if is_fasttext(head):
        return "fasttext"
    if head[257:263] in (b"ustar\0", b"ustar "):
        raise SourceError(f"{path.name} is a tar archive. Unpack it, and pass the file inside.")
    if table := table_format(path, head, encoding):
        return table
    if header := word2vec_binary.HEADER.match(head):
        body = head[header.end() :].decode(encoding or "utf-8", "replace")
        binary = not _mostly_rows(_lines(body)) and (suffix == ".bin" or _CONTROL.search(body))
        return "word2vec-binary" if binary else "word2vec-text"
    return _text_format(path, head, encoding)


def table_format(path: Path, head: bytes, encoding: str | None) -> str | None:
    """The format of a file that is plainly a table."""
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if _JSON_OBJECT.match(_text(head, encoding)):
        return "jsonl"
    return _TABLE_SUFFIXES.get(content_suffix(path))


def _pickle_format(path: Path, suffix: str, head: bytes) -> str:
    # A Wikipedia2Vec model is a dict; what gensim saves starts with the name of a class.
    is_dict = re.match(rb"(?s)(\x80.(\x95.{8})?)?\}", head)
    name = "wikipedia2vec" if is_dict else "gensim"
    if suffix in _DATA_SUFFIXES:
        raise SourceError(
            f"{path.name} is a pickle under another kind of name, and a pickle can run code when "
            f"it is loaded. If you trust the file, load it with --format {name}."
        )
    return name


def _text_format(path: Path, head: bytes, encoding: str | None) -> str:
    text = _text(head, encoding)
    lines = _lines(text) or [""]
    if vector_text.HEADER.fullmatch(lines[0]):
        return "word2vec-text"
    if _mostly_rows(lines):
        return "csv" if _has_tabbed_heading(lines) else "glove"
    if _CONTROL.search(text):
        error = wrong_encoding(path, encoding)
        raise SourceError(f"{error} If it is not text at all, name its format with --format.")
    if re.match(r"\s*\[\s*[\[{\"]", text):
        raise SourceError(
            f"{path.name} is one JSON list. Write JSON Lines instead, one object a line "
            "(in pandas: orient='records', lines=True)."
        )
    return "csv" if re.search(r"[,;|\t]", text) else "glove"


def _has_tabbed_heading(lines: list[str]) -> bool:
    """Whether tabbed rows come under a title or column names, as a spreadsheet saves text."""
    names = lines[0].split("\t")[1:]
    numbered = len(names) > 1 and names == [str(number) for number in range(len(names))]
    heading = not _ROW_END.search(lines[0]) or (numbered and "." in lines[-1])
    return heading and "\t" in lines[-1]


def _text(head: bytes, encoding: str | None) -> str:
    return head.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")


def _lines(text: str) -> list[str]:
    return [filled for line in re.split(r"[\r\n]", text) if (filled := line.rstrip(" \t"))]


def _mostly_rows(lines: list[str]) -> bool:
    return bool(lines) and 2 * sum(bool(_ROW_END.search(line)) for line in lines) >= len(lines)
