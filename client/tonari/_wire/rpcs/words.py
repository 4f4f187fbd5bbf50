"""The RPC by which shards come to weigh words alike."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tonari._core.cost import WORK_PER_KEY, Cost, IndexSize
from tonari._core.values import as_words
from tonari._wire.rpc import Rpc
from tonari.v1 import search_pb2 as pb


class WordsToCount(NamedTuple):
    """The keywords of some queries."""

    keywords: Sequence[str]
    version: str = ""


class WordCounts(NamedTuple):
    """Each query's counts, end to end, and where each one's end."""

    counts: list[int]
    ends: list[int]
    keys: list[str]
    """For each query, the key that is the whole of it, or else an empty string."""

    def of_each(self) -> list[tuple[int, ...]]:
        return [tuple(self.counts[first:end]) for first, end in pairwise([0, *self.ends])]


class CountWords(Rpc[WordsToCount, WordCounts]):
    """Tells a router how common some words are in a shard."""

    request, response, writes = pb.CountWordsRequest, pb.CountWordsResponse, False

    def cost(self, call: WordsToCount, size: IndexSize) -> Cost:
        return Cost(sum(map(len, call.keywords)) * WORK_PER_KEY, queries=len(call.keywords))

    def read_call(self, message: pb.CountWordsRequest) -> WordsToCount:
        return WordsToCount([as_words(it, "keywords") for it in message.keywords], message.version)


COUNT_WORDS = CountWords()
