"""The model that `train` fits, against plain NumPy and against the pages that are served."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

from tonari_builder import build, threads
from tonari_builder.recommender import factors, fitting
from tonari_builder.recommender.fitting import fit
from tonari_builder.recommender.holdout import hold_out
from tonari_builder.recommender.interactions import clock_of, merge_repeats
from tonari_builder.recommender.scoring import PageJudge
from tonari_builder.recommender.tuning import CHOICES, Learner, ModelSettings
from tonari_index import Index
from tonari_index.format.users.histories import UserHistories
from tonari_index.format.users.recipe import Recipe
from tonari_sources.errors import BuildError
from tonari_sources.events.log import EventLog


def log_of(user, item, **columns):
    (user, users), (item, keys) = (pd.factorize(np.array(it)) for it in (user, item))
    names = [f"u{it}" for it in users], [f"k{it}" for it in keys]
    return EventLog(*names, user.astype(np.int32), item.astype(np.int32), **columns)


def shop(order="times", users=60, each=10, topics=6, drift=0):
    """Each user buys from one topic of 15 items. With `drift`, they move on through the topics."""
    random = np.random.default_rng(0)
    user = random.permutation(np.arange(users).repeat(each))
    user = np.sort(user) if "by user" in order else user
    turn = pd.Series(user).groupby(user).cumcount().to_numpy()
    moves = random.integers(topics, size=(users, each))[user, (turn * drift).astype(int)]
    item = moves * 15 + random.integers(15, size=len(user))
    times = {"times": np.arange(len(user)) // 3 * 60.0, "equal": np.full(len(user), 1e9)}
    return log_of(user, item, time=times.get(order.split()[0]))


def merged(log):
    return merge_repeats(log, clock_of(log), np.arange(len(log.user)))


def test_a_history_has_each_key_once_at_its_latest_event():
    log = shop()
    log = replace(log, weight=np.random.default_rng(0).lognormal(0, 3, 600).astype(np.float32))
    histories = fit(log).histories
    events = pd.DataFrame({it: getattr(log, it) for it in ("user", "item", "time", "weight")})
    events["weight"] = events.groupby(["user", "item"])["weight"].transform("sum")
    events = events.drop_duplicates(["user", "item"], keep="last")
    events = events.sort_values("user", kind="stable")
    assert np.diff(histories.starts).tolist() == events.groupby("user").size().tolist()
    assert histories.items.tolist() == events["item"].tolist()
    assert histories.times.tolist() == events["time"].tolist()
    weights = np.log2(1 + events["weight"] / events["weight"].median()).clip(1e-3)
    assert histories.weights == pytest.approx(weights.to_numpy(), rel=1e-4)


@pytest.mark.parametrize("damping", [0, 0.25])
def test_at_full_rank_the_scores_are_those_of_ridge_regression(monkeypatch, damping):
    monkeypatch.setattr(factors, "USERS_PER_PRODUCT", 70)
    monkeypatch.setattr(factors, "ROWS_PER_PRODUCT", 40)
    log = shop(users=200)
    ones = np.zeros((200, 90))
    ones[log.user, log.item] = 1
    x = ones / ones.sum(axis=1, keepdims=True) ** 0.25
    x /= (x**2).sum(axis=0) ** damping
    penalty = 2 * np.linalg.eigvalsh(x.T @ x)[-32:].mean()
    expected = np.linalg.solve(x.T @ x + penalty * np.eye(90), x.T @ x)
    expected /= np.average(expected.diagonal(), weights=ones.sum(axis=0))
    vectors = factors.decompose(merged(log), 128, damping, np.inf).vectors(128, 2, 0)
    assert vectors @ vectors.T == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("items", [8, 1_300])
def test_the_tuning_scores_the_pages_that_are_served(tmp_path, items):
    """There are weights, repeats, keys new to the index, and a short page or a long history."""
    random = np.random.default_rng(0)
    user = np.append(np.zeros(items - 2, int), random.integers(60, size=700 if items > 8 else 200))
    item = np.append(
        np.arange(items - 2)[::-1] + 40 * (items > 8),
        random.integers(min(items - 2, 40), size=len(user)),
    )
    user, item = np.append(user, [0, 0, 0, 1, 1]), np.append(item[: len(user)], [-1, 3, -2, -1, 2])
    weight = random.uniform(1, 9, len(user)).astype(np.float32)
    log = log_of(user, item, time=np.arange(len(user), dtype=float), weight=weight)
    holdout = hold_out(log, clock_of(log), merged(log))
    earlier, known = holdout.earlier, holdout.earlier.users_per_item > 0
    assert not known.all()
    settings = ModelSettings(size=8, boost=2, decay=0.5)
    learner, keys = Learner(earlier, 8), np.array(log.keys)
    vectors, popularity = learner.vectors(settings), learner.popularity(settings)
    popularity += random.uniform(0, 1e-3, len(keys))
    arrays = {it: getattr(earlier, it) for it in ("starts", "items", "weights")}
    build(
        vectors[known],
        tmp_path,
        keys=keys[known].tolist(),
        metric="dot",
        items=pd.DataFrame({"key": keys, "popularity": popularity})[known],
        users=UserHistories(users=log.users, keys=log.keys, recipe=settings.recipe(), **arrays),
    )

    def ndcg(page, wanted):
        gains = 1 / np.log2(np.arange(10) + 2)
        hits = [gain for gain, (key, _) in zip(gains, page, strict=False) if key in keys[wanted]]
        return sum(hits) / gains[: len(wanted)].sum()

    cases, served, popular = holdout.cases(slice(None), 1, with_visitors=True), [], []
    later = dict(holdout.later)
    with Index.open(tmp_path) as index:
        for case in cases:
            fresh = case.history[len(case.history) - case.fresh :]
            assert np.isin(fresh, later[case.user]).all()
            is_visitor = case.fresh == len(case.history) and (case.weights == 1).all()
            name = None if is_visitor else log.users[case.user]
            served.append(ndcg(index.recommend(name, recent=keys[fresh].tolist()), case.wanted))
            popular.append(ndcg(index.recommend(exclude=keys[case.history].tolist()), case.wanted))
    judge = PageJudge([it._replace(user=at) for at, it in enumerate(cases)], known)
    assert judge.ndcg(vectors, popularity, [settings.recipe()])[0] == pytest.approx(served)
    assert judge.ndcg_of_popularity(popularity) == pytest.approx(popular)
    assert np.count_nonzero(served) > 20
    assert max(len(it.history) for it in cases) >= items - 2


@pytest.mark.parametrize("order", ["times", "none", "none by user", "equal by user"])
def test_a_toy_shop_is_learnt_from_its_earlier_events_in_any_order(order):
    log = shop(order)
    holdout = hold_out(log, clock_of(log), merged(log))
    for user, later in holdout.later:
        own, (had, _) = log.item[log.user == user].tolist(), holdout.earlier.of(user)
        cuts = [(set(own[:at]), set(own[at:])) for at in range(len(own))]
        assert (set(had), set(later)) in cuts
        assert len(had) or "by user" not in order

    model = fit(log)
    assert model.trial.beats_popularity
    assert model.trial.users >= 10
    scores, topics = (
        model.vectors @ model.vectors.T,
        np.array([int(it[1:]) // 15 for it in log.keys]),
    )
    np.fill_diagonal(scores, -np.inf)
    assert (topics[scores.argmax(axis=1)] == topics).mean() > 0.95
    assert model.samples.shape == (1_000, model.vectors.shape[1])
    if "by user" in order:
        counts = np.bincount(model.histories.items)
        power = model.trial.settings.popularity_power
        assert model.popularity == pytest.approx((counts / counts.max()) ** power)


def test_recent_events_count_for_more_where_tastes_move_on():
    steady, moving = (fit(shop("by user", 200, 24, 20, it)).recipe for it in (0, 1 / 12))
    assert steady.decay <= 0.25 < moving.decay


def test_the_trial_is_of_other_users_so_noise_does_not_beat_popularity(monkeypatch):
    judged = []

    def judge(cases, known):
        judged.append({it.user for it in cases})
        return PageJudge(cases, known)

    monkeypatch.setattr(fitting, "PageJudge", judge)
    trial = fit(log_of(*np.random.default_rng(0).integers([[150], [80]], size=(2, 1_200)))).trial
    assert not trial.beats_popularity
    assert not judged[0] & judged[1]
    assert trial.users == len(judged[1])


def test_the_same_log_gives_the_same_model_on_any_number_of_threads(monkeypatch):
    first = fit(shop())
    monkeypatch.setattr(threads, "core_count", lambda: 3)
    second = fit(shop())
    assert first.trial == second.trial
    assert np.array_equal(first.vectors, second.vectors)
    assert np.array_equal(first.samples, second.samples)


ODD_LOGS = {
    "all have the same two": (np.arange(10).repeat(2), [0, 1] * 10),
    "all have everything": (np.arange(12).repeat(12), list(range(12)) * 12),
    "among many with one key each": (np.r_[:10, :10, 10:100], np.r_[[0] * 10, [1] * 10, 2:92]),
    "then one user repeats one key": (np.r_[:10, :10, [0] * 99], np.r_[[0] * 10, [1] * 109]),
}


@pytest.mark.parametrize("name", ODD_LOGS)
def test_every_item_of_an_odd_log_can_be_returned(name):
    user, item = ODD_LOGS[name]
    times = np.linspace(-1e9, 1e10, len(user))
    weights = np.resize(np.float32([1e-30, 3e38, 1]), len(user))
    model = fit(log_of(user, item, time=times, weight=weights))
    assert np.isfinite(model.vectors).all()
    assert model.vectors.any(axis=1).all()
    assert np.isfinite(model.samples).all()
    assert (model.popularity > 0).all()
    assert (model.histories.weights > 0).all()
    assert 0 <= model.trial.ndcg <= 1 + 1e-9


@pytest.mark.parametrize(
    ("user", "item", "linked"),
    [
        ([], [], 0),
        (range(50), [0, 1] * 25, 0),
        ([0, 1] * 25, range(50), 0),
        (np.arange(9).repeat(2), [0, 1] * 9, 9),
    ],
)
def test_too_little_to_learn_from_is_refused(user, item, linked):
    with pytest.raises(BuildError, match=f"at least 10 users .* there are {linked}, in"):
        fit(log_of(user, item))


def test_under_any_recipe_later_events_count_for_more_and_popularity_for_something():
    names = "decay", "fresh_weight", "fresh_decay"
    recipes = [
        Recipe(**dict(zip(names, it, strict=True))) for it in product(*map(CHOICES.get, names))
    ]
    for recipe, (count, fresh) in product([Recipe(), *recipes], [(1_000, 0), (1_000, 3), (9, 20)]):
        assert (np.diff(recipe.weights(count, fresh), prepend=0) > 0).all()
    assert Recipe().weights(0, 0).size == 0
    assert Recipe().boost(0) == ()
    boosts = [ModelSettings(size=8).recipe().boost(it)[0].weight for it in (0, 1, 1e6)]
    assert np.inf > boosts[0] > boosts[1] > boosts[2] > 0
