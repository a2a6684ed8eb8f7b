"""Forward passes through `run_with_cache`, with edits attached and always removed."""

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
from icgeom.model.float32 import WideProducts
from icgeom.model.lens import Lens, no_heads
from icgeom.model.parts import PartSums
from icgeom.model.patches import Interventions, Text, lay_out
from icgeom.model.sites import writers_in
from icgeom.model.spelling import Spelling
from icgeom.model.tensors import after_attention, chosen_scores, first_of, norms, patched, with_first
from icgeom.model.watch import modules_in

_FULL_LOGIT_ROWS = 256  # Bounds the memory of logits over the whole vocabulary.


@dataclass(frozen=True)
class Paths:
    """The fast paths in use. With none, every prompt is one plain TransformerLens pass."""

    few_logits: bool = False
    cache: bool = False
    fused: bool = False
    replay: bool = False
    packed: bool = False
    few_rows: bool = False
    wide_products: bool = False
    # Plainer still, for a model that its user has changed: passes run on to the model's own logits.
    to_logits: bool = False


class Pass(NamedTuple):
    """Every layer's activations at the site and positions asked for, and the leading blocks' unedited outputs.

    `final` is what `Runner.logits` reads: all of the last block's output, or under `to_logits` all logits.
    `norms` are those of all of the blocks' outputs, whatever the site.
    """

    residuals: list[Float[torch.Tensor, "batch kept d"]]
    unedited: list[Float[torch.Tensor, "batch position d"]]
    final: Float[torch.Tensor, "batch position d"]
    norms: Float[torch.Tensor, "batch position layer"]


class Runner:
    """Runs one model. Every method but `session` is called inside a session."""

    def __init__(self, lens: Lens) -> None:
        self.lens = lens
        self.paths = Paths()
        self.parts: PartSums | None = None  # Every pass adds to it, until the session ends.
        self.n_layers: int = lens.model.cfg.n_layers
        points = lens.model.hook_dict
        self._names = [f"blocks.{layer}.hook_resid_post" for layer in range(self.n_layers)]
        self._outputs = [points[name] for name in self._names]

    @property
    def device(self) -> torch.device:
        """Where token ids go. A model offloaded to disk takes them on the CPU."""
        device = next(self.lens.weights.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> str:
        floating = (weight.dtype for weight in self.lens.weights.parameters() if weight.is_floating_point())
        return str(next(floating)).removeprefix("torch.")

    @contextmanager
    def session(self, paths: Paths) -> Iterator[None]:
        """Evaluation mode, no gradients and these paths; afterwards the model is as it was."""
        training = [module for module in modules_in(self.lens.model, self.lens.weights) if module.training]
        before, self.paths = self.paths, paths
        try:
            for module in training:
                vars(module)["training"] = False
            with torch.no_grad():
                yield
        finally:
            self.paths, self.parts = before, None
            for module in training:
                vars(module)["training"] = True

    def can_cache(self, length: int) -> bool:
        """Whether a prompt of this length gives the same when run in pieces."""
        return self.paths.cache and length <= self.lens.limits.rescaling

    def run(
        self,
        ids: Int[torch.Tensor, "batch position"],
        interventions: Interventions | None = None,
        cache: Any = None,
        replay: Sequence[Float[torch.Tensor, "batch position d"]] = (),
        kept: Int[np.ndarray, " kept"] | None = None,
        site: str = "resid_post",
        **keywords: Any,
    ) -> Pass:
        """One pass. `replay` holds the leading blocks' unedited outputs, where these are known.

        Given `kept`, only those positions are cached, so each block's whole output is freed as the pass goes on.
        """
        interventions = interventions or Interventions()
        by_part = self.parts.reading(ids.numel()) if self.parts else nullcontext()
        with by_part, self._without_heads(interventions.heads), self._inside_blocks(interventions, site, kept) as inner:
            if self.paths.to_logits:
                done = self._run_to_logits(ids, interventions)
            else:
                # At another site, no block's output is wanted but the last.
                rows = kept if site == "resid_post" else np.empty(0, dtype=np.int64)
                done = self._run_blocks(ids, interventions, cache, replay, rows, **keywords)
        if site == "resid_post":
            return done
        if len(inner) != self.n_layers:
            raise InputError(f"TransformerLens gives no {site} for this model.")
        return Pass(inner, [], done.final, done.norms)

    def _run_blocks(
        self,
        ids: Int[torch.Tensor, "batch position"],
        interventions: Interventions,
        cache: Any,
        replay: Sequence[Float[torch.Tensor, "batch position d"]],
        kept: Int[np.ndarray, " kept"] | None,
        **keywords: Any,
    ) -> Pass:
        before_patch: dict[int, torch.Tensor] = {}
        lengths: dict[int, torch.Tensor] = {}
        final: list[torch.Tensor] = []

        def measure(layer: int, module: Any, inputs: Any, output: torch.Tensor) -> None:
            lengths[layer] = norms(output)
            if layer == self.n_layers - 1:
                final.append(output)

        def patch(layer: int, module: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
            if not before_patch:
                before_patch[layer] = output
            return patched(output, interventions.patches, "resid_post", layer)

        with ExitStack() as stack:
            if self.paths.fused:
                stack.enter_context(self.lens.fused())
            if replay:
                stack.enter_context(self.lens.replaying(replay))
            for site, layer in interventions.patches:
                if site == "resid_post":
                    stack.enter_context(self._outputs[layer].register_forward_hook(partial(patch, layer)))
            for layer, point in enumerate(self._outputs):
                stack.enter_context(point.register_forward_hook(partial(measure, layer)))
            if kept is not None:
                residuals = self.cached(self._names, ids, cache, pos_slice=kept, **keywords)
                return Pass(residuals, [], final.pop(), _by_layer(lengths.values()))
            residuals = self.cached(self._names, ids, cache, **keywords)
        unedited = [before_patch.get(layer, residual) for layer, residual in enumerate(residuals)]
        first_edited = [layer + (site == "resid_post") for site, layer in interventions.patches]
        n_unedited = min([self.n_layers, *first_edited, *interventions.heads])
        return Pass(residuals, unedited[:n_unedited], final.pop(), _by_layer(lengths.values()))

    def _run_to_logits(self, ids: Int[torch.Tensor, "batch position"], interventions: Interventions) -> Pass:
        """Reads the blocks themselves, since a torch hook on one acts after its `hook_resid_post`."""
        residuals = []

        def read(layer: int, module: Any, inputs: Any, output: Any) -> Any:
            # A copy even with no patch, which a later hook that works in place cannot reach.
            residuals.append(patched(first_of(output), interventions.patches, "resid_post", layer))
            return with_first(output, residuals[-1].clone())

        ids = ids.to(self.device)
        with ExitStack() as stack:
            for layer, block in enumerate(self.lens.model.blocks):
                stack.enter_context(block.register_forward_hook(partial(read, layer)))
            logits = self.lens.model(ids, **self.lens.forward_keywords(ids, None))
        if len(residuals) != self.n_layers:
            raise InputError(f"The model ran {len(residuals)} blocks, but its config has {self.n_layers}.")
        return Pass(residuals, [], logits, _by_layer(map(norms, residuals)))

    @contextmanager
    def _inside_blocks(
        self, interventions: Interventions, site: str, kept: Int[np.ndarray, " kept"] | None
    ) -> Iterator[list[Float[torch.Tensor, "batch kept d"]]]:
        """Patches the sites inside blocks, and collects `site` if it is one of them.

        Fused blocks fire none of TransformerLens's inner hooks, so these are torch's, on the blocks' children.
        """
        patches, collected = interventions.patches, []
        entering: list[torch.Tensor] = []

        def collect(values: dict[str, torch.Tensor]) -> None:
            if site in values:  # A copy, since Falcon goes on to add to it in place.
                collected.append(values[site].clone() if kept is None else values[site][:, kept])

        def enter(module: Any, inputs: Any, keywords: Any) -> None:
            entering[:] = [inputs[0] if inputs else keywords["hidden_states"]]

        def attention(layer: int, module: Any, inputs: Any, output: Any) -> Any:
            collect(values := after_attention(entering[0], first_of(output), patches, layer))
            return with_first(output, values["added"])

        def mlp(layer: int, module: Any, inputs: Any, output: Any) -> Any:
            written = first_of(output).reshape_as(entering.pop())  # Llama 4's experts return flat rows.
            collect(values := {"mlp_out": patched(written, patches, "mlp_out", layer)})
            return with_first(output, values["mlp_out"].reshape_as(first_of(output)))

        layers = {layer for each, layer in patches if each != "resid_post"}
        with ExitStack() as stack:
            for layer, block in enumerate(self.lens.blocks if layers or site != "resid_post" else ()):
                if (layer in layers or site != "resid_post") and (names := writers_in(block)):
                    stack.enter_context(block.register_forward_pre_hook(enter, with_kwargs=True))
                    children = dict(block.named_children())
                    for name, hook in zip(names, (attention, mlp), strict=True):
                        stack.enter_context(children[name].register_forward_hook(partial(hook, layer)))
            yield collected

    def run_in_chunks(
        self,
        prompts: Sequence[Text],
        chunk: int,
        cache: Any = None,
        replay: Sequence[Float[torch.Tensor, "batch position d"]] = (),
        kept: Int[np.ndarray, " kept"] | None = None,
        site: str = "resid_post",
    ) -> Iterator[tuple[int, Pass]]:
        """Each chunk's start and pass. Padding goes on the right, where no real token attends to it."""
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(prompt.ids) for prompt in prompts], batch_first=True)
        length = padded.shape[1]
        if not self.can_cache(length):
            chunk = length
        if length > chunk:
            replay = ()  # Replayed blocks would leave nothing in the cache.
            cache = self.lens.new_cache(len(prompts)) if cache is None else cache
        for start in range(0, length, chunk):
            ids = padded[:, start : start + chunk]
            width = ids.shape[1]
            spans = [span for row, prompt in enumerate(prompts) for span in prompt.spans(start, width, row * width)]
            inside = None if kept is None else kept[(kept >= start) & (kept < start + width)] - start
            yield start, self.run(ids, lay_out(spans), cache, replay, inside, site)

    def cached(
        self, names: list[str], ids: Int[torch.Tensor, "batch position"], cache: Any = None, **keywords: Any
    ) -> list[torch.Tensor]:
        """The activations at these hook points, from a pass that stops before the unembedding."""
        ids, wanted = ids.to(self.device), set(names)
        with self.lens.stopping_before_logits(), WideProducts() if self.paths.wide_products else nullcontext():
            _, activations = self.lens.model.run_with_cache(
                ids,
                names_filter=wanted.__contains__,
                stop_at_layer=self.n_layers,
                return_cache_object=False,
                **self.lens.forward_keywords(ids, cache),
                **keywords,
            )
        missing = [name for name in names if name not in activations]
        if missing:
            raise InputError(f"TransformerLens gives no {missing[0]} for this model.")
        # Hooks keep the cache in a reference cycle, so only what is taken out is freed at once.
        return [activations.pop(name) for name in names]

    def logits(
        self, final: Float[torch.Tensor, "n d"], candidates: Int[np.ndarray, " candidate"], normalised: bool = False
    ) -> Float[torch.Tensor, "n candidate"]:
        """The candidates' logits, or their log-probabilities if `normalised`, given rows of a pass's `final`."""
        if not len(final) or not len(candidates):
            return torch.zeros(len(final), len(candidates), device=final.device)
        chosen, model = torch.tensor(candidates), self.lens.model
        if normalised or not self.paths.few_logits:
            pieces = final.split(_FULL_LOGIT_ROWS)
            return torch.cat([chosen_scores(self._all_logits(rows), chosen, normalised) for rows in pieces])
        unembedding, bias = model.W_U, model.b_U
        normed = model.ln_final(final[None])[0].to(unembedding.device, torch.float32)
        return self.lens.transform_logits(normed @ unembedding[:, chosen].float() + bias[chosen].to(normed))

    def scores(self, final: Float[torch.Tensor, "n d"], spelling: Spelling) -> Float[torch.Tensor, "n token"]:
        return self.logits(final, spelling.tokens, spelling.normalised)

    def _all_logits(self, final: Float[torch.Tensor, "n d"]) -> Float[torch.Tensor, "n vocabulary"]:
        model = self.lens.model
        if self.paths.to_logits:
            return final
        if self.paths.few_logits:
            return self.lens.transform_logits(model.unembed(model.ln_final(final[None]))[0].float())
        # Whatever follows the last block, by running the model with that block's output replaced.
        ids = torch.zeros(len(final), 1, dtype=torch.long, device=self.device)
        with ExitStack() as stack:
            if self.paths.replay:
                stack.enter_context(self.lens.replaying([final[:, None]] * self.n_layers))
            stack.enter_context(self._outputs[-1].register_forward_hook(lambda _, __, out: final.reshape(out.shape)))
            return model(ids)[:, 0]

    @contextmanager
    def _without_heads(self, heads: dict[int, dict[int, tuple[float, ...]]]) -> Iterator[None]:
        waiting = set(heads)

        def set_heads(layer: int, module: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
            waiting.discard(layer)
            by_head = inputs[0].flatten(2).clone()
            by_head = rearrange(by_head, "batch at (head d) -> batch at head d", head=self.lens.n_heads)
            for head, output in heads[layer].items():
                if len(output) not in (1, width := by_head.shape[-1]):
                    raise InputError(f"The heads' means have width {len(output)}, and this model's heads {width}.")
                by_head[:, :, head] = by_head.new_tensor(output)
            return (by_head.reshape_as(inputs[0]), *inputs[1:])

        with ExitStack() as stack:
            for layer in heads:
                stack.enter_context(self.lens.head_outputs(layer).register_forward_pre_hook(partial(set_heads, layer)))
            yield
        if waiting:
            raise no_heads(min(waiting))


def _by_layer(lengths: Iterable[Float[torch.Tensor, "batch position"]]) -> Float[torch.Tensor, "batch position layer"]:
    """Stacked on one device, since a model's layers may lie on several."""
    layers = list(lengths)
    return torch.stack([layer.to(layers[-1].device) for layer in layers], dim=-1)
