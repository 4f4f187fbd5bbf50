"""Chooses the settings one at a time, by the NDCG of the pages that they give."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.recommender.factors import Spectrum, decompose
from tonari_builder.recommender.interactions import Interactions
from tonari_builder.recommender.scoring import PageJudge
from tonari_index.format.users.recipe import Recipe

ATTRIBUTE = "popularity"
# A setting changes only for a gain of this many standard errors, so that noise leaves it be.
EVIDENCE = 2.0
# Twice the dimensions take twice the memory and time, so they must gain this share.
PRICE_OF_SIZE = 0.01
SIZES = (8, 16, 32, 64, 128, 256, 512)
BOOSTS = (2.0**-16, 2.0**-12, *(2.0 ** (it / 2) for it in range(-18, 9)))
HALF_LIVES = (math.inf, 0.3, 0.1, 0.03, 0.01, 0.003)
# A half-life of fewer events than this would count mostly noise.
MIN_HALF_LIFE = 1_000
CHOICES: dict[str, Sequence[float]] = {
    "levelling": (0.0, 0.25, 0.5, 0.75, 0.9),
    "decay": (0.01, 0.1, 0.25, 0.5, 1.0, 1.5, 2.0),
    "fresh_weight": (1.0, 2.0, 4.0, 8.0, 16.0, 32.0),
    "fresh_decay": (0.25, 0.5, 1.0, 2.0, 4.0),
    "strength": (0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
    "shrink": (0.0, 0.25, 0.5, 0.75, 1.0, 1.25),
    "popularity_power": (0.25, 0.5, 1.0, 2.0),
}
# Each of these takes a decomposition of its own.
COSTLY_CHOICES: dict[str, Sequence[float]] = {
    "damping": (0.0, 0.25, 0.4),
    "half_life": (math.inf, 0.4, 0.15, 0.05),
}


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Everything that is chosen. The search starts from the defaults."""

    size: int
    """The vectors' dimensions."""
    strength: float = 1.0
    """The ridge penalty, as a multiple of a leading eigenvalue."""
    levelling: float = 0.5
    """Each vector is divided by this power of its length."""
    damping: float = 0.25
    """Each item's column is divided by this power of its sum of squares."""
    half_life: float = math.inf
    """In training, an event's weight halves with every such share of the log that follows it."""
    popularity_half_life: float = 0.03
    """The same, for counting an item's users."""
    popularity_power: float = 0.5
    """The attribute holds this power of that count."""
    boost: float = 0.25
    """This is the recipe's `popularity`, and the rest are its fields of the same names."""
    shrink: float = 1.0
    decay: float = 0.1
    fresh_weight: float = 4.0
    fresh_decay: float = 2.0

    def recipe(self) -> Recipe:
        return Recipe(
            decay=self.decay,
            fresh_weight=self.fresh_weight,
            fresh_decay=self.fresh_decay,
            attribute=ATTRIBUTE,
            popularity=self.boost,
            shrink=self.shrink,
        )


class Learner:
    """Makes the model for any settings from one set of interactions, and keeps what is slow."""

    def __init__(self, data: Interactions, rank: int) -> None:
        self.data, self._rank = data, rank
        self._spectra: dict[tuple[float, float], Spectrum] = {}
        self._counts: dict[float, NDArray[np.float64]] = {}

    def vectors(self, settings: ModelSettings) -> Floats:
        if (key := (settings.damping, settings.half_life)) not in self._spectra:
            self._spectra[key] = decompose(self.data, self._rank, *key)
        return self._spectra[key].vectors(settings.size, settings.strength, settings.levelling)

    def popularity(self, settings: ModelSettings) -> NDArray[np.float64]:
        if (key := settings.popularity_half_life) not in self._counts:
            self._counts[key] = self.data.popularity(key)
        return self._counts[key] ** settings.popularity_power


class _Tried(NamedTuple):
    """Settings, and the NDCG of each user under them."""

    settings: ModelSettings
    ndcg: NDArray[np.float64]


def choose(
    learner: Learner, judge: PageJudge, max_size: int, is_cheap: bool, on_try: Callable[[], None]
) -> ModelSettings:
    """Climbs along each setting in turn. With `is_cheap`, it decomposes more, and goes twice."""
    half_lives = [it for it in HALF_LIVES if it * len(learner.data.items) >= MIN_HALF_LIFE]
    usual = max(ModelSettings.popularity_half_life, half_lives[-1])
    counted = [ModelSettings(size=max_size, popularity_half_life=it) for it in half_lives]
    tried = [_Tried(it, judge.ndcg_of_popularity(learner.popularity(it))) for it in counted]
    start = _preferred(tried[half_lives.index(usual)], tried).settings
    measured: dict[ModelSettings, _Tried] = {}

    def measure(settings: ModelSettings, reach: int = 2) -> _Tried:
        """Every other setting moves the scale of the scores, so each gets its own best boost."""
        if (key := replace(settings, boost=0)) not in measured:
            on_try()
            at = BOOSTS.index(settings.boost)
            near = [
                replace(settings, boost=it) for it in BOOSTS[max(at - reach, 0) : at + reach + 1]
            ]
            vectors, popularity = learner.vectors(settings), learner.popularity(settings)
            rows = judge.ndcg(vectors, popularity, [it.recipe() for it in near])
            rows /= (1 + PRICE_OF_SIZE) ** math.log2(settings.size)
            best = max(map(_Tried, near, rows), key=lambda it: _rank(it, settings.boost))
            measured[key] = best
        return measured[key]

    choices = {"size": [it for it in SIZES if it <= max_size], **CHOICES}
    choices |= COSTLY_CHOICES if is_cheap else {}
    best = measure(start, len(BOOSTS))
    for _ in range(2 if is_cheap else 1):
        for name, values in choices.items():
            best = _preferred(best, list(_climb(best, name, values, measure)))
    return best.settings


def standard_error(values: NDArray[np.float64]) -> float:
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else 1.0


def _rank(it: _Tried, boost: float) -> tuple[float, float]:
    """Of equal results, the one that moves the boost least is the best."""
    return it.ndcg.mean(), -abs(math.log(it.settings.boost / boost))


def _climb(
    start: _Tried, name: str, values: Sequence[float], measure: Callable[[ModelSettings], _Tried]
) -> Iterator[_Tried]:
    """Steps up for as long as that gains, or else down."""
    at = values.index(getattr(start.settings, name))
    for path in (values[at + 1 :], values[:at][::-1]):
        last = start
        for value in path:
            change: dict[str, Any] = {name: value}
            step = measure(replace(last.settings, **change))
            if step.ndcg.mean() <= last.ndcg.mean():
                break
            yield (last := step)
        if last is not start:
            return


def _preferred(current: _Tried, others: Sequence[_Tried]) -> _Tried:
    """Gives the best of those that are clearly better, or else the current one."""
    gains = [(it, it.ndcg - current.ndcg) for it in others]
    better = [it for it, gain in gains if gain.mean() > EVIDENCE * standard_error(gain)]
    return max(better, key=lambda it: it.ndcg.mean(), default=current)
