"""Wikipedia2Vec models, from `tonari build` to a server's answers."""

import json
from typing import NamedTuple

import joblib
import numpy as np
import pytest
from marisa_trie import RecordTrie, Trie

from harness.programs import Server, refusal, tonari
from harness.wikipedia2vec_files import entity_key, write_export, write_model
from tests.samples import build_approximate, clustered, real_data
from tonari import Client, InvalidQueryError, Query
from tonari_builder import build
from tonari_index import Index
from tonari_index.search import planner

WORDS = ["_", "__", "2", "くま", *(f"word{n}" for n in range(96))]
TITLES = ["くまモン", "New York", "New York City", *(f"Title {n}" for n in range(97))]
REDIRECTS = {"くまもん": "くまモン", "Big Apple": "New York City"}
ALIASES = "alias,key\nnyc,ENTITY/Big Apple\nolder,old\nold,word1\nword2,word3\nlost,nowhere\n"
ENTITIES = {"kind": "entity"}


class Model(NamedTuple):
    """A model file, read without Tonari."""

    keys: list[str]
    vectors: np.ndarray
    redirects: dict[str, str]

    @classmethod
    def load(cls, path):
        model = joblib.load(path)
        parts = model["dictionary"]
        words, titles = (Trie().frombytes(parts[name]) for name in ("word_dict", "entity_dict"))
        entities = [entity_key(title) for title in sorted(titles, key=titles.key_id)]
        redirects = RecordTrie("<I").frombytes(parts["redirect_dict"]).items()
        targets = {f"ENTITY/{title}": entities[number] for title, (number,) in redirects}
        return cls(sorted(words, key=words.key_id) + entities, model["syn0"], targets)

    def cosines(self, rows):
        """For each row, its cosine with every row but itself."""
        unit = self.vectors / np.linalg.norm(self.vectors.astype(float), axis=1, keepdims=True)
        cosines = unit[rows] @ unit.T
        cosines[np.arange(len(rows)), rows] = -np.inf
        return cosines


def check_answers(client, model):
    assert client.list_keys() == model.keys
    np.testing.assert_allclose(client.get_vectors(model.keys), model.vectors, rtol=1e-6)
    assert client.resolve(list(model.redirects)) == list(model.redirects.values())
    rows = np.random.default_rng(0).choice(len(model.keys), 50, replace=False)
    row_of = {key: row for row, key in enumerate(model.keys)}
    for row, cosines in zip(rows, model.cosines(rows), strict=True):
        page = dict(client.most_similar(model.keys[row], exact=True))
        best = np.sort(cosines)[:-11:-1]
        assert list(page.values()) == pytest.approx(best, abs=1e-6)
        assert [cosines[row_of[key]] for key in page] == pytest.approx(best, abs=1e-6)


def query(*arguments):
    done = tonari("query", *arguments, "--json", check=True)
    return json.loads(done.stdout)["results"]


def keys_of(results):
    return [result["key"] for result in results]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wikipedia2vec")


@pytest.fixture(scope="module")
def tiny(folder):
    write_model(folder / "tiny.pkl", WORDS, TITLES, REDIRECTS, clustered(200, 16))
    return Model.load(folder / "tiny.pkl")


@pytest.fixture(scope="module")
def built(folder, tiny):
    (folder / "aliases.csv").write_text(ALIASES)
    arguments = folder / "tiny.pkl", folder / "tiny", "--aliases", folder / "aliases.csv"
    return tonari("build", *arguments, check=True).stdout


@pytest.fixture(scope="module")
def server(folder, built):
    with Server(folder / "tiny") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address) as client:
        yield client


def test_a_model_is_served_as_it_was_saved(client, tiny):
    assert len(tiny.redirects) == len(REDIRECTS)
    check_answers(client, tiny)


@pytest.mark.parametrize("style", ["default", "word2vec", "glove"])
def test_a_text_export_has_the_models_keys(tiny, tmp_path, style):
    write_export(tmp_path / "export.txt", style, WORDS, TITLES, tiny.vectors)
    build(tmp_path / "export.txt", tmp_path / "index")
    index = Index.open(tmp_path / "index")
    assert sorted(index.list_keys()) == sorted(tiny.keys)
    entities = index.most_similar("_", topn=200, where=ENTITIES)
    assert set(dict(entities)) == set(map(entity_key, TITLES))


@pytest.mark.parametrize("name", ["ENTITY/Big Apple", "ENTITY/Big_Apple", "ENTITY/New York City"])
def test_a_redirect_or_a_spelling_works_wherever_its_key_does(client, name):
    key = "ENTITY/New_York_City"
    assert client.most_similar(name) == client.most_similar(key)
    assert client.most_similar("_", name) == client.most_similar("_", key)
    assert list(dict(client.most_similar("_", allow=[name, key]))) == [key]
    everything = client.most_similar("_", topn=200)
    rest = client.most_similar("_", topn=200, exclude=name)
    assert rest == [pair for pair in everything if pair[0] != key]
    assert (len(rest), rest.unknown_filtered) == (198, 0)


def test_own_aliases_follow_chains_and_lose_to_keys(client, built):
    names = ["nyc", "older", "old", "word2", "lost"]
    assert client.resolve(names) == ["ENTITY/New_York_City", "word1", "word1", "word2", None]
    notes = [line for line in built.splitlines() if "Dropped aliases" in line]
    assert len(notes) == 2
    assert any("not in the index" in note and "lost" in note for note in notes)
    assert any("keys themselves" in note and "word2" in note for note in notes)


def test_the_command_filters_by_kind_and_count(server, tiny):
    cosines = tiny.cosines([tiny.keys.index("ENTITY/くまモン")])[0]
    # Row i has the count i + 10, and the entities are rows 100 to 199.
    rows = 100 + np.argsort(-cosines[100:150])[:10]
    where = "--where", "kind=entity", "--where", '{"count": {"lt": 160}}'
    results = query(server.address, "ENTITY/くまもん", *where)
    assert keys_of(results) == [tiny.keys[row] for row in rows]
    assert [result["attributes"] for result in results] == [
        {"kind": "entity", "count": row + 10, "doc_count": row + 1} for row in rows
    ]


def test_a_wrong_filter_lists_the_attributes(server, client):
    listing = r"'count' \(integer\), 'doc_count' \(integer\), 'kind' \(text\)"
    for where in ({"type": "entity"}, {"kind": {"gt": 1}}, {"count": "many"}):
        with pytest.raises(InvalidQueryError, match=listing):
            client.most_similar("_", where=where)
    assert "'kind' (text)" in refusal("query", server.address, "_", "--where", "type=entity")


@pytest.mark.parametrize("pre_normalize", [True, False])
def test_mean_vectors_skip_unknown_keys_and_mark_empty_lists(client, tiny, pre_normalize):
    lists = [["ENTITY/くまもん", "unknown", "くま", "くま"], ["unknown"], []]
    known = tiny.vectors[[tiny.keys.index(key) for key in ("ENTITY/くまモン", "くま", "くま")]]
    if pre_normalize:
        known /= np.linalg.norm(known, axis=1, keepdims=True)
    # More lists than one call carries.
    means = client.get_mean_vectors(lists * 700, pre_normalize=pre_normalize)
    assert means.empty.tolist() == [False, True, True] * 700
    np.testing.assert_allclose(means[::3], [known.mean(axis=0)] * 700, atol=1e-6)
    assert not means[means.empty].any()


@pytest.fixture(scope="module")
def real_server(folder):
    """Both real models as exact indexes, and the Japanese one as an approximate index too."""
    models = real_data("wikipedia2vec")
    tonari("build", models / "jawiki_small.pkl", folder / "jawiki_small", "--recall", 1, check=True)
    build(models / "enwiki_small.pkl", folder / "enwiki_small", recall=1)
    build_approximate(models / "jawiki_small.pkl", folder / "forced")
    with Server(*(folder / name for name in ("jawiki_small", "enwiki_small", "forced"))) as server:
        yield server


@pytest.mark.parametrize(("name", "redirects"), [("jawiki_small", 6), ("enwiki_small", 37)])
def test_a_real_model_is_served_as_it_was_saved(real_server, name, redirects):
    model = Model.load(real_data(f"wikipedia2vec/{name}.pkl"))
    assert len(model.redirects) == redirects
    with Client(real_server.address, name) as client:
        check_answers(client, model)


def test_a_real_redirect_answers_for_its_target_and_excludes_it(real_server, folder):
    index = folder / "jawiki_small"
    page = keys_of(query(index, "ENTITY/地学"))
    model = Model.load(real_data("wikipedia2vec/jawiki_small.pkl"))
    cosines = model.cosines([model.keys.index("ENTITY/地球科学")])[0]
    assert page == [model.keys[row] for row in np.argsort(-cosines)[:10]]

    ranking = list(dict(Index.open(index).most_similar(page[0], topn=len(model.keys))))
    topn = ranking.index("ENTITY/地球科学") + 1
    target = real_server.address, "--index", "jawiki_small"
    rest = query(*target, page[0], "--topn", topn, "--exclude", "ENTITY/地学")
    assert keys_of(rest) == [*ranking[: topn - 1], ranking[topn]]


def recall(model, rows, pages, where):
    eligible = [row for row, key in enumerate(model.keys) if not where or key.startswith("ENTITY/")]
    place_of = {model.keys[row]: at for at, row in enumerate(eligible)}
    hits = 0
    for page, cosines in zip(pages, model.cosines(rows), strict=True):
        assert len(dict(page)) == 10
        scores = cosines[eligible]
        floor = np.partition(scores, -10)[-10] - 1e-6
        hits += sum(scores[place_of[key]] >= floor for key, _ in page)
    return hits / (10 * len(pages))


@pytest.mark.parametrize("where", [None, ENTITIES])
def test_recall_holds_on_crowded_vectors(real_server, folder, monkeypatch, where):
    model = Model.load(real_data("wikipedia2vec/jawiki_small.pkl"))
    rows = np.random.default_rng(4).choice(len(model.keys), 500, replace=False)
    queries = [Query(model.keys[row], where=where) for row in rows]
    with Client(real_server.address, "forced") as client:
        assert recall(model, rows, client.most_similar_batch(queries), where) >= 0.95

    # Most of those searches give way to an exact scan, which flatters the mean. These may not.
    monkeypatch.setattr(planner, "MAX_RESCORED", 100)
    monkeypatch.setattr(planner, "DEPTH_OVERSTATED", 100)
    pages = Index.open(folder / "forced").most_similar_batch(queries)
    assert not any(page.exact for page in pages)
    assert recall(model, rows, pages, where) >= 0.95
