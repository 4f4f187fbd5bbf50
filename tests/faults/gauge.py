"""The live recall gauge against `tonari validate`, and keys that look like markup."""

import itertools
import json
from html.parser import HTMLParser
from statistics import fmean

from harness import probes
from harness.call_cost import gauge_cost
from harness.programs import Server, tonari
from tests.samples import build_approximate, clustered
from tonari import Client
from tonari_index.recall.validation import Validation

NASTY = "</td><script>alert(1)</script>\x1b[2J\n"
WINDOW = 1_000


class _Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def _check_report(report):
    text = report.read_text()
    page = _Page(text)
    assert "\x1b" not in text
    assert not page.tags & {"script", "img"}, page.tags
    assert any("<script>alert(1)</script>\\x1b[2J\\n" in it for it in page.texts), "no key shown"
    assert "Validation of <img src=x>\\x1b[2J" in page.texts


def run(folder, rng, full):
    shape, queries = ((30_000, 64), 90) if full else ((2_000, 32), 20)
    path, seed = folder / "<img src=x>\x1b[2J", rng.randrange(2**32)
    keys = [f"{NASTY}{row}" for row in range(shape[0])]
    # A low target, so that a gauge stuck near 1 would show.
    build_approximate(clustered(*shape, spread=1.5), path, keys=keys, recall=0.8)
    with Server(path, *probes.METRICS, "--recall-cpu", 1) as server:
        report = folder / "report.html"
        options = "--queries", queries, "--seed", seed, "--json", "--report", report
        done = tonari("validate", server.address, *options)
        measured = fmean(it["recall"] for it in json.loads(done.stdout)["workloads"])
        # The gauge passes over queries while it is busy, so the same ones come again.
        with Client(server.address) as client:
            validation = Validation(client, seed)
            cases = itertools.chain(*validation.draw(queries).values())
            asked = [it.query(lambda rows: [keys[row] for row in rows]) for it in cases]
            for _ in range(200):
                if probes.metric(server, "tonari_live_recall_samples") == WINDOW:
                    break
                for query in rng.sample(asked, len(asked)):
                    client.most_similar(**vars(query))
        live = probes.metric(server, "tonari_live_recall", index=path.name)
        yield f"validate measured {measured:.3f}, and the gauge {live:.3f}"
        assert measured < 0.96
        assert abs(live - measured) <= 0.02, (live, measured)
        assert "<img src=x>\\x1b[2J" in server.log, server.log
        assert "\x1b" not in server.log + done.stdout + done.stderr
    _check_report(report)
    yield "markup and terminal escapes stayed text in the report and the log"
    if full:
        cost = gauge_cost(path, rounds=15, seconds=1)
        yield f"the gauge costs {cost:.1%} of throughput"
        assert cost < 0.05
