import json
import re
from xml.etree.ElementTree import tostring

import pytest

from harness.programs import refusal, tonari
from tests.faults.indexes import republish
from tests.samples import build_approximate, clustered, names
from tonari_cli.output.charts import log_axis, share_axis, tag


def test_a_missed_target_fails_and_is_reported(tmp_path):
    build_approximate(
        clustered(1_500, 32, spread=1.5), tmp_path / "low", keys=names(1_500), recall=0.6
    )
    republish(tmp_path / "low", tmp_path / "claimed", recall_target=0.99)
    report = tmp_path / "report.html"
    options = "--queries", 10, "--seed", 0, "--json", "--report", report
    done = tonari("validate", tmp_path / "claimed", *options)
    workloads, page = json.loads(done.stdout)["workloads"], report.read_text()
    failed = [it["workload"] for it in workloads if not it["passed"]]
    verdict = f"Below the recall target of 0.99: {', '.join(failed)}."
    assert done.returncode == 1
    assert verdict in done.stderr
    assert verdict in page
    assert page.count('<circle class="failed"') == len(failed) > 0
    for it in workloads:
        assert page.count(f"<span>{it['workload']}</span>") == 2
        assert f'aria-label="{it["recall"]:.3f}"' in page
    assert not re.search(r"src=|href=|url\(|@import|<script", page)


def test_a_report_that_cannot_be_written_is_refused_before_measuring(tmp_path):
    assert "--report" in refusal("validate", tmp_path, "--report", tmp_path / "no" / "report.html")


@pytest.mark.parametrize("lowest", [0, 0.01, 0.49, 0.5, 0.8, 0.949, 0.95, 0.999, 1])
def test_the_recall_axis_holds_its_values(lowest):
    axis = share_axis(lowest)
    assert 0 <= axis.ticks[0] <= lowest
    assert 2 <= len(axis.ticks) <= 7
    assert (axis.place(axis.ticks[0]), axis.place(1)) == ("5.00%", "95.00%")


def test_the_latency_axis_is_logarithmic():
    axis = log_axis([0.2, 7])
    assert (axis.ticks, axis.place(1)) == ([0.1, 1, 10], "50.00%")


def test_strings_stay_text():
    element = tag("p", "<b>\x1b", tag("i"), "&\n", title='"><b>')
    assert tostring(element, "unicode", method="html") == (
        '<p title="&quot;&gt;<b&gt;">&lt;b&gt;\\x1b<i></i>&amp;\\n</p>'
    )
