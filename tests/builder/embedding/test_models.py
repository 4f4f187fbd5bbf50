"""A model is used as its own files say, or refused with a cure."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from tests.tiny_model import (
    DIMENSIONS,
    WORDS,
    expected_vectors,
    tiny_model,
    token_vectors,
    write_json,
)
from tonari import SettingsError
from tonari_builder import BuildError, create
from tonari_builder.embedding.locating import EXAMPLE, NoModelError
from tonari_index.format.directory import Directory
from tonari_index.stored_model import embedder_of
from tonari_index.text.embedding import library

LONG = " ".join(WORDS + WORDS[::-1])
TEXTS = ["Red lantern", "blue mug", 'a "TEAPOT", 85123A <b>', "tea", LONG]


def embedder(model, folder):
    create(folder, embed=model, text_columns="name", force=True)
    directory = Directory(folder)
    version = directory.history()[0]
    return embedder_of(directory.folder(version), directory.manifest(version))


def modules(model, *later):
    kinds = ("Transformer", "Pooling", *later)
    paths = ["", *(f"{at}_{it}" for at, it in enumerate(kinds) if at)]
    listed = zip(kinds, paths, strict=True)
    entries = [{"type": f"sentence_transformers.models.{a}", "path": b} for a, b in listed]
    write_json(model / "modules.json", entries)


@pytest.mark.parametrize("external", [False, True])
def test_prompts_and_length_are_the_models_own(tmp_path, external):
    prompts = {"query": "query: ", "passage": "passage: "}
    model = tiny_model(tmp_path / "m", prompts=prompts, external=external)
    own = embedder(model, tmp_path / "index")
    shutil.rmtree(model)
    shutil.rmtree(tmp_path / "index")
    documents, cut = own.documents(TEXTS)
    assert (own.dimensions, cut) == (DIMENSIONS, 1)
    assert_allclose(documents, expected_vectors(TEXTS, prompt="passage: "), atol=1e-6)
    assert_allclose(own.queries(TEXTS), expected_vectors(TEXTS, prompt="query: "), atol=1e-6)
    assert np.isfinite(own.queries(["", "\ud800 🏮\0"])).all()
    assert own.queries([]).shape == (0, DIMENSIONS)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda it: it[0]),
        ({"pooling_mode": "lasttoken"}, lambda it: it[-1]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda it: it.sum(0) / np.sqrt(len(it))),
        ({"pooling_mode": ["max", "cls"]}, lambda it: [*it.max(0), *it[0]]),
        ({"pooling_mode": "mean", "include_prompt": False}, lambda it: it[3:].mean(0)),
        (
            {"pooling_mode": "weightedmean", "include_prompt": False},
            lambda it: np.average(it[3:], 0, range(4, len(it) + 1)),
        ),
    ],
)
def test_each_pooling(tmp_path, settings, pool):
    modules(model := tiny_model(tmp_path / "m", prompts={"query": "query: "}))
    write_json(model / "1_Pooling/config.json", settings)
    expected = [pool(token_vectors(f"query: {it}")) for it in TEXTS]
    assert_allclose(embedder(model, tmp_path / "index").queries(TEXTS), expected, atol=1e-5)


def test_a_dense_layer_a_shorter_vector_and_a_metric(model, tmp_path):
    modules(model, "Normalize", "Dense")
    weight, bias = np.split(np.random.default_rng(0).normal(size=(6, 17)).astype("f4"), [16], 1)
    write_json(model / "3_Dense/config.json", {"activation_function": "torch.nn.Tanh"})
    (model / "3_Dense/pytorch_model.bin").touch()
    with pytest.raises(BuildError, match="loads no pickle"):
        embedder(model, tmp_path / "index")
    layer = {"linear.weight": weight.copy(), "linear.bias": bias.flatten()}
    save_file(layer, model / "3_Dense/model.safetensors")
    stated = {"truncate_dim": 4, "similarity_fn_name": "dot"}
    write_json(model / "config_sentence_transformers.json", stated)
    expected = np.tanh(expected_vectors(TEXTS) @ weight.T + bias.T)[:, :4]
    assert_allclose(embedder(model, tmp_path / "index").queries(TEXTS), expected, atol=1e-5)
    assert create(tmp_path / "other", embed=model, text_columns="name").metric == "dot"


def test_case_and_the_side_that_is_cut(model, tmp_path):
    write_json(model / "tokenizer_config.json", {"do_lower_case": False, "truncation_side": "left"})
    found = embedder(model, tmp_path / "index").queries(["RED mug", LONG])
    assert_allclose(found, expected_vectors(["? mug", " ".join(LONG.split()[-30:])]), atol=1e-6)
    write_json(model / "sentence_bert_config.json", {"do_lower_case": True})
    found = embedder(model, tmp_path / "index").queries(["RED mug"])
    assert_allclose(found, expected_vectors(["red mug"]), atol=1e-6)


def test_a_vector_depends_on_no_batch_thread_or_fork(tmp_path):
    own = embedder(tiny_model(tmp_path / "m", quantised=True), tmp_path / "index")
    with ThreadPoolExecutor(4) as pool:
        alone = np.vstack(list(pool.map(lambda it: own.queries([it]), WORDS)))
    assert_allclose(own.queries(WORDS), alone, atol=1e-6)
    if not (child := os.fork()):
        os._exit(not np.allclose(own.queries(WORDS), alone, atol=1e-6))
    assert os.waitpid(child, 0)[1] == 0
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("onnx/model.onnx", None, "has no ONNX file.*backend='onnx'"),
        ("onnx/model.onnx", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("onnx/model.onnx", "not a graph", "cannot be loaded.*export it again"),
        ("onnx/model.onnx_data", None, "lacks 'model.onnx_data'"),
        ("onnx/model.onnx_data", "short", "cannot be loaded"),
        ("tokenizer.json", None, "no tokenizer.json"),
        ("tokenizer.json", "{", "damaged tokenizer.json"),
        ("1_Pooling/config.json", None, "whole folder"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling 'median'"),
        ("modules.json", [{"type": "own_code.Transformer", "path": ""}], "module 'own_code"),
        ("modules.json", [{}], "cannot be loaded"),
        ("sentence_bert_config.json", {"query_length": 8}, "query_length"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "no dense vector"),
    ],
)
def test_a_model_that_cannot_be_followed_is_refused(tmp_path, name, content, message):
    path = tiny_model(tmp_path / "m", external=True) / name
    path.unlink()
    if content:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(BuildError, match=message):
        embedder(tmp_path / "m", tmp_path / "index")
    assert not (tmp_path / "index").exists()


def test_a_missing_folder_or_extra_is_named(model, tmp_path, monkeypatch):
    with pytest.raises(BuildError, match="is no folder"):
        embedder("all-MiniLM-L6-v2", tmp_path / "index")
    with pytest.raises(BuildError, match="is a file"):
        embedder(model / "onnx/model.onnx", tmp_path / "index")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SettingsError, match=r'pip install ".\[embed\]"'):
        embedder(model, tmp_path / "index")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder of models that stands for the hub. Without the folder, there is no network."""

    def download(name, revision, allow_patterns):
        if not (source := root / name).exists():
            error = OSError()
            error.response = root.exists() and SimpleNamespace(status_code=404)
            raise error
        for path in (it.relative_to(source) for it in source.rglob("*") if it.is_file()):
            if any(fnmatch(path, it) for it in allow_patterns):
                (copy := tmp_path / "cache" / name / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / path, copy)
        return tmp_path / "cache" / name

    monkeypatch.setattr(library("huggingface_hub"), "snapshot_download", download)
    return (root := tmp_path / "hub")


def test_an_export_on_the_hub_takes_the_settings_of_its_origin(hub, tmp_path):
    shutil.rmtree(tiny_model(hub / "maker/tiny") / "onnx")
    for name in ("porter/tiny", "porter/tuned"):
        (tiny_model(hub / name, external=True) / "modules.json").unlink()
        (hub / name / "sentence_bert_config.json").unlink()
        settings = {"_name_or_path": "maker/tiny", "max_position_embeddings": 40}
        write_json(hub / name / "config.json", settings)
    found = embedder("porter/tiny", tmp_path / "index").queries(TEXTS)
    assert_allclose(found, expected_vectors(TEXTS), atol=1e-6)
    tuned = create(tmp_path / "tuned", embed="porter/tuned", text_columns="name")
    assert "mean pooling of up to 40 tokens" in tuned.notes[0]
    with pytest.raises(BuildError, match=r"no such model.*HF_TOKEN"):
        embedder("porter/none", tmp_path / "index")

    shutil.rmtree(hub)
    with pytest.raises(BuildError, match=r"Cannot fetch.*give --embed its folder"):
        embedder("porter/tiny", tmp_path / "new")
    again = create(tmp_path / "index", embed="porter/tiny", text_columns="name", force=True)
    assert "the index's own copy" in again.notes[0]


def test_all_minilm_gives_what_sentence_transformers_does(tmp_path):
    try:
        own = embedder(EXAMPLE, tmp_path / "index")
    except NoModelError:
        pytest.skip("needs the Hugging Face hub")
    long = "tea pot " * 70 + "garden chair " * 70 + "ocean liner " * 100
    found, cut = own.documents(["Red paper lantern", "Café mug, 300 ml", long])
    # The first dimensions, as sentence-transformers 6.3 gives them.
    expected = [
        [-0.0457, 0.0404, -0.0985, 0.0764],
        [-0.0095, 0.0181, -0.0375, 0.0608],
        [0.0833, -0.0856, 0.0793, -0.0042],
    ]
    assert_allclose(found[:, :4], expected, atol=2e-4)
    assert cut == 1
