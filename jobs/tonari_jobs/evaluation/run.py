"""An evaluation: Tonari under each boost, its exact mode under the best, and popularity."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from tonari._core.checked_query import CheckedQuery
from tonari.errors import InvalidQueryError, TonariError, UnknownKeyError, quote_some
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import Query
from tonari.result import IndexInfo, Result
from tonari_jobs.asking import Job, recommended, why_skipped
from tonari_jobs.evaluation.measures import Measures, measure
from tonari_jobs.evaluation.trials import Trial, Trials, popular_pages
from tonari_jobs.histories import History, read_histories
from tonari_sources.events.table import EventTable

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
    job: Job, target: BlockingKeyedVectors, held_out: EventTable, boosts: Sequence[dict[str, Any]]
) -> Evaluation:
    """Each of `boosts`, even if empty, is tried."""
    assert job.histories
    info, topn = target.info(), job.options["topn"]
    for boost in boosts:
        template = job.template(target, info, boost=boost)
    job.check_exclusions(target, template)
    if not template.topn:
        raise InvalidQueryError("There is nothing to score on pages of 0. Raise --topn.")
    job.progress("Reading the histories", 0, None)
    read = partial(read_histories, skip=job.skip)
    with read(job.histories) as earlier, read(held_out, counted_only=True) as later:
        job.check_histories(target, earlier)
        job.check_histories(target, later, warn=False)
        trials = Trials(target, earlier, later)
        _check_scorable(trials, held_out)
        trained_on = _count_trained_on(trials, target) if job.recommends else 0
        fetcher = _PageFetcher(job, target, info)
        total, done = trials.users * (len(boosts) + 2), 0

        def scored(pages: Callable[[list[Trial]], Iterator[list[str]]]) -> Iterator[Any]:
            nonlocal done
            for step in trials.steps():
                yield from zip(pages(step), (it.wanted for it in step), strict=True)
                job.progress("Scoring pages", done := done + len(step), total)

        def tonari(**own: Any) -> Measures:
            return measure(scored(partial(fetcher.pages, **own)), topn, info.count)

        compared = [Compared(it, tonari(boost=it)) for it in boosts]
        best = max(compared, key=lambda it: it.tonari.ndcg)
        exact = tonari(boost=best.boost, exact=True)
        popular = popular_pages(target, info, job.options, trials.by_popularity())
        baseline = scored(lambda step: (popular(it.had) for it in step))
        return Evaluation(
            version=info.version,
            topn=topn,
            users=trials.users,
            cold_starts=len(fetcher.cold),
            boost=best.boost,
            tonari=best.tonari,
            exact=exact,
            popularity=measure(baseline, topn, info.count),
            compared=compared,
            notes=list(_notes(trials, list(fetcher.cold), trained_on, job, template)),
        )


class _PageFetcher:
    """Gets users' pages from the index, and remembers who had none of their own."""

    def __init__(self, job: Job, target: BlockingKeyedVectors, info: IndexInfo) -> None:
        self._job, self._target, self._info = job, target, info
        self._failed: set[str] = set()
        self.cold: dict[str, None] = {}

    def pages(self, step: list[Trial], **own: Any) -> Iterator[list[str]]:
        if self._job.recommends:
            template = self._job.template(self._target, self._info, **own)
            return (self._recommended(template, it.history) for it in step)
        version = self._info.version
        options = {**self._job.options, **own, "version": version, "ignore_unknown": True}
        queries = [self._query(it.history, **options) for it in step]
        answers = self._target.most_similar_batch(queries, return_exceptions=True)
        return map(self._page, (it.history for it in step), queries, answers)

    def _recommended(self, template: CheckedQuery, history: History) -> list[str]:
        if not isinstance(page := recommended(self._target._backend, template, history), Result):
            raise page
        if {history.user, *history.keys} <= set(page.unknown):
            self.cold[history.user] = None
        return [key for key, _ in page]

    def _query(self, history: History, exclude: list[str], **options: Any) -> Query:
        positive, excluded = history.inputs(self._job.as_users)
        user = history.user if self._job.as_users else None
        return Query(positive, user=user, exclude=[*exclude, *excluded], **options)

    def _page(self, history: History, query: Any, answer: Result | TonariError) -> list[str]:
        user, inputs = history.user, len(query.positive) + self._job.as_users
        if isinstance(answer, Result):
            if len(answer.unknown) == inputs:
                self.cold[user] = None
            return [key for key, _ in answer]
        # This raises whatever is not the query's own fault.
        reason = why_skipped(history, self._job.as_users, answer)
        if not inputs or isinstance(answer, UnknownKeyError):
            self.cold[user] = None
        elif user not in self._failed:
            self._failed.add(user)
            self._job.skip(f"{reason} That page counts as empty.")
        return []


def _count_trained_on(trials: Trials, target: BlockingKeyedVectors) -> int:
    """Counts the users whose history in the index already has all their held-out keys."""
    every = chain.from_iterable(trials.steps())
    return sum(it.wanted <= set(target.get_history(it.history.user)) for it in every)


def _check_scorable(trials: Trials, held_out: EventTable) -> None:
    if not trials.users:
        cause = "only repeats the histories" if trials.repeats else "holds no events"
        raise TonariError(f"There is nothing to score: {held_out.file.name} {cause}.")
    if trials.unknown == trials.events:
        raise TonariError(
            f"There is nothing to score: the index has none of the keys of {held_out.file.name}, "
            f"such as {quote_some(sorted(next(trials.steps())[0].wanted)[:EXAMPLES])}."
        )


def _notes(
    trials: Trials, cold: list[str], trained_on: int, job: Job, template: CheckedQuery
) -> Iterator[str]:
    if trained_on:
        yield (
            f"Users whose held-out keys are all in the index's own history of them, so that no "
            f"page holds one: {trained_on:,}. Train on the earlier events alone."
        )
    if cold:
        lack = "no vector in the index" if job.as_users else "no history that the index knows"
        page = "the boost alone ranks their pages"
        if job.recommends:
            page = "they get the popular page"
        elif not template.boost or template.min_score is not None:
            page = f"with {'--min-score' if template.boost else 'no boost'}, they get no page"
        yield (
            f"Users with {lack}: {len(cold):,}, such as {quote_some(cold[:EXAMPLES])}. "
            f"They are scored as cold starts: {page}."
        )
    if trials.repeats:
        yield f"Held-out keys left out, as their user's history has them too: {trials.repeats:,}."
    if trials.unknown:
        yield f"Held-out keys that the index lacks, and so no page holds: {trials.unknown:,}."
