"""Check the tasks of the benchmark of `tonari train`, and run each of its parts on a few events."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.recommending import cost, peers, quality, tasks
from benchmarks.recommending.tasks import Ask

pytestmark = pytest.mark.filterwarnings("ignore:OpenBLAS is configured")


def rows(capsys) -> dict[str, list[float]]:
    lines = [it for it in capsys.readouterr().out.splitlines() if it.startswith("| ")]
    cells = [it.replace(",", "").strip("| ").split(" | ") for it in lines[1:]]
    return {name: [float(it.split()[0]) for it in values] for name, *values in cells}


def test_a_task_wants_only_what_is_new_to_the_user_and_known_to_the_models():
    earlier = pd.DataFrame({"user": list("aaazzzz"), "key": list("1213456")})
    later = pd.DataFrame({"user": list("aaaaaabbbb"), "key": list("1934562345"), "invoice": 0})
    found = tasks.shop_tasks(earlier, later)
    assert found[tasks.KNOWN] == [Ask("a", ["2", "1"], [], set("3456"))]
    assert found[tasks.RETURNED] == [Ask("a", ["2", "1"], list("345"), {"6"})]
    assert found[tasks.VISITOR] == [Ask(None, [], list("234"), {"5"})]
    assert tasks.ndcg([list("016")], found[tasks.RETURNED]) == pytest.approx([0.5])


def test_on_a_shop_with_tastes_every_model_beats_popularity(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cost, "ITEMS_PER_TOPIC", 10)
    monkeypatch.setattr(cost, "TOPICS_PER_USER", 1)
    monkeypatch.setitem(peers.PEERS, "ALS", peers.Peer(peers.als, [(16, 10, 8)]))
    monkeypatch.setitem(peers.PEERS, "EASE", peers.Peer(peers.ease, [(30,)]))
    events = cost.generate(1_500, 200, 120).sort_values("user", kind="stable")
    days = events["user"] * 1.5 + np.random.default_rng(0).choice([0, 70], len(events))
    lines = {
        "InvoiceNo": days,
        "StockCode": events["key"] + 10_000,
        "InvoiceDate": pd.Timestamp("2011-01-01") + pd.to_timedelta(days, "D"),
        "CustomerID": events["user"],
    }
    lines |= {"Description": "mug", "Quantity": 1, "UnitPrice": 1}
    pd.DataFrame(lines).to_csv(tmp_path / "sales.csv")
    quality.retail(tmp_path, tmp_path / "sales.csv")
    found = rows(capsys)
    assert len(found) == 4
    _, popularity, *models = np.mean(list(found.values()), axis=0)
    assert min(models) > popularity


def test_a_matrix_is_split_and_judged(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(quality, "ALS_GRID", [(4, 1, 20)])
    events = cost.generate(1_500, 60, 30)
    matrix = sparse.csr_matrix((np.ones(len(events)), (events["user"], events["key"])))
    sparse.save_npz(tmp_path / "seen.npz", matrix)
    quality.long_tail(tmp_path, tmp_path / "seen.npz")
    assert min(rows(capsys)["A known user"]) > 0


def test_time_and_memory_are_measured(tmp_path, capsys):
    cost.run(tmp_path, 500, 40, 30)
    assert rows(capsys)["`tonari train`"][2] > 0.05
