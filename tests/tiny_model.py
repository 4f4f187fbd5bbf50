"""A tiny model in sentence-transformers' layout, and what plain NumPy says its vectors are.

A word's vector is random, and a text's is about the mean of its words'. So texts that share words
are near. A word that is not in `WORDS` is spelt in letters and digits.
"""

import json
import re
import string
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save_model

DIMENSIONS, MAX_TOKENS = 16, 32
WORDS = re.findall(
    "[a-z]+",
    "red green blue white black small large old new warm lantern lamp candle mug cup teapot bag "
    "box clock chair table paper glass metal wooden heart garden kitchen light tea query passage",
)
LETTERS = string.ascii_lowercase + string.digits
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *LETTERS, *(f"##{it}" for it in LETTERS)]
# How much of the whole text's mean each token takes on, as attention would give it.
CONTEXT = 0.25


def weights(seed=0):
    table = np.random.default_rng(seed).normal(size=(len(TOKENS), DIMENSIONS)).astype(np.float32)
    table[:4] *= 0.1
    return table


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def tiny_model(folder, seed=0, *, prompts=None, external=False, quantised=False):
    """Writes the model, and returns its folder. `prompts` may have a "query" and a "document"."""
    folder = Path(folder)
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    write_json(
        folder / "modules.json",
        [{"type": f"sentence_transformers.models.{a}", "path": b} for a, b in modules.items()],
    )
    write_json(folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": MAX_TOKENS})
    write_json(folder / "config_sentence_transformers.json", {"prompts": prompts or {}})
    write_json(folder / "tokenizer.json", _tokenizer())
    (folder / "onnx").mkdir(exist_ok=True)
    (folder / "onnx/model.onnx_data").unlink(missing_ok=True)
    apart = {"save_as_external_data": external, "location": "model.onnx_data"}
    save_model(_graph(seed, quantised), folder / "onnx/model.onnx", **apart)
    return folder


def token_vectors(text, seed=0, max_tokens=MAX_TOKENS):
    """Gives the graph's output for a text in ASCII."""
    tokens = []
    for word in re.findall(r"[a-z0-9]+|\S", text.lower()):
        spelt = word[0] in LETTERS
        start = max((it for it in (*WORDS, word[0]) if word.startswith(it)), key=len)
        tokens += [start, *(f"##{it}" for it in word[len(start) :])] if spelt else ["[UNK]"]
    ids = [TOKENS.index(it) for it in ("[CLS]", *tokens[: max_tokens - 2], "[SEP]")]
    own = weights(seed)[ids].astype(np.float64)
    return own + CONTEXT * own.mean(0)


def expected_vectors(texts, seed=0, prompt=""):
    """Gives the unit vectors that the model should make of texts in ASCII."""
    means = np.array([token_vectors(prompt + it, seed).mean(0) for it in texts])
    return (means / np.linalg.norm(means, axis=1, keepdims=True)).astype(np.float32)


def _tokenizer():
    return {
        "version": "1.0",
        # As in many exports, these are left over from training, and are not the model's length.
        "truncation": {
            "direction": "Right",
            "max_length": 8,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "padding": {
            "strategy": {"Fixed": 8},
            "direction": "Right",
            "pad_to_multiple_of": None,
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        },
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: at for at, token in enumerate(TOKENS)},
        },
    }


def _graph(seed, quantised):
    node, value = helper.make_node, helper.make_tensor_value_info
    rounding = [
        node("DynamicQuantizeLinear", ["looked_up"], ["bytes", "scale", "zero"]),
        node("DequantizeLinear", ["bytes", "scale", "zero"], ["own"]),
    ]
    nodes = [
        node("Gather", ["table", "input_ids"], ["looked_up"]),
        *(rounding if quantised else [node("Identity", ["looked_up"], ["own"])]),
        node("ReduceMean", ["own"], ["mean"], axes=[1]),
        node("Mul", ["mean", "share"], ["context"]),
        node("Add", ["own", "context"], ["last_hidden_state"]),
    ]
    names = ("input_ids", "attention_mask", "token_type_ids")
    graph = helper.make_graph(
        nodes,
        "tiny",
        [value(it, TensorProto.INT64, ["batch", "tokens"]) for it in names],
        [value("last_hidden_state", TensorProto.FLOAT, ["batch", "tokens", DIMENSIONS])],
        [
            numpy_helper.from_array(weights(seed), "table"),
            numpy_helper.from_array(np.array(CONTEXT, np.float32), "share"),
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
