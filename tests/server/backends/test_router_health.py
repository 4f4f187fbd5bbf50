"""Replicas that are not what their place says, and the router's own health."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import probes
from harness.fleet import replicas, route
from harness.programs import Server, refusal, wait_for
from tests.samples import clustered, names
from tests.server.backends.relay import Relay
from tonari import Client, Query, UnavailableError
from tonari.v1 import search_pb2 as pb
from tonari_builder import build
from tonari_index import Index
from tonari_index.format.layout import by_owner

KEYS = names(100)
OWNED = by_owner(KEYS, 2)


def publish(path, shards, seed=0):
    return build(clustered(len(KEYS), 8, seed), path, keys=KEYS, shards=shards).version


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Each shard has its server, and a relay that stands for whatever its replica has become."""
    folder = tmp_path_factory.mktemp("replicas")
    shop, resharded, other = folder / "shop", folder / "new" / "shop", folder / "other"
    publish(shop, 2), publish(resharded, 3), publish(other, 2, 1), publish(other, 2, 2)
    places = {"0": (shop, 0), "1": (shop, 1), "resharded": (resharded, 0), "other": (other, 0)}
    with replicas(*([path, "--shard", it] for path, it in places.values())) as started:
        servers = dict(zip(places, started, strict=True))
        with Relay(servers["0"].address) as replica, Relay(servers["1"].address) as named:
            name = named.address.replace("127.0.0.1", "localhost")
            with route([replica, servers["0"]], name) as router:
                yield SimpleNamespace(**locals())


def assert_no_call_fails(fleet):
    index = Index.open(fleet.shop)

    def call(key):
        assert client.most_similar(key) == index.most_similar(key)
        assert client.most_similar_batch([Query(key)]) == [index.most_similar(key)]

    with Client(fleet.router.address) as client, ThreadPoolExecutor(2) as pool:
        list(pool.map(call, KEYS[:12]))


@pytest.mark.parametrize("misfit", ["resharded", "1", "other"])
def test_a_misfit_replica_fails_no_call(fleet, misfit):
    def logged(text):
        return text in fleet.router.log[len(before) :]

    before, address = fleet.router.log, fleet.replica.address
    fleet.replica.point_at(fleet.servers[misfit].address)
    try:
        assert_no_call_fails(fleet)
        wait_for(lambda: logged(f"{address} is not shard 0"))
        version = publish(fleet.shop, 2, 3)
        wait_for(lambda: logged(f"Routing to version {version}"))
        assert_no_call_fails(fleet)
        with Client(fleet.router.address) as client:
            for _ in range(4):
                client.update_set("seen", add="k1")
        assert Index.open(fleet.other).list_sets() == {}
        assert not logged("of other.")
    finally:
        fleet.replica.point_at(fleet.servers["0"].address)
    wait_for(lambda: logged(f"answers again at {address}"))


def test_nor_does_one_behind_the_same_name_as_a_good_one(fleet):
    fleet.named.point_at(*(fleet.servers[it].address for it in ("1", "resharded")))
    try:
        assert_no_call_fails(fleet)
    finally:
        fleet.named.point_at(fleet.servers["1"].address)


def test_a_router_serves_while_any_shard_does(fleet):
    statuses = health_pb2.HealthCheckResponse
    with probes.channel(fleet.router.address) as connection:
        watch = health_pb2_grpc.HealthStub(connection).Watch
        watching = watch(health_pb2.HealthCheckRequest(), timeout=60)
        assert next(watching).status == statuses.SERVING
        before = len(fleet.router.log)
        fleet.replica.point_at(fleet.servers["resharded"].address)
        fleet.servers["0"].kill()
        wait_for(lambda: "Shard 0 did not answer" in fleet.router.log[before:], 20)
        assert probes.health(connection) == "SERVING"
        with Client(fleet.router.address) as client:
            with pytest.raises(UnavailableError, match="Shard 0 did not answer"):
                client.most_similar(OWNED[1][0])
            assert client.most_similar(OWNED[1][0], allow_partial=True).missing_shards == [0]

        fleet.servers["1"].kill()
        assert next(watching).status == statuses.NOT_SERVING
        assert probes.health(connection, "tonari.v1.SearchService") == "NOT_SERVING"
        assert probes.health(connection, "liveness") == "SERVING"
        fleet.servers["0"].start()
        assert next(watching).status == statuses.SERVING
        watching.cancel()


def test_a_router_without_shards_is_not_serving_from_the_start(fleet):
    fleet.servers["other"].kill()
    dead = fleet.servers["other"].address
    with route(dead, dead) as router, probes.channel(router.address) as connection:
        assert probes.health(connection) == "NOT_SERVING"


def test_a_replaced_worker_keeps_the_number_of_shards(tmp_path):
    def served():
        with probes.channel(server.address) as connection:
            request = pb.GetInfoRequest(index="/0/2").SerializeToString()
            return pb.GetInfoResponse.FromString(probes.method(connection, "GetInfo")(request))

    def has_switched():
        return server.log.count(f"to {version}") == 2

    publish(path := tmp_path / "shop", 2)
    with Server(path, "--shard", 0, "--workers", 2) as server:
        version = publish(path, 2, 1)
        wait_for(has_switched)
        publish(path, 3)
        wait_for(lambda: server.log.count("has 3 shards, not 2") == 2)
        os.kill(probes.workers(server)[0], signal.SIGKILL)
        wait_for(lambda: "took its place" in server.log)
        replies = {}
        wait_for(lambda: replies.setdefault((it := served()).worker, it) and len(replies) == 2)
        assert {it.info.version for it in replies.values()} == {version}
    told = "--shard", 0, "--shards", 2, "--listen", 0
    assert "has 3 shards, not 2" in refusal("serve", path, *told)


def test_a_stray_replica_that_answers_first_is_not_followed_for_good(tmp_path):
    version = publish(shop := tmp_path / "shop", 2)
    publish(other := tmp_path / "other", 2, 1), publish(other, 2, 2)
    with replicas([other, "--shard", 0], [shop, "--shard", 0], [shop, "--shard", 1]) as servers:
        stray, first, second = servers
        first.kill(), second.kill()
        with route([stray, first], second) as router:
            wait_for(lambda: "of other." in router.log)
            first.start(), second.start()
            wait_for(lambda: f"Routing to version {version} of shop" in router.log, 20)
            wait_for(lambda: f"answers again at {first.address}" in router.log, 20)
            assert_no_call_fails(SimpleNamespace(shop=shop, router=router))
