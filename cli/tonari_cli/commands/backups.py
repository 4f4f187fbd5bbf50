"""The commands that back up, restore and verify an index."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from tonari.query import with_flag
from tonari_cli.commands.building import CACHE, SETS, IndexDir
from tonari_cli.output.printing import as_text, print_table, progress_bars, remark

if TYPE_CHECKING:
    from tonari_builder import BackupInfo


def backup(
    index_dir: IndexDir,
    dest: Annotated[
        str, Argument(metavar="DEST", help="A new folder or address, or its last backup.")
    ],
    sets: str | None = SETS,
    cache: str | None = CACHE,
) -> None:
    """Copy an index with its sets, histories and changes, as of one moment. It may be in use."""
    import tonari_builder

    with progress_bars() as progress:
        info = tonari_builder.backup(index_dir, dest, sets=sets, cache=cache, progress=progress)
    _print(info)


def restore(
    source: Annotated[str, Argument(metavar="SOURCE", help="The folder or address of a backup.")],
    index_dir: Annotated[
        str, Argument(metavar="INDEX_DIR", help="A new or empty folder or address.")
    ],
    sets: str | None = SETS,
    cache: str | None = CACHE,
) -> None:
    """Make a new index from a backup."""
    import tonari_builder

    with progress_bars() as progress:
        info = tonari_builder.restore(source, index_dir, sets=sets, cache=cache, progress=progress)
    _print(info)


def verify(
    index_dir: Annotated[str, Argument(metavar="INDEX_DIR", help="An index, or a backup.")],
    version: str | None = with_flag(None, "A kept version, not the current one."),
    sets: str | None = SETS,
    cache: str | None = CACHE,
) -> None:
    """Check every file of a version against its checksum, and a live index's log."""
    from tonari_builder.backups.restoring import is_backup, verify_backup
    from tonari_index.index import verify

    if is_backup(index_dir):
        info = verify_backup(index_dir)
        print(f"The backup of {info.taken} in {as_text(index_dir)} is whole.")
        return
    checked, files, records, notes = verify(index_dir, version, sets, cache)
    for note in notes:
        remark(note)
    log = "" if records is None else f", and {records:,} records of the log"
    print(f"Version {checked} of {as_text(index_dir)} is whole: {files} files checked{log}.")


def _print(info: "BackupInfo") -> None:
    rows = [("version", info.version), ("taken", info.taken)]
    rows += [("position", f"{info.position:,}")] if info.position else []
    rows += [("size", f"{info.size:,} bytes"), ("copied", f"{info.copied:,} bytes")]
    print_table(rows + [("note", note) for note in info.notes])
