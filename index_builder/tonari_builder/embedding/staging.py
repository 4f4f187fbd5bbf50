"""Putting a model among the files of a version that is being built."""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import xxhash

from tonari.errors import TonariError, quote, quote_some
from tonari_builder import publish
from tonari_builder.embedding.conventions import Conventions, read_conventions
from tonari_builder.embedding.locating import EXAMPLE, ModelPlace, NoModelError, locate
from tonari_index.format.directory import Directory
from tonari_index.format.files import check_file, fingerprint, mapped
from tonari_index.format.layout import MODEL, files_in
from tonari_index.text.embedding import (
    GRAPH,
    INPUTS,
    TOKENIZER,
    WEIGHTS,
    Embedder,
    Embedding,
    library,
    open_graph,
)
from tonari_sources.errors import BuildError
from tonari_sources.reader import check_shape

_GRAPHS = ("onnx/model.onnx", "model.onnx")
_TOKEN_OUTPUTS, _TEXT_OUTPUT = ("last_hidden_state", "token_embeddings"), "sentence_embedding"
# How protobuf spells the entry that names a tensor's external file, up to that name's length.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_EXPORT = (
    f"Name an export of it, as {EXAMPLE} is one, or make one with "
    f"SentenceTransformer(NAME, backend='onnx').save(FOLDER)."
)


@dataclass(frozen=True)
class StagedModel:
    """A model whose files are in the folder `MODEL` of a staged version."""

    folder: Path
    embedding: Embedding
    metric: str | None
    """The one that it asks for, if not the usual one."""
    notes: list[str]

    def embedder(self) -> Embedder:
        return Embedder(self.embedding, lambda name: mapped(self.folder / name))

    def size(self) -> int:
        return sum(it.stat().st_size for it in self.folder.iterdir())


def stage_model(model: object, directory: Directory, version: Path) -> StagedModel:
    """Copies the model into the staged `version`, and tries it."""
    if not isinstance(model, str | os.PathLike):
        raise BuildError(f"--embed takes a model's name or folder, not {quote(model)}.")
    for name in ("onnxruntime", "tokenizers"):
        library(name)
    (folder := version / MODEL).mkdir()
    try:
        staged = _copied(locate(model), folder)
    except NoModelError:
        if not (stored := _stored(os.fspath(model), directory, folder)):
            raise
        return stored
    with suppress(TonariError):
        directory.with_current(lambda name: _share_files(directory, name, folder))
    return staged


def _copied(place: ModelPlace, folder: Path) -> StagedModel:
    try:
        stated = read_conventions(place)
        graph = _graph_name(place, stated.base)
        weights = _copy_graph(place, graph, folder)
        (folder / TOKENIZER).write_text(json.dumps(stated.tokenizer))
        for name, layer in stated.layers.items():
            (folder / name).write_bytes(layer)
        embedding = _with_output(place, stated, folder, weights)
        dimensions = StagedModel(folder, embedding, None, []).embedder().load().dimensions()
    except (TonariError, OSError, MemoryError):
        raise
    except Exception as error:
        # Neither library's errors have a base of their own, and any setting may be malformed.
        fault = f"cannot be loaded ({type(error).__name__}: {str(error).strip()[:300]})"
        raise place.refusal(fault, "Fetch or export it again, or use another model.") from error
    check_shape(f"The model {quote(place.name)}", 0, dimensions)
    notes = []
    if embedding.pooling and not stated.is_stated:
        notes.append(
            f"The model has no modules.json to say how it is used, so it got "
            f"{embedding.pooling[0]} pooling of up to {embedding.max_tokens:,} tokens."
        )
    embedding = replace(embedding, dimensions=dimensions)
    files = [(it.name, fingerprint(it)) for it in sorted(folder.iterdir())]
    method = vars(replace(embedding, name="", query_prompt=""))
    digest = xxhash.xxh3_128_hexdigest(json.dumps([method, files]).encode())
    return StagedModel(folder, replace(embedding, digest=digest), stated.metric, notes)


def _graph_name(place: ModelPlace, base: str) -> str:
    """Prefers the graph in full precision, which is alike on every processor."""
    if usual := next(filter(place.file, (base + it for it in _GRAPHS)), None):
        return usual
    found = (path for it in _GRAPHS for path in place.folder.glob(base + it.replace("model", "*")))
    others = [] if place.is_on_hub else sorted(str(it.relative_to(place.folder)) for it in found)
    if len(others) > 1:
        raise place.refusal(f"has the graphs {quote_some(others)}", "Rename one to model.onnx.")
    if not others:
        raise place.refusal(f"has no ONNX file, {' or '.join(_GRAPHS)}", _EXPORT)
    return others[0]


def _copy_graph(place: ModelPlace, name: str, folder: Path) -> list[str]:
    """Copies, since the user's files may change. Returns the names of the external weights."""
    shutil.copyfile(place.folder / name, folder / GRAPH)
    graph = (folder / GRAPH).read_bytes()
    if not graph or graph.startswith(b"version https://git-lfs"):
        raise place.refusal(f"has nothing in {name}", "Fetch it again, or run `git lfs pull`.")
    found = (graph[it.end() : it.end() + it[1][0]].decode() for it in _LOCATION.finditer(graph))
    weights = sorted(set(found))
    for at, own in enumerate(weights):
        if not (path := place.file(str(PurePosixPath(name).parent / own))):
            raise place.refusal(f"lacks {quote(own)}, its weights", "Put that beside its graph.")
        shutil.copyfile(path, folder / WEIGHTS.format(at))
    return weights


def _with_output(
    place: ModelPlace, stated: Conventions, folder: Path, weights: list[str]
) -> Embedding:
    external = {it: mapped(folder / WEIGHTS.format(at)) for at, it in enumerate(weights)}
    session = open_graph((folder / GRAPH).read_bytes(), external)
    if unknown := [it.name for it in session.get_inputs() if it.name not in INPUTS]:
        raise place.refusal(f"needs the inputs {quote_some(unknown)}, beside its tokens", _EXPORT)
    ranks = {it.name: len(it.shape) for it in session.get_outputs()}
    by_token = [it for it in _TOKEN_OUTPUTS if it in ranks]
    by_token += [it for it, rank in ranks.items() if rank == 3 and "logits" not in it]
    embedding = replace(stated.embedding, weights=weights)
    if _TEXT_OUTPUT in ranks and not (stated.is_stated and by_token):
        # Such a graph has the pooling and the later steps in it.
        return replace(embedding, output=_TEXT_OUTPUT, pooling=[], steps=[])
    if not by_token:
        raise place.refusal(f"gives {quote_some(list(ranks))}, and no vector for each token")
    return replace(embedding, output=by_token[0])


def _stored(name: str, directory: Directory, folder: Path) -> StagedModel | None:
    """Takes the current version's model, if it has that name."""

    def take(version: str) -> StagedModel | None:
        manifest = directory.manifest(version)
        if not manifest.embedding or manifest.embedding.name != name:
            return None
        place, files = files_in(directory.fetch(version), manifest.files, None, MODEL)
        shutil.rmtree(folder)
        folder.mkdir()
        for own, expected in files.items():
            check_file(place / own, expected)
            publish.link([place / own], folder)
        note = f"The model {quote(name)} could not be had, so the index's own copy was used."
        return StagedModel(folder, manifest.embedding, manifest.metric, [note])

    with suppress(TonariError):
        return directory.with_current(take)
    return None


def _share_files(directory: Directory, version: str, folder: Path) -> None:
    """Links whichever of the model's files that version has too, in place of their copies."""
    listed = directory.manifest(version).files
    place, files = files_in(directory.folder(version), listed, None, MODEL)
    for path in list(folder.iterdir()):
        if files.get(path.name) == fingerprint(path):
            with suppress(OSError, TonariError):
                check_file(place / path.name, files[path.name])
                (spare := folder.with_name(path.name)).hardlink_to(place / path.name)
                spare.replace(path)
