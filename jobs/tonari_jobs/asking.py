"""What every job does around its queries: tries its options once, and says what it passed over."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tonari._core.checked_query import CheckedQuery, check
from tonari._core.steps import run
from tonari._wire.key_mismatch import if_none_is_known
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.lookups import GET_VECTORS, LookUp
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari._wire.rpcs.sets import GET_SET
from tonari.errors import (
    InvalidQueryError,
    SettingsError,
    TonariError,
    UnknownKeyError,
    UnknownSetError,
    quote,
    quote_some,
)
from tonari.result import IndexInfo
from tonari_index.search.inputs import no_users
from tonari_jobs.events import HistoryTable
from tonari_jobs.histories import Histories, History

MAX_REPORTED = 20


@dataclass
class Skips:
    """Counts what was left out, and reports the first few reasons."""

    report: Callable[[str], None]
    count: int = 0

    def __call__(self, reason: str) -> None:
        self.count += 1
        if self.count <= MAX_REPORTED:
            self.report(reason)

    def sum_up(self) -> None:
        if self.count:
            shown = f" The first {MAX_REPORTED} are above." * (self.count > MAX_REPORTED)
            self.report(f"Skipped: {self.count:,}.{shown}")


def checked_template(backend: Backend, info: IndexInfo, options: Mapping[str, Any]) -> CheckedQuery:
    """Tries the options once, so that a mistake in them fails the job, and not each row."""
    keywords = {**options, "ignore_unknown": True, "version": info.version}
    trial = check(np.ones(info.dimensions), None, keywords.pop("topn"), keywords)
    run(backend.answer(MOST_SIMILAR, trial))
    return trial._replace(positive=[], topn=min(trial.topn, info.count))


def check_exclusions(backend: Backend, request: CheckedQuery, skip: Skips) -> None:
    warn_if_unknown(backend, request.exclude, "to exclude", skip)
    for name in (*request.exclude_sets, *request.optional_exclude_sets):
        with suppress(UnknownSetError):
            keys = run(backend.answer(GET_SET, name))
            warn_if_unknown(backend, keys, f"of the set {quote(name)}", skip)


def warn_if_unknown(backend: Backend, keys: Iterable[str], whose: str, skip: Skips) -> None:
    if warning := run(if_none_is_known(backend, keys, whose)):
        skip.report(f"Warning: {warning}")


def check_histories(backend: Backend, table: Histories, as_users: bool, skip: Skips) -> None:
    """A history that is spelt otherwise than the index would exclude nothing."""
    table.check_spelling("key", partial(known, backend), "the index")
    if as_users:
        table.check_spelling("user", partial(known, backend, users=True), "the index")
        warn_if_unknown(backend, table.keys(), "of the histories", skip)


def known(backend: Backend, keys: list[str], users: bool = False) -> list[bool]:
    found = run(backend.answer(GET_VECTORS, LookUp(keys, keys_only=True, users=users)))
    return [row >= 0 for row in found.rows.tolist()]


def check_as_users(info: IndexInfo, histories: HistoryTable | None) -> None:
    if not info.users:
        raise no_users()
    if histories and histories.weight_column:
        raise SettingsError("With --as-users a history is only excluded, so it takes no weights.")


def request_for(template: CheckedQuery, history: History, as_user: bool) -> CheckedQuery:
    positive, excluded = history.inputs(as_user)
    if not (as_user or excluded):
        return CheckedQuery(positive, *template[1:])  # type: ignore[arg-type]
    user = (history.user, 1.0) if as_user else None
    return template._replace(
        positive=[*positive], user=user, exclude=[*template.exclude, *excluded]
    )


def why_skipped(history: History, as_user: bool, error: TonariError) -> str:
    """Raises an error that is not this query's fault, such as a store of sets that is down."""
    if isinstance(error, UnknownKeyError):
        asked = [key for key, _ in history.inputs(as_user)[0]]
        if as_user:
            cause = "the index has no vector for this user."
        elif asked:
            cause = f"the index has none of its keys ({quote_some(asked, 3)})."
        else:
            cause = "none of its weights is above 0."
    elif isinstance(error, InvalidQueryError):
        cause = str(error)
    else:
        raise error
    return f"Skipped {quote(history.user)}: {cause}"
