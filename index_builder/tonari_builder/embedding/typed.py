"""Queries like those that people type, for an index to calibrate its recall on."""

import json
import random
import re
from collections.abc import Iterable

from tonari._core.values import Floats
from tonari_builder.embedding.staging import StagedModel
from tonari_builder.query_samples import SAMPLED
from tonari_index.text.embedding import TOKENIZER, Embedder, Mapper

# A query of a word or two lies furthest from the items, and so is the hardest to answer.
MAX_QUERY_WORDS = 2
# It is cut short for the scripts that have no spaces.
_WORD = re.compile(r"[^\W_]{1,16}")


def typed_queries(embedder: Embedder, texts: Iterable[str], each: Mapper = map) -> Floats:
    """Draws them from the texts' words, among which a rare one is as likely as any."""
    draw, words = random.Random(0), sorted({it for text in texts for it in _WORD.findall(text)})
    sizes = (draw.randint(1, MAX_QUERY_WORDS) for _ in range(SAMPLED))
    queries = [" ".join(draw.choices(words or ["?"], k=it)) for it in sizes]
    return embedder.embed(queries, embedder.embedding.query_prompt, each)[0]


def vocabulary(model: StagedModel) -> list[str]:
    """Gives the model's own words, which stand in for those of items that are yet to come."""
    tokens = json.loads((model.folder / TOKENIZER).read_bytes())["model"]["vocab"]
    spelt = (it if isinstance(it, str) else it[0] for it in tokens)
    # These mark a token that starts a word, or that does not.
    return [it.lstrip("Ġ▁") for it in spelt if not it.startswith(("##", "[", "<"))]
