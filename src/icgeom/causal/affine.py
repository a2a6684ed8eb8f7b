"""The one formula behind every edit.

NDIF's server runs this module's source, so it imports only torch and gives shapes in prose.
"""

import torch


def apply_affine(
    x: torch.Tensor,
    read: torch.Tensor | None,
    offset: torch.Tensor,
    write: torch.Tensor,
    anchor: torch.Tensor | None,
    strength: torch.Tensor,
) -> torch.Tensor:
    """x + strength · ((x readᵀ + offset) write + anchor − x), leaving out the terms that are None.

    x is [..., d], read and write [rank, d], offset [1, rank], anchor [1, d] and strength [1, 1].
    A leading axis on any of them gives each row of x [row, 1, d] an edit of its own.
    """
    precise = x.to(torch.promote_types(x.dtype, torch.float32))
    change = offset.to(precise)
    if read is not None:
        change = change + precise @ read.to(precise).mT
    # On CUDA, torch gives a batch of products of rank 1 to Triton, which needs a C compiler.
    change = change * write.to(precise) if write.ndim == 3 and write.shape[1] == 1 else change @ write.to(precise)
    if anchor is not None:
        change = change + anchor.to(precise) - precise
    return (precise + strength.to(precise) * change).to(x.dtype)


def apply_patches(residual: torch.Tensor, patches: list) -> torch.Tensor:
    """A copy of residual [batch, position, d] with each (rows, *terms) applied in turn to its flat rows."""
    flat = residual.flatten(0, -2).clone()
    for rows, *terms in patches:
        rows = rows.to(flat.device)
        edited = apply_affine(flat[rows].unsqueeze(1), *terms)
        flat[rows] = edited.squeeze(1)
    return flat.view(residual.shape)
