"""The classification example, on a few generated articles."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.svm import SVC

from examples.classify.__main__ import main
from examples.classify.corpus import read_corpus, tokenise
from examples.classify.features import find_entities, find_words
from examples.classify.svm import FOLDS, grid_search
from harness.programs import Server
from harness.wikipedia2vec_files import write_model
from tonari import Client
from tonari_builder import build

NAMES = {"mascots": "くまもん", "films": "千と千尋の神隠し", "travel": "New York"}
WORDS = ["熊本", "神隠し", "york", "地球"]
TITLES = [
    "くまモン",
    "くま",
    "モン",
    "千と千尋の神隠し",
    "千尋",
    "New York",
    "地球",
    "地球科学",
    "の",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexes")
    vectors = np.eye(len(WORDS) + len(TITLES))
    write_model(folder / "tiny.pkl", WORDS, TITLES, {"くまもん": "くまモン"}, vectors)
    build(folder / "tiny.pkl", folder / "wiki")
    build(vectors[: len(WORDS)], folder / "words", keys=WORDS)
    with Server(folder / "wiki", folder / "words") as server:
        yield server


@pytest.fixture
def corpus(tmp_path):
    """Eight articles in each category. One of the mascots' names no entity."""
    for category, name in NAMES.items():
        folder = tmp_path / "text" / category
        folder.mkdir(parents=True)
        (folder / "LICENSE.txt").write_text("Not an article.")
        for number in range(8):
            subject = "熊本" if (category, number) == ("mascots", 0) else name
            article = f"url\n2012-01-01\n今日の話題\n{subject}が人気です。\n"
            (folder / f"{number}.txt").write_text(article, encoding="utf-8")
    return tmp_path / "text"


def test_one_command_gives_the_table_and_the_charts(corpus, server, tmp_path):
    command = [sys.executable, "-m", "examples.classify", corpus, server.address]
    options = ["--index", "wiki", "--out", tmp_path / "out"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command + options, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [line.split(" | ") for line in done.stdout.splitlines()[2:5]]
    assert [row[0] for row in rows] == ["| Doc2Vec", "| Mean entity vector", "| Both"]
    # Each category has an entity of its own, so only the article without one can be mistaken.
    assert min(float(row[1]) for row in rows[1:]) >= 0.958
    assert "No entity was found in 1 of 24 documents (4.17%)." in done.stdout
    assert (tmp_path / "out" / "results.md").read_text() == done.stdout
    for chart in ("accuracy.png", "confusion.png"):
        assert imread(tmp_path / "out" / chart).std() > 0


def test_an_index_of_words_needs_the_option(corpus, server, tmp_path, capsys):
    arguments = [str(corpus), server.address, "--index", "words", "--out", str(tmp_path)]
    arguments += ["--cache", str(tmp_path / "cache")]
    with pytest.raises(SystemExit, match="pass --words"):
        main(arguments)
    main([*arguments, "--words"])
    table = capsys.readouterr().out
    assert "| Mean word vector | 1.000 |" in table
    assert "No word was found in 7 of 24 documents" in table


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("熊本のくまモンとくまもん", ["くまモン", "くまモン"]),
        ("千と千尋の神隠しの千尋", ["千と千尋の神隠し", "千尋"]),
        ("地球科学と地球とNew York", ["地球科学", "地球", "New_York"]),
        ("地球\n科学", ["地球"]),
        ("", []),
    ],
)
def test_the_longest_run_of_tokens_is_the_entity(server, text, titles):
    with Client(server.address, "wiki") as client:
        assert find_entities(tokenise([text])[0], client) == [f"ENTITY/{it}" for it in titles]


def test_words_are_the_nouns(server):
    with Client(server.address, "words") as client:
        assert find_words(tokenise(["熊本からYorkへ行く"])[0], client) == ["熊本", "york"]


def test_an_article_is_its_title_and_body(corpus):
    texts, categories = read_corpus(corpus.parent, 2)
    assert categories == [category for category in sorted(NAMES) for _ in range(8)]
    assert texts[0] == "今日の話題\n千と千尋の神隠しが人気です。\n"


def test_a_mistake_gets_one_message(corpus, server):
    options = [server.address, "--index", "wiki"]
    with pytest.raises(SystemExit, match="does not hold two or more category folders"):
        main([str(corpus / "films"), *options])
    with pytest.raises(SystemExit, match=r"Error: .*'words'"):
        main([str(corpus), server.address, "--index", "missing"])
    (corpus / "films" / "0.txt").write_text("映画", encoding="shift_jis")
    with pytest.raises(SystemExit, match=r"0\.txt is not UTF-8"):
        main([str(corpus), *options])
    (corpus / "food").mkdir()
    (corpus / "food" / "0.txt").write_text("url\ndate\ntitle")
    with pytest.raises(SystemExit, match=r"needs 2 articles in each category.*food"):
        main([str(corpus), *options])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_grid_search_is_that_of_scikit_learn(kernel):
    points = np.random.default_rng(0).standard_normal((150, 4))
    measure = points.sum(axis=1) if kernel == "linear" else np.linalg.norm(points, axis=1)
    categories = [str(it) for it in np.digitize(measure, np.quantile(measure, [1 / 3, 2 / 3]))]
    values = [0.1, 1, 10, 100]
    grid = {"kernel": ["linear", "rbf"], "C": values, "gamma": values}
    search = GridSearchCV(SVC(), grid, scoring="accuracy", cv=FOLDS).fit(points, categories)

    outcome = grid_search(points, categories)
    assert outcome.accuracy == pytest.approx(search.best_score_)
    assert outcome.setting.kernel == kernel
    chosen = SVC(kernel=kernel, C=outcome.setting.c, gamma=outcome.setting.gamma or 1)
    assert np.array_equal(
        outcome.predicted, cross_val_predict(chosen, points, categories, cv=FOLDS)
    )
