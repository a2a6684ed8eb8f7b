"""Sums of what the embedding, each head and each MLP add to the residual stream."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float

from icgeom._errors import InputError
from icgeom.model._layout import Layout
from icgeom.model._lens import Lens
from icgeom.model._sites import writers_in
from icgeom.model._tensors import add_to_sums, first_of


class PartSums:
    """Adds up one request's tokens while the blocks run, so that nothing is kept for a token.

    Heads are summed before their output projection. It is linear, so it need only run on the sums. After the
    layout's slots comes one more, for the whole prompt.
    """

    def __init__(self, lens: Lens, layout: Layout) -> None:
        self._lens, self._layout, tokens = lens, layout, torch.arange(len(layout.request.ids))
        self._sums: dict[tuple[str, int], Float[torch.Tensor, "slot d"]] = {}
        self._rows = torch.cat([layout.rows, tokens])
        self._slots = torch.cat([layout.slots, torch.full_like(tokens, layout.n_slots)])
        self._writers: list[Any] = [writers_in(block) for block in lens.blocks]

    def expect_lines(self, numbers: list[int], last_rows: list[int]) -> None:
        """The next tokens hold these lines, which end in these flat rows."""
        slots = torch.tensor([self._layout.lines[number].slot for number in numbers])
        self._rows, self._slots = torch.tensor(last_rows)[slots >= 0], slots[slots >= 0]

    @contextmanager
    def reading(self, n_tokens: int) -> Iterator[None]:
        """Round one pass. Rows beyond it wait for the next, which goes on with the same text."""
        lens, here = self._lens, (self._rows >= 0) & (self._rows < n_tokens)

        def add(name: str, layer: int, module: Any, inputs: Any, output: Any) -> None:
            values = (inputs[0] if name == "heads" else first_of(output)).reshape(n_tokens, -1)
            zeros = torch.zeros(self._layout.n_slots + 1, values.shape[1], device=values.device)
            add_to_sums(self._sums.setdefault((name, layer), zeros), values, self._rows[here], self._slots[here])
            if name == "heads" and "norm" in self._writers[layer].attention:
                # Gemma 2's norm after attention scales all of a token's heads by one number, so they still add up.
                scale = (output.float().square().mean(dim=-1, keepdim=True) + lens.config.rms_norm_eps).rsqrt()
                add("scaled heads", layer, module, inputs, inputs[0] * scale)

        modules = {("embedding", 0): lens.model.hook_dict["blocks.0.hook_resid_pre"]}
        for layer, block in enumerate(lens.blocks):
            modules["heads", layer] = lens.head_outputs(layer)
            modules["mlp", layer] = block._modules[self._writers[layer].mlp]
        modules["stream", 0] = lens.model.hook_dict[f"blocks.{layer}.hook_resid_post"]
        with ExitStack() as stack:
            for key, module in modules.items():
                stack.enter_context(module.register_forward_hook(partial(add, *key)))
            yield
        self._rows = self._rows - n_tokens

    def _written(self, dtype: torch.dtype) -> Iterator[Float[torch.Tensor, "slot part d"]]:
        """The embedding, and then each layer's heads and MLP."""
        yield self._sums["embedding", 0][:-1, None]
        for layer, block in enumerate(self._lens.blocks):
            sums, n_heads = self._sums.get(("scaled heads", layer), self._sums["heads", layer]), self._lens.n_heads
            counts = torch.tensor(self._layout.counts)[:, None, None].to(sums)
            # Each head alone, and then none, which leaves the bias. As means, which half precision can hold.
            masks = torch.eye(n_heads + 1, n_heads).repeat_interleave(sums.shape[1] // n_heads, dim=1).to(sums)
            alone = masks * sums[:-1, None] / counts.clamp(min=1)
            written = self._lens.project_heads(layer, alone.to(dtype)).float() * counts
            written[:, :-1] -= written[:, -1:]
            if ("scaled heads", layer) in self._sums:  # Of a large constant, the norm gives its own weights.
                written *= block.get_submodule(self._writers[layer].attention)(100 * torch.ones_like(written[:1, :1]))
            written[:, -1] += self._sums["mlp", layer][:-1]
            yield written

    def finish(self, dtype: str, tolerance: float) -> dict[str, Any]:
        """The fields that a `Recording` gains. Parts are found by name, so they are checked against the stream."""
        directions, stream, along = torch.tensor(self._layout.request.parts), self._sums["stream", 0][:-1], []
        rest = stream.clone()
        for written in self._written(getattr(torch, dtype)):
            along.append((written @ directions.to(written).mT).cpu())
            rest -= written.sum(dim=1).to(rest)
        if (rest.norm(dim=-1) > tolerance * stream.norm(dim=-1)).any():
            raise InputError("This model's embedding, heads and MLPs do not add up to its stream, so it has no parts.")
        totals = [self._sums["heads", layer][-1].view(self._lens.n_heads, -1).cpu() for layer in range(len(along) - 1)]
        means = torch.stack(totals) / len(self._layout.request.ids)
        return {"parts": torch.cat(along, dim=1).numpy(), "head_means": means.numpy()}
