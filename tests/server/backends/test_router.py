"""What a router sends to its shards, and what it does when one is down or hung."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import grpc
import pytest

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import refusal, wait_for
from tests.samples import clustered, names
from tests.server.backends.relay import Relay
from tonari import (
    Client,
    DeadlineExceededError,
    OverloadedError,
    Query,
    UnavailableError,
    UnknownIndexError,
    UnknownVersionError,
)
from tonari_builder import build
from tonari_index import Index
from tonari_index.format.layout import by_owner

SHARDS, KEYS = 3, names(300)
OWNED = by_owner(KEYS, SHARDS)
KEY = OWNED[0][0]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder, vectors = tmp_path_factory.mktemp("routed"), clustered(len(KEYS), 8)
    build(vectors, folder / "plain", keys=KEYS)
    build(vectors, folder / "shop", keys=KEYS, shards=SHARDS)
    with (
        shard_servers(folder / "shop", range(SHARDS)) as shards,
        # Two calls at a time.
        route(*shards, "--max-queued", 4, "--max-wait", 0.2) as router,
        Client(router.address) as client,
    ):
        plain = Index.open(folder / "plain")
        yield SimpleNamespace(shards=shards, router=router, client=client, plain=plain)


@pytest.fixture(scope="module")
def relayed(fleet):
    with ExitStack() as stack:
        relays = [stack.enter_context(Relay(it.address)) for it in fleet.shards]
        router = stack.enter_context(route(*relays))

        def calls_of(timeout=30, **query):
            for relay in relays:
                relay.calls.clear()
            with Client(router.address, timeout=timeout) as client:
                assert client.most_similar(**query) == fleet.plain.most_similar(**query)
            return [relay.calls for relay in relays]

        yield calls_of


def wait_until_whole(fleet):
    wait_for(lambda: not fleet.client.most_similar(KEY, allow_partial=True).missing_shards)


@contextmanager
def hung(fleet, shard):
    fleet.shards[shard].server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        fleet.shards[shard].server.process.send_signal(signal.SIGCONT)
        wait_until_whole(fleet)


def test_a_shard_receives_only_its_own_keys(relayed):
    inputs, excluded, allowed = [KEY, OWNED[1][0]], KEYS[100:160], KEYS[50:250]
    for shard, calls in enumerate(relayed(positive=inputs, exclude=excluded, allow=allowed)):
        own, (*look_ups, search) = set(OWNED[shard]), [it.message for it in calls]
        assert {key for it in look_ups for key in it.keys} == own & set(inputs)
        query = search.query
        assert set(query.exclude) == own & {*inputs, *excluded}
        assert set(query.allow.keys) == own & set(allowed)


@pytest.mark.parametrize("timeout", [20, 2_000])
def test_the_deadline_is_passed_on(relayed, timeout):
    left = [call.seconds_left for calls in relayed(timeout, positive=KEY) for call in calls]
    assert len(left) == 1 + SHARDS
    assert timeout / 4 < min(left) <= max(left) < timeout


def test_a_dead_shard_is_named_or_left_out_on_request(fleet):
    client, without = fleet.client, fleet.plain.most_similar(KEY, exclude=OWNED[2])
    fleet.shards[2].kill()
    try:
        for call in (
            lambda new: new.most_similar(KEY),
            # As the call's error, since that is what a client tries again.
            lambda new: new.most_similar_batch([Query(KEY)], return_exceptions=True),
            lambda new: new.most_similar(OWNED[2][0], allow_partial=True),
            lambda new: new.most_similar([KEY, OWNED[2][0]], ignore_unknown=True),
            lambda new: new.list_keys(),
        ):
            # One that has had no answer yet does not wait for a restart.
            with Client(fleet.router.address) as new, pytest.raises(UnavailableError) as raised:
                call(new)
            assert str(raised.value).startswith("Shard 2 did not answer.")
            assert fleet.shards[2].address in str(raised.value)
        result = client.most_similar(KEY, allow_partial=True)
        assert (result, result.missing_shards, result.exact) == (without, [2], False)
        varied = client.most_similar(KEY, allow_partial=True, diversity=0.5)
        assert varied == fleet.plain.most_similar(KEY, exclude=OWNED[2], diversity=0.5)
        assert varied.missing_shards == [2]
        both = [Query(KEY, allow_partial=True), Query(KEY)]
        partial, failed = client.most_similar_batch(both, return_exceptions=True)
        assert (partial, type(failed)) == (without, UnavailableError)
        wait_for(lambda: "Shard 2 did not answer" in fleet.router.log)
    finally:
        fleet.shards[2].start()
    wait_until_whole(fleet)
    wait_for(lambda: "Shard 2 answers again" in fleet.router.log)


def test_a_hung_shard_is_named_or_left_out_before_the_deadline(fleet):
    # On a busy machine a sound shard or the router can be late too, so these may take a few tries.
    def is_named():
        with pytest.raises((DeadlineExceededError, UnavailableError, OverloadedError)) as raised:
            client.most_similar(KEY)
        named = str(raised.value).startswith("Shard 1 did not answer.")
        # It is unavailable only later, once gRPC itself calls it dead.
        return named and raised.type is DeadlineExceededError

    def left_out():
        with suppress(DeadlineExceededError, OverloadedError):
            result = client.most_similar(KEY, allow_partial=True)
            return result.missing_shards == [1] and result

    with hung(fleet, 1), Client(fleet.router.address, timeout=1) as client:
        wait_for(is_named, 12)
        assert wait_for(left_out) == fleet.plain.most_similar(KEY, exclude=OWNED[1])


def test_calls_that_queue_behind_a_hung_shard_are_shed(fleet):
    def status(_):
        return probes.status(probes.method(connection, "MostSimilar"), probes.one_query(KEY))

    with grpc.insecure_channel(fleet.router.address) as connection, ThreadPoolExecutor(3) as pool:
        with hung(fleet, 1):
            calls = [pool.submit(status, it) for it in range(3)]
            wait_for(lambda: any(it.done() for it in calls))
            fleet.shards[1].server.process.send_signal(signal.SIGCONT)
            statuses = sorted(it.result() for it in calls)
        assert statuses == ["OK", "OK", "RESOURCE_EXHAUSTED"]


def test_a_missing_version_fails_only_the_query_that_names_it(fleet):
    queries = [Query(KEY, version="9-0123456789abcdef"), Query(KEY)]
    failed, answered = fleet.client.most_similar_batch(queries, return_exceptions=True)
    assert type(failed) is UnknownVersionError
    assert answered == fleet.plain.most_similar(KEY)


@pytest.mark.parametrize(
    ("order", "expected"), [([[0], [2], [1]], 1), ([[0], [1]], 0), ([[0], [1], [2, 0]], 2)]
)
def test_a_router_refuses_shards_in_the_wrong_places(fleet, order, expected):
    shards = [",".join(fleet.shards[it].address for it in replicas) for replicas in order]
    done = refusal("route", *shards, "--listen", "127.0.0.1:0")
    assert done.startswith(f"Error: {shards[expected].split(',')[-1]} is not shard {expected}")
    assert "give that every shard, in order from 0" in done


def test_a_shard_server_does_not_pass_its_part_for_the_whole(fleet):
    with Client(fleet.shards[0].address) as client, pytest.raises(UnknownIndexError) as raised:
        client.most_similar(KEY)
    assert "only shard 0 of 'shop', of 3 shards" in str(raised.value)
