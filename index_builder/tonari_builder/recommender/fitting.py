"""From a log of events to a model: hold out the latest, choose, measure, and train on all."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tonari._core.values import Floats
from tonari_builder.recommender.holdout import Holdout, PageCase, hold_out
from tonari_builder.recommender.interactions import Interactions, clock_of, merge_repeats
from tonari_builder.recommender.scoring import PageJudge, mixtures, queries_of
from tonari_builder.recommender.tuning import SIZES, Learner, ModelSettings, choose, standard_error
from tonari_index.format.users.histories import UserHistories
from tonari_index.format.users.recipe import Recipe
from tonari_sources.errors import BuildError, counted
from tonari_sources.events.log import EventLog
from tonari_sources.progress import Progress, silently

MIN_USERS = 10
SAMPLES = 1_000
# These bound the memory of the vectors, and the time of one decomposition, in multiplications.
MAX_CELLS = 100_000_000
MAX_PRODUCTS = 1_000_000_000
# Every log may have vectors this long, if they fit.
USUAL_SIZE = 256
# One try scores about this many items in all, unless that would leave too few cases.
SCORES_PER_TRY = 100_000_000
MIN_CASES, MAX_CASES = 600, 8_000
MAX_DRAWS = 3


@dataclass(frozen=True, kw_only=True)
class ModelTrial:
    """How the settings did on the latest events of users who had no part in choosing them."""

    ndcg: float
    """NDCG at 10."""
    popularity_ndcg: float
    """The same for pages of the items that are most popular lately."""
    standard_error: float
    """The standard error of the difference between the two."""
    users: int
    settings: ModelSettings

    @property
    def beats_popularity(self) -> bool:
        """Whether it leads by more than chance would explain."""
        return self.ndcg - self.popularity_ndcg > 2 * self.standard_error


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedModel:
    """All that a build needs. `vectors` and `popularity` have a row for each key of the log."""

    vectors: Floats
    popularity: NDArray[np.float64]
    """These lie from 0 to 1, and are stored as the attribute that the recipe names."""
    recipe: Recipe
    samples: Floats
    """Query vectors such as `recommend` will make."""
    histories: UserHistories
    trial: ModelTrial


def fit(log: EventLog, progress: Progress = silently) -> FittedModel:
    """The same log gives the same model, on any number of cores."""
    if not len(log.user):
        raise _too_little(0, log)
    progress("Tuning", 0, None)
    clock = clock_of(log)
    data = merge_repeats(log, clock, np.arange(len(log.user)))
    if (linked := _linked_users(data)) < MIN_USERS:
        raise _too_little(linked, log)
    rank = _max_size(data)
    # The work is shared out in fixed pieces, whose sums do not depend on BLAS's threads.
    with threadpool_limits(1, "blas"):
        trial = _tune(hold_out(log, clock, data), rank, _is_cheap(data, rank), progress)
        progress("Training", 0, None)
        learner, recipe = Learner(data, rank), trial.settings.recipe()
        vectors = learner.vectors(trial.settings)
    times = None if log.time is None else log.time[data.events].clip(0, 2**32 - 1)
    return FittedModel(
        vectors=vectors,
        popularity=learner.popularity(trial.settings),
        recipe=recipe,
        samples=_sample_queries(data, vectors, recipe),
        histories=UserHistories(
            users=log.users,
            keys=log.keys,
            starts=data.starts,
            items=data.items,
            times=None if times is None else times.astype(np.uint32),
            weights=data.weights,
            recipe=recipe,
        ),
        trial=trial,
    )


def _linked_users(data: Interactions) -> int:
    """Counts the users who tell of a link between two items that others have too."""
    shared = np.append(0, np.cumsum(data.users_per_item[data.items] > 1))
    return int(np.count_nonzero(np.diff(shared[data.starts]) > 1))


def _too_little(linked: int, log: EventLog) -> BuildError:
    return BuildError(
        f"There is too little to learn from. It takes at least {MIN_USERS} users who each have "
        f"two keys that other users have too, and there are {linked}, in "
        f"{counted(len(log.user), 'event')} of {counted(len(log.users), 'user')} and "
        f"{counted(len(log.keys), 'key')}. Export a longer period, and check that the right "
        "columns were read as the user and the key."
    )


def _is_cheap(data: Interactions, size: int) -> bool:
    """Tells whether a decomposition takes no more than a few seconds."""
    return (len(data.items) + data.item_count * size // 8) * size <= MAX_PRODUCTS


def _max_size(data: Interactions) -> int:
    most = min(data.item_count, len(data.starts) - 1, MAX_CELLS // data.item_count)
    sizes = [it for it in SIZES if it <= most and (it <= USUAL_SIZE or _is_cheap(data, it))]
    return max(sizes, default=SIZES[0])


def _tune(holdout: Holdout, rank: int, is_cheap: bool, progress: Progress) -> ModelTrial:
    tries = count(1)
    learner, known = Learner(holdout.earlier, rank), holdout.earlier.users_per_item > 0
    affordable = min(max(SCORES_PER_TRY // len(known), MIN_CASES), MAX_CASES)
    # A user makes one case, and two more for each draw.
    choosers = min(len(holdout.later) * 2 // 3, affordable // 3)
    draws = min((affordable // choosers - 1) // 2, MAX_DRAWS)
    judge = PageJudge(holdout.cases(slice(choosers), draws, with_visitors=True), known)
    settings = choose(learner, judge, rank, is_cheap, lambda: progress("Tuning", next(tries), None))

    others = slice(choosers, choosers + affordable)
    judge = PageJudge(holdout.cases(others, draws, with_visitors=False), known)
    popularity = learner.popularity(settings)
    ours = judge.ndcg(learner.vectors(settings), popularity, [settings.recipe()])[0]
    popular = judge.ndcg_of_popularity(popularity)
    return ModelTrial(
        ndcg=float(ours.mean()),
        popularity_ndcg=float(popular.mean()),
        standard_error=standard_error(ours - popular),
        users=len(ours),
        settings=settings,
    )


def _sample_queries(data: Interactions, vectors: Floats, recipe: Recipe) -> Floats:
    """Asks for known users, for those who have just had more, and for visitors."""
    random, cases = np.random.default_rng(0), []
    users = random.choice(np.flatnonzero(np.diff(data.starts)), SAMPLES).tolist()
    for user, fresh, kind in zip(
        users, random.integers(1, 6, SAMPLES).tolist(), count(), strict=False
    ):
        items, weights = data.of(user)
        if kind % 4 == 0:
            items, weights = items[-fresh:], weights[-fresh:]
        cases.append(PageCase(user, items, weights, fresh if kind % 2 == 0 else 0, items[:0]))
    return queries_of(mixtures(cases, recipe, len(vectors)), vectors)
