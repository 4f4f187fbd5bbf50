"""Tell a file's format from its content and its name."""

import re
from pathlib import Path

from tonari_sources.errors import SourceError
from tonari_sources.reader import MAX_LINE
from tonari_sources.streams import content_suffix, read_head, wrong_encoding
from tonari_sources.vectors import vector_text, word2vec_binary
from tonari_sources.vectors.fasttext import is_fasttext
from tonari_sources.vectors.pickles import is_pickle

_TABLE_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
}
_TABLE_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_ARRAY_SIGNATURES = {
    "npy": rb"\x93NUMPY",
    "hdf5": rb"\x89HDF\r\n",
    "safetensors": rb'(?s).{4}\0{4}\{\s*"',
}
_ARRAY_SUFFIXES = {".fvecs": "fvecs", ".bvecs": "bvecs", ".safetensors": "safetensors"}
# Names that promise plain data. Nobody expects opening one to be able to run code.
_DATA_SUFFIXES = {".bin", ".emb", ".ftz", ".json", ".npy", ".npz", ".txt", ".vec", *_TABLE_SUFFIXES}
# A number set off by spaces or tabs alone. It may be cut short, where the head ends.
_ROW_END = re.compile(r"(?<![,;|])[ \t](?:[-+.0-9][-+.,0-9e]*+|nan|-?inf)$", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\ufffd]")
_JSON_OBJECT = re.compile(r'\s*\{\s*"')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
# With the keys taken out: a second object, or a value that is not a list of numbers.
_NO_VECTOR = re.compile(r'\{|:\s*+[^\[n]|[\[,]\s*+"\s*+[,\]]')


def recognise(path: Path, head: bytes, encoding: str | None) -> str:
    suffix = content_suffix(path)
    for format, signature in _ARRAY_SIGNATURES.items():
        if re.match(signature, head):
            return format
    if suffix in _ARRAY_SUFFIXES:
        return _ARRAY_SUFFIXES[suffix]
    if is_pickle(head):
        return _pickle_format(path, suffix, head)
    if is_fasttext(head):
        return "fasttext"
    if head[257:263] in (b"ustar\0", b"ustar "):
        raise SourceError(f"{path.name} is a tar archive. Unpack it, and pass the file inside.")
    if table := table_format(path, head, encoding):
        is_doubtful = table == "jsonl" and suffix not in _TABLE_SUFFIXES
        return "json" if is_doubtful and _is_object_of_vectors(path, encoding) else table
    if header := word2vec_binary.HEADER.match(head):
        body = head[header.end() :].decode(encoding or "utf-8", "replace")
        binary = not _mostly_rows(_lines(body)) and (suffix == ".bin" or _CONTROL.search(body))
        return "word2vec-binary" if binary else "word2vec-text"
    return _text_format(path, head, encoding)


def table_format(path: Path, head: bytes, encoding: str | None) -> str | None:
    """The format of a file that is plainly a table."""
    for signature, format in _TABLE_SIGNATURES.items():
        if head.startswith(signature):
            return format
    if _JSON_OBJECT.match(_text(head, encoding)):
        return "jsonl"
    return _TABLE_SUFFIXES.get(content_suffix(path))


def _is_object_of_vectors(path: Path, encoding: str | None) -> bool:
    """JSON Lines would show a key among its values within the length of a line."""
    text = _JSON_STRING.sub('"', _text(read_head(path, MAX_LINE), encoding))
    return not _NO_VECTOR.search(text.partition("{")[2])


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
        raise SourceError(f"{error} Or name its format with --format.")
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
