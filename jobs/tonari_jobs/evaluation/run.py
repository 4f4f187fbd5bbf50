"""An evaluation: Tonari under each boost, its exact mode under the best, and popularity."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tonari._core.checked_query import CheckedQuery
from tonari.errors import InvalidQueryError, TonariError, UnknownKeyError, quote_some
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import Query
from tonari.result import IndexInfo, Result
from tonari_jobs.asking import (
    Skips,
    check_as_users,
    check_exclusions,
    check_histories,
    checked_template,
    why_skipped,
)
from tonari_jobs.evaluation.measures import Measures, Scorecard
from tonari_jobs.evaluation.trials import Trial, Trials, popular_pages
from tonari_jobs.events import HistoryTable
from tonari_jobs.histories import read_histories
from tonari_sources.errors import silently
from tonari_sources.progress import Progress

EXAMPLES = 3


@dataclass(frozen=True)
class Compared:
    """How one boost did."""

    boost: dict[str, Any]
    tonari: Measures


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `tonari evaluate --json` prints."""

    version: str
    topn: int
    users: int
    cold_starts: int
    """The users among them of whom the index knows nothing to ask with."""
    boost: dict[str, Any]
    """The boost that did best by NDCG, which `tonari` and `exact` used."""
    tonari: Measures
    exact: Measures
    popularity: Measures
    compared: list[Compared]
    notes: list[str]


def evaluate(
    target: BlockingKeyedVectors,
    histories: HistoryTable,
    held_out: HistoryTable,
    options: Mapping[str, Any],
    boosts: Sequence[dict[str, Any]],
    *,
    as_users: bool,
    progress: Progress,
    skip: Skips,
) -> Evaluation:
    """`options` are keywords of `most_similar`. Each of `boosts`, even if empty, is tried."""
    info = target.info()
    if as_users:
        check_as_users(info, histories)
    for boost in boosts:
        template = checked_template(target._backend, info, {**options, "boost": boost})
    check_exclusions(target._backend, template, skip)
    if not template.topn:
        raise InvalidQueryError("There is nothing to score on pages of 0. Raise --topn.")
    progress("Reading the histories", 0, None)
    with read_histories(histories, skip) as earlier, read_histories(held_out, skip) as later:
        check_histories(target._backend, earlier, as_users, skip)
        check_histories(target._backend, later, as_users, Skips(silently))
        earlier.check_spelling("user", later.has, held_out.path.name)
        later.check_spelling("user", earlier.has, histories.path.name)
        trials = Trials(target, earlier, later)
        _check_scorable(trials, held_out)
        fetcher = _PageFetcher(target, info, as_users, skip)
        total, done = trials.users * (len(boosts) + 2), 0

        def measure(pages: Callable[[list[Trial]], Iterator[list[str]]]) -> Measures:
            nonlocal done
            card = Scorecard(options["topn"], info.count)
            for step in trials.steps():
                for trial, page in zip(step, pages(step), strict=True):
                    card.add(page, trial.wanted)
                progress("Scoring pages", done := done + len(step), total)
            return card.measures()

        def tonari(**own: Any) -> Measures:
            return measure(partial(fetcher.pages, {**options, **own}))

        compared = [Compared(it, tonari(boost=it)) for it in boosts]
        best = max(compared, key=lambda it: it.tonari.ndcg)
        exact = tonari(boost=best.boost, exact=True)
        popular = popular_pages(target, info, options, trials.by_popularity())
        return Evaluation(
            version=info.version,
            topn=options["topn"],
            users=trials.users,
            cold_starts=len(fetcher.cold),
            boost=best.boost,
            tonari=best.tonari,
            exact=exact,
            popularity=measure(lambda step: (popular(it.had) for it in step)),
            compared=compared,
            notes=list(_notes(trials, list(fetcher.cold), as_users, template)),
        )


class _PageFetcher:
    """Gets users' pages from the index, and remembers who had none of their own."""

    def __init__(
        self, target: BlockingKeyedVectors, info: IndexInfo, as_users: bool, skip: Skips
    ) -> None:
        self._target, self._version, self._as_users = target, info.version, as_users
        self._skip = skip
        self._failed: set[str] = set()
        self.cold: dict[str, None] = {}

    def pages(self, options: Mapping[str, Any], step: list[Trial]) -> Iterator[list[str]]:
        queries = [self._query(it, options) for it in step]
        answers = self._target.most_similar_batch(queries, return_exceptions=True)
        return map(self._page, step, queries, answers)

    def _query(self, trial: Trial, options: Mapping[str, Any]) -> Query:
        positive, excluded = trial.history.inputs(self._as_users)
        own = {"exclude": [*options["exclude"], *excluded], "version": self._version}
        user = trial.history.user if self._as_users else None
        return Query(positive, user=user, ignore_unknown=True, **{**options, **own})

    def _page(self, trial: Trial, query: Any, answer: Result | TonariError) -> list[str]:
        user, inputs = trial.history.user, len(query.positive) + self._as_users
        if isinstance(answer, Result):
            if len(answer.unknown) == inputs:
                self.cold[user] = None
            return [key for key, _ in answer]
        # This raises whatever is not the query's own fault.
        reason = why_skipped(trial.history, self._as_users, answer)
        if not inputs or isinstance(answer, UnknownKeyError):
            self.cold[user] = None
        elif user not in self._failed:
            self._failed.add(user)
            self._skip(f"{reason} That page counts as empty.")
        return []


def _check_scorable(trials: Trials, held_out: HistoryTable) -> None:
    if not trials.users:
        cause = "only repeats the histories" if trials.repeats else "holds no events"
        raise TonariError(f"There is nothing to score: {held_out.path.name} {cause}.")
    if trials.unknown == trials.events:
        raise TonariError(
            f"There is nothing to score: the index has none of the keys of {held_out.path.name}, "
            f"such as {quote_some(sorted(next(trials.steps())[0].wanted)[:EXAMPLES])}."
        )


def _notes(
    trials: Trials, cold: list[str], as_users: bool, template: CheckedQuery
) -> Iterator[str]:
    if cold:
        lack = "no vector in the index" if as_users else "no history that the index knows"
        page = "the boost alone ranks their pages"
        if not template.boost or template.min_score is not None:
            page = f"with {'--min-score' if template.boost else 'no boost'}, they get no page"
        yield (
            f"Users with {lack}: {len(cold):,}, such as {quote_some(cold[:EXAMPLES])}. "
            f"They are scored as cold starts: {page}."
        )
    if trials.repeats:
        yield f"Held-out keys left out, as their user's history has them too: {trials.repeats:,}."
    if trials.unknown:
        yield f"Held-out keys that the index lacks, and so no page holds: {trials.unknown:,}."
