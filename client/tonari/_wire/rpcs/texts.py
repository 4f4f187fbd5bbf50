"""The RPC that turns text into vectors, by an index's own model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonari._core.cost import Cost, IndexSize
from tonari._core.values import Floats, as_words
from tonari._wire import queries
from tonari._wire.rpc import Rpc
from tonari.v1 import search_pb2 as pb


class TextsToEmbed(NamedTuple):
    """What users typed, or else the text of items."""

    texts: Sequence[str]
    documents: bool = False
    version: str = ""


class TextVectors(NamedTuple):
    """A row for each text."""

    vectors: Floats
    version: str


class EmbedTexts(Rpc[TextsToEmbed, TextVectors]):
    """Gives the vectors of texts. A router has no model, and so asks a shard."""

    request, response, writes = pb.EmbedTextsRequest, pb.EmbedTextsResponse, False

    def cost(self, call: TextsToEmbed, size: IndexSize) -> Cost:
        return Cost(vectors=len(call.texts), texts=len(call.texts))

    def unread_cost(self, message: pb.EmbedTextsRequest, size: IndexSize) -> Cost:
        return Cost(texts=len(message.texts))

    def read_call(self, message: pb.EmbedTextsRequest) -> TextsToEmbed:
        texts = queries.read_keys(message.texts)
        if not message.documents:
            texts = [as_words(it, "A text") for it in texts]
        return TextsToEmbed(texts, message.documents, message.version)

    def read_reply(self, message: pb.EmbedTextsResponse) -> TextVectors:
        vectors = np.frombuffer(message.vectors, "<f4").reshape(-1, message.dimensions)
        return TextVectors(vectors, message.version)


EMBED_TEXTS = EmbedTexts()
