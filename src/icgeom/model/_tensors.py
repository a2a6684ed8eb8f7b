"""The tensor work that both back ends do beside the model.

NDIF's server runs this module's source, so it imports only torch and transformers, and gives shapes
in prose.
"""

from typing import Any

import torch


def add_to_sums(sums: torch.Tensor, residual: torch.Tensor, rows: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    """Add row rows[i] of residual [position, d] to row slots[i] of the float32 sums [slot, d]."""
    return sums.index_add_(0, slots.to(sums.device), residual[rows.to(residual.device)].to(sums))


def norms(residual: torch.Tensor) -> torch.Tensor:
    """The float32 norm of each vector in residual [..., d]."""
    return torch.linalg.vector_norm(residual.float(), dim=-1)


def packed_keywords(hidden: torch.Tensor, offsets: torch.Tensor, past: list) -> dict:
    """The mask and positions of packed probes that follow `past`, each layer's (keys, values)."""
    keys = past[0][0]
    prefix_length = keys.shape[-2]
    # Additive, because some architectures misread a boolean mask without complaint.
    mask = keys.new_zeros(len(hidden), prefix_length + len(hidden))
    mask[:, prefix_length:].masked_fill_(hidden.to(keys.device), torch.finfo(keys.dtype).min)
    return {"attention_mask": mask[None, None], "position_ids": prefix_length + offsets.to(keys.device)}


def cache_holding(past: list, batch: int) -> Any:
    """A transformers cache with one prompt's past in each row. A forward pass leaves `past` as it is."""
    from transformers import DynamicCache

    # Given no config, the cache keeps every position, also for layers with a sliding window.
    cache: Any = DynamicCache()
    for layer, (keys, values) in enumerate(past):
        cache.update(keys[:, :, :0], values[:, :, :0], layer)  # Only makes the layer: it copies its input.
        cache.layers[layer].keys = keys.expand(batch, -1, -1, -1)
        cache.layers[layer].values = values.expand(batch, -1, -1, -1)
    return cache


def past_in(cache: Any) -> list:
    """Each layer's (keys, values) in a transformers cache."""
    return [(layer.keys, layer.values) for layer in cache.layers]
