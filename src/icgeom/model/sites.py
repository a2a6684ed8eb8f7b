"""Where in a block its attention and its MLP write to the residual stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

_ATTENTION = ("self_attn", "attn", "attention", "self_attention", "linear_attn")
_MLP = ("mlp", "feed_forward", "block_sparse_moe")


class Writers(NamedTuple):
    """The names of the two children of a block whose outputs are added to its input."""

    attention: str
    mlp: str


def blocks_path(model: torch.nn.Module, n_layers: int) -> str | None:
    """The outermost list with one module for each layer, in the model's text decoder."""
    decoder = getattr(model, "get_decoder", lambda: model)()
    for part in (decoder, model):
        for child in part.modules():
            if isinstance(child, torch.nn.ModuleList) and len(child) == n_layers:
                return next(path for path, module in model.named_modules() if module is child)
    return None


def writers_in(block: torch.nn.Module) -> Writers | None:
    """For a block of transformers or of a `HookedTransformer`. None if it is built in another way."""
    children = block._modules
    if "hook_attn_out" in children:
        return Writers("hook_attn_out", "hook_mlp_out") if "mlp" in children else None
    if "post_feedforward_layernorm" in children:  # Gemma 2 and OLMo 2 normalise what they write.
        return Writers("post_attention_layernorm", "post_feedforward_layernorm")
    if "post_mlp_layernorm" in children and "post_self_attn_layernorm" in children:  # So does GLM-4.
        return Writers("post_self_attn_layernorm", "post_mlp_layernorm")
    attention, mlp = (next((name for name in names if name in children), None) for names in (_ATTENTION, _MLP))
    return Writers(attention, mlp) if attention and mlp else None


def sites_of(blocks: Sequence[torch.nn.Module], config: Any) -> tuple[str, ...]:
    """The sites that all of these blocks have. They need hold no weights."""
    scaled = getattr(config, "residual_multiplier", 1) != 1 or any(hasattr(block, "layer_scalar") for block in blocks)
    adds_inside = getattr(config, "model_type", None) == "bloom"  # Its attention and its MLP add the stream themselves.
    if not blocks or scaled or adds_inside or not all(map(writers_in, blocks)):
        return ("resid_post",)
    norms = [name for name in blocks[0]._modules if "norm" in name or name.startswith("ln")]
    parallel = any(
        getattr(config, key, False) for key in ("use_parallel_residual", "parallel_attn_mlp", "parallel_attn")
    )
    return ("resid_post", *([] if parallel or len(norms) < 2 else ["resid_mid"]), "attn_out", "mlp_out")
