"""What is read off a model's config and modules: where its blocks are, how they are built, and their limits.

None of it needs the weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

# What the families of models call these.
_ATTENTION_NAMES = ("self_attn", "attn", "attention", "self_attention", "linear_attn")
_MLP_NAMES = ("mlp", "feed_forward", "block_sparse_moe")
_PARALLEL_FIELDS = ("use_parallel_residual", "parallel_attn_mlp", "parallel_attn")
_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")

_UNSTATED_CONTEXT = 2048  # ALiBi and recurrent models name no limit; BLOOM was trained at this one.


def blocks_path(model: torch.nn.Module, n_layers: int) -> str | None:
    """The name of the outermost list with one module for each layer, looked for in the text decoder first."""
    decoder: Any = model.get_decoder() if hasattr(model, "get_decoder") else model  # type: ignore[operator]
    for child in [*decoder.modules(), *model.modules()]:
        if isinstance(child, torch.nn.ModuleList) and len(child) == n_layers:
            return next(path for path, module in model.named_modules() if module is child)
    return None


def modules_in(*roots: torch.nn.Module) -> list[torch.nn.Module]:
    """As `modules()`, which is several times slower, since it builds every name."""
    found = list(roots)
    seen = set(roots)
    for module in found:  # The list grows as it is walked.
        for child in module._modules.values():
            if child is not None and child not in seen:
                seen.add(child)
                found.append(child)
    return found


class Writers(NamedTuple):
    """The names of the two children of a block whose outputs are added to its input."""

    attention: str
    mlp: str


def writers_in(block: torch.nn.Module) -> Writers | None:
    """For a block of transformers or of a `HookedTransformer`. None if it is built in another way."""
    children = block._modules
    if "hook_attn_out" in children:
        return Writers("hook_attn_out", "hook_mlp_out") if "mlp" in children else None
    if "post_feedforward_layernorm" in children:  # Gemma 2 and OLMo 2 normalise what they write.
        return Writers("post_attention_layernorm", "post_feedforward_layernorm")
    if "post_mlp_layernorm" in children and "post_self_attn_layernorm" in children:  # So does GLM-4.
        return Writers("post_self_attn_layernorm", "post_mlp_layernorm")
    attentions = [name for name in _ATTENTION_NAMES if name in children]
    mlps = [name for name in _MLP_NAMES if name in children]
    return Writers(attentions[0], mlps[0]) if attentions and mlps else None


def sites_of(blocks: Sequence[torch.nn.Module], config: Any) -> tuple[str, ...]:
    """The sites that all of these blocks have."""
    if not blocks or not _simply_add(blocks, config):
        return ("resid_post",)
    norms = [name for name in blocks[0]._modules if "norm" in name or name.startswith("ln")]
    is_parallel = len(norms) < 2 or any(getattr(config, field, False) for field in _PARALLEL_FIELDS)
    if is_parallel:
        return ("resid_post", "attn_out", "mlp_out")
    return ("resid_post", "resid_mid", "attn_out", "mlp_out")


def _simply_add(blocks: Sequence[torch.nn.Module], config: Any) -> bool:
    """Whether each block's output is its input plus the outputs of its two writers."""
    if getattr(config, "model_type", None) == "bloom":  # Its attention and its MLP add the stream themselves.
        return False
    if getattr(config, "residual_multiplier", 1) != 1:
        return False
    return all(writers_in(block) and not hasattr(block, "layer_scalar") for block in blocks)


def context_of(config: Any) -> int:
    """The most tokens in a prompt."""
    for field in _CONTEXT_FIELDS:
        limit = getattr(config, field, None)
        if limit and limit > 0:
            return limit
    return _UNSTATED_CONTEXT


def key_width(config: Any) -> int:
    """How many numbers one token's keys take in a layer of this config."""
    n_heads = getattr(config, "num_attention_heads", 0)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // max(n_heads, 1)
    n_key_heads = getattr(config, "num_key_value_heads", None) or n_heads
    return head_width * n_key_heads


def caches_keys(model: Any) -> bool:
    """Whether every layer remembers a prompt as keys and values, which can be cut and shared."""
    if getattr(model, "_is_stateful", False):
        return False
    layer_types = getattr(model.config.get_text_config(), "layer_types", None) or ()
    return {"conv", "linear_attention", "mamba"}.isdisjoint(layer_types)


def has_fused_attention(model: Any) -> bool:
    # Some releases of transformers drop a soft cap silently, which a short check could miss.
    is_capped = getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
    return bool(getattr(model, "_supports_sdpa", False)) and not is_capped


@dataclass(frozen=True)
class Limits:
    """Lengths past which a fast path is no longer exact, which a short trial cannot show.

    Attributes:
        attention_window: Past it, the mask of packed probes would replace the model's sliding one.
        rescaling: Past it, earlier tokens' positions are encoded anew, so a key-value cache is stale.
    """

    attention_window: float = math.inf
    rescaling: float = math.inf

    @classmethod
    def of(cls, config: Any) -> "Limits":
        """From a transformers config."""
        sliding = getattr(config, "sliding_window", None) or math.inf
        chunked = getattr(config, "attention_chunk_size", None) or math.inf
        window = min(sliding, chunked)
        if getattr(config, "window_size", None):  # GPT-Neo's window counts a pass's rows, and a pack adds many.
            window = 0
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return cls(window, rescaling=rope.get("original_max_position_embeddings", 0))
        return cls(window)
