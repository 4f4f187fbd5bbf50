import threading

import pytest

from harness import probes
from harness.programs import TRANSPORTS, Server, wait_for
from tests.samples import names
from tonari import Client, LimitError, OverloadedError, Query
from tonari.v1 import search_pb2 as pb

LIMITS = {"TOPN": 50, "INPUTS": 5, "KEYS": 300, "BATCH": 20, "MESSAGE_MB": 1, "WORK": 50_000}


@pytest.fixture(scope="module", params=TRANSPORTS)
def strict(indexes, request):
    variables = {f"TONARI_MAX_{name}": str(value) for name, value in LIMITS.items()}
    with (
        Server(indexes / "shop", env=variables, transport=request.param) as server,
        Client(server.address) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("option", "most", "call"),
    [
        ("--max-topn", 50, lambda it, n: it.most_similar("king", topn=n)),
        ("--max-topn", 40, lambda it, n: it.most_similar("king", offset=n)),
        ("2 x --max-topn", 10, lambda it, n: it.most_similar_batch([Query("king")] * n)),
        ("--max-inputs", 5, lambda it, n: it.most_similar(names(n))),
        ("--max-keys", 300, lambda it, n: it.most_similar("king", exclude=names(n))),
        ("--max-keys", 300, lambda it, n: it.most_similar("king", allow=["x" * 200] * n)),
        ("--max-keys", 300, lambda it, n: it.resolve(names(n))),
        ("--max-keys", 300, lambda it, n: it.replace_set("seen", names(n))),
        ("--max-batch", 20, lambda it, n: it.most_similar_batch([Query("king", topn=1)] * n)),
        ("--max-message-mb", 10, lambda it, n: it.resolve(["x" * 100_000] * n)),
        ("--max-work", 500, lambda it, n: it.get_mean_vectors([[]] * n)),
    ],
)
def test_a_limit_is_named_just_past_it(strict, option, most, call):
    call(strict, most)
    with pytest.raises(LimitError, match=option):
        call(strict, most + 1)


def test_a_query_past_a_limit_fails_alone_in_its_batch(strict):
    queries = [Query("king", topn=51), Query("king")]
    refused, answered = strict.most_similar_batch(queries, return_exceptions=True)
    assert (type(refused), len(answered)) == (LimitError, 10)


@pytest.fixture(scope="module", params=["grpcio", "native"])
def busy(indexes, request):
    with Server(
        indexes / "large", "--max-queued", 3, "--max-wait", 600, transport=request.param
    ) as server:
        yield server


def _slow_batch(inputs):
    """Minutes of work, in steps of at least eight queries."""
    slow = pb.Query(positive=[{"key": "k1"}] * inputs, strategy="STRATEGY_COSMUL")
    return pb.BatchMostSimilarRequest(queries=[slow] * 2_000).SerializeToString()


def test_long_calls_fill_only_their_own_lane(busy):
    with probes.channel(busy.address) as connection, Client(busy.address, timeout=600) as client:
        batch = probes.method(connection, "BatchMostSimilar")
        calls = [batch.future(_slow_batch(50)) for _ in range(4)]
        [shed] = wait_for(lambda: [it for it in calls if it.done()])
        assert shed.code().name == "RESOURCE_EXHAUSTED"
        assert len(client.most_similar("k1")) == 10
        assert probes.health(connection) == "SERVING"
        # Its size takes it through another lane first, which must not let it into this one.
        with pytest.raises(OverloadedError, match="--max-queued"):
            client.most_similar_cosmul(names(100), exclude=names(10_000))
        assert sum(it.done() for it in calls) == 1
        for call in calls:
            call.cancel()


def test_a_call_is_shed_before_its_deadline_even_behind_a_first_long_step(indexes):
    slow = pb.Query(positive=[{"key": "k1"}] * 10_000, strategy="STRATEGY_COSMUL")
    data = pb.BatchMostSimilarRequest(queries=[slow] * 8).SerializeToString()
    with Server(indexes / "large", "--max-wait", 600) as server:
        pid = server.process.pid
        with probes.channel(server.address) as connection:
            start = probes.cpu_seconds(pid)
            running = probes.method(connection, "BatchMostSimilar").future(data)
            wait_for(lambda: probes.cpu_seconds(pid) > start + 0.5)
            shed = pytest.raises(OverloadedError, match="half its timeout")
            with Client(server.address, timeout=3) as client, shed:
                client.most_similar_cosmul(names(100))
            assert not running.done()
        server.process.kill()


@pytest.mark.parametrize("stack", ["grpcio", "native"])
def test_only_so_many_requests_may_be_slow_to_arrive(indexes, stack):
    sent = threading.Event()

    def slow_request():
        sent.wait(60)
        yield probes.one_query("king")

    with (
        Server(indexes / "shop", "--max-uploads", 2, transport=stack) as server,
        probes.channel(server.address) as connection,
    ):
        stream = connection.stream_unary(f"/{probes.SERVICE.full_name}/MostSimilar")
        calls = [stream.future(slow_request()) for _ in range(5)]
        wait_for(lambda: sum(it.done() for it in calls) == 3)
        assert all("--max-uploads" in it.details() for it in calls if it.done())
        whole = probes.method(connection, "MostSimilar")
        assert probes.status(whole, probes.one_query("king")) == "OK"
        sent.set()
        assert sorted(it.code().name for it in calls) == ["OK"] * 2 + ["RESOURCE_EXHAUSTED"] * 3
        assert probes.status(stream, iter([])) == "INVALID_ARGUMENT"
        assert probes.status(whole, bytes(65 << 20)) == "RESOURCE_EXHAUSTED"
    assert "Traceback" not in server.log
