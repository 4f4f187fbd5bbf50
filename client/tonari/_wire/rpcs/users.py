"""The RPCs on users: their pages, and their histories."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tonari._core.checked_query import CheckedQuery, check
from tonari._core.cost import WORK_PER_KEY, WORK_PER_RESULT, Cost, IndexSize, lookup_cost
from tonari._core.values import as_flag, as_key, as_keys
from tonari._wire import queries
from tonari._wire.rpc import C, Rpc
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari.errors import InvalidQueryError, quote
from tonari.result import Result
from tonari.v1 import search_pb2 as pb

# Every later page of the user's would pay for a longer one.
LONGEST_RECORDED_KEY = 2_000
# A history's length is not known when its call is admitted.
USUAL_HISTORY = 100


class Recommendation(NamedTuple):
    """A call for a user's page."""

    query: CheckedQuery
    """The options, and the user, whose key is empty for a visitor."""
    recent: Sequence[str] = ()
    repeat: bool = False
    has_boost: bool = False
    """Whether the query's boost, even an empty one, replaces the trained one."""

    @property
    def user(self) -> str:
        return self.query.user[0] if self.query.user else ""


def check_recommendation(
    user: object, topn: object, recent: object, repeat: object, options: Mapping[str, Any]
) -> Recommendation:
    rest = {**options, "user": "" if user is None else as_key(user, "user")}
    return Recommendation(
        check(rest.pop("positive", None), rest.pop("negative", None), topn, rest),
        () if recent is None else as_keys(recent, "recent"),
        as_flag(repeat, "repeat"),
        options.get("boost") is not None,
    )


class Recommend(Rpc[Recommendation, Result]):
    """Finds the page for a user or a visitor."""

    request, response, writes = pb.RecommendRequest, pb.RecommendResponse, False

    def cost(self, call: Recommendation, size: IndexSize) -> Cost:
        cost, keys = call.query.cost(size), len(call.recent) + USUAL_HISTORY * bool(call.user)
        searches = max(keys, 1) if call.query.strategy == "best" else 1
        return cost._replace(
            work=cost.work * searches + keys * WORK_PER_KEY,
            inputs=cost.inputs + len(call.recent),
        )

    def unread_cost(self, message: Any, size: IndexSize) -> Cost:
        cost = MOST_SIMILAR.unread_cost(message, size)
        return cost._replace(inputs=cost.inputs + len(message.recent))

    def version(self, call: Recommendation) -> str:
        return call.query.version

    def pages(self, call: Recommendation, reply: Result) -> Iterable[tuple[CheckedQuery, Result]]:
        return ((reply._query, reply),)

    def write_call(self, call: Recommendation, message: pb.RecommendRequest) -> None:
        queries.write_request(call.query._replace(user=None), message.query)
        message.user, message.repeat = call.user, call.repeat
        message.recent.extend(call.recent)
        if call.has_boost and not call.query.boost:
            message.query.boost_json = "{}"

    def read_call(self, message: pb.RecommendRequest) -> Recommendation:
        query = message.query
        if query.HasField("user") or query.HasField("user_weight"):
            raise InvalidQueryError("Recommend takes its user beside the query, and not in it.")
        if query.strategy == pb.STRATEGY_COSMUL:
            raise InvalidQueryError("Recommend weighs its inputs, which cosmul cannot do.")
        query.user, has_boost = message.user, query.HasField("boost") or bool(query.boost_json)
        recent = queries.read_keys(message.recent)
        return Recommendation(queries.read_request(query), recent, message.repeat, has_boost)

    def encode(self, reply: Result) -> bytes:
        return MOST_SIMILAR.encode(reply)

    def read_reply(self, message: pb.RecommendResponse) -> Result:
        return queries.read_result(message.result)


def check_user(user: object) -> str:
    if user is None or not (key := as_key(user, "user")):
        raise InvalidQueryError(
            f"user is a user's key, not {quote(user)}. A visitor has no history: pass their keys "
            f"to recommend as recent."
        )
    return key


class UserEvents(NamedTuple):
    """Keys that a user has just had, oldest first."""

    user: str
    keys: Sequence[str]


def check_events(user: object, keys: object) -> UserEvents:
    events = UserEvents(check_user(user), as_keys(keys, "keys"))
    for key in events.keys:
        if not 0 < len(key) <= LONGEST_RECORDED_KEY:
            raise InvalidQueryError(
                f"A recorded key has 1 to {LONGEST_RECORDED_KEY:,} characters, not {quote(key)}."
            )
    return events


class _WriteOfUser(Rpc[C, None]):
    """The reply to such a write says only that it was made."""

    writes = True

    def write_reply(self, reply: None) -> Any:
        return self.response()

    def read_reply(self, message: Any) -> None:
        pass


class RecordEvents(_WriteOfUser[UserEvents]):
    """Adds events to a user's history."""

    request, response = pb.RecordEventsRequest, pb.RecordEventsResponse

    def cost(self, call: UserEvents, size: IndexSize) -> Cost:
        return lookup_cost(keys=len(call.keys))

    def read_call(self, message: pb.RecordEventsRequest) -> UserEvents:
        return check_events(message.user, queries.read_keys(message.keys))


class Forgetting(NamedTuple):
    """The user to forget."""

    user: str


class ForgetUser(_WriteOfUser[Forgetting]):
    """Erases a user's history and vector from every answer."""

    request, response = pb.ForgetUserRequest, pb.ForgetUserResponse

    def cost(self, call: Forgetting, size: IndexSize) -> Cost:
        return lookup_cost(keys=1)

    def read_call(self, message: pb.ForgetUserRequest) -> Forgetting:
        return Forgetting(check_user(message.user))


class HistoryOf(NamedTuple):
    """Whose history is wanted."""

    user: str
    with_model: bool = False
    """A router asks for all that it needs to make the user's query, even for a visitor."""
    version: str = ""


class KnownUser(NamedTuple):
    """What an index knows of a user."""

    keys: list[str]
    weights: Sequence[float] = ()
    """There is one for each key, or there are none, and then all are 1."""
    fresh: int = 0
    """How many of the last keys were recorded since the build."""
    vector_length: float | None = None
    """The length of the user's vector, if there is one."""
    model: str = ""
    """The JSON of what all the index's recommendations share."""


class GetHistory(Rpc[HistoryOf, KnownUser]):
    """Gives a user's keys, oldest first."""

    request, response, writes = pb.GetHistoryRequest, pb.GetHistoryResponse, False

    def cost(self, call: HistoryOf, size: IndexSize) -> Cost:
        return Cost(USUAL_HISTORY * WORK_PER_KEY + WORK_PER_RESULT, reads_sets=bool(call.user))

    def read_call(self, message: pb.GetHistoryRequest) -> HistoryOf:
        user = message.user if message.with_model else check_user(message.user)
        return HistoryOf(user, message.with_model, message.version)


RECOMMEND, RECORD_EVENTS = Recommend(), RecordEvents()
GET_HISTORY, FORGET_USER = GetHistory(), ForgetUser()
