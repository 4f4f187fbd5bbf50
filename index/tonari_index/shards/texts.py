"""Text over shards: one of them embeds it, and all are then given the vector."""

from tonari._core.steps import Steps
from tonari._core.values import Floats
from tonari._wire.rpcs.texts import EMBED_TEXTS, TextsToEmbed, TextVectors
from tonari_index.format.layout import owner
from tonari_index.shards.by_filter import ShardedFilters
from tonari_index.shards.lookups import answers
from tonari_index.text.queries import Call, TextMeans, without_text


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

    @answers(EMBED_TEXTS)
    def _embed(self, call: TextsToEmbed) -> Steps[TextVectors]:
        return self._embed_on_one(call, allow_partial=False)

    def _embed_on_one(self, call: TextsToEmbed, allow_partial: bool) -> Steps[TextVectors]:
        """A text goes to the same one each time, which remembers it."""
        first = owner(call.texts[0], self.info.shards) if call.texts else 0
        return self._ask_any(EMBED_TEXTS, call._replace(version=self.version), first, allow_partial)
