"""Turning text into vectors, by a model that is stored with the index."""

import importlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.callers import stop_if_gone
from tonari._core.values import Floats
from tonari.errors import SettingsError, quote
from tonari_index.text.documents import KEY

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Works as `map` does, perhaps in threads."""

# The names of a stored model's files.
GRAPH, TOKENIZER, WEIGHTS, DENSE = "model.onnx", "tokenizer.json", "weights-{}", "dense-{}"
# A larger batch is no faster on a processor, and takes more memory.
BATCH_TOKENS = 512
# Only so much of a text is tokenised, since that takes many times the text's own memory.
CHARACTERS_PER_TOKEN = 256

# Each is given the tokens' vectors, by text, token and dimension, and the tokens' places from 1.
POOLINGS: dict[str, Callable[[Floats, Floats], Any]] = {
    "cls": lambda tokens, _: tokens[:, 0],
    "max": lambda tokens, _: tokens.max(1),
    "mean": lambda tokens, _: tokens.mean(1),
    "mean_sqrt_len_tokens": lambda tokens, places: tokens.sum(1) / len(places) ** 0.5,
    "weightedmean": lambda tokens, places: places @ tokens / places.sum(),
    "lasttoken": lambda tokens, _: tokens[:, -1],
}
ACTIVATIONS: dict[str, Callable[[Floats], Any]] = {
    "Identity": lambda it: it,
    "Tanh": np.tanh,
    "ReLU": lambda it: np.maximum(it, 0),
}
NORMALIZE = "Normalize"
INPUTS: dict[str, Callable[[NDArray[np.int64]], Any]] = {
    "input_ids": lambda ids: ids,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.indices(ids.shape)[1],
}

_loading = threading.Lock()


def _after_fork() -> None:
    global _loading
    _loading = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


@dataclass(frozen=True, kw_only=True)
class Embedding:
    """How an index makes a vector of a text. With the model's files, it settles every vector."""

    name: str
    """The model's name on the hub, or its folder's own name."""
    text_columns: list[str]
    dimensions: int
    max_tokens: int
    output: str
    """The graph's output that is used."""
    pooling: list[str]
    """These are joined end to end. There is none if the graph pools by itself."""
    steps: list[str] = field(default_factory=list)
    """What follows the pooling: `NORMALIZE`, or the activation of a dense layer."""
    query_prompt: str = ""
    document_prompt: str = ""
    pools_prompt: bool = True
    keeps_end: bool = False
    """Whether a long text loses its start, and not its end."""
    weights: list[str] = field(default_factory=list)
    """What the graph calls each of its external files."""
    digest: str = ""
    """Only models that make the same vector of every document share this."""


def item_text(key: str, attributes: Mapping[str, Any] | None, columns: Sequence[str]) -> str:
    """Gives the text that stands for an item. It is empty if none of the columns has a value."""
    values = (key if it == KEY else (attributes or {}).get(it) for it in columns)
    return "\n".join(filter(None, map(_spelt, values)))


def _spelt(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(_spelt, value)))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def library(name: str) -> Any:
    """Imports one of the extra's libraries, which would otherwise report to their makers."""
    for variable in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        os.environ.setdefault(variable, "1")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise SettingsError(
            f"Embedding text needs {name}, which is not installed. "
            'In a clone of Tonari, run: pip install ".[embed]"'
        ) from error


def open_graph(graph: bytes, weights: Mapping[str, memoryview]) -> Any:
    """Gives a session with no threads of its own, which therefore survives a fork."""
    runtime = library("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Its errors are raised, and need not be printed too.
    options.log_severity_level = 4
    if weights:
        buffers = [np.frombuffer(it, np.uint8) for it in weights.values()]
        sizes = [len(it) for it in buffers]
        options.add_external_initializers_from_files_in_memory(list(weights), buffers, sizes)
    session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    # It keeps a second copy of the model, only to fall back with.
    session._model_bytes = None
    return session


class Embedder:
    """Embeds queries and documents. Threads may share one, and it loads at its first use."""

    def __init__(self, embedding: Embedding, read: Callable[[str], memoryview]) -> None:
        """`read` gives the contents of one of the model's files."""
        self.embedding, self.dimensions, self.read = embedding, embedding.dimensions, read
        self._loaded: _Network | None = None

    def queries(self, texts: Sequence[str]) -> Floats:
        return self.embed(texts, self.embedding.query_prompt)[0]

    def documents(self, texts: Sequence[str]) -> tuple[Floats, int]:
        """Also counts the texts that were cut to the model's length."""
        vectors, is_cut = self.embed(texts, self.embedding.document_prompt)
        return vectors, int(is_cut.sum())

    def embed(
        self, texts: Sequence[str], prompt: str, each: Mapper = map
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Gives the vectors, and marks the texts that were cut. `each` runs the batches."""
        network = self.load()
        tokens, is_cut = [], np.zeros(len(texts), np.bool_)
        for at, text in enumerate(texts):
            stop_if_gone()
            ids, is_cut[at] = network.tokens(prompt + text)
            tokens.append(ids)
        skipped = 0 if self.embedding.pools_prompt else network.prompt_length(prompt)
        vectors = np.zeros((len(texts), self.dimensions), np.float32)

        def run(rows: list[int]) -> None:
            stop_if_gone()
            vectors[rows] = network.run(np.stack([tokens[it] for it in rows]), skipped)

        list(each(run, _batches(tokens, network.batch_tokens)))
        return vectors, is_cut

    def load(self) -> "_Network":
        """Reads the model now, if it has not been read."""
        if not self._loaded:
            with _loading:
                self._loaded = self._loaded or _Network(self.embedding, self.read)
        return self._loaded


def _batches(tokens: Sequence[NDArray[np.int64]], size: int) -> Iterator[list[int]]:
    """Only texts of one length share a batch, so no padding costs time or sways a vector."""
    by_length = defaultdict(list)
    for row, ids in enumerate(tokens):
        by_length[len(ids)].append(row)
    for length in sorted(by_length.keys() - {0}, reverse=True):
        rows, step = by_length[length], max(size // length, 1)
        yield from (rows[at : at + step] for at in range(0, len(rows), step))


class _Network:
    """A model that is in memory."""

    def __init__(self, embedding: Embedding, read: Callable[[str], memoryview]) -> None:
        self._embedding = embedding
        tokenizer = library("tokenizers").Tokenizer.from_str(str(read(TOKENIZER), "utf-8"))
        # From its version 1 on, a tokenizer must be compiled.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        bare, whole = self._bare("a"), self._tokenizer.encode("a").ids
        start = next(at for at in range(len(whole) + 1) if whole[at : at + len(bare)] == bare)
        self._opening, self._closing = whole[:start], whole[start + len(bare) :]
        graph = bytes(read(GRAPH))
        # The runtime may go on reading these.
        self._weights = {it: read(WEIGHTS.format(at)) for at, it in enumerate(embedding.weights)}
        self._session = open_graph(graph, self._weights)
        self._inputs = {
            it.name: np.int32 if it.type == "tensor(int32)" else np.int64
            for it in self._session.get_inputs()
        }
        # A graph that quantises as it runs takes its scales from the whole batch.
        is_alone = b"DynamicQuantize" in graph or self._session.get_inputs()[0].shape[:1] == [1]
        self.batch_tokens = 0 if is_alone else BATCH_TOKENS
        self._dense = {
            at: library("safetensors.numpy").load(bytes(read(DENSE.format(at))))
            for at, step in enumerate(embedding.steps)
            if step != NORMALIZE
        }

    def _bare(self, text: str) -> list[int]:
        whole = text.encode(errors="replace").decode()
        return list(self._tokenizer.encode(whole, add_special_tokens=False).ids)

    def tokens(self, text: str) -> tuple[NDArray[np.int64], bool]:
        """Also says whether the text was cut."""
        room = max(self._embedding.max_tokens - len(self._opening) - len(self._closing), 1)
        longest, keeps_end = room * CHARACTERS_PER_TOKEN, self._embedding.keeps_end
        ids = self._bare(text[-longest:] if keeps_end else text[:longest])
        kept, is_cut = ids[-room:] if keeps_end else ids[:room], len(ids) > room
        tokens = np.array([*self._opening, *kept, *self._closing], np.int64)
        return tokens, is_cut or len(text) > longest

    def dimensions(self) -> int:
        """Tries the model on two texts of different lengths, which a fixed shape would fail."""
        return min(len(self.run(self.tokens(it)[0][None])[0]) for it in ("a", "a a a"))

    def prompt_length(self, prompt: str) -> int:
        return len(self._opening) + len(self._bare(prompt)) if prompt else 0

    def run(self, ids: NDArray[np.int64], skipped: int = 0) -> Floats:
        """Embeds texts of one length. The pooling leaves out the first `skipped` tokens."""
        embedding = self._embedding
        given = {name: INPUTS[name](ids).astype(kind) for name, kind in self._inputs.items()}
        try:
            vectors = self._session.run([embedding.output], given)[0].astype(np.float32, copy=False)
        except Exception as error:
            # The runtime's errors have no base of their own.
            raise SettingsError(
                f"The model {quote(embedding.name)} failed on a text of {ids.shape[1]:,} tokens: "
                f"{str(error).strip()[:300]} Export it to ONNX again, or use another model."
            ) from error
        if embedding.pooling:
            first = min(skipped, ids.shape[1] - 1)
            places = np.arange(first + 1, ids.shape[1] + 1, dtype=np.float32)
            vectors = np.hstack(
                [POOLINGS[it](vectors[:, first:], places) for it in embedding.pooling]
            )
        for at, step in enumerate(embedding.steps):
            if layer := self._dense.get(at):
                vectors = vectors @ layer["linear.weight"].T + layer.get("linear.bias", 0)
                vectors = ACTIVATIONS[step](vectors)
            else:
                vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return np.asarray(vectors[:, : embedding.dimensions or None], np.float32)
