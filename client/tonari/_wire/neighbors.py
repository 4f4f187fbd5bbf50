"""A page's keys and scores on the wire, with no Python object for each neighbour's message."""

from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tonari.v1 import search_pb2 as pb

# A shorter page is read sooner one neighbour at a time.
MIN_FOR_COLUMNS = 24


def _encode_each(pairs: list[tuple[str, float]]) -> bytes:
    message = pb.Result()
    for key, score in pairs:
        neighbor = message.neighbors.add(key=key, score=score)
        if neighbor.score != score:
            neighbor.precise_score = score
    return message.SerializeToString()


encode_pairs: Callable[[list[tuple[str, float]]], bytes] = _encode_each
"""Gives a `pb.Result` of these neighbours alone. An index puts in a faster way."""


def _columns_type() -> Any:
    """Makes a view of `pb.Result` that has one neighbour, whose fields are all lists.

    Protobuf reads the repeats of a single message into one, and joins their lists.
    """
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto", syntax="proto3")
    columns, page = file.message_type.add(name="Columns"), file.message_type.add(name="Page")
    kinds: Any = descriptor_pb2.FieldDescriptorProto
    for it in pb.Neighbor.DESCRIPTOR.fields:
        kind = kinds.TYPE_BYTES if it.message_type else it.type
        columns.field.add(name=it.name, number=it.number, type=kind, label=kinds.LABEL_REPEATED)
    page.field.add(name="neighbors", number=pb.Result.NEIGHBORS_FIELD_NUMBER, type_name="Columns")
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Page"))


_PAGE_IN_COLUMNS = _columns_type()


def columns_of(message: pb.Result) -> Any:
    """Gives a long page's neighbours as a list for each field, if the keys and scores line up.

    They do not where one is left out for having its default value, such as a score of 0.
    """
    if (count := len(message.neighbors)) < MIN_FOR_COLUMNS:
        return None
    columns = _PAGE_IN_COLUMNS.FromString(message.SerializeToString()).neighbors
    are_whole = len(columns.key) == len(columns.score) == count
    return columns if are_whole and len(columns.precise_score) in (0, count) else None


def read_pairs(message: pb.Result) -> tuple[list[tuple[str, float]], Sequence[pb.Neighbor]]:
    """Gives a page's pairs, and its neighbours, which have the rest."""
    each: Sequence[pb.Neighbor] = message.neighbors
    if len(each) < MIN_FOR_COLUMNS or (columns := columns_of(message)) is None:
        each = each[:]
        return [(it.key, it.precise_score or it.score) for it in each], each
    scores = columns.precise_score or columns.score
    return list(zip(columns.key[:], scores[:], strict=True)), each
