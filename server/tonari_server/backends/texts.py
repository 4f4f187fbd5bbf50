"""Embedding in a server: in lanes of its own, a little at a time, so that no search waits."""

import threading
from collections import OrderedDict
from collections.abc import Generator

import numpy as np

from tonari._calls import in_pieces
from tonari._core.steps import run
from tonari._core.values import Floats
from tonari._wire.rpcs.texts import EMBED_TEXTS, TextsToEmbed
from tonari_index.opening import View
from tonari_server.admission import lanes

# What people type into a box never waits behind a page of text, a batch or an upsert.
MAX_TYPED = 300
# A step is about a tenth of a second for a small model. Other calls take turns between steps.
CHARACTERS_PER_STEP, TEXTS_PER_STEP = 4_000, 64
# Later pages and other filters repeat a query's text, as do other users.
REMEMBERED_TEXTS = 2_048


class TextLanes:
    """Embeds for all of a worker's indexes, and remembers the latest short queries."""

    def __init__(self) -> None:
        self._recent = OrderedDict[tuple[str, str, str], Floats]()
        self._lock = threading.Lock()

    def embed(self, view: View, call: TextsToEmbed) -> Generator[str, None, Floats]:
        texts, is_short = call.texts, sum(map(len, call.texts)) <= MAX_TYPED
        if len(texts) != 1 or call.documents or not is_short:
            return (yield from _in_steps(view, call, is_short))
        with self._lock:
            vectors = self._recent.pop(key := (view.name, view.version, texts[0]), None)
        if vectors is None:
            vectors = yield from _in_steps(view, call, is_short)
        with self._lock:
            self._recent[key] = vectors
            if len(self._recent) > REMEMBERED_TEXTS:
                self._recent.popitem(last=False)
        return vectors


def _in_steps(view: View, call: TextsToEmbed, is_short: bool) -> Generator[str, None, Floats]:
    lengths = list(map(len, call.texts))
    vectors = np.empty((len(lengths), view.manifest.dimensions), np.float32)
    # Texts of one length share a run of the model.
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    shares = [max(lengths[at] / CHARACTERS_PER_STEP, 1 / TEXTS_PER_STEP) for at in order]
    for step in in_pieces(order, shares):
        yield lanes.TEXTS if is_short else lanes.LONG_TEXTS
        some = call._replace(texts=[call.texts[at] for at in step])
        vectors[step] = run(view.answer(EMBED_TEXTS, some)).vectors
    return vectors
