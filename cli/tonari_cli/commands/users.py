"""`tonari recommend`, `record`, `history` and `forget`."""

from typing import Annotated

from typer import Argument

from tonari.query import with_flag
from tonari_cli.commands.querying import print_page
from tonari_cli.options.query_options import EXPLAIN, KEYWORDS, TEXT, QueryOptions, Several
from tonari_cli.options.targets import AsJson, EngineOption, KeyArguments, Target, known_to
from tonari_cli.output.printing import as_text, print_json, print_table, remark

User = Annotated[str, Argument(metavar="USER", help="The user's key.")]


def recommend(
    options: QueryOptions,
    target: Target,
    user: Annotated[str | None, Argument(metavar="[USER]", help="None for a visitor.")] = None,
    recent: Several = with_flag(None, "A key that follows the history, oldest first.", "KEY"),
    repeat: bool = with_flag(False, "Let the page hold what the user has had."),
    negative: Several = with_flag(None, "A key to be unlike.", "KEY"),
    text: str | None = TEXT,
    keywords: str | None = KEYWORDS,
    explain: bool = EXPLAIN,
    offset: int = with_flag(0, "How many results to skip."),
    allow_partial: bool = with_flag(False, "Through a router, accept missing shards."),
    engine: EngineOption = None,
    as_json: AsJson = False,
) -> None:
    """Print a user's page. With nothing known of them, it is the popular one."""
    index = target.open(engine)
    asked = options.keywords(lambda: index)
    asked |= {"text": text, "keywords": keywords}
    asked |= {"boost": asked["boost"] or None, "negative": negative, "offset": offset}
    asked |= {"explain": explain, "allow_partial": allow_partial, "with_attributes": True}
    page = index.recommend(user, recent=recent, repeat=repeat, **asked)
    print_page(page, bool(page._similarities), as_json)


def record(keys: KeyArguments, target: Target, user: User) -> None:
    """Add events to a user's history, oldest first."""
    index = target.open()
    index.record(user, given := keys.read(known_to(index)))
    print(f"Recorded {len(given):,} {'event' if len(given) == 1 else 'events'}.")


def history(target: Target, user: User, as_json: AsJson = False) -> None:
    """Print a user's keys, oldest first."""
    keys = target.open().get_history(user)
    print_json(keys) if as_json else print_table([key] for key in keys)


def forget(target: Target, user: User) -> None:
    """Erase a user's history and vector from every answer and every later backup, for good."""
    index = target.open()
    if user in index.recommend(user, 0).unknown:
        remark("The current version has no history and no vector for this user.")
    index.forget(user)
    print(f"Forgot {as_text(user)}.")
