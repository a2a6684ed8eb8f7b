"""One forward pass through `run_with_cache`, with edits attached as hooks and always removed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int

from icgeom.errors import InputError
from icgeom.model.architecture import modules_in, writers_in
from icgeom.model.float32 import WideProducts
from icgeom.model.layout import EditedText, Scoring
from icgeom.model.network import Network, no_heads
from icgeom.model.packing import HeadOutput, Interventions, interventions_for
from icgeom.model.parts import PartSums
from icgeom.model.tensors import after_attention, chosen_scores, first_of, norms, patched, with_first

_FULL_LOGIT_ROWS = 256  # Bounds the memory of logits over the whole vocabulary.

Stream = Float[torch.Tensor, "batch position d"]
Positions = Int[np.ndarray, " kept"]


@dataclass(frozen=True)
class Paths:
    """The fast paths in use. With none, every prompt is one plain TransformerLens pass.

    Attributes:
        few_logits: Only the candidates are unembedded.
        cache: Chunks and branches go on from the prompt's keys and values.
        fused: Attention runs in one kernel, and forms no pattern.
        replay: The blocks below an edit give their earlier outputs again, and compute nothing.
        packed: Many branches run as one sequence, under a mask.
        few_rows: Of a long prompt, only the averaged tokens are cached.
        wide_products: A CPU without bfloat16 multiplies in float32.
        to_logits: Plainer still, for a model that its user has changed: passes run on to the model's own logits.
    """

    few_logits: bool = False
    cache: bool = False
    fused: bool = False
    replay: bool = False
    packed: bool = False
    few_rows: bool = False
    wide_products: bool = False
    to_logits: bool = False


class Pass(NamedTuple):
    """What a pass gives.

    Attributes:
        activations: Every layer's, at the site and positions asked for.
        unedited: The leading blocks' outputs as they are without the edits, for a later pass to replay.
        final: What `Runner.logits` reads: all of the last block's output, or under `to_logits` all logits.
        norms: Of all of the blocks' outputs, whatever the site.
    """

    activations: list[Float[torch.Tensor, "batch kept d"]]
    unedited: list[Stream]
    final: Stream
    norms: Float[torch.Tensor, "batch position layer"]


class Runner:
    """Runs one model. Every method but `session` is called inside a session."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.paths = Paths()
        self.parts: PartSums | None = None  # Every pass adds to it, until the session ends.
        self.n_layers: int = network.model.cfg.n_layers
        self._output_names = [f"blocks.{layer}.hook_resid_post" for layer in range(self.n_layers)]
        points = network.model.hook_dict
        self._output_points = [points[name] for name in self._output_names]

    @property
    def device(self) -> torch.device:
        """Where token ids go. A model offloaded to disk takes them on the CPU."""
        device = next(self.network.weights.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> str:
        floating = (weight.dtype for weight in self.network.weights.parameters() if weight.is_floating_point())
        return str(next(floating)).removeprefix("torch.")

    @contextmanager
    def session(self, paths: Paths) -> Iterator[None]:
        """Evaluation mode, no gradients and these paths; afterwards the model is as it was."""
        training = [module for module in modules_in(self.network.model, self.network.weights) if module.training]
        earlier_paths = self.paths
        self.paths = paths
        try:
            for module in training:
                vars(module)["training"] = False
            with torch.no_grad():
                yield
        finally:
            self.paths = earlier_paths
            self.parts = None
            for module in training:
                vars(module)["training"] = True

    def can_cache(self, length: int) -> bool:
        """Whether a prompt of this length gives the same when run in pieces."""
        return self.paths.cache and length <= self.network.limits.rescaling

    def run_in_chunks(
        self,
        texts: Sequence[EditedText],
        chunk: int,
        *,
        cache: Any = None,
        replay: Sequence[Stream] = (),
        kept: Positions | None = None,
        site: str = "resid_post",
    ) -> Iterator[tuple[int, Pass]]:
        """Run texts side by side, `chunk` tokens at a time. Gives each chunk's start, and its pass, as of `run`."""
        # Padding goes on the right, where no real token attends to it.
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(text.ids) for text in texts], batch_first=True)
        length = padded.shape[1]
        if not self.can_cache(length):
            chunk = length
        if length > chunk:
            replay = ()  # Replayed blocks would leave nothing in the cache.
            if cache is None:
                cache = self.network.new_cache(len(texts))
        for start in range(0, length, chunk):
            end = min(start + chunk, length)
            interventions = interventions_for(texts, width=end - start, start=start)
            kept_here = None if kept is None else kept[(kept >= start) & (kept < end)] - start
            ids = padded[:, start:end]
            yield start, self.run(ids, interventions, cache=cache, replay=replay, kept=kept_here, site=site)

    def run(
        self,
        ids: Int[torch.Tensor, "batch position"],
        interventions: Interventions | None = None,
        *,
        cache: Any = None,
        replay: Sequence[Stream] = (),
        kept: Positions | None = None,
        site: str = "resid_post",
        **keywords: Any,
    ) -> Pass:
        """One pass.

        Args:
            ids: The tokens.
            interventions: Their edits.
            cache: A key-value cache, which the tokens follow and are added to.
            replay: The leading blocks' unedited outputs, where these are known.
            kept: The only positions to keep, so that each block's whole output is freed as the pass goes on.
            site: Where activations are read.
            **keywords: For the model, such as a mask.
        """
        interventions = interventions or Interventions()
        inside = _InsideBlocks(interventions, site, kept)
        with ExitStack() as hooks:
            if self.parts:
                hooks.enter_context(self.parts.reading(ids.numel()))
            hooks.enter_context(_ablating_heads(self.network, interventions.heads))
            inside.attach(self.network, hooks)
            if self.paths.to_logits:
                done = self._run_to_logits(ids, interventions)
            else:
                # At another site, no block's output is wanted but the last.
                kept_outputs = kept if site == "resid_post" else np.empty(0, dtype=np.int64)
                done = self._run_blocks(ids, interventions, cache=cache, replay=replay, kept=kept_outputs, **keywords)
        if site == "resid_post":
            return done
        if len(inside.activations) != self.n_layers:
            raise InputError(f"TransformerLens gives no {site} for this model.")
        return done._replace(activations=inside.activations, unedited=[])

    def _run_blocks(
        self,
        ids: Int[torch.Tensor, "batch position"],
        interventions: Interventions,
        *,
        cache: Any,
        replay: Sequence[Stream],
        kept: Positions | None,
        **keywords: Any,
    ) -> Pass:
        """The pass that ends with the last block."""
        outputs = _BlockOutputs(interventions, self.n_layers)
        if kept is not None:
            keywords["pos_slice"] = kept
        with ExitStack() as hooks:
            if self.paths.fused:
                hooks.enter_context(self.network.fused())
            if replay:
                hooks.enter_context(self.network.replaying(replay))
            outputs.attach(self._output_points, hooks)
            activations = self.cached(self._output_names, ids, cache, **keywords)
        unedited = outputs.unedited(activations) if kept is None else []
        return Pass(activations, unedited, final=outputs.final.pop(), norms=_by_layer(outputs.norms.values()))

    def _run_to_logits(self, ids: Int[torch.Tensor, "batch position"], interventions: Interventions) -> Pass:
        """Reads the blocks themselves, since a torch hook on one acts after its `hook_resid_post`."""
        residuals = []

        def read(layer: int, module: Any, inputs: Any, output: Any) -> Any:
            residual = patched(first_of(output), interventions.patches, "resid_post", layer)
            residuals.append(residual)
            return with_first(output, residual.clone())  # A later hook may work in place.

        ids = ids.to(self.device)
        with ExitStack() as hooks:
            for layer, block in enumerate(self.network.model.blocks):
                hooks.enter_context(block.register_forward_hook(partial(read, layer)))
            logits = self.network.model(ids, **self.network.forward_keywords(ids, None))
        if len(residuals) != self.n_layers:
            raise InputError(f"The model ran {len(residuals)} blocks, but its config has {self.n_layers}.")
        return Pass(residuals, unedited=[], final=logits, norms=_by_layer(map(norms, residuals)))

    def cached(
        self, names: list[str], ids: Int[torch.Tensor, "batch position"], cache: Any = None, **keywords: Any
    ) -> list[torch.Tensor]:
        """The activations at these hook points, from a pass that stops before the unembedding."""
        ids = ids.to(self.device)
        wanted = set(names)
        products = WideProducts() if self.paths.wide_products else nullcontext()
        with self.network.stopping_before_logits(), products:
            _, activations = self.network.model.run_with_cache(
                ids,
                names_filter=lambda name: name in wanted,
                stop_at_layer=self.n_layers,
                return_cache_object=False,
                **self.network.forward_keywords(ids, cache),
                **keywords,
            )
        missing = [name for name in names if name not in activations]
        if missing:
            raise InputError(f"TransformerLens gives no {missing[0]} for this model.")
        # Hooks keep the cache in a reference cycle, so only what is taken out is freed at once.
        return [activations.pop(name) for name in names]

    def scores(self, final: Float[torch.Tensor, "n d"], scoring: Scoring) -> Float[torch.Tensor, "n token"]:
        return self.logits(final, scoring.tokens, normalised=scoring.normalised)

    def logits(
        self, final: Float[torch.Tensor, "n d"], tokens: Int[np.ndarray, " token"], *, normalised: bool = False
    ) -> Float[torch.Tensor, "n token"]:
        """These tokens' logits, or their log-probabilities if `normalised`, given rows of a pass's `final`."""
        if not len(final) or not len(tokens):
            return torch.zeros(len(final), len(tokens), device=final.device)
        chosen = torch.tensor(tokens)
        if normalised or not self.paths.few_logits:
            pieces = final.split(_FULL_LOGIT_ROWS)
            return torch.cat([chosen_scores(self._all_logits(rows), chosen, normalised) for rows in pieces])
        model = self.network.model
        unembedding = model.W_U[:, chosen].float()
        normed = model.ln_final(final[None])[0].to(unembedding)
        return self.network.transform_logits(normed @ unembedding + model.b_U[chosen].to(normed))

    def _all_logits(self, final: Float[torch.Tensor, "n d"]) -> Float[torch.Tensor, "n vocabulary"]:
        if self.paths.to_logits:
            return final
        model = self.network.model
        if self.paths.few_logits:
            logits = model.unembed(model.ln_final(final[None]))[0]
            return self.network.transform_logits(logits.float())

        # Whatever follows the last block, by running the model with that block's output replaced.
        def replace_output(module: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
            return final.reshape(output.shape)

        any_ids = torch.zeros(len(final), 1, dtype=torch.long, device=self.device)
        with ExitStack() as hooks:
            if self.paths.replay:
                hooks.enter_context(self.network.replaying([final[:, None]] * self.n_layers))
            hooks.enter_context(self._output_points[-1].register_forward_hook(replace_output))
            return model(any_ids)[:, 0]


class _BlockOutputs:
    """The hooks that patch each block's output in one pass, and then measure its norms."""

    def __init__(self, interventions: Interventions, n_layers: int) -> None:
        self._interventions = interventions
        self._n_layers = n_layers
        self._before_first_patch: dict[int, Stream] = {}
        self.norms: dict[int, Float[torch.Tensor, "batch position"]] = {}
        self.final: list[Stream] = []

    def attach(self, points: Sequence[torch.nn.Module], hooks: ExitStack) -> None:
        for layer, point in enumerate(points):
            if ("resid_post", layer) in self._interventions.patches:
                hooks.enter_context(point.register_forward_hook(partial(self._patch, layer)))
            hooks.enter_context(point.register_forward_hook(partial(self._measure, layer)))

    def _patch(self, layer: int, module: Any, inputs: Any, output: Stream) -> Stream:
        if not self._before_first_patch:
            self._before_first_patch[layer] = output
        return patched(output, self._interventions.patches, "resid_post", layer)

    def _measure(self, layer: int, module: Any, inputs: Any, output: Stream) -> None:
        self.norms[layer] = norms(output)
        if layer == self._n_layers - 1:
            self.final.append(output)

    def unedited(self, outputs: list[Stream]) -> list[Stream]:
        """What the leading blocks gave, up to the first edit."""
        n_unedited = self._interventions.unedited_outputs(self._n_layers)
        return [self._before_first_patch.get(layer, outputs[layer]) for layer in range(n_unedited)]


class _InsideBlocks:
    """The hooks that patch the sites inside blocks in one pass, and read `site` if it is one of them.

    Fused blocks fire none of TransformerLens's inner hooks, so these are torch's, on the blocks' children.
    """

    def __init__(self, interventions: Interventions, site: str, kept: Positions | None) -> None:
        self._patches = interventions.patches
        self._site = site
        self._kept = kept
        self._block_input: list[Stream] = []  # Of the block that is running.
        self.activations: list[Float[torch.Tensor, "batch kept d"]] = []

    def attach(self, network: Network, hooks: ExitStack) -> None:
        is_read = self._site != "resid_post"
        patched_layers = {layer for site, layer in self._patches if site != "resid_post"}
        if not is_read and not patched_layers:
            return
        for layer, block in enumerate(network.blocks):
            writers = writers_in(block)
            if writers is None or not (is_read or layer in patched_layers):
                continue
            children = dict(block.named_children())
            hooks.enter_context(block.register_forward_pre_hook(self._enter, with_kwargs=True))
            hooks.enter_context(children[writers.attention].register_forward_hook(partial(self._attention, layer)))
            hooks.enter_context(children[writers.mlp].register_forward_hook(partial(self._mlp, layer)))

    def _enter(self, module: Any, inputs: Any, keywords: Any) -> None:
        self._block_input = [inputs[0] if inputs else keywords["hidden_states"]]

    def _attention(self, layer: int, module: Any, inputs: Any, output: Any) -> Any:
        by_site = after_attention(self._block_input[0], first_of(output), self._patches, layer)
        if self._site in by_site:
            self._read(by_site[self._site])
        return with_first(output, by_site["added"])

    def _mlp(self, layer: int, module: Any, inputs: Any, output: Any) -> Any:
        written = first_of(output).reshape_as(self._block_input.pop())  # Llama 4's experts return flat rows.
        mlp_out = patched(written, self._patches, "mlp_out", layer)
        if self._site == "mlp_out":
            self._read(mlp_out)
        return with_first(output, mlp_out.reshape_as(first_of(output)))

    def _read(self, values: Stream) -> None:
        # A copy, since Falcon goes on to add to it in place.
        self.activations.append(values.clone() if self._kept is None else values[:, self._kept])


@contextmanager
def _ablating_heads(network: Network, heads: dict[int, dict[int, HeadOutput]]) -> Iterator[None]:
    """Round one pass. It is an error if the pass never reaches a layer's heads."""
    unreached = set(heads)

    def set_heads(layer: int, module: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        unreached.discard(layer)
        side_by_side = inputs[0].flatten(2).clone()
        by_head = rearrange(side_by_side, "batch at (head d) -> batch at head d", head=network.n_heads)
        width = by_head.shape[-1]
        for head, output in heads[layer].items():
            if len(output) not in (1, width):
                raise InputError(f"The heads' means have width {len(output)}, and this model's heads {width}.")
            by_head[:, :, head] = by_head.new_tensor(output)
        return (by_head.reshape_as(inputs[0]), *inputs[1:])

    with ExitStack() as hooks:
        for layer in heads:
            hooks.enter_context(network.head_outputs(layer).register_forward_pre_hook(partial(set_heads, layer)))
        yield
    if unreached:
        raise no_heads(min(unreached))


def _by_layer(lengths: Iterable[Float[torch.Tensor, "batch position"]]) -> Float[torch.Tensor, "batch position layer"]:
    """Stacked on one device, since a model's layers may lie on several."""
    layers = list(lengths)
    return torch.stack([layer.to(layers[-1].device) for layer in layers], dim=-1)
