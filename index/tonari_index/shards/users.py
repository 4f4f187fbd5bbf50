"""The calls about a user, which the shard that holds that user answers."""

from abc import abstractmethod

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import Steps
from tonari._wire.rpcs import users
from tonari.result import Result
from tonari_index.format.layout import owner
from tonari_index.search.inputs import located_keys
from tonari_index.search.recommending import PersonalQuery, read_model
from tonari_index.search.users import user_key
from tonari_index.shards.lookups import Located, answers
from tonari_index.shards.texts import ShardedTexts


class ShardedUsers(ShardedTexts):
    """The shards share one store, but only a user's own has their history and vector."""

    @abstractmethod
    def _one_page(self, request: CheckedQuery, located: Located | None) -> Steps[Result]:
        """`located` has its inputs, if they have been looked up."""

    @answers(users.RECOMMEND)
    def _recommend(self, call: users.Recommendation) -> Steps[Result]:
        may_miss, asked = call.query.allow_partial, users.HistoryOf(call.user, True, self.version)
        if call.query.has_text:
            call = yield from self._without_text(call, may_miss)
        if call.user:
            history = yield from self._history(asked)
        else:
            history = yield from self._ask_any(users.GET_HISTORY, asked, 0, may_miss)
        personal = PersonalQuery(call, history, read_model(history.model))
        keys = [*personal.keys, *located_keys(call.query)]
        located = yield from self._locate(keys, False, may_miss, broadcast=True)
        known = located.items if may_miss else located.known(personal.keys)
        found = [known.get(key) for key in personal.keys]
        # A live index's rows are each shard's own.
        rows = np.array([it.row * self.info.shards + it.shard if it else -1 for it in found], int)
        lengths = np.array([it.vector.norm for it in found if it and it.vector])
        query = personal.query(rows, lengths, self.info.aliases > 0)
        return personal.finish((yield from self._one_page(query, located)))

    @answers(users.GET_HISTORY)
    def _history(self, call: users.HistoryOf) -> Steps[users.KnownUser]:
        own = {self._owner(call.user): call}
        return (yield from self._ask_each(users.GET_HISTORY, own))[0]

    @answers(users.RECORD_EVENTS)
    def _record(self, call: users.UserEvents) -> Steps[None]:
        return self._ask_any(users.RECORD_EVENTS, call, self._owner(call.user))

    @answers(users.FORGET_USER)
    def _forget(self, call: users.Forgetting) -> Steps[None]:
        return self._ask_any(users.FORGET_USER, call, self._owner(call.user))

    def _owner(self, user: str) -> int:
        return owner(user_key(user, self.info.histories > 0), self.info.shards)
