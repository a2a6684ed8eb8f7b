"""The one formula behind every edit, for NumPy arrays and torch tensors alike.

NDIF's server runs this module's source, so it imports no package and gives shapes in prose.
"""

from typing import Any


def affine_change(x: Any, read: Any, offset: Any, write: Any, anchor: Any, strength: Any) -> Any:
    """strength · ((x readᵀ + offset) write + anchor − x), without the terms of a `read` or `anchor` that is None.

    x is [..., d], read and write [rank, d], offset [1, rank], anchor [1, d] and strength [1, 1]. All are arrays, or
    all are tensors of one type. A leading axis on any of them gives each row of x [row, 1, d] an edit of its own.
    """
    coordinates = offset if read is None else offset + x @ read.mT
    # On CUDA, torch gives a batch of products of rank 1 to Triton, which needs a C compiler.
    is_batch_of_rank_1 = write.ndim == 3 and write.shape[1] == 1
    change = coordinates * write if is_batch_of_rank_1 else coordinates @ write
    if anchor is not None:
        change = change + anchor - x
    return strength * change


def at_least_float32(x: Any) -> Any:
    """The tensor x in the type that edits are computed in."""
    is_float64 = x.is_floating_point() and x.element_size() == 8
    return x if is_float64 else x.float()


def apply_patches(residual: Any, patches: list) -> Any:
    """A copy of the tensor residual [batch, position, d], with each patch applied in turn.

    A patch is a tuple of tensors: the flat rows that it edits, and then the terms of `affine_change`.
    """
    flat = residual.flatten(0, -2).clone()
    for rows, *terms in patches:
        chosen = rows.to(flat.device)
        x = at_least_float32(flat[chosen].unsqueeze(1))
        terms_like_x = [None if term is None else term.to(x) for term in terms]
        edited = x + affine_change(x, *terms_like_x)
        flat[chosen] = edited.squeeze(1).to(flat.dtype)
    return flat.view(residual.shape)
