"""Far more calls than a server can answer: long ones, large ones, and a flood of quick ones."""

import time
from collections import Counter
from functools import partial
from statistics import median

import numpy as np

from harness import probes
from harness.programs import Server, wait_for
from tests.faults.load import Load
from tests.samples import names
from tonari_builder import build

TIMES_CAPACITY = 10
DEADLINE = 5
# grpcio itself drops calls that the server has not yet read, with CANCELLED.
REFUSALS = {"RESOURCE_EXHAUSTED", "CANCELLED"}
MAX_GROWTH_MB = 600


def _seconds(call):
    start = time.monotonic()
    call()
    return time.monotonic() - start


def _offer(call, rate, seconds, deadline):
    """Sends on a schedule, whatever comes back. Returns the outcomes, and the rate reached."""
    outcomes, start, sent = [], time.monotonic(), 0

    def ended(begun, future):
        outcomes.append((future.code().name, time.monotonic() - begun))

    while (now := time.monotonic()) < start + seconds:
        if sent > (now - start) * rate:
            time.sleep(1 / rate)
        else:
            call.func.future(*call.args, timeout=deadline).add_done_callback(partial(ended, now))
            sent += 1
    return outcomes, sent


def _phase(server, name, call, seconds, full, probe=None):
    usual = median(_seconds(call) for _ in range(15 if full else 3))
    pid, deadline = server.process.pid, DEADLINE if full else 120
    # Calls cost less side by side than one at a time, so capacity is measured that way.
    start, count = time.monotonic(), max(int((1 if full else 0.2) / usual), 4)
    for _ in range(0, count, 4):
        for future in [call.func.future(*call.args) for _ in range(4)]:
            future.result()
    capacity, before = count / (time.monotonic() - start), probes.megabytes(pid)
    memory = []
    with probes.channel(server.address) as watcher:

        def check_health():
            assert probes.health(watcher, timeout=1 if full else 60) == "SERVING"
            memory.append(probes.megabytes(pid))

        with Load(check_health, pause=0.1) as checks, Load(probe or list, pause=0.1) as short:
            outcomes, sent = _offer(call, TIMES_CAPACITY * capacity, seconds, deadline)
    stopped = time.monotonic()
    wait_for(lambda: len(outcomes) == sent)
    codes, slowest = Counter(code for code, _ in outcomes), max(it for _, it in outcomes)
    yield f"{name}: {sent / seconds / capacity:.1f}x of {capacity:,.0f} a second for {seconds} s"
    yield f"  {dict(codes)}, the slowest in {slowest:.1f} s"
    assert codes["OK"], codes
    assert set(codes) - {"OK"} <= REFUSALS, codes
    checks.assert_no_failure()
    short.assert_no_failure()
    if probe or full:
        assert set(codes) & REFUSALS, "nothing was shed"
    assert probes.status(call) == "OK"
    if full:
        wait_for(lambda: median(_seconds(call) for _ in range(5)) < 1.5 * usual)
        recovery, growth = time.monotonic() - stopped, max(memory) - before
        yield f"  {len(checks.seconds)} health checks, the slowest {max(checks.seconds):.3f} s"
        if probe:
            yield f"  short queries meanwhile: median {1e3 * median(short.seconds):.1f} ms"
        yield f"  memory grew by {growth:.0f} MB; latency was normal {recovery:.1f} s after"
        assert growth < MAX_GROWTH_MB
        assert recovery < 5


def run(folder, rng, full, transport):
    values = np.random.default_rng(rng.randrange(2**32))
    for name, rows in {"large": 100_000 if full else 30_000, "small": 1_000}.items():
        vectors = values.standard_normal((rows, 64), np.float32)
        build(vectors, folder / name, keys=names(rows), recall=1)
    options = () if full else ("--max-queued", 4)
    with (
        Server(folder / "large", folder / "small", *options, transport=transport) as server,
        probes.channel(server.address) as connection,
        probes.channel(server.address) as another,
    ):
        single, batch = (
            probes.method(connection, it) for it in ("MostSimilar", "BatchMostSimilar")
        )
        quick = probes.one_query("k1", "small")
        probe = partial(probes.method(another, "MostSimilar"), quick, timeout=60)
        long = partial(batch, probes.exact_batch(128, "large"))
        yield from _phase(server, "exact batches", long, 600 if full else 1, full, probe)
        # A client library cannot outrun the other transports. flood.py does.
        if transport == "grpcio":
            # As fast as one process can send them, which may be short of ten times.
            yield from _phase(
                server, "quick queries", partial(single, quick), 8 if full else 0.5, full
            )
        if full:
            large = partial(single, probes.one_query("k1", "large", exclude=names(500_000)))
            yield from _phase(server, "500,000 exclusions each", large, 8, full, probe)
