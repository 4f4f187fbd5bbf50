"""What every job does around its queries: tries its options once, and says what it passed over."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tonari import InvalidQueryError, SettingsError, TonariError, UnknownKeyError, UnknownSetError
from tonari._core.checked_query import CheckedQuery, check
from tonari._core.steps import run
from tonari._wire.key_mismatch import if_none_is_known
from tonari._wire.rpc import Answer, Backend
from tonari._wire.rpcs.lookups import GET_VECTORS, LookUp
from tonari._wire.rpcs.searches import MOST_SIMILAR, excluding
from tonari._wire.rpcs.users import GET_HISTORY, RECOMMEND, HistoryOf, Recommendation
from tonari.errors import quote, quote_some
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.result import IndexInfo
from tonari_index.format.users.recipe import MAX_INPUTS
from tonari_index.search.inputs import no_users
from tonari_jobs.histories import Histories, History
from tonari_sources.errors import Note
from tonari_sources.events.table import EventTable
from tonari_sources.progress import Progress

MAX_REPORTED = 20


@dataclass
class Job:
    """What a job is asked to do, and how it tells of its progress and of what it leaves out."""

    options: Mapping[str, Any]
    """They are keywords of `most_similar`."""
    histories: EventTable | None
    as_users: bool
    progress: Progress
    report: Note
    recommends: bool = False
    """Whether it asks as `recommend` does."""
    skipped: int = 0

    def skip(self, reason: str) -> None:
        self.skipped += 1
        if self.skipped <= MAX_REPORTED:
            self.report(reason)

    def sum_up(self) -> None:
        if self.skipped:
            shown = f" The first {MAX_REPORTED} are above." * (self.skipped > MAX_REPORTED)
            self.report(f"Skipped: {self.skipped:,}.{shown}")

    def template(self, index: BlockingKeyedVectors, info: IndexInfo, **more: Any) -> CheckedQuery:
        """Tries the options once, so that a mistake in them fails the job, and not each row."""
        if self.recommends and (self.as_users or (self.histories and self.histories.weight_column)):
            raise SettingsError(
                "--recommend weighs each user's vector and events itself, so it takes neither "
                "--as-users nor --weight-column."
            )
        if self.as_users and not info.users:
            raise no_users(info.histories > 0)
        if self.as_users and self.histories and self.histories.weight_column:
            raise SettingsError(
                "With --as-users a history is only excluded, so it takes no weights."
            )
        keywords = {**self.options, **more, "ignore_unknown": True, "version": info.version}
        trial = check(np.ones(info.dimensions), None, keywords.pop("topn"), keywords)
        run(index._backend.answer(MOST_SIMILAR, trial))
        return trial._replace(positive=[], topn=min(trial.topn, info.count))

    def check_exclusions(self, index: BlockingKeyedVectors, request: CheckedQuery) -> None:
        self._warn_if_unknown(index, request.exclude, "to exclude")
        for name in (*request.exclude_sets, *request.optional_exclude_sets):
            with suppress(UnknownSetError):
                keys = index.get_set(name)
                self._warn_if_unknown(index, keys, f"of the set {quote(name)}")

    def check_histories(
        self, index: BlockingKeyedVectors, table: Histories, warn: bool = True
    ) -> None:
        """A history that is spelt otherwise than the index would exclude nothing."""

        def knows_user(names: list[str]) -> list[bool]:
            stored = _known(index, True, names) if self.as_users else [False] * len(names)
            return [has or it.lstrip("-").isdigit() for it, has in zip(names, stored, strict=True)]

        table.respell("key", partial(_known, index, False))
        table.respell("user", knows_user)
        if self.as_users and warn:
            self._warn_if_unknown(index, table.keys(), "of the histories")

    def _warn_if_unknown(
        self, index: BlockingKeyedVectors, keys: Iterable[str], whose: str
    ) -> None:
        if warning := run(if_none_is_known(index._backend, keys, whose)):
            self.report(f"Warning: {warning}")


def _known(index: BlockingKeyedVectors, users: bool, keys: list[str]) -> list[bool]:
    found = run(index._backend.answer(GET_VECTORS, LookUp(keys, keys_only=True, users=users)))
    return [row >= 0 for row in found.rows.tolist()]


def request_for(template: CheckedQuery, history: History, as_user: bool) -> CheckedQuery:
    positive, excluded = history.inputs(as_user)
    if not (as_user or excluded):
        # `_replace` is slow beside a query that the stored table answers.
        return CheckedQuery(positive, *template[1:])  # type: ignore[arg-type]
    user = (history.user, 1.0) if as_user else None
    exclude = [*template.exclude, *excluded]
    return template._replace(positive=[*positive], user=user, exclude=exclude)


def recommended(backend: Backend, template: CheckedQuery, history: History) -> Answer:
    """Asks as `recommend` does. The keys that the index's own history lacks are `recent`."""
    try:
        had = run(backend.answer(GET_HISTORY, HistoryOf(history.user))).keys if history.keys else []
        (positive, returned), held = history.inputs(as_user=False), set(had)
        recent = [key for key, _ in positive if key not in held]
        query = template._replace(user=(history.user, 1.0))
        query = excluding(query, [*returned, *recent[:-MAX_INPUTS]])
        call = Recommendation(query, recent[-MAX_INPUTS:], has_boost=bool(template.boost))
        return run(backend.answer(RECOMMEND, call))
    except TonariError as error:
        return error.with_traceback(None)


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
