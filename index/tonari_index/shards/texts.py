"""Text over shards. One of them embeds it, and all are given the vector and their summed counts."""

from collections.abc import Sequence

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import Steps
from tonari._core.values import Floats
from tonari._wire.rpcs.texts import EMBED_TEXTS, TextsToEmbed, TextVectors
from tonari._wire.rpcs.words import COUNT_WORDS, WordCounts, WordsToCount
from tonari.errors import TonariError
from tonari_index.format.layout import owner
from tonari_index.shards.by_filter import ShardedFilters
from tonari_index.shards.lookups import answers
from tonari_index.text.queries import Call, TextMeans, likeliest_key, with_key_first, without_text


class ShardedTexts(ShardedFilters):
    """The shards of one version, each of which has its model."""

    @property
    def text_means(self) -> TextMeans:
        info = self.info
        return TextMeans(self.version, info.metric, bool(info.model), bool(info.keywords))

    def _without_text(self, call: Call, allow_partial: bool) -> Steps[Call]:
        def embed(texts: TextsToEmbed) -> Steps[Floats]:
            return (yield from self._embed_on_one(texts, allow_partial)).vectors

        return without_text(call, self.text_means, embed)

    def _with_word_counts(
        self, requests: Sequence[CheckedQuery], allow_partial: bool, down: dict[int, TonariError]
    ) -> Steps[list[CheckedQuery]]:
        """By its own counts, each shard would score equal documents otherwise. Fills in `down`."""
        counted = list(requests)
        if not (worded := {at: it.keywords for at, it in enumerate(requests) if it.keywords}):
            return counted
        call = WordsToCount(list(worded.values()), self.version)
        asked = dict.fromkeys(self._shard_numbers, call)
        replies = yield from self._ask(COUNT_WORDS, asked, allow_partial)
        down |= {shard: it for shard, it in replies.items() if isinstance(it, TonariError)}
        if parts := [it for it in replies.values() if isinstance(it, WordCounts)]:
            whole = _summed(call, parts)
            for at, counts, key in zip(worded, whole.of_each(), whole.keys, strict=True):
                query = counted[at]._replace(word_counts=counts)
                counted[at] = with_key_first(query, [key]) if query.key_first else query
        return counted

    @answers(COUNT_WORDS)
    def _count_words(self, call: WordsToCount) -> Steps[WordCounts]:
        return _summed(call, (yield from self._ask_all(COUNT_WORDS, call)))

    @answers(EMBED_TEXTS)
    def _embed(self, call: TextsToEmbed) -> Steps[TextVectors]:
        return self._embed_on_one(call, allow_partial=False)

    def _embed_on_one(self, call: TextsToEmbed, allow_partial: bool) -> Steps[TextVectors]:
        """A text goes to the same one each time, which remembers it."""
        first = owner(call.texts[0], self.info.shards) if call.texts else 0
        return self._ask_any(EMBED_TEXTS, call._replace(version=self.version), first, allow_partial)


def _summed(call: WordsToCount, parts: Sequence[WordCounts]) -> WordCounts:
    counts = map(sum, zip(*(it.counts for it in parts), strict=True))
    keys = map(likeliest_key, call.keywords, zip(*(it.keys for it in parts), strict=True))
    return WordCounts(list(counts), parts[0].ends, list(keys))
