"""What any HTTP client sees: Connect's rules, JSON, and the refusal of web pages."""

import gzip
import json
import shutil
import subprocess
import zlib

import pytest
from connectrpc.client import ConnectClientSync
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from google.rpc.error_details_pb2 import ErrorInfo

from harness import http_probes, probes
from harness.programs import Server, refusal
from tonari.v1 import search_pb2 as pb
from tonari_index import Index

PATH = "/tonari.v1.SearchService/MostSimilar"
JSON = {"content-type": "application/json"}
KING = '{"query": {"positive": [{"key": "king"}], %s}}'
PLAIN = KING % '"topn": 10'
APP = "https://app.example.com"


@pytest.fixture(scope="module")
def server(indexes):
    options = "--allow-origin", f"{APP.upper()}:443/", "--allow-host", "proxy.test"
    with Server(indexes / "shop", *options, "--max-message-mb", 1, transport="http") as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def shop(indexes):
    return Index.open(indexes / "shop")


def post(server, body=PLAIN, path=PATH, **headers):
    headers = JSON | {name.replace("_", "-"): value for name, value in headers.items()}
    return http_probes.request(server.url, "POST", path, body, headers)


def members(*texts):
    return b"".join(gzip.compress(it.encode()) for it in texts)


def page(reply):
    assert (reply.status, reply.headers["content-type"]) == (200, "application/json"), reply.data
    return [(it["key"], it["score"]) for it in json.loads(reply.data)["result"]["neighbors"]]


def error(reply):
    fields = json.loads(reply.data)
    return reply.status, fields["code"], fields["details"][0]["debug"]["reason"], fields["message"]


@pytest.mark.parametrize("codec", [google_protobuf_binary_codec, google_protobuf_json_codec])
def test_a_stock_connect_client_gets_answers_and_typed_errors(server, shop, codec):
    method = MethodInfo(
        name="MostSimilar",
        service_name=probes.SERVICE.full_name,
        input=pb.MostSimilarRequest,
        output=pb.MostSimilarResponse,
        idempotency_level=IdempotencyLevel.UNKNOWN,
        stream_type=StreamType.UNARY,
    )

    def ask(key):
        request = pb.MostSimilarRequest(query={"positive": [{"key": key}], "exclude": ["kings"]})
        return client.execute_unary(request=request, method=method, timeout_ms=60_000)

    with ConnectClientSync(server.url, codec=codec()) as client:
        found = [(it.key, it.score) for it in ask("king").result.neighbors]
        with pytest.raises(ConnectError, match="'隣' is not in the index") as caught:
            ask("隣")
    assert found == shop.most_similar("king", exclude="kings")
    (detail,) = caught.value.details
    assert (caught.value.code, detail.type_name) == (Code.NOT_FOUND, "google.rpc.ErrorInfo")
    assert ErrorInfo.FromString(detail.message_bytes).reason == "UNKNOWN_KEY"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"\xef\xbb\xbf" + PLAIN.replace(" ", "\r\n").encode(), {}),
        (PLAIN, {"content_type": 'Application/JSON; charset="UTF-8"'}),
        (KING % '"topn": "10", "exclude_sets": [], "allowSets": [], "where": null', {}),
        (gzip.compress(PLAIN.encode()), {"content_encoding": "gzip"}),
        (gzip.compress(PLAIN.encode() + b" " * 500_000), {"content_encoding": "gzip"}),
        (members(PLAIN[:9], "", PLAIN[9:]), {"content_encoding": "gzip"}),
        (members(PLAIN[:9], *[" " * 100] * 2_000, PLAIN[9:]), {"content_encoding": "gzip"}),
        (zlib.compress(PLAIN.encode()), {"content_encoding": "deflate"}),
        (KING % '"where": {}, "boost": {}', {}),
        (KING % '"where": {}, "whereJson": "{}", "exclude_sets": null, "excludeSets": []', {}),
        ('{"index": null, "query": {"positive": [{"key": "king", "vector": null}]}}', {}),
        (PLAIN, {"path": f"HTTP://proxy.test:8443{PATH}?a=/", "host": "other.test"}),
        (PLAIN + " " * 500_000, {}),
        ([PLAIN[:9].encode(), PLAIN[9:].encode()], {}),
        (PLAIN, {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"}),
        (PLAIN, {"host": "LOCALHOST:1"}),
        (PLAIN, {"host": "[::1]"}),
        (PLAIN, {"host": "proxy.test:8443", "origin": "https://proxy.test:8443"}),
        (PLAIN, {"host": "localhost:80", "origin": "http://localhost:80"}),
    ],
    ids=range(19),
)
def test_each_way_to_send_a_query_gives_its_page(server, shop, body, headers):
    assert page(post(server, body, **headers)) == shop.most_similar("king")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (KING % '"exlude": ["kings"]', "'exlude' of Query"),
        ('{"query": {"positive": [{"key": "king", "wait": 2}]}}', "'wait' of Input"),
        ('{"positive": ["king"]}', "'positive' of MostSimilarRequest"),
        (KING % '"exclude": "kings"', "exclude"),
        (KING % '"exclude": [7]', "exclude"),
        (KING % '"exclude": ["kings"], "exclude": []', "'exclude' twice"),
        (KING % '"exclude_sets": ["a"], "excludeSets": []', "both 'exclude_sets' and"),
        (KING % '"where": {"a": 1, "a": 2}', "'a' twice"),
        (KING % '"strategy": "best"', "Strategy"),
        (KING % '"topn": 1.5', "topn"),
        ('{"query": {"positive": [{"key": "king", "vector": {}}]}}', "both 'key' and"),
        (KING % '"exlude": null', "'exlude' of Query"),
        (KING % '"where": {"a": 1}, "whereJson": "{}"', "both where and"),
        ('{"query": ' * 5_000, "nested too deeply"),
        ("", "not valid JSON"),
        (PLAIN.replace('"', "'"), "not valid JSON"),
        (PLAIN.encode("utf-16"), "utf-8"),
    ],
    ids=range(17),
)
def test_json_that_could_be_misread_is_refused_with_its_cause(server, body, said):
    *kind, message = error(post(server, body))
    assert kind == [400, "invalid_argument", "INVALID_QUERY"]
    assert said in message


@pytest.mark.parametrize(
    ("options", "status", "reason", "said"),
    [
        ({"origin": "https://evil.test"}, 403, "FORBIDDEN_ORIGIN", "--allow-origin"),
        ({"origin": "http://127.0.0.1:1"}, 403, "FORBIDDEN_ORIGIN", "--allow-origin"),
        ({"origin": f"{APP}.evil.test"}, 403, "FORBIDDEN_ORIGIN", "--allow-origin"),
        ({"origin": "null"}, 403, "FORBIDDEN_ORIGIN", "--allow-origin"),
        (
            {"host": "evil.test", "origin": "http://evil.test"},
            403,
            "FORBIDDEN_HOST",
            "--allow-host",
        ),
        ({"host": "127.0.0.1.evil.test"}, 403, "FORBIDDEN_HOST", "--allow-host"),
        ({"path": f"http://other.test{PATH}", "host": "localhost"}, 403, "FORBIDDEN_HOST", "other"),
        ({"host": "notlocalhost"}, 403, "FORBIDDEN_HOST", "--allow-host"),
        ({"content_type": "text/plain"}, 415, "INVALID_QUERY", "application/json"),
        ({"content_type": "text/plain; application/json"}, 415, "INVALID_QUERY", "text/plain"),
        ({"content_type": "application/x-www-form-urlencoded"}, 415, "INVALID_QUERY", "form"),
        ({"content_type": "application/json; charset=latin-1"}, 415, "INVALID_QUERY", "UTF-8"),
        ({"content_encoding": "br"}, 501, "UNIMPLEMENTED", "gzip"),
        ({"content_encoding": "gzip"}, 400, "INVALID_QUERY", "not compressed"),
        ({"connect_timeout_ms": "1.5"}, 400, "INVALID_QUERY", "connect-timeout-ms"),
        ({"connect_protocol_version": "2"}, 400, "INVALID_QUERY", "must be 1"),
        ({"path": PATH.lower()}, 404, "UNIMPLEMENTED", PATH),
        ({"cookie": "c" * 40_000}, 431, "LIMIT_EXCEEDED", "32 KB"),
    ],
)
def test_a_refused_request_says_why_and_changes_nothing(
    server, shop, options, status, reason, said
):
    write = '{"name": "never", "add": ["king"]}'
    reply = post(server, write, **{"path": PATH.replace("MostSimilar", "UpdateSet")} | options)
    assert error(reply)[::2] == (status, reason)
    assert said in error(reply)[3]
    assert "access-control-allow-origin" not in reply.headers
    assert "never" not in shop.list_sets()


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b" " * (20 << 20), {}, 413),
        ([b" " * 1_000] * 2_000, {}, 413),
        (gzip.compress(bytes(50 << 20)), {"content_encoding": "gzip"}, 413),
        (members(*[" " * 300_000] * 4), {"content_encoding": "gzip"}, 413),
        (members("") * 40_000, {"content_encoding": "gzip"}, 413),
        (KING % f'"where": {{"a": {[0] * 70_000}}}', {}, 400),
    ],
    ids=["declared", "chunked", "compressed", "members", "empty members", "values"],
)
def test_a_request_past_the_size_limit_names_it(server, body, headers, status):
    found, _, reason, message = error(post(server, body, **headers))
    assert (found, reason) == (status, "LIMIT_EXCEEDED")
    assert "--max-message-mb" in message


@pytest.mark.parametrize("end", [members(" ")[:-1], b"more"], ids=["cut", "not gzip"])
def test_a_damaged_later_member_is_refused(server, end):
    assert error(post(server, members(PLAIN) + end, content_encoding="gzip"))[0] == 400


def test_a_preflight_may_name_any_header(server):
    asked = "content-type,traceparent,tracestate"
    headers = {"origin": APP, "access-control-request-headers": asked}
    reply = http_probes.request(server.url, "OPTIONS", PATH, headers=headers)
    assert (reply.status, reply.headers["access-control-allow-headers"]) == (200, asked)


def test_an_allowed_origin_gets_what_a_browser_needs(server):
    asking = {"access-control-request-method": "POST"}
    allowed, refused = (
        http_probes.request(server.url, "OPTIONS", PATH, headers=asking | {"origin": it})
        for it in (APP, "https://evil.test")
    )
    assert (allowed.status, refused.status) == (200, 403)
    assert "content-type" in allowed.headers["access-control-allow-headers"]
    for reply in (allowed, post(server, origin=APP), post(server, "{}", origin=APP)):
        assert reply.headers["access-control-allow-origin"] == APP


def test_health_is_read_and_an_rpc_is_not(server):
    def status(method, path, **headers):
        return http_probes.request(server.url, method, path, headers=headers).status

    assert status("GET", "/healthz") == status("HEAD", "/healthz?a=1") == 200
    assert status("GET", PATH) == status("POST", "/healthz") == 405
    assert status("GET", "/healthz", host="evil.test") == 403


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_is_not_kept_waiting_for_leave_to_send(server, shop):
    options = ["-H", "expect: 100-continue", "--expect100-timeout", "600", "--max-time", "60"]
    command = ["curl", "-si", server.url + PATH, "-H", "content-type: application/json", *options]
    done = subprocess.run([*command, "-d", PLAIN], capture_output=True, text=True)
    assert done.stdout.startswith("HTTP/1.1 100 Continue\n\nHTTP/1.1 200 OK")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--http", "0.0.0.0:0"], "nothing protects it"),
        (["--http", "nowhere"], "--http takes HOST:PORT"),
        (["--allow-host", "a.test"], "need --http"),
        (["--http", 0, "--allow-origin", "*"], "--allow-origin takes one origin"),
        (["--http", 0, "--allow-host", "http://a.test"], "--allow-host takes one name"),
    ],
)
def test_a_mistake_gets_one_message(indexes, options, said):
    assert said in refusal("serve", indexes / "shop", "--listen", 0, *options)


def test_a_taken_port_is_refused(server, indexes):
    taken = "--http", server.url.removeprefix("http://")
    assert "choose another --http" in refusal("serve", indexes / "shop", "--listen", 0, *taken)
