"""The texts to search for, from a file with one on each line, or from a column of a table."""

from pathlib import Path
from typing import NamedTuple

from tonari._core.values import as_words
from tonari.errors import TonariError, quote
from tonari_sources.errors import Note, SourceError, check_encoding, listed
from tonari_sources.events.table import column_names
from tonari_sources.streams import content_suffix, read_lines
from tonari_sources.tables.reading import is_table, open_table, read_table

USUAL_COLUMNS = ("text", "query")


class TextFile(NamedTuple):
    """Where the texts are."""

    source: Path
    column: str | None = None
    encoding: str | None = None

    def read(self, skip: Note) -> list[str]:
        """Gives each text once, in the file's order. A blank one is no query."""
        check_encoding(self.encoding)
        texts = []
        for text in dict.fromkeys(self._cells() if self._is_table() else self._lines()):
            try:
                if text and as_words(text, "it").strip():
                    texts.append(text)
            except TonariError as error:
                skip(f"Skipped {quote(text)}: {error}")
        return texts

    def _is_table(self) -> bool:
        # A user's text may well look like JSON.
        is_plain = content_suffix(self.source) == ".txt"
        return bool(self.column) or (not is_plain and is_table(self.source, self.encoding))

    def _lines(self) -> list[str]:
        return [line.strip() for _, line in read_lines(self.source, self.encoding)]

    def _cells(self) -> list[str | None]:
        table = open_table(self.source, self.encoding)
        if not (column := self.column):
            names = column_names(table, USUAL_COLUMNS[:1])
            usual = [it for it in USUAL_COLUMNS if it in map(str.casefold, names)]
            if len(usual) != 1:
                raise SourceError(
                    f"The columns of {table.name} are {listed(names)}. Name that of the texts with "
                    f"--text-column. For a text on each line, with no header, use a .txt file."
                )
            column = usual[0]
        found = read_table(table, [column], full_rows=True)
        return list(found[column].to_pylist()) if len(found) else []
