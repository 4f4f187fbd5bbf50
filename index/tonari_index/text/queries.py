"""From what a user typed to a plain query: `text` becomes a vector, and `search` is spelt out."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from tonari._core.checked_query import CheckedQuery, check_strategy, needs_similarity
from tonari._core.steps import Steps
from tonari._core.values import Floats
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.searches import Batch
from tonari._wire.rpcs.texts import EMBED_TEXTS, TextsToEmbed
from tonari._wire.rpcs.users import Recommendation
from tonari.errors import InvalidQueryError, SettingsError, TonariError
from tonari.methods import unit

Call = TypeVar("Call", bound=CheckedQuery | Recommendation | Batch)
Embed: TypeAlias = Callable[[TextsToEmbed], Steps[Floats]]


class TextMeans(NamedTuple):
    """What one version of an index can make of text."""

    version: str
    metric: str
    has_model: bool
    has_keywords: bool


def no_model() -> InvalidQueryError:
    return InvalidQueryError(
        "This index has no model to embed text with. Build it with --embed, or pass a vector."
    )


def embed_by(backend: Backend, call: TextsToEmbed) -> Steps[Floats]:
    return (yield from backend.answer(EMBED_TEXTS, call)).vectors


def without_text(call: Call, index: TextMeans, embed: Embed) -> Steps[Call]:
    """Gives the call with only vectors and keywords. A batch's texts are embedded together."""
    plain: Any = call
    if isinstance(call, Recommendation):
        plain = call._replace(query=(yield from without_text(call.query, index, embed)))
    elif isinstance(call, CheckedQuery):
        (plain,) = yield from _with_vectors([call], index, embed)
        if isinstance(plain, TonariError):
            raise plain
    elif any(isinstance(it, CheckedQuery) and it.has_text for it in plain):
        plain = type(plain)((yield from _with_vectors(plain, index, embed)))
    return cast(Call, plain)


def _with_vectors(queries: Batch, index: TextMeans, embed: Embed) -> Steps[Batch]:
    stated = [_stated(it, index) if isinstance(it, CheckedQuery) else it for it in queries]
    typed = {at: it for at, it in enumerate(stated) if isinstance(it, CheckedQuery) and it.text}
    if texts := list(dict.fromkeys(it.text for it in typed.values())):
        try:
            found = yield from embed(TextsToEmbed(texts, False, index.version))
        except SettingsError as error:
            # The model cannot be run here, which the other queries do not need.
            fault = error.with_traceback(None)
            return [fault if at in typed else it for at, it in enumerate(stated)]
        vectors = dict(zip(texts, found, strict=True))
        for at, query in typed.items():
            stated[at] = _with_vector(query, vectors[query.text], index.metric)
    return stated


def _stated(query: CheckedQuery, index: TextMeans) -> CheckedQuery | TonariError:
    if not query.has_text:
        return query
    if query.version not in ("", index.version):
        # It fails where it is asked, as any query for another version does.
        return query._replace(text="", search=None)
    if query.search is None:
        return query if index.has_model else no_model()
    try:
        return with_search_stated(query, query.search, index)
    except InvalidQueryError as error:
        return error.with_traceback(None)


def with_search_stated(query: CheckedQuery, typed: str, index: TextMeans) -> CheckedQuery:
    if not (index.has_model or index.has_keywords):
        raise InvalidQueryError(
            "This index cannot be searched by words. Build it with --keywords or --embed."
        )
    text = typed if index.has_model and typed.strip() else ""
    keywords = typed if index.has_keywords else None
    key_first = index.has_keywords and query.keyword_weight > 0
    query = query._replace(search=None, text=text, keywords=keywords, key_first=key_first)
    if not (typed.strip() or query.positive or query.user):
        # An empty box finds nothing: not the opposites of the negatives, nor what is boosted.
        return query._replace(topn=0, negative=[], min_score=None, strategy="mean")
    if query.min_score is not None and not query.has_vector:
        raise needs_similarity()
    if query.strategy != "mean":
        check_strategy(query)
    return query


def with_key_first(query: CheckedQuery, keys: Iterable[str]) -> CheckedQuery:
    """Pins the key that was typed whole, which an item that is nearer in meaning could outscore."""
    taken = dict(query.pin)
    if (key := likeliest_key(query.keywords or "", keys)) and key not in taken.values():
        rank = next(it for it in count(1) if it not in taken)
        return query._replace(key_first=False, pin=tuple(sorted([*query.pin, (rank, key)])))
    return query


def likeliest_key(typed: str, keys: Iterable[str]) -> str:
    """Chooses among keys that differ only in case, or gives none."""
    return min(filter(None, keys), key=lambda it: (it != typed.strip(), it), default="")


def _with_vector(query: CheckedQuery, vector: Floats, metric: str) -> CheckedQuery:
    """Text counts as a key does: under the cosine, it has unit length."""
    if query.strategy == "cosmul" or (query.metric or metric) == "cosine":
        vector = unit(vector)
    return query._replace(text="", positive=[*query.positive, (vector, 1.0)])
