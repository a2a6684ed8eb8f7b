"""From activations to the few numbers that are kept.

NDIF's server runs this module's source, so it imports only torch and gives shapes in prose.
"""

import torch


def add_to_sums(
    sums: torch.Tensor | None, n_slots: int, residual: torch.Tensor, rows: torch.Tensor, slots: torch.Tensor
) -> torch.Tensor:
    """Add row rows[i] of residual [position, d] to row slots[i] of the float32 sums [slot, d]."""
    device = residual.device
    if sums is None:
        sums = torch.zeros(n_slots, residual.shape[-1], dtype=torch.float32, device=device)
    return sums.index_add_(0, slots.to(device), residual[rows.to(device)].float())


def norms(residual: torch.Tensor) -> torch.Tensor:
    """The float32 norm of each vector in residual [..., d]."""
    return torch.linalg.vector_norm(residual.float(), dim=-1)
