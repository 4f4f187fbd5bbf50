"""The queries of gensim's `KeyedVectors`, with its argument names and defaults."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tonari._core.checked_query import COSMUL, check
from tonari._core.forms import Blocking
from tonari._core.steps import Steps, operation, run
from tonari._core.values import Floats, as_key, as_keys, as_number, as_term, as_terms
from tonari._wire.rpcs import lookups
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari.errors import InvalidQueryError, unknown_keys, wrong_dimensions, zero_row
from tonari.methods import Methods, unit
from tonari.query import Input, Inputs, Key, Keys
from tonari.result import Result


class KeyedVectorsMethods(Methods):
    """gensim's methods, on top of Tonari's own."""

    @operation
    def similar_by_key(
        self, /, key: Key, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Steps[Result]:
        """`most_similar` for one key."""
        return self._similar_by(key, topn, restrict_vocab, options)

    @operation
    def similar_by_word(
        self, /, word: Key, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Steps[Result]:
        """`most_similar` for one key."""
        return self._similar_by(word, topn, restrict_vocab, options)

    @operation
    def similar_by_vector(
        self, /, vector: Input, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Steps[Result]:
        """`most_similar` for one vector."""
        return self._similar_by(vector, topn, restrict_vocab, options)

    @operation
    def most_similar_cosmul(
        self,
        /,
        positive: Inputs = None,
        negative: Inputs = None,
        topn: int = 10,
        restrict_vocab: int | None = None,
        **options: Any,
    ) -> Steps[Result]:
        """Ranks by Levy and Goldberg's 3CosMul, exactly. It takes `most_similar`'s filters."""
        if "strategy" in options:
            raise TypeError("cosmul is a strategy of its own, so it takes no other.")
        fields = dict(**options, restrict_vocab=restrict_vocab, strategy=COSMUL)
        return self._backend.answer(MOST_SIMILAR, check(positive, negative, topn, fields))

    @operation
    def get_vector(self, key: Key, norm: bool = False) -> Steps[Floats]:
        """A key's vector as in the source or, with `norm`, at unit length."""
        vector: Floats = (yield from self._known([as_key(key, "key")])).vectors(norm)[0]
        return vector

    @operation
    def get_mean_vector(
        self,
        keys: Inputs,
        weights: Iterable[float] | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Steps[Floats]:
        """The weighted mean of keys and vectors. Zeros, if every key is unknown."""
        mean = yield from self._mean(keys, weights, pre_normalize, ignore_missing)
        return unit(mean) if post_normalize else mean

    @operation
    def similarity(self, w1: Key, w2: Key) -> Steps[float]:
        """The cosine of two keys."""
        return self._cosine(w1, w2)

    @operation
    def distance(self, w1: Key, w2: Key) -> Steps[float]:
        """1 less the cosine of two keys."""
        return 1 - (yield from self._cosine(w1, w2))

    @operation
    def n_similarity(self, ws1: Inputs, ws2: Inputs) -> Steps[float]:
        """The cosine of the means of two lists of keys. Unknown keys are skipped."""
        first = yield from self._mean(ws1, None, pre_normalize=False, ignore_missing=True)
        second = yield from self._mean(ws2, None, pre_normalize=False, ignore_missing=True)
        return float(unit(first) @ unit(second))

    @operation
    def distances(self, word_or_vector: Input, other_words: Keys | None = ()) -> Steps[Floats]:
        """1 less the cosine with each of `other_words` or, if there are none, with every row."""
        others = None if other_words is None else as_keys(other_words, "other_words") or None
        call = lookups.Score(as_term(word_or_vector, "word_or_vector"), others)
        scored = yield from self._backend.answer(lookups.GET_SCORES, call)
        return 1 - scored.scores

    @operation
    def most_similar_to_given(self, key1: Key, keys_list: Keys) -> Steps[str]:
        """The key of `keys_list` that is most similar to `key1`."""
        if not (keys := as_keys(keys_list, "keys_list")):
            raise InvalidQueryError("keys_list is empty, so there is nothing to choose from.")
        call = lookups.Score(as_term(key1, "key1"), keys)
        scores, _ = yield from self._backend.answer(lookups.GET_SCORES, call)
        return keys[int(np.argmax(scores))]

    @operation
    def doesnt_match(self, words: Keys) -> Steps[str]:
        """The key that is furthest from the mean of them all. Unknown keys are skipped."""
        keys = as_keys(words, "words")
        found = yield from self._look_up(keys)
        if not found.keys:
            raise InvalidQueryError("None of the words is in the index.")
        known = [key for key, row in zip(keys, found.rows, strict=True) if row >= 0]
        centrality = found.unit @ unit(found.unit.mean(axis=0))
        odd: str = min(zip(centrality.tolist(), known, strict=True))[1]
        return odd

    @operation
    def closer_than(self, key1: Key, key2: Key) -> Steps[list[str]]:
        """The keys that are closer to `key1` than `key2` is, in source row order."""
        return (yield from self._closer(key1, key2, count_only=False)).keys

    @operation
    def rank(self, key1: Key, key2: Key) -> Steps[int]:
        """The place of `key2` among the neighbours of `key1`, from 1."""
        return (yield from self._closer(key1, key2, count_only=True)).total + 1

    def _similar_by(
        self, value: Input, topn: int, restrict_vocab: int | None, options: dict[str, Any]
    ) -> Steps[Result]:
        request = check([value], None, topn, dict(options, restrict_vocab=restrict_vocab))
        return self._backend.answer(MOST_SIMILAR, request)

    def _cosine(self, w1: Key, w2: Key) -> Steps[float]:
        found = yield from self._known([as_key(w1, "w1"), as_key(w2, "w2")])
        if not found.norms.all():
            raise zero_row(found.keys[int(found.norms.argmin())])
        return float(found.unit[0] @ found.unit[1])

    def _closer(self, key1: Key, key2: Key, count_only: bool) -> Steps[lookups.Closer]:
        call = lookups.FindCloser(as_term(key1, "key1"), as_key(key2, "key2"), count_only)
        return self._backend.answer(lookups.LIST_CLOSER, call)

    def _mean(
        self,
        inputs: Inputs,
        weights: Iterable[float] | None,
        pre_normalize: bool,
        ignore_missing: bool,
    ) -> Steps[Floats]:
        if not (terms := as_terms(inputs, "keys")):
            raise InvalidQueryError("A mean needs at least one key or vector.")
        given = [1.0] * len(terms) if weights is None else list(weights)
        if len(given) != len(terms):
            raise InvalidQueryError(f"There are {len(terms):,} keys but {len(given):,} weights.")
        keys = [value for value, _ in terms if isinstance(value, str)]
        found = yield from self._look_up(keys)
        if (unknown := found.unknown(keys)) and not ignore_missing:
            raise unknown_keys(unknown)
        rows, vectors = iter(found.rows), iter(found.vectors(pre_normalize))
        total, strength = np.zeros(found.unit.shape[1]), 0.0
        for (value, own_weight), weight in zip(terms, given, strict=True):
            if isinstance(value, str) and next(rows) < 0:
                continue
            vector = next(vectors) if isinstance(value, str) else value
            if len(vector) != len(total):
                raise wrong_dimensions(len(vector), len(total))
            weight = as_number(weight, "A weight") * own_weight
            total += weight * vector.astype(np.float64)
            strength += abs(weight)
        return (total / (strength or 1)).astype(np.float32)


class BlockingKeyedVectors(Blocking, KeyedVectorsMethods):
    """Adds the syntax that cannot be awaited."""

    # Python would otherwise iterate by asking for the keys "0", "1" and so on.
    __iter__ = None

    def __getitem__(self, keys: Keys) -> Floats:
        several = isinstance(keys, Iterable) and not isinstance(keys, str)
        vectors = self.get_vectors(keys)
        return vectors if several else vectors[0]

    def __contains__(self, key: Key | None) -> bool:
        return key is not None and bool(
            run(self._look_up([as_key(key, "key")], keys_only=True)).keys
        )

    def __len__(self) -> int:
        return self.info().count

    def __bool__(self) -> bool:
        # Without this, `if client:` would be a call to the server.
        return True

    @property
    def vector_size(self) -> int:
        """The number of dimensions."""
        return self.info().dimensions

    @property
    def index_to_key(self) -> list[str]:
        """Every key, in source row order. It is fetched again only once the index has changed."""
        info = self.info()
        if self._listed is None or self._listed[1:3] != (info.version, info.position):
            keys = run(self._list_keys(0, 2**62, info.version))
            self._listed = lookups.Listed(keys, info.version, info.position)
        return self._listed.keys

    _listed: lookups.Listed | None = None
