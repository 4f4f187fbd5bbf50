"""Requests made at random from the wire contract, and their bytes cut and garbled."""

import json
import math
from collections import Counter

import grpc
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field

from harness import probes
from harness.programs import Server
from tests.faults.indexes import with_everything
from tonari.v1 import search_pb2 as pb

DIMENSIONS = 16
ALLOWED = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}

NUMBERS = [0, 1, -1, 0.5, 1e-45, 1e-320, 3e38, -3e38, 1e308, math.nan, math.inf, -math.inf]
COUNTS = [0, 1, 2, 5, 1_000, 1_499, 1_501, -1, 2**31 - 1, -(2**31)]
ODD_TEXTS = [
    "",
    " ",
    "\0",
    "k1\0k2",
    "\x1b[2J\n",
    "隣" * 20_000,
    "ENTITY/a b",
    "%s{}",
    "../..",
    "1-0",
]
KEYS = ["k0", "k1", "k2", "k3", "k1499", "first"]
ATTRIBUTES = ["colour", "price", "new"]
USUAL_TEXTS = {
    "index": ["index"],
    "version": [""],
    "where_json": ['{"colour": "c1"}', '{"price": {"lt": NaN}}', "{}", "[]", "[" * 5_000],
    "boost_json": ['{"price": {"log": 0.1}}', '{"new": -1e30}', '{"colour": 1}', '{"new": NaN}'],
    "metric": ["cosine", "dot"],
    "value": ["text", "number", "integer", "boolean", "tags", "tags:|", "date", "date:%d"],
    "group_by": ATTRIBUTES,
    "forgotten": ATTRIBUTES,
    "with_attributes": ATTRIBUTES,
    **dict.fromkeys(["name", "exclude_sets", "allow_sets"], ("one", "two")),
}
# Most requests must get past the first checks to test the later ones.
USUALLY_SET = {"query", "queries", "positive", "input", "key", "name", "values", "keys", "than"}
USUALLY_SET |= {"items", "vector"}


def _scalar(field, rng):
    match field.cpp_type:
        case Field.CPPTYPE_STRING:
            return rng.choice(
                USUAL_TEXTS.get(field.name, KEYS) if rng.random() < 0.9 else ODD_TEXTS
            )
        case Field.CPPTYPE_BOOL:
            return True
        case Field.CPPTYPE_FLOAT | Field.CPPTYPE_DOUBLE:
            return rng.choice([*NUMBERS, rng.random(), rng.random()])
        case Field.CPPTYPE_ENUM:
            return rng.choice([0, 1, 2, 3, 4, -1, 2**31 - 1])
        case Field.CPPTYPE_INT64:
            return rng.choice([*COUNTS, 2**63 - 1, -(2**63)])
    return rng.choice(COUNTS)


def _test(rng, depth=0):
    """A value in `where`."""
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind == 2:
        return [_test(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 3:
        return {rng.choice(["in", "not", "gt", "lte", "near"]): _test(rng, depth + 1)}
    return rng.choice([*NUMBERS, None, True, "c1", "c2", *ODD_TEXTS])


def _fill(message, rng):
    if isinstance(message, pb.Vector):
        size = rng.choice([DIMENSIONS] * 6 + [0, 1, DIMENSIONS + 1, 5_000])
        odd, share = rng.choice(NUMBERS), rng.choice([0, 0.1, 1])
        message.values.extend(odd if rng.random() < share else rng.random() for _ in range(size))
        return
    for field in message.DESCRIPTOR.fields:
        if rng.random() > (0.95 if field.name in USUALLY_SET else 0.15):
            continue
        value, count = getattr(message, field.name), rng.choice([1, 1, 1, 2, 4])
        if field.name == "where":
            value.update({rng.choice([*ATTRIBUTES, "", "other"]): _test(rng)})
            if rng.random() < 0.05:
                # A value with no kind, which JSON cannot write.
                value.fields["price"].Clear()
        elif field.name == "boost":
            weight = rng.choice([_test(rng), *[rng.choice(NUMBERS)] * 3])
            recent = {"recent": weight, "half_life": rng.choice(["1d", _test(rng)])}
            forms = [weight, {"log": weight}, recent, {"values": {"c1": weight}}]
            value.update({rng.choice(ATTRIBUTES): rng.choice(forms)})
        elif field.message_type and field.message_type.GetOptions().map_entry:
            name = rng.choice([*ATTRIBUTES, "", "other"])
            if field.message_type.fields_by_name["value"].message_type:
                _fill(value[name], rng)
            else:
                value[name] = _scalar(field.message_type.fields_by_name["value"], rng)
        elif field.is_repeated and field.message_type:
            for _ in range(count):
                _fill(value.add(), rng)
        elif field.is_repeated:
            value.extend(_scalar(field, rng) for _ in range(count))
        elif field.message_type:
            value.SetInParent()
            _fill(value, rng)
        else:
            setattr(message, field.name, _scalar(field, rng))


def _as_json(message, rng):
    """Now and then with a value of the wrong kind, somewhere in it."""
    try:
        part = fields = json_format.MessageToDict(
            message, preserving_proto_field_name=rng.random() < 0.5
        )
    except (ValueError, json_format.Error):
        part = fields = {}
    while part and isinstance(part, dict | list) and rng.random() < 0.6:
        at = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if rng.random() < 0.3:
            part[at] = rng.choice([_test(rng), "\ud800", 10**400, [[]], {}])
        part = part[at]
    return json.dumps(fields).encode()


def _request(rpc, rng, kind):
    message = getattr(pb, rpc.input_type.name)()
    _fill(message, rng)
    data = _as_json(message, rng) if kind else message.SerializeToString()
    at = rng.randrange(len(data) + 1)
    garbled = [data[:at], data[:at] + rng.randbytes(1) + data[at + 1 :], rng.randbytes(20), b""]
    return rng.choice(garbled) if rng.random() < 0.15 else data


def _check_pages(rpc, data, kind):
    reply = getattr(pb, rpc.output_type.name)()
    reply = json_format.Parse(data, reply) if kind else reply.FromString(data)
    answers = {"MostSimilar": [reply], "BatchMostSimilar": getattr(reply, "answers", ())}
    allowed = {grpc.StatusCode[name].value[0] for name in ALLOWED}
    for answer in answers.get(rpc.name, ()):
        assert not hasattr(answer, "error") or answer.error.code in allowed, answer.error
        for it in answer.result.neighbors:
            assert math.isfinite(it.score + it.similarity + it.precise_score), "a score is NaN"


def run(folder, rng, full, transport):
    for live in (False, True):
        (own := folder / f"live-{live}").mkdir()
        yield from _bombard(
            with_everything(own, dimensions=DIMENSIONS, live=live), rng, full, transport
        )


def _bombard(path, rng, full, transport):
    codes = Counter()
    rpcs = [*probes.SERVICE.methods, *probes.SERVICE.methods[:2] * 5]
    with (
        Server(path, *probes.METRICS, transport=transport) as server,
        probes.channel(server.address) as connection,
    ):
        for _ in range(10_000 if full else 1_000):
            rpc = rng.choice(rpcs)
            kind = {"kind": "json"} if transport == "http" and rng.random() < 0.5 else {}
            data = _request(rpc, rng, kind)
            try:
                _check_pages(
                    rpc, probes.method(connection, rpc.name)(data, timeout=60, **kind), kind
                )
                code = "OK"
            except grpc.RpcError as error:
                code = error.code().name
            assert code in ALLOWED, f"{rpc.name} gave {code} for {data[:500]}\n{server.log}"
            codes[code] += 1
        if transport != "http":
            check = connection.unary_unary("/grpc.health.v1.Health/Check")
            assert probes.status(check, b"\xff") == "INVALID_ARGUMENT"
        assert server.process.poll() is None, server.log
        lines = server.log.splitlines()
        assert all(" info [" in it or "that is empty, and so" in it for it in lines), server.log
    yield f"{codes.total():,} requests: {dict(codes)}"
    assert codes["OK"] > codes.total() / 10, "too few requests got past the first checks"
