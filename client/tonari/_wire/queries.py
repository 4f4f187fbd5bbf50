"""Queries and results as messages."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.wrappers_pb2 import BytesValue

from tonari._core.boosts import BOOST_EXAMPLE, boosts_as_mapping
from tonari._core.callers import caller, count_attributes
from tonari._core.checked_query import STRATEGIES, CheckedQuery, check_terms
from tonari._core.strict_json import StrictJson
from tonari._core.values import Floats, Term, as_term
from tonari._core.where import as_mapping
from tonari._wire import neighbors
from tonari.errors import InvalidQueryError, quote
from tonari.result import Result
from tonari.v1 import search_pb2 as pb

_OPTIONS = tuple(CheckedQuery._field_defaults)
_DEFAULTS = tuple(CheckedQuery._field_defaults.values())
_FIRST_OPTION = len(CheckedQuery._fields) - len(_DEFAULTS)
_ATTRIBUTE_FIELDS = {str: "text", int: "integer", float: "number", bool: "boolean"}
_KEYS_PER_SLICE = 2_000
# The fields that may come as a Struct or as JSON, with an example of each.
MAPPINGS = {"where": '{"kind": "entity"}', "boost": BOOST_EXAMPLE}
_JSON_OF = {name: StrictJson(f"{name}_json") for name in MAPPINGS}


def read_keys(field: Any) -> list[str]:
    """Copies a list in slices, since each holds the GIL, and a server's other calls wait."""
    keys: list[str] = field[:_KEYS_PER_SLICE]
    for start in range(_KEYS_PER_SLICE, len(field), _KEYS_PER_SLICE):
        keys += field[start : start + _KEYS_PER_SLICE]
    return keys


def read_field(message: Any, name: str) -> Any:
    """Gives a field as a plain value, a list or a sorted dict; `None` if optional and unset."""
    if message.DESCRIPTOR.fields_by_name[name].has_presence and not message.HasField(name):
        return None
    value = getattr(message, name)
    if isinstance(value, Mapping):
        return dict(sorted(value.items()))
    return value if isinstance(value, str | int | float) else read_keys(value)


def read_fields(message: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: read_field(message, name) for name in names}


def write_vector(vector: Floats, message: pb.Vector) -> None:
    # Packed floats are bytes on the wire, which saves making a Python float of each.
    packed = BytesValue(value=vector.astype("<f4", copy=False).tobytes())
    message.SetInParent()
    message.MergeFromString(packed.SerializeToString())


def read_vector(message: pb.Vector) -> Floats:
    return np.frombuffer(BytesValue.FromString(message.SerializeToString()).value, "<f4")


def write_term(term: Term, message: pb.Input) -> None:
    value, weight = term
    if isinstance(value, str):
        message.key = value
    else:
        write_vector(value, message.vector)
    if weight != 1:
        message.weight = weight


def read_input(message: pb.Input) -> Any:
    """Gives an input as a user would have written it, still to be checked."""
    value: Any = message.key
    if not value:
        if (kind := message.WhichOneof("value")) is None:
            raise InvalidQueryError("An input has neither a key nor a vector.")
        if kind == "vector":
            value = read_vector(message.vector)
    return (value, message.weight) if message.HasField("weight") else value


def write_request(request: CheckedQuery, message: pb.Query) -> None:
    for term in request.positive:
        write_term(term, message.positive.add())
    for term in request.negative:
        write_term(term, message.negative.add())
    message.topn = request.topn
    if not request.positive and request.is_unranked:
        message.unranked = True
    if (options := request[_FIRST_OPTION:]) != _DEFAULTS:
        for name, default, value in zip(_OPTIONS, _DEFAULTS, options, strict=True):
            if value is not default and value != default:
                _write_option(name, value, message)


def _write_option(name: str, value: Any, message: pb.Query) -> None:
    if name == "allow":
        message.allow.SetInParent()
        message.allow.keys.extend(value)
    elif name == "where":
        message.where.update(as_mapping(value))
    elif name == "boost":
        message.boost.update(boosts_as_mapping(value))
    elif name == "pin":
        message.pin.update({key: rank for rank, key in value})
    elif name == "now":
        message.now.number_value = value
    elif name == "user":
        message.user = value[0]
        if value[1] != 1:
            message.user_weight = value[1]
    elif name == "explained_by":
        for term in value:
            write_term(term, message.explained_by.add())
    elif name == "strategy":
        message.strategy = f"STRATEGY_{value.upper()}"  # type: ignore[assignment]
    elif name == "with_attributes" and value is True:
        message.with_all_attributes = True
    elif isinstance(value, list | tuple):
        getattr(message, name).extend(value)
    else:
        setattr(message, name, value)


def _read_terms(inputs: Any, field: str) -> list[Term]:
    terms: list[Term] = []
    for one in inputs[:]:
        # Protobuf has checked that a key is valid text.
        if (key := one.key) and not one.HasField("weight"):
            terms.append((key, 1.0))
        else:
            terms.append(as_term(read_input(one), field))
    return terms


def read_request(message: pb.Query) -> CheckedQuery:
    positive: list[Term] = []
    negative: list[Term] = []
    fields, topn = {}, 10
    for field, value in message.ListFields():
        if (name := field.name) == "positive":
            positive = _read_terms(value, name)
        elif name == "topn":
            topn = value
        elif name == "negative":
            negative = _read_terms(value, name)
        else:
            fields[name] = read(value) if (read := _READERS.get(name)) else value
    if not fields:
        return check_terms(positive, negative, topn, fields)
    if fields.pop("with_all_attributes", False):
        fields["with_attributes"] = True
    for name in MAPPINGS:
        if fields.pop(f"{name}_json", None) or name in fields:
            fields[name] = read_mapping(message, name)
    if "user_weight" in fields:
        if "user" not in fields:
            raise InvalidQueryError("user_weight needs a user.")
        fields["user"] = fields["user"], fields.pop("user_weight")
    # These are Tonari's own, and no options of a `Query`.
    strictness, explained_by = fields.pop("strictness", 1.0), fields.pop("explained_by", ())
    keep_inputs, unranked = fields.pop("keep_inputs", False), fields.pop("unranked", False)
    word_counts = fields.pop("word_counts", ())
    request = check_terms(positive, negative, topn, fields, unranked)
    if strictness == 1 and not (explained_by or keep_inputs or word_counts):
        return request
    if not 1 <= strictness < math.inf:
        raise InvalidQueryError(f"strictness must be 1 or more, not {strictness:g}.")
    reasons = _read_terms(explained_by, "explained_by")
    if any(isinstance(value, str) for value, _ in reasons):
        raise InvalidQueryError("explained_by takes vectors. Give keys in positive.")
    return request._replace(
        strictness=strictness,
        explained_by=reasons or (),
        keep_inputs=keep_inputs,
        word_counts=tuple(word_counts),
    )


def read_mapping(message: Any, name: str) -> dict[str, Any] | None:
    """Reads one of `MAPPINGS`, from whichever of its two fields the message has."""
    struct = _read_struct(name, getattr(message, name)) if message.HasField(name) else None
    as_json = _read_json(name, text) if (text := getattr(message, f"{name}_json")) else None
    if struct is not None:
        _check_struct(name, struct, as_json is not None)
    return struct if as_json is None else as_json


def _read_struct(name: str, message: Any) -> dict[str, Any]:
    try:
        return MessageToDict(message)
    except ValueError:
        raise InvalidQueryError(f"{name} holds NaN or infinity.") from None


def _read_json(name: str, text: str) -> dict[str, Any]:
    if not isinstance(value := _JSON_OF[name].read(text), dict):
        raise InvalidQueryError(
            f"{name}_json must hold an object such as {MAPPINGS[name]}, not {quote(text)}."
        )
    return value


def _check_struct(name: str, struct: dict[str, Any], has_json: bool) -> None:
    if struct and has_json:
        raise InvalidQueryError(f"The query has both {name} and {name}_json. Give one of them.")
    if not (struct or has_json) or (_holds_empty(struct) and may_have_lost_fields()):
        raise InvalidQueryError(
            f"{name} {'holds' if struct else 'is'} an empty Struct, which is what Node's "
            f"proto-loader makes of any plain object. Send it as a JSON string in {name}_json, "
            f"which that library calls {name}Json unless it has keepCase. For none, leave it out."
        )


def _holds_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return not value or any(map(_holds_empty, value.values()))
    return isinstance(value, list) and any(map(_holds_empty, value))


def may_have_lost_fields() -> bool:
    """Says whether the call is from Node's gRPC, which drops any field that it does not expect.

    Its empty messages then look just like those that other callers send on purpose.
    """
    waiting = caller.get()
    return waiting is not None and "grpc-node" in waiting.header("user-agent")


def _read_now(message: Any) -> Any:
    if (kind := message.WhichOneof("kind")) in ("number_value", "string_value", "null_value"):
        return None if kind == "null_value" else getattr(message, kind)
    raise InvalidQueryError("now must hold ISO text, or a number of seconds since 1970.")


_READERS: dict[str, Callable[[Any], Any]] = {
    "exclude": read_keys,
    "allow": lambda allowed: read_keys(allowed.keys),
    "pin": dict,
    "now": _read_now,
    "strategy": lambda number: dict(enumerate(STRATEGIES, 1)).get(number, number),
}


def encode_result(result: Result) -> bytes:
    """Gives the bytes of a `pb.Result`."""
    message, pairs = pb.Result(), neighbors.encode_pairs(result)
    if result.attributes or result._similarities or result._reasons:
        message.MergeFromString(pairs)
        pairs = b""
    if result.attributes:
        for neighbor, attributes in zip(message.neighbors, result.attributes, strict=True):
            write_attributes(attributes, neighbor.attributes)
    if result._similarities:
        for neighbor, pair in zip(message.neighbors, result, strict=True):
            neighbor.similarity, neighbor.precise_score = result._similarities[pair], pair[1]
    if result._reasons:
        message.explained = True
        for neighbor, reason in zip(message.neighbors, result.because, strict=True):
            if reason is not None:
                neighbor.because = reason
    message.plan, message.version = result.plan, result.version
    if result.exact:
        message.exact = True
    if result._source_rows:
        message.rows = result._source_rows
    if result.unknown or result.unknown_filtered or result.missing_shards:
        message.missing_shards.extend(result.missing_shards)
        message.unknown.extend(result.unknown)
        message.unknown_filtered = result.unknown_filtered
    return pairs + message.SerializeToString()


def as_first_field(message: bytes) -> bytes:
    """Gives the bytes of a message that holds this one as its field number 1."""
    return BytesValue(value=message).SerializeToString()


def read_result(message: pb.Result) -> Result:
    pairs, each = neighbors.read_pairs(message)
    result = Result(pairs, message.plan, message.version, (), message.unknown_filtered)
    result.exact = message.exact
    if pairs and (first := each[0]).HasField("similarity"):
        result._similarities = dict(zip(pairs, (it.similarity for it in each[:]), strict=True))
    if message.explained:
        reasons = (it.because if it.HasField("because") else None for it in each[:])
        result._reasons = dict(zip(pairs, reasons, strict=True))
    if rows := message.rows:
        result._source_rows = rows
    if message.unknown or message.missing_shards:
        result.unknown, result.missing_shards = message.unknown[:], message.missing_shards[:]
    if pairs and (names := len(first.attributes)):
        if caller.get():
            # A router holds its shards' pages together.
            count_attributes(names * len(pairs), message.ByteSize())
        result.attributes = [read_attributes(neighbor.attributes) for neighbor in each[:]]
    return result


def write_attributes(attributes: dict[str, Any], field: Any) -> None:
    for name, value in attributes.items():
        # This makes the entry, which stays empty for a missing value.
        write_attribute(value, field[name])


def write_attribute(value: Any, message: pb.AttributeValue) -> None:
    if isinstance(value, list):
        message.tags.SetInParent()
        message.tags.values.extend(value)
    elif value is not None:
        setattr(message, _ATTRIBUTE_FIELDS[type(value)], value)


def read_attributes(field: Any) -> dict[str, Any]:
    return {name: read_attribute(value) for name, value in sorted(field.items())}


def read_attribute(message: pb.AttributeValue) -> Any:
    kind = message.WhichOneof("value")
    return message.tags.values[:] if kind == "tags" else kind and getattr(message, kind)
