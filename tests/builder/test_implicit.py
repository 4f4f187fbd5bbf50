"""Indexes of implicit's models, against implicit's own answers; and users from any source."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from implicit.cpu.lmf import LogisticMatrixFactorization
from threadpoolctl import threadpool_limits

from harness.programs import Server, tonari
from tests.oracle import assert_same_page
from tests.samples import build_uncalibrated, clustered, names
from tonari import Client, UnknownKeyError
from tonari_builder import BuildError, SourceError, build
from tonari_index import Index

ITEMS, USERS = 300, 120
KEYS, USER_KEYS = np.array(names(ITEMS)), [f"u{row}" for row in range(USERS)]
CHANCES = np.exp(clustered(USERS, 6, 1) @ clustered(ITEMS, 6).T / 10) / np.arange(5, ITEMS + 5)
SEEN = scipy.sparse.csr_matrix(
    np.random.default_rng(0).random(CHANCES.shape) < 0.05 + 3 * CHANCES.clip(0, 0.2), dtype="f4"
)
MODELS = {
    "als": AlternatingLeastSquares,
    "bpr": BayesianPersonalizedRanking,
    "lmf": LogisticMatrixFactorization,
}


@pytest.fixture(scope="module")
def models():
    with threadpool_limits(1):
        made = {name: kind(16, num_threads=1, random_state=1) for name, kind in MODELS.items()}
        for model in made.values():
            model.fit(SEEN, show_progress=False)
    return made


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("implicit")
    for name, model in models.items():
        build(model, folder / name, keys=KEYS, user_keys=USER_KEYS)
    with Server(*(folder / name for name in models)) as running:
        yield running


def page(rows, scores):
    return list(zip(KEYS[rows], scores, strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_a_server_gives_implicits_answers(models, server, name):
    model = models[name]
    with Client(server.address, name) as client:
        for row, user in enumerate(USER_KEYS):
            result = client.most_similar(user=user, exclude=KEYS[SEEN[row].indices], exact=True)
            assert_same_page(result, page(*model.recommend(row, SEEN[row])))
        for row in range(0, ITEMS, 7):
            result = client.most_similar(KEYS[row], metric="cosine", exact=True)
            assert_same_page(result, page(*model.similar_items(row, 11))[1:])


def test_a_saved_model_is_read_without_implicit(models, tmp_path):
    models["bpr"].save(tmp_path / "bpr.npz")
    code = "import sys; sys.modules['implicit'] = None; from tonari_cli.main import main; main()"
    command = [sys.executable, "-c", code, "build", "bpr.npz", "index", "--shards", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows, scores = models["bpr"].recommend(7, SEEN[7])
    result = Index.open(tmp_path / "index").most_similar(user=7, exclude=SEEN[7].indices)
    assert_same_page(result, list(zip(map(str, rows), scores, strict=True)))


@pytest.mark.parametrize("name", MODELS)
def test_a_user_with_no_events_is_unknown(tmp_path, name):
    seen = scipy.sparse.csr_matrix(SEEN.toarray() * (np.arange(USERS) != 3)[:, None])
    with threadpool_limits(1):
        model = MODELS[name](4, num_threads=1, random_state=1, iterations=3)
        model.fit(seen, show_progress=False)
    model.save(tmp_path / "model.npz")
    for source in (model, tmp_path / "model.npz"):
        build(source, tmp_path / "index", keys=KEYS)
        index = Index.open(tmp_path / "index")
        with pytest.raises(UnknownKeyError):
            index.most_similar(user=3)
        result = index.most_similar(user=4, exclude=KEYS[seen[4].indices])
        assert_same_page(result, page(*model.recommend(4, seen[4])))


def test_users_come_from_files_too(tmp_path):
    items, users = clustered(50, 4), clustered(3, 4, 1)
    np.save(tmp_path / "items.npy", items)
    np.save(tmp_path / "users.npy", users)
    (tmp_path / "ids.txt").write_text("\n".join(KEYS[:50]))
    (tmp_path / "users.txt").write_bytes("\ufeff007\r\nZoë\r\nk1\r\n".encode())
    options = "--keys ids.txt --metric dot --users users.npy --user-keys users.txt"
    done = tonari("build", "items.npy", "shop", *options.split(), cwd=tmp_path)
    assert "metric   dot\nusers    3\n" in done.stdout, done.stdout + done.stderr
    scores = items @ users[1]
    best = np.argsort(-scores)[:10]
    assert_same_page(
        Index.open(tmp_path / "shop").most_similar(user="Zoë"), page(best, scores[best])
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"users": np.ones((2, 5)), "user_keys": "ab"}, SourceError, "5 dimensions, and the items"),
        ({"sample_queries": np.ones((2, 5))}, SourceError, "--sample-queries has vectors of 5"),
        ({"users": np.ones((2, 4))}, SourceError, "--users: .*--user-keys"),
        ({"users": np.ones((2, 4)), "user_keys": "abc"}, SourceError, "--users: .*3 keys"),
        ({"users": np.full((1, 4), np.nan), "user_keys": "a"}, SourceError, "--users: .*'a'"),
        ({"user_keys": "a"}, BuildError, "--users, which was not given"),
        ({"metric": "ip"}, BuildError, '"cosine", "dot" or "euclidean"'),
    ],
)
def test_unusable_users_get_a_message(tmp_path, options, error, message):
    options = {name: list(it) if name == "user_keys" else it for name, it in options.items()}
    with pytest.raises(error, match=message):
        build(clustered(50, 4), tmp_path / "index", keys=names(50), **options)
    assert not (tmp_path / "index").exists()


def test_a_model_given_as_the_users_gives_its_users(models, tmp_path):
    model = models["als"]
    build(model.item_factors, tmp_path / "index", keys=KEYS, metric="dot", users=model)
    result = Index.open(tmp_path / "index").most_similar(user=3, exclude=KEYS[SEEN[3].indices])
    assert_same_page(result, page(*model.recommend(3, SEEN[3])))


def test_sample_queries_need_no_keys_and_advice_can_be_followed(tmp_path):
    def built(**options):
        return build(clustered(50, 4), tmp_path / "index", keys=names(50), **options)

    vectors = clustered(20, 4)
    pd.DataFrame({"vector": list(vectors)}).to_parquet(tmp_path / "q.parquet")
    pd.DataFrame(vectors).add_prefix("d").to_csv(tmp_path / "q.csv", index=False)
    for name in ("q.parquet", "q.csv"):
        assert built(sample_queries=tmp_path / name).users == 0
    np.savetxt(tmp_path / "q.txt", vectors)
    assert built(sample_queries=tmp_path / "q.txt").users == 0
    np.savetxt(tmp_path / "q.txt", vectors * 99, fmt="%d")
    with pytest.raises(SourceError, match="first column was read as keys"):
        built(sample_queries=tmp_path / "q.txt")
    users = pd.DataFrame({"name": names(20), "country": "NZ", "vector": list(vectors)})
    users.to_parquet(path := tmp_path / "u.parquet")
    with pytest.raises(SourceError, match="Rename it to 'key'"):
        built(users=path)
    users.rename(columns={"name": "key"}).to_parquet(path)
    assert built(users=path).users == 20


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("times", [1e19, 1e36])
def test_one_very_long_row_does_not_stop_a_build(tmp_path, times):
    vectors = clustered(1_200, 8)
    vectors[9] *= times
    build_uncalibrated(vectors, tmp_path / "index", keys=names(1_200), metric="dot")
    assert Index.open(tmp_path / "index").most_similar(vectors[9] / times / 100)[0][0] == "k9"


def test_a_model_that_was_never_fitted_gets_a_message(tmp_path):
    with pytest.raises(SourceError, match=r"Call fit\(\) first"):
        build(BayesianPersonalizedRanking(), tmp_path / "index")
