# Generated from methods.py and keyed_vectors.py by `make stubs`. Do not edit.

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from tonari._core.values import Floats
from tonari.query import Boosts, Input, Inputs, Key, Keys, Members, Names, Query, Time
from tonari.result import IndexInfo, ItemPage, MeanVectors, Result

class Blocking:
    def most_similar(
        self,
        positive: Inputs = None,
        negative: Inputs = None,
        topn: int = 10,
        *,
        exclude: Members | None = None,
        allow: Members | None = None,
        exact: bool = False,
        ignore_unknown: bool = False,
        restrict_vocab: int | None = None,
        min_score: float | None = None,
        where: Mapping[str, Any] | None = None,
        with_attributes: Names | bool = None,
        exclude_sets: Names = None,
        allow_sets: Names = None,
        strategy: Literal["mean", "best"] = "mean",
        group_by: str | None = None,
        group_size: int | None = None,
        diversity: float = 0.0,
        offset: int = 0,
        version: str | None = None,
        allow_partial: bool = False,
        metric: Literal["cosine", "dot", "euclidean"] | None = None,
        user: Key | tuple[Key, float] | None = None,
        boost: Boosts | None = None,
        explain: bool = False,
        optional_exclude_sets: Names = None,
        pin: Mapping[Any, int] | None = None,
        now: Time | None = None,
        text: str | None = None,
        keywords: str | None = None,
        keyword_weight: float = 1.0,
    ) -> Result:
        """The `topn` eligible items most similar to the inputs. See `Query` for the options."""
    def search(
        self,
        text: str,
        topn: int = 10,
        *,
        positive: Inputs = None,
        negative: Inputs = None,
        exclude: Members | None = None,
        allow: Members | None = None,
        exact: bool = False,
        ignore_unknown: bool = False,
        restrict_vocab: int | None = None,
        min_score: float | None = None,
        where: Mapping[str, Any] | None = None,
        with_attributes: Names | bool = None,
        exclude_sets: Names = None,
        allow_sets: Names = None,
        strategy: Literal["mean", "best"] = "mean",
        group_by: str | None = None,
        group_size: int | None = None,
        diversity: float = 0.0,
        offset: int = 0,
        version: str | None = None,
        allow_partial: bool = False,
        metric: Literal["cosine", "dot", "euclidean"] | None = None,
        user: Key | tuple[Key, float] | None = None,
        boost: Boosts | None = None,
        explain: bool = False,
        optional_exclude_sets: Names = None,
        pin: Mapping[Any, int] | None = None,
        now: Time | None = None,
        keywords: str | None = None,
        keyword_weight: float = 1.0,
    ) -> Result:
        """The `topn` best items for what a user typed, by its meaning and by its words.

        It is `Query.text` where the index has a model, and `Query.keywords` where it has those.
        A key that was typed whole comes first. See `Query` for the options."""
    def most_similar_batch(
        self, queries: Iterable[Query], *, return_exceptions: bool = False, distinct: bool = False
    ) -> list[Any]:
        """A `Result` for each query, in order, all from one index version.

        The first error is raised; with `return_exceptions`, each takes its query's place. With
        `distinct`, each page also excludes the pages before it."""
    def recommend(
        self,
        user: Key | None = None,
        topn: int = 10,
        *,
        recent: Keys | None = None,
        repeat: bool = False,
        positive: Inputs = None,
        negative: Inputs = None,
        exclude: Members | None = None,
        allow: Members | None = None,
        exact: bool = False,
        ignore_unknown: bool = False,
        restrict_vocab: int | None = None,
        min_score: float | None = None,
        where: Mapping[str, Any] | None = None,
        with_attributes: Names | bool = None,
        exclude_sets: Names = None,
        allow_sets: Names = None,
        strategy: Literal["mean", "best"] = "mean",
        group_by: str | None = None,
        group_size: int | None = None,
        diversity: float = 0.0,
        offset: int = 0,
        version: str | None = None,
        allow_partial: bool = False,
        metric: Literal["cosine", "dot", "euclidean"] | None = None,
        boost: Boosts | None = None,
        explain: bool = False,
        optional_exclude_sets: Names = None,
        pin: Mapping[Any, int] | None = None,
        now: Time | None = None,
        text: str | None = None,
        keywords: str | None = None,
        keyword_weight: float = 1.0,
    ) -> Result:
        """The page for a user, from their history and any stored vector. Later events count more.

        `recent` is more keys, oldest first, as for a visitor with no account. The history is
        excluded unless `repeat`. An unknown user or key is only listed in `Result.unknown`, and
        with nothing known the page is the popular one. See `Query` for the options. A `boost`
        replaces the trained one."""
    def record(self, user: Key, keys: Keys) -> None:
        """Adds events to a user's history, oldest first and durably, for every worker to see."""
    def get_history(self, user: Key) -> list[str]:
        """A user's keys, oldest first. A key stands once, at its latest event."""
    def forget(self, user: Key) -> None:
        """Erases a user's history and vector from every answer and every later backup, for good."""
    def info(self) -> IndexInfo:
        """Describes the version of the index that answers now."""
    def get_vectors(self, keys: Keys, norm: bool = False) -> Floats:
        """A row for each key: its vector as in the source or, with `norm`, at unit length."""
    def get_mean_vectors(
        self, key_lists: Iterable[Keys], pre_normalize: bool = True, post_normalize: bool = False
    ) -> MeanVectors:
        """A row for each list: the mean of its known keys. `.empty` marks lists that had none."""
    def resolve(self, keys: Keys) -> list[str | None]:
        """The canonical key for each key or alias, and `None` for each unknown one."""
    def list_keys(self, start: int = 0, limit: int | None = None) -> list[str]:
        """Keys in source row order, from row `start`: `limit` of them, or all the rest.

        A deletion moves the later rows up, so to page through a live index, use `list_items`."""
    def find_keys(self, prefix: str, limit: int = 20) -> list[str]:
        """The first `limit` keys that start with `prefix`, in source row order. Case matters."""
    def count(self, where: Mapping[str, Any] | None = None) -> int:
        """How many items pass the filter."""
    def facets(
        self, name: str, where: Mapping[str, Any] | None = None, limit: int = 20
    ) -> dict[Any, int]:
        """The attribute's commonest values among the items that pass, with their counts.

        Of equally common values, the lowest comes first. Each tag of an item counts once."""
    def list_items(
        self, where: Mapping[str, Any] | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> ItemPage:
        """A page of the items that pass, with their attributes. Its `.cursor` gives the next.

        No write or compaction makes the pages skip or repeat an item that was there throughout."""
    def upsert(
        self,
        keys: Keys,
        vectors: Any = None,
        attributes: Any = None,
        version: str | None = None,
        *,
        types: Mapping[str, str] | None = None,
    ) -> None:
        """Adds items to a live index, or replaces their vectors, atomically.

        `attributes`, a dict for each key or a DataFrame, replace all of each item's. `types`
        declares attributes' types, as `--types` does. On an index with a model, leave out
        `vectors` to have them made from the attributes' text.

        After the first upsert of vectors, a build from another model refuses later ones. With
        `version`, only that build takes the call, and later ones keep to its model."""
    def update_attributes(
        self, keys: Keys, attributes: Any, *, types: Mapping[str, str] | None = None
    ) -> None:
        """Changes the attributes named, of items of a live index, atomically. `None` clears one.

        `types` declares attributes' types, as `--types` does. An item whose text changes is
        embedded again, unless its vector was given and is not that of its text."""
    def delete(self, keys: Keys | None = None, *, where: Mapping[str, Any] | None = None) -> int:
        """Deletes items from a live index, atomically. Returns how many of them there were.

        Give their `keys`, or a filter that they pass. An empty `where` is refused. Each key stays
        deleted until it is upserted, even one that only another build has."""
    def get_attributes(self, keys: Keys, names: Names = None) -> list[dict[str, Any]]:
        """A dict for each key: the attributes named, or all. A missing value is `None`."""
    def update_set(
        self,
        name: str,
        add: Members = (),
        remove: Members = (),
        *,
        ttl: float | None = None,
        keep_last: int | None = None,
    ) -> int:
        """Changes a named key set atomically, creating it if it is new. Returns its size.

        The keys added expire after `ttl` seconds. Only the `keep_last` latest keys then stay."""
    def replace_set(self, name: str, keys: Members) -> int:
        """Makes `keys` the whole of a named key set, atomically. Returns its size."""
    def delete_set(self, name: str) -> None:
        """Deletes a named key set. Queries that name it then fail."""
    def get_set(self, name: str) -> list[str]:
        """The keys of a named key set, oldest first."""
    def list_sets(self, prefix: str = "", limit: int | None = None) -> dict[str, int]:
        """The size of each named key set whose name starts so, or of some `limit` of them."""
    def similar_by_key(
        self, /, key: Key, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Result:
        """`most_similar` for one key."""
    def similar_by_word(
        self, /, word: Key, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Result:
        """`most_similar` for one key."""
    def similar_by_vector(
        self, /, vector: Input, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Result:
        """`most_similar` for one vector."""
    def most_similar_cosmul(
        self,
        /,
        positive: Inputs = None,
        negative: Inputs = None,
        topn: int = 10,
        restrict_vocab: int | None = None,
        **options: Any,
    ) -> Result:
        """Ranks by Levy and Goldberg's 3CosMul, exactly. It takes `most_similar`'s filters."""
    def get_vector(self, key: Key, norm: bool = False) -> Floats:
        """A key's vector as in the source or, with `norm`, at unit length."""
    def get_mean_vector(
        self,
        keys: Inputs,
        weights: Iterable[float] | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Floats:
        """The weighted mean of keys and vectors. Zeros, if every key is unknown."""
    def similarity(self, w1: Key, w2: Key) -> float:
        """The cosine of two keys."""
    def distance(self, w1: Key, w2: Key) -> float:
        """1 less the cosine of two keys."""
    def n_similarity(self, ws1: Inputs, ws2: Inputs) -> float:
        """The cosine of the means of two lists of keys. Unknown keys are skipped."""
    def distances(self, word_or_vector: Input, other_words: Keys | None = ()) -> Floats:
        """1 less the cosine with each of `other_words` or, if there are none, with every row."""
    def most_similar_to_given(self, key1: Key, keys_list: Keys) -> str:
        """The key of `keys_list` that is most similar to `key1`."""
    def doesnt_match(self, words: Keys) -> str:
        """The key that is furthest from the mean of them all. Unknown keys are skipped."""
    def closer_than(self, key1: Key, key2: Key) -> list[str]:
        """The keys that are closer to `key1` than `key2` is, in source row order."""
    def rank(self, key1: Key, key2: Key) -> int:
        """The place of `key2` among the neighbours of `key1`, from 1."""

class Awaiting:
    async def most_similar(
        self,
        positive: Inputs = None,
        negative: Inputs = None,
        topn: int = 10,
        *,
        exclude: Members | None = None,
        allow: Members | None = None,
        exact: bool = False,
        ignore_unknown: bool = False,
        restrict_vocab: int | None = None,
        min_score: float | None = None,
        where: Mapping[str, Any] | None = None,
        with_attributes: Names | bool = None,
        exclude_sets: Names = None,
        allow_sets: Names = None,
        strategy: Literal["mean", "best"] = "mean",
        group_by: str | None = None,
        group_size: int | None = None,
        diversity: float = 0.0,
        offset: int = 0,
        version: str | None = None,
        allow_partial: bool = False,
        metric: Literal["cosine", "dot", "euclidean"] | None = None,
        user: Key | tuple[Key, float] | None = None,
        boost: Boosts | None = None,
        explain: bool = False,
        optional_exclude_sets: Names = None,
        pin: Mapping[Any, int] | None = None,
        now: Time | None = None,
        text: str | None = None,
        keywords: str | None = None,
        keyword_weight: float = 1.0,
    ) -> Result:
        """The `topn` eligible items most similar to the inputs. See `Query` for the options."""
    async def search(
        self,
        text: str,
        topn: int = 10,
        *,
        positive: Inputs = None,
        negative: Inputs = None,
        exclude: Members | None = None,
        allow: Members | None = None,
        exact: bool = False,
        ignore_unknown: bool = False,
        restrict_vocab: int | None = None,
        min_score: float | None = None,
        where: Mapping[str, Any] | None = None,
        with_attributes: Names | bool = None,
        exclude_sets: Names = None,
        allow_sets: Names = None,
        strategy: Literal["mean", "best"] = "mean",
        group_by: str | None = None,
        group_size: int | None = None,
        diversity: float = 0.0,
        offset: int = 0,
        version: str | None = None,
        allow_partial: bool = False,
        metric: Literal["cosine", "dot", "euclidean"] | None = None,
        user: Key | tuple[Key, float] | None = None,
        boost: Boosts | None = None,
        explain: bool = False,
        optional_exclude_sets: Names = None,
        pin: Mapping[Any, int] | None = None,
        now: Time | None = None,
        keywords: str | None = None,
        keyword_weight: float = 1.0,
    ) -> Result:
        """The `topn` best items for what a user typed, by its meaning and by its words.

        It is `Query.text` where the index has a model, and `Query.keywords` where it has those.
        A key that was typed whole comes first. See `Query` for the options."""
    async def most_similar_batch(
        self, queries: Iterable[Query], *, return_exceptions: bool = False, distinct: bool = False
    ) -> list[Any]:
        """A `Result` for each query, in order, all from one index version.

        The first error is raised; with `return_exceptions`, each takes its query's place. With
        `distinct`, each page also excludes the pages before it."""
    async def recommend(
        self,
        user: Key | None = None,
        topn: int = 10,
        *,
        recent: Keys | None = None,
        repeat: bool = False,
        positive: Inputs = None,
        negative: Inputs = None,
        exclude: Members | None = None,
        allow: Members | None = None,
        exact: bool = False,
        ignore_unknown: bool = False,
        restrict_vocab: int | None = None,
        min_score: float | None = None,
        where: Mapping[str, Any] | None = None,
        with_attributes: Names | bool = None,
        exclude_sets: Names = None,
        allow_sets: Names = None,
        strategy: Literal["mean", "best"] = "mean",
        group_by: str | None = None,
        group_size: int | None = None,
        diversity: float = 0.0,
        offset: int = 0,
        version: str | None = None,
        allow_partial: bool = False,
        metric: Literal["cosine", "dot", "euclidean"] | None = None,
        boost: Boosts | None = None,
        explain: bool = False,
        optional_exclude_sets: Names = None,
        pin: Mapping[Any, int] | None = None,
        now: Time | None = None,
        text: str | None = None,
        keywords: str | None = None,
        keyword_weight: float = 1.0,
    ) -> Result:
        """The page for a user, from their history and any stored vector. Later events count more.

        `recent` is more keys, oldest first, as for a visitor with no account. The history is
        excluded unless `repeat`. An unknown user or key is only listed in `Result.unknown`, and
        with nothing known the page is the popular one. See `Query` for the options. A `boost`
        replaces the trained one."""
    async def record(self, user: Key, keys: Keys) -> None:
        """Adds events to a user's history, oldest first and durably, for every worker to see."""
    async def get_history(self, user: Key) -> list[str]:
        """A user's keys, oldest first. A key stands once, at its latest event."""
    async def forget(self, user: Key) -> None:
        """Erases a user's history and vector from every answer and every later backup, for good."""
    async def info(self) -> IndexInfo:
        """Describes the version of the index that answers now."""
    async def get_vectors(self, keys: Keys, norm: bool = False) -> Floats:
        """A row for each key: its vector as in the source or, with `norm`, at unit length."""
    async def get_mean_vectors(
        self, key_lists: Iterable[Keys], pre_normalize: bool = True, post_normalize: bool = False
    ) -> MeanVectors:
        """A row for each list: the mean of its known keys. `.empty` marks lists that had none."""
    async def resolve(self, keys: Keys) -> list[str | None]:
        """The canonical key for each key or alias, and `None` for each unknown one."""
    async def list_keys(self, start: int = 0, limit: int | None = None) -> list[str]:
        """Keys in source row order, from row `start`: `limit` of them, or all the rest.

        A deletion moves the later rows up, so to page through a live index, use `list_items`."""
    async def find_keys(self, prefix: str, limit: int = 20) -> list[str]:
        """The first `limit` keys that start with `prefix`, in source row order. Case matters."""
    async def count(self, where: Mapping[str, Any] | None = None) -> int:
        """How many items pass the filter."""
    async def facets(
        self, name: str, where: Mapping[str, Any] | None = None, limit: int = 20
    ) -> dict[Any, int]:
        """The attribute's commonest values among the items that pass, with their counts.

        Of equally common values, the lowest comes first. Each tag of an item counts once."""
    async def list_items(
        self, where: Mapping[str, Any] | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> ItemPage:
        """A page of the items that pass, with their attributes. Its `.cursor` gives the next.

        No write or compaction makes the pages skip or repeat an item that was there throughout."""
    async def upsert(
        self,
        keys: Keys,
        vectors: Any = None,
        attributes: Any = None,
        version: str | None = None,
        *,
        types: Mapping[str, str] | None = None,
    ) -> None:
        """Adds items to a live index, or replaces their vectors, atomically.

        `attributes`, a dict for each key or a DataFrame, replace all of each item's. `types`
        declares attributes' types, as `--types` does. On an index with a model, leave out
        `vectors` to have them made from the attributes' text.

        After the first upsert of vectors, a build from another model refuses later ones. With
        `version`, only that build takes the call, and later ones keep to its model."""
    async def update_attributes(
        self, keys: Keys, attributes: Any, *, types: Mapping[str, str] | None = None
    ) -> None:
        """Changes the attributes named, of items of a live index, atomically. `None` clears one.

        `types` declares attributes' types, as `--types` does. An item whose text changes is
        embedded again, unless its vector was given and is not that of its text."""
    async def delete(
        self, keys: Keys | None = None, *, where: Mapping[str, Any] | None = None
    ) -> int:
        """Deletes items from a live index, atomically. Returns how many of them there were.

        Give their `keys`, or a filter that they pass. An empty `where` is refused. Each key stays
        deleted until it is upserted, even one that only another build has."""
    async def get_attributes(self, keys: Keys, names: Names = None) -> list[dict[str, Any]]:
        """A dict for each key: the attributes named, or all. A missing value is `None`."""
    async def update_set(
        self,
        name: str,
        add: Members = (),
        remove: Members = (),
        *,
        ttl: float | None = None,
        keep_last: int | None = None,
    ) -> int:
        """Changes a named key set atomically, creating it if it is new. Returns its size.

        The keys added expire after `ttl` seconds. Only the `keep_last` latest keys then stay."""
    async def replace_set(self, name: str, keys: Members) -> int:
        """Makes `keys` the whole of a named key set, atomically. Returns its size."""
    async def delete_set(self, name: str) -> None:
        """Deletes a named key set. Queries that name it then fail."""
    async def get_set(self, name: str) -> list[str]:
        """The keys of a named key set, oldest first."""
    async def list_sets(self, prefix: str = "", limit: int | None = None) -> dict[str, int]:
        """The size of each named key set whose name starts so, or of some `limit` of them."""
    async def similar_by_key(
        self, /, key: Key, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Result:
        """`most_similar` for one key."""
    async def similar_by_word(
        self, /, word: Key, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Result:
        """`most_similar` for one key."""
    async def similar_by_vector(
        self, /, vector: Input, topn: int = 10, restrict_vocab: int | None = None, **options: Any
    ) -> Result:
        """`most_similar` for one vector."""
    async def most_similar_cosmul(
        self,
        /,
        positive: Inputs = None,
        negative: Inputs = None,
        topn: int = 10,
        restrict_vocab: int | None = None,
        **options: Any,
    ) -> Result:
        """Ranks by Levy and Goldberg's 3CosMul, exactly. It takes `most_similar`'s filters."""
    async def get_vector(self, key: Key, norm: bool = False) -> Floats:
        """A key's vector as in the source or, with `norm`, at unit length."""
    async def get_mean_vector(
        self,
        keys: Inputs,
        weights: Iterable[float] | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Floats:
        """The weighted mean of keys and vectors. Zeros, if every key is unknown."""
    async def similarity(self, w1: Key, w2: Key) -> float:
        """The cosine of two keys."""
    async def distance(self, w1: Key, w2: Key) -> float:
        """1 less the cosine of two keys."""
    async def n_similarity(self, ws1: Inputs, ws2: Inputs) -> float:
        """The cosine of the means of two lists of keys. Unknown keys are skipped."""
    async def distances(self, word_or_vector: Input, other_words: Keys | None = ()) -> Floats:
        """1 less the cosine with each of `other_words` or, if there are none, with every row."""
    async def most_similar_to_given(self, key1: Key, keys_list: Keys) -> str:
        """The key of `keys_list` that is most similar to `key1`."""
    async def doesnt_match(self, words: Keys) -> str:
        """The key that is furthest from the mean of them all. Unknown keys are skipped."""
    async def closer_than(self, key1: Key, key2: Key) -> list[str]:
        """The keys that are closer to `key1` than `key2` is, in source row order."""
    async def rank(self, key1: Key, key2: Key) -> int:
        """The place of `key2` among the neighbours of `key1`, from 1."""
