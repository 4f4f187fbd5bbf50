"""What any gRPC client sees."""

import json
import os
import shutil
import subprocess

import grpc
import pytest
from google.protobuf import descriptor_pool
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import tonari
from harness import probes
from harness.programs import Server, wait_for
from tonari import Client, Query
from tonari.v1 import search_pb2 as pb
from tonari_index import Index


@pytest.fixture(scope="module", params=["grpcio", "native"])
def stack(request):
    return request.param


@pytest.fixture(scope="module")
def server(indexes, stack):
    with Server(indexes / "shop", indexes / "large", *probes.METRICS, transport=stack) as server:
        yield server
    # grpcio now and then logs a traceback of its own, for a call that ends under it.
    assert ("Traceback" if stack == "native" else "tonari_server") not in server.log, server.log


def test_health(connection):
    assert probes.health(connection) == "SERVING"
    assert probes.health(connection, "tonari.v1.SearchService") == "SERVING"
    assert probes.status(probes.health, connection, "another") == "NOT_FOUND"


def test_reflection_describes_every_service_it_lists(connection):
    database = ProtoReflectionDescriptorDatabase(connection)
    services = database.get_services()
    assert {"tonari.v1.SearchService", "grpc.health.v1.Health"} <= set(services)
    assert all(database.FindFileContainingSymbol(name).service for name in services)


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_answers_under_both_names(connection, version):
    service = f"grpc.reflection.{version}.ServerReflection"
    reflect = connection.stream_stream(f"/{service}/ServerReflectionInfo")
    asked = [{"list_services": ""}, {"file_containing_symbol": service}]
    requests = (reflection_pb2.ServerReflectionRequest(**it).SerializeToString() for it in asked)
    listed, described = map(reflection_pb2.ServerReflectionResponse.FromString, reflect(requests))
    assert service in [it.name for it in listed.list_services_response.service]
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(described.file_descriptor_response.file_descriptor_proto[0])
    (method,) = pool.FindServiceByName(service).methods
    assert method.input_type.full_name == f"{service}Request"


def test_grpcurl_line(indexes, stack):
    if not shutil.which("grpcurl") and os.environ.get("CI") != "true":
        pytest.skip("needs grpcurl")
    typed = '{"query": {"positive": [{"key": "king"}], "exclude": ["kings"], "topn": 5}}'
    with Server(indexes / "shop", transport=stack) as server:
        where = server.address, "tonari.v1.SearchService/MostSimilar"
        answered, refused = (
            subprocess.run(["grpcurl", "-plaintext", "-d", it, *where], capture_output=True)
            for it in (typed, typed.replace("king", "queen"))
        )
        v1 = server.address, "grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        command = ["grpcurl", "-plaintext", "-d", '{"list_services": ""}', *v1]
        assert b"tonari.v1.SearchService" in subprocess.run(command, capture_output=True).stdout
    expected = Index.open(indexes / "shop").most_similar("king", topn=5, exclude="kings")
    neighbors = json.loads(answered.stdout)["result"]["neighbors"]
    assert [it["key"] for it in neighbors] == [key for key, _ in expected]
    assert b"NotFound" in refused.stderr
    assert b'"UNKNOWN_KEY"' in refused.stderr


@pytest.mark.parametrize(
    ("data", "code", "reason"),
    [
        (probes.one_query("隣" * 50_000, "shop"), "NOT_FOUND", "UNKNOWN_KEY"),
        (probes.one_query("king", "other"), "NOT_FOUND", "UNKNOWN_INDEX"),
        (probes.one_query("king", "shop", exclude_sets=["none"]), "NOT_FOUND", "UNKNOWN_SET"),
        (probes.one_query("king", "shop", topn=-1), "INVALID_ARGUMENT", "INVALID_QUERY"),
        (probes.one_query("king", "shop", version=".."), "FAILED_PRECONDITION", "UNKNOWN_VERSION"),
        (b"\xff", "INVALID_ARGUMENT", "INVALID_QUERY"),
    ],
    ids=["key", "index", "set", "topn", "version", "bytes"],
)
def test_errors_carry_error_info(connection, data, code, reason):
    with pytest.raises(grpc.RpcError) as caught:
        probes.method(connection, "MostSimilar")(data)
    trailers, info = dict(caught.value.trailing_metadata()), error_details_pb2.ErrorInfo()
    [detail] = status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details
    detail.Unpack(info)
    assert (caught.value.code().name, info.domain, info.reason) == (code, "tonari", reason)


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
@pytest.mark.parametrize("unknown", [50, 200_000])
def test_a_request_may_be_compressed(server, client, compression, unknown):
    data = probes.one_query("king", "shop", exclude=["kings", *["none"] * unknown])
    with grpc.insecure_channel(server.address, compression=compression) as connection:
        call = probes.method(connection, "MostSimilar")
        found = pb.MostSimilarResponse.FromString(call(data, timeout=60)).result.neighbors
        assert probes.status(probes.health, connection, "a" * 999) == "NOT_FOUND"
        if unknown > 50:
            assert probes.status(call, bytes(65 << 20)) == "RESOURCE_EXHAUSTED"
    assert [(it.key, it.score) for it in found] == client.most_similar("king", exclude="kings")


def test_a_call_with_too_much_metadata_fails_alone(connection):
    watch = health_pb2_grpc.HealthStub(connection).Watch(health_pb2.HealthCheckRequest())
    next(watch)
    call, data = probes.method(connection, "MostSimilar"), probes.one_query("king", "shop")
    assert probes.status(call, data, metadata=[("more", "a" * 20_000)]) == "RESOURCE_EXHAUSTED"
    assert probes.status(call, data) == "OK"
    assert watch.cancel()


def test_a_method_that_is_not_there_is_unimplemented(connection):
    assert probes.status(probes.method(connection, "Later"), b"") == "UNIMPLEMENTED"


def test_one_connection_outlasts_many_calls_that_are_given_up(connection):
    call, data = probes.method(connection, "MostSimilar"), probes.one_query("king", "shop")
    watch = health_pb2_grpc.HealthStub(connection).Watch(health_pb2.HealthCheckRequest())
    next(watch)
    for _ in range(30):
        for future in [call.future(data) for _ in range(200)]:
            future.cancel()
        assert probes.status(call, data) == "OK"
    assert watch.cancel()


def test_several_indexes(server):
    with Client(server.address, "shop") as shop, Client(server.address, "large") as large:
        assert (len(shop), len(large)) == (100, 20_000)
    unnamed = pytest.raises(tonari.UnknownIndexError, match="has 'shop', 'large'")
    with Client(server.address) as client, unnamed:
        client.info()


def test_large_requests_and_replies_need_no_settings(server):
    with Client(server.address, "large") as client:
        result = client.most_similar("k0", topn=10**9, exclude=[f"x{n}" for n in range(500_000)])
        assert (len(result), result.unknown_filtered) == (19_999, 500_000)
        keys = [key for key, _ in result]
    with probes.channel(server.address) as connection:
        request = pb.GetVectorsRequest(index="large", keys=keys).SerializeToString()
        assert len(probes.method(connection, "GetVectors")(request)) > 4 << 20


def test_work_stops_at_its_deadline(server, connection):
    def answered():
        return probes.metric(server, "tonari_queries_total", index="large")

    before, batch = answered(), probes.method(connection, "BatchMostSimilar")
    slow = pb.Query(positive=[{"key": "k1"}] * 100, strategy="STRATEGY_COSMUL")
    data = pb.BatchMostSimilarRequest(index="large", queries=[slow] * 1_000).SerializeToString()
    assert probes.status(batch, data, timeout=0.5) == "DEADLINE_EXCEEDED"
    # This one shares the lane, so its answer shows that the other's last step is over.
    later = probes.exact_batch(50, "large")
    wait_for(lambda: probes.status(batch, later) == "OK")
    settled = answered()
    wait_for(lambda: probes.status(batch, later) == "OK")
    assert answered() == settled + 50 < before + 1_000


def test_waiting_scans_get_their_own_answers(indexes, connection):
    call, index = probes.method(connection, "MostSimilar"), Index.open(indexes / "large")
    asked = [(f"k{n}", {"topn": n % 7 + 1, "exclude": [f"k{n + 1}"]}) for n in range(40)]
    # Enough keys for the call to leave the event loop.
    padding = [f"unknown-{n:030}" for n in range(1_000)]
    asked = [(key, it | {"exclude": it["exclude"] + padding}) for key, it in asked]
    calls = [call.future(probes.one_query(key, "large", **it)) for key, it in asked[:20]]
    unknown = call.future(probes.one_query("none", "large", exclude=padding))
    calls += [call.future(probes.one_query(key, "large", **it)) for key, it in asked[20:]]
    assert unknown.code().name == "NOT_FOUND"
    for (key, fields), future in zip(asked, calls, strict=True):
        neighbors = pb.MostSimilarResponse.FromString(future.result()).result.neighbors
        assert [(it.key, it.score) for it in neighbors] == index.most_similar(key, **fields)


def test_metrics_count_calls_queries_and_errors(server, client):
    counts = {
        ("tonari_calls_total", "code", "NOT_FOUND"): 1,
        ("tonari_calls_total", "rpc", "MostSimilar"): 2,
        ("tonari_call_seconds_count", "rpc", "BatchMostSimilar"): 1,
        ("tonari_errors_total", "reason", "UNKNOWN_KEY"): 2,
        ("tonari_queries_total", "plan", "exact"): 2,
        ("tonari_unknown_keys_total", "field", "inputs"): 1,
        ("tonari_unknown_keys_total", "field", "filters"): 2,
    }

    def read():
        return {it: probes.metric(server, it[0], **{it[1]: it[2]}) for it in counts}

    before = read()
    client.most_similar(["king", "new"], exclude=["a", "b"], ignore_unknown=True)
    client.most_similar_batch([Query("king"), Query("new")], return_exceptions=True)
    with pytest.raises(tonari.UnknownKeyError):
        client.most_similar("new")
    assert {it: value - before[it] for it, value in read().items()} == counts
    assert probes.metric(server, "tonari_index_version", index="shop") == 1
    assert 0 < probes.metric(server, "tonari_index_age_seconds", index="shop") < 86_400
