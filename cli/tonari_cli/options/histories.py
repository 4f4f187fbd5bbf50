"""The columns of a table of histories, which `bulk` and `evaluate` read."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tonari import SettingsError
from tonari_cli.options.sharing import sharing
from tonari_cli.output.printing import remark

if TYPE_CHECKING:
    from tonari_jobs.events import HistoryTable

histories_option = partial(Option, rich_help_panel="Histories")


@dataclass(frozen=True)
class HistoryColumns:
    """The names of the columns, where they are not the usual ones."""

    user_column: Annotated[str | None, histories_option(help="The users, if not 'user'.")] = None
    key_column: Annotated[str | None, histories_option(help="The keys, if not 'key'.")] = None
    weight_column: Annotated[
        str | None, histories_option(help="Each key's strength in the query; 0 only excludes it.")
    ] = None
    history_columns: Annotated[
        str | None, histories_option(metavar="A,B,...", help="Names for a table with no header.")
    ] = None

    def table(self, path: Path, encoding: str | None) -> "HistoryTable":
        from tonari_jobs.events import HistoryTable

        names = self.user_column or "user", self.key_column or "key"
        return HistoryTable(
            path, *names, encoding, self.weight_column, self.history_columns, remark
        )

    def refuse_any(self) -> None:
        if any(vars(self).values()):
            raise SettingsError(
                "--history-columns, --user-column, --key-column and --weight-column need "
                "--histories."
            )


with_history_columns = sharing(HistoryColumns)
