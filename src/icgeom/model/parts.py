"""Sums of what the embedding, each head and each MLP add to the residual stream."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from icgeom.errors import InputError
from icgeom.model.lens import Lens
from icgeom.model.sites import writers_in
from icgeom.model.tally import Tally
from icgeom.model.tensors import first_of


class PartSums:
    """Hands one request's averaged tokens to its tally while the blocks run, which adds them up when the pass ends.

    Heads are summed before their output projection. It is linear, so it need only run on the sums.
    """

    def __init__(self, lens: Lens, tally: Tally) -> None:
        self._lens = lens
        self._tally = tally
        self._layout = tally.layout
        self._sums: dict[tuple[str, int], Float[torch.Tensor, "slot d"]] = {}
        self._head_totals: dict[int, Float[torch.Tensor, " heads"]] = {}  # Over all of the prompt's tokens.
        self._in_prompt = True
        self._rows = self._layout.rows  # Of the tally's entries. A negative one is not in the coming passes.
        self._writers: list[Any] = [writers_in(block) for block in lens.blocks]

    def expect_lines(self, numbers: list[int], last_rows: list[int]) -> None:
        """The next tokens hold these lines, which end in these flat rows."""
        self._in_prompt = False
        self._rows = torch.where(self._layout.line_slots[numbers] >= 0, torch.tensor(last_rows), -1)

    @contextmanager
    def reading(self, n_tokens: int) -> Iterator[None]:
        """Round one pass. Rows beyond it wait for the next, which goes on with the same text."""
        lens = self._lens
        entries = torch.nonzero((self._rows >= 0) & (self._rows < n_tokens))[:, 0]

        def add(name: str, layer: int, module: Any, inputs: Any, output: Any) -> None:
            values = (inputs[0] if name == "heads" else first_of(output)).reshape(n_tokens, -1)
            if (name, layer) not in self._sums:
                self._sums[name, layer] = torch.zeros(self._layout.n_sums, values.shape[1], device=values.device)
            self._tally.hold(self._sums[name, layer], values, self._rows[entries], entries)
            if name == "heads" and self._in_prompt:
                self._head_totals[layer] = self._head_totals.get(layer, 0) + values.float().sum(dim=0)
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

    def _written(
        self, dtype: torch.dtype, tokens: Int[np.ndarray, " slot"]
    ) -> Iterator[Float[torch.Tensor, "slot part d"]]:
        """The embedding, and then each layer's heads and MLP, given how many tokens each sum stands for."""
        yield self._sums["embedding", 0][:, None]
        for layer, block in enumerate(self._lens.blocks):
            sums, n_heads = self._sums.get(("scaled heads", layer), self._sums["heads", layer]), self._lens.n_heads
            counts = torch.tensor(tokens)[:, None, None].to(sums)
            # Each head alone, and then none, which leaves the bias. As means, which half precision can hold.
            masks = torch.eye(n_heads + 1, n_heads).repeat_interleave(sums.shape[1] // n_heads, dim=1).to(sums)
            alone = masks * sums[:, None] / counts.clamp(min=1)
            written = self._lens.project_heads(layer, alone.to(dtype)).float() * counts
            written[:, :-1] -= written[:, -1:]
            if ("scaled heads", layer) in self._sums:  # Of a large constant, the norm gives its own weights.
                written *= block.get_submodule(self._writers[layer].attention)(100 * torch.ones_like(written[:1, :1]))
            written[:, -1] += self._sums["mlp", layer]
            yield written

    def finish(self, dtype: str, tolerance: float) -> dict[str, Any]:
        """The fields that a `Recording` gains. Parts are found by name, so they are checked against the stream."""
        layout = self._layout
        kept = self._tally.kept()
        self._sums = {key: self._tally.settle(sums, kept) for key, sums in self._sums.items()}
        tokens = np.concatenate([kept[: layout.ends[0]], layout.counts[layout.ends[0] :]])
        directions = torch.tensor(layout.request.parts)
        stream = self._sums["stream", 0]
        along = []
        rest = stream.clone()
        for written in self._written(getattr(torch, dtype), tokens):
            along.append((written @ directions.to(written).mT).cpu())
            rest -= written.sum(dim=1).to(rest)
        if (rest.norm(dim=-1) > tolerance * stream.norm(dim=-1)).any():
            raise InputError("This model's embedding, heads and MLPs do not add up to its stream, so it has no parts.")
        totals = [total.view(self._lens.n_heads, -1).cpu() for total in self._head_totals.values()]
        means = torch.stack(totals) / len(layout.request.ids)
        return {"parts": torch.cat(along, dim=1).numpy(), "head_means": means.numpy()}
