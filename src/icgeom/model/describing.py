"""What can be known of a model without loading its weights."""

import hashlib
import os
from typing import Any

import torch

from icgeom.errors import InputError
from icgeom.model.info import ModelInfo
from icgeom.model.quiet import quietly
from icgeom.model.sites import blocks_path, sites_of
from icgeom.model.sources import Source, find_source, first_line

_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")
_UNSTATED_CONTEXT = 2048  # ALiBi and recurrent models name no limit; BLOOM was trained at this one.


def describe(
    name: str | os.PathLike[str], *, revision: str | None = None, trust_remote_code: bool = False
) -> ModelInfo:
    """Describe a model, loading no weights.

    Args:
        name: A name on the Hugging Face hub, or a folder with a model or a PEFT adapter.
        revision: A branch, tag or commit of a hub model.
        trust_remote_code: Whether the model's own code may run.

    Returns:
        Its shape, tokenizer and revision.

    Raises:
        ValueError: It cannot be found or read, or is not a causal language model.
    """
    return describe_source(os.fspath(name), find_source(os.fspath(name), revision, trust_remote_code))


def describe_source(name: str, source: Source) -> ModelInfo:
    with quietly():
        config = causal_config(name, source.files)
        with torch.device("meta"):
            skeleton = auto_class(config).from_config(config, trust_remote_code=source.files["trust_remote_code"])
        own = source.files | {"pretrained_model_name_or_path": source.adapter, "revision": "main"}
        adapters = source.adapter and find_tokenizer(own)
        tokenizer = adapters or find_tokenizer(source.files)
    text = config.get_text_config()
    # Gemma 4's heads differ from layer to layer.
    layers = text.per_layer_config if getattr(text, "is_heterogeneous", False) else [text]
    path = blocks_path(skeleton, text.num_hidden_layers)
    return ModelInfo(
        name=name,
        revision=source.revision,
        identity=source.identity,
        tokenizer=tokenizer,
        context=context_of(text),
        n_layers=text.num_hidden_layers,
        n_heads=getattr(layers[0], "num_attention_heads", 0),
        d_model=text.hidden_size,
        n_parameters=sum(parameter.numel() for parameter in skeleton.parameters()),
        _vocabulary=max(text.vocab_size, len(adapters or ())),  # An adapter may add tokens.
        _key_width=max(map(_key_width, layers)),
        sites=sites_of(list(skeleton.get_submodule(path)) if path else [], text),
        _bos=getattr(text, "bos_token_id", None),
        _caches=_caches_keys(skeleton),
    )


def context_of(config: Any) -> int:
    limits = (getattr(config, key, None) for key in _CONTEXT_FIELDS)
    return next((limit for limit in limits if limit and limit > 0), _UNSTATED_CONTEXT)


def _key_width(layer: Any) -> int:
    n_heads = getattr(layer, "num_attention_heads", 0)
    head_width = getattr(layer, "head_dim", None) or layer.hidden_size // max(n_heads, 1)
    return head_width * (getattr(layer, "num_key_value_heads", None) or n_heads)


def _caches_keys(model: Any) -> bool:
    """Whether every layer remembers a prompt as keys and values, which can be cut and shared."""
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
    return not getattr(model, "_is_stateful", False) and not set(kinds) & {"conv", "linear_attention", "mamba"}


def describe_loaded(lens: Any, weights: torch.nn.Module, sites: tuple[str, ...]) -> ModelInfo:
    """Describe a TransformerLens model that is already in memory."""
    digest = hashlib.sha256()
    for parameter in weights.parameters():
        digest.update(repr((tuple(parameter.shape), parameter.dtype)).encode())
        if not parameter.is_meta:  # Offloaded to disk.
            digest.update(parameter.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    revision, cfg = digest.hexdigest()[:40], lens.cfg
    return ModelInfo(
        name=cfg.model_name,
        revision=revision,
        identity=f"loaded@{revision}",
        tokenizer=lens.tokenizer,
        context=cfg.n_ctx,
        n_layers=cfg.n_layers,
        n_heads=cfg.n_heads,
        d_model=cfg.d_model,
        n_parameters=getattr(lens, "n_params_total", None) or sum(p.numel() for p in weights.parameters()),
        _vocabulary=cfg.d_vocab,
        _key_width=cfg.d_head * (cfg.n_key_value_heads or cfg.n_heads),
        sites=sites,
        _bos=getattr(getattr(weights, "config", None), "bos_token_id", None),
        _caches=not hasattr(weights, "config") or _caches_keys(weights),
    )


def auto_class(config: Any) -> Any:
    """Some models that also read images, such as Mistral 3, are listed only as that."""
    from transformers.models.auto import modeling_auto as auto

    kind = config.model_type
    if kind in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and kind not in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return auto.AutoModelForImageTextToText
    return auto.AutoModelForCausalLM


def causal_config(name: str, source: dict[str, Any]) -> Any:
    from transformers import AutoConfig
    from transformers.models.auto import modeling_auto as auto

    try:
        config = AutoConfig.from_pretrained(**source)
    except Exception as error:  # transformers has no common type for a bad config.
        if "trust_remote_code" in str(error):
            raise InputError(
                f"Model {name!r} comes with its own code. If you trust it, set trust_remote_code = true."
            ) from error
        raise InputError(f"The config of model {name!r} cannot be read: {first_line(error)}") from error
    kind = config.model_type
    own_code = source["trust_remote_code"] and "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    # BERT and its kin have a causal class too, but their weights were not trained for it.
    encoder = kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    seq2seq = getattr(config, "is_encoder_decoder", False)
    reads_images = kind in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    kinds = {kind, config.get_text_config().model_type} if reads_images else {kind}
    if encoder or seq2seq or not (own_code or kinds & set(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)):
        raise not_causal(name, kind)
    return config


def not_causal(name: str, kind: str) -> InputError:
    return InputError(
        f"Model {name!r} ({kind}) is not a causal language model. Choose one that predicts the next "
        "token, such as HuggingFaceTB/SmolLM2-135M."
    )


def find_tokenizer(source: dict[str, Any]) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(**source)
    except (OSError, ValueError, TypeError):
        return None
    # Given no tokenizer files, transformers makes one that knows only its special tokens.
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None
