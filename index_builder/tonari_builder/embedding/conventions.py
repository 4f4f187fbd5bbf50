"""What a model's own files say of its use, read as sentence-transformers reads them.

Whatever would change a vector is either applied or refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from tonari.errors import quote
from tonari_builder.embedding.locating import ModelPlace, NoModelError, on_hub
from tonari_index.text.embedding import ACTIVATIONS, DENSE, NORMALIZE, POOLINGS, Embedding

USUAL_MAX_TOKENS = 512
# A tokenizer that has no limit states a huge one.
_NO_LIMIT = 1 << 30
_OLD_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_UNFOLLOWED = ("query_length", "document_length", "query_expansion", "processing_kwargs")
# The settings of a tokenizer that overrule those of its BertNormalizer.
_OVERRULING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """How a model is to be used, as far as is known before its graph is opened."""

    embedding: Embedding
    """Its dimensions are those that the vectors are cut to, or 0."""
    is_stated: bool
    """If not, the pooling and the length are the usual ones."""
    base: str
    """What the names of the transformer's own files start with."""
    tokenizer: dict[str, Any]
    layers: dict[str, bytes]
    """The file of each dense layer."""
    metric: str | None


def read_conventions(place: ModelPlace) -> Conventions:
    stating = _stating(place)
    modules = stating.settings("modules.json", list)
    kinds = [it["type"].rpartition(".")[2] for it in modules]
    folders = [it["path"] and f"{it['path']}/" for it in modules]
    for at, (module, kind) in enumerate(zip(modules, kinds, strict=True)):
        expected = (["Transformer"], ["Pooling"], ["Dense", NORMALIZE])[min(at, 2)]
        if not module["type"].startswith("sentence_transformers.") or kind not in expected:
            raise place.refusal(f"needs the module {quote(module['type'])}, which Tonari lacks")
    if len(modules) == 1:
        raise place.refusal("has no pooling, and so makes no vector of a whole text")
    base = folders[0] if modules and stating is place else ""
    whole = stating.settings("config_sentence_transformers.json")
    if (kind := whole.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
        raise place.refusal(f"is a {quote(kind)}, which makes no dense vector of a text")
    own = _transformer_settings(stating, folders[0] if modules else "")
    config = place.settings(f"{base}config.json")
    tokenizing = place.settings(f"{base}tokenizer_config.json")
    given = own.get("tokenizer_args") or own.get("processor_kwargs") or {}
    limits = tokenizing.get("model_max_length"), config.get("max_position_embeddings")
    limit = min((it for it in limits if it and 0 < it < _NO_LIMIT), default=USUAL_MAX_TOKENS)
    pooling = _pooling_settings(stating, folders[1]) if modules else _usual_pooling(config)
    steps, layers = list[str](), {}
    for at, (kind, folder) in enumerate(zip(kinds[2:], folders[2:], strict=True)):
        if kind != NORMALIZE:
            kind, layers[DENSE.format(at)] = _dense(stating, folder)
        steps.append(kind)
    embedding = Embedding(
        name=place.name,
        text_columns=[],
        dimensions=int(whole.get("truncate_dim") or 0),
        max_tokens=int(given.get("model_max_length") or own.get("max_seq_length") or limit),
        output="",
        pooling=pooling["pooling_mode"],
        steps=steps,
        query_prompt=_prompt(whole, "query"),
        document_prompt=_prompt(whole, "document", "passage", "corpus"),
        pools_prompt=bool(pooling.get("include_prompt", True)),
        keeps_end=(tokenizing | given).get("truncation_side") == "left",
    )
    metric = whole.get("similarity_fn_name")
    return Conventions(
        embedding=embedding,
        is_stated=bool(modules),
        base=base,
        tokenizer=_tokenizer(place, base, tokenizing | given, bool(own.get("do_lower_case"))),
        layers=layers,
        metric=metric if metric in ("dot", "euclidean") else None,
    )


def _stating(place: ModelPlace) -> ModelPlace:
    """An export on the hub often lacks the settings, and names the model that has them."""
    if not place.is_on_hub or place.settings("modules.json", list):
        return place
    origin = str(place.settings("config.json").get("_name_or_path", "")).rstrip("/")
    owner, _, own = origin.partition("/")
    # A model that was trained further names its base there too, but has a name of its own.
    names = {own.casefold(), f"{own}-onnx".casefold()}
    if not owner or origin == place.name or place.name.partition("/")[2].casefold() not in names:
        return place
    try:
        return on_hub(origin)
    except NoModelError as error:
        if error.is_certain:
            return place
        raise


def _transformer_settings(place: ModelPlace, base: str) -> dict[str, Any]:
    found = (place.settings(f"{base}sentence_{it}_config.json") for it in _FAMILIES)
    own: dict[str, Any] = next(filter(None, found), {})
    if (task := own.get("transformer_task", "feature-extraction")) != "feature-extraction":
        raise place.refusal(f"is for {quote(task)}, and not for embedding")
    if "message" in (own.get("modality_config") or ()):
        raise place.refusal("takes its text through a chat template, which Tonari cannot follow")
    for name in filter(own.get, _UNFOLLOWED):
        raise place.refusal(f"has the setting {name}, which Tonari cannot follow")
    return own


def _pooling_settings(place: ModelPlace, folder: str) -> dict[str, Any]:
    if not (stated := place.settings(f"{folder}config.json")):
        raise place.refusal(f"lacks {folder}config.json", "Copy the model's whole folder.")
    old = [mode for name, mode in _OLD_POOLINGS.items() if stated.get(f"pooling_mode_{name}")]
    modes = stated.get("pooling_mode") or old or "mean"
    modes = [modes] if isinstance(modes, str) else list(modes)
    for mode in set(modes) - POOLINGS.keys():
        raise place.refusal(f"has the pooling {quote(mode)}, which Tonari lacks")
    return dict(stated, pooling_mode=modes)


def _usual_pooling(config: Mapping[str, Any]) -> dict[str, Any]:
    is_causal = (config.get("architectures") or [""])[0].endswith("ForCausalLM")
    return {"pooling_mode": ["lasttoken" if is_causal and config.get("is_causal", 1) else "mean"]}


def _prompt(settings: Mapping[str, Any], *names: str) -> str:
    prompts = settings.get("prompts") or {}
    found = (prompts.get(it) for it in (*names, settings.get("default_prompt_name")))
    return str(next(filter(None, found), ""))


def _dense(place: ModelPlace, folder: str) -> tuple[str, bytes]:
    """Gives a dense layer's activation and its file."""
    stated = place.settings(f"{folder}config.json")
    function = stated.get("activation_function", "torch.nn.Tanh")
    activation = function.rpartition(".")[2]
    if activation not in ACTIVATIONS or not function.startswith("torch."):
        raise place.refusal(f"has the activation {quote(function)}, which Tonari lacks")
    places = {stated.get(f"module_{it}_name") for it in ("input", "output")}
    if stated.get("use_residual") or places - {None, "sentence_embedding"}:
        raise place.refusal("has a kind of dense layer that Tonari lacks")
    if not (path := place.file(f"{folder}model.safetensors")):
        raise place.refusal(
            f"lacks {folder}model.safetensors, and Tonari loads no pickle in its place",
            "Load and save the model with a recent sentence-transformers.",
        )
    layer = load_file(path)
    names = ["linear.weight", *(["linear.bias"] if stated.get("bias", True) else [])]
    return activation, save({it: layer[it].astype(np.float32) for it in names})


def _tokenizer(
    place: ModelPlace, base: str, settings: Mapping[str, Any], lowers: bool
) -> dict[str, Any]:
    """Gives a tokenizer that needs no other file, and neither cuts nor pads."""
    if not (path := place.file(f"{base}tokenizer.json")):
        raise place.refusal(
            "has no tokenizer.json", "Name the folder that has it, or export the model again."
        )
    tokenizer: dict[str, Any] = place.parsed(path)
    normalizer = tokenizer.get("normalizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        normalizer |= {own: settings[it] for it, own in _OVERRULING.items() if it in settings}
    if lowers:
        parts = normalizer.get("normalizers", [normalizer] if normalizer else [])
        normalizer = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, *parts]}
    return tokenizer | {"normalizer": normalizer or None, "truncation": None, "padding": None}
