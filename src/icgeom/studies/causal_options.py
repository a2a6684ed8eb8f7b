"""What the word swap and the context transplant share: the table `causal`, and which prompts and layers it patches."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt, PositiveInt

from icgeom.analysis import Measurements, Task
from icgeom.studies import InputError, Layer, Options, layer_numbers, option
from icgeom.studies.drawing import spaced
from icgeom.studies.paper.priors.orders import is_irregular

# Part of every `edits_key`. Raise it whenever the same inputs come to give other edits, or the same in another order.
EDITS_VERSION = 2
# Why a folder of format 3 or older leaves some claims open.
WEAK_PLACEBO = (
    "this folder's placebo was drawn from the whole stream, which nearly any edit of the words beats. "
    "Repeat the run to record one among the words"
)


class CausalOptions(Options):
    prompts: int = option(6, "Prompts to patch. Each half is patched with the other's subspaces.", ge=2)
    layers: list[Layer] | None = option(
        None,
        "Layers to patch beside the task's own, by number or percentage of the depth. Unset: four, spread over it.",
        ["50%", "80%"],
    )
    pairs: PositiveInt = option(42, "Ordered word pairs per prompt. A graph with more is sampled.")
    ablation_prompts: NonNegativeInt = option(4, "Of those prompts, how many to run with each subspace ablated.")
    placements: NonNegativeInt = option(6, "Pairs of placements for the context transplant.")
    bases: str | None = option(None, "A file of your own subspaces, to patch beside placebos.", "das.pt", paths=True)
    bases_layer: Layer | None = option(None, "The layer at which `bases` are judged. Unset: the task's own.", 20)


class PatchingOptions(Options):
    causal: CausalOptions | None = option(None, "Patches subspaces. The table turns it on.")

    @property
    def needs_one_draw(self) -> bool:
        return self.causal is not None

    def for_dull_models(self) -> Self:
        options = super().for_dull_models()
        if self.causal is None:
            return options
        # No claim rests on the other layers or on the ablations, and a basis has the real model's width.
        turned_off = {"layers": [], "ablation_prompts": 0, "bases": None, "bases_layer": None}
        return options.model_copy(update={"causal": self.causal.model_copy(update=turned_off)})


# Which prompts


class PromptCounts(NamedTuple):
    """How many of a condition's prompts are patched, and how many of those are also run with ablations."""

    patched: int
    ablated: int


def patched_prompts(task: Task) -> dict[str, PromptCounts]:
    """By condition: the task's own single draw, and then its first irregular order, if it has one."""
    causal = task.options.causal
    if causal is None:
        return {}

    # Only a single draw has directions to patch.
    own = "example" if "example" in task.conditions else "task"
    patched = min(causal.prompts, task.conditions[own].prompts)
    counts = {own: PromptCounts(patched, ablated=min(causal.ablation_prompts, patched))}

    for name, condition in task.conditions.items():
        if condition.role == "order" and is_irregular(condition.graph, task.prior or ()):
            counts.setdefault(name, PromptCounts(min(causal.prompts, condition.prompts), ablated=0))
            break
    return counts


# Which layers


def patchable(task: Task) -> list[int]:
    """A patch after the last block only edits the logits, so it is made only where there is no other layer."""
    before_the_last = [layer for layer in task.layers if layer < task.model.n_layers - 1]
    return before_the_last or list(task.layers)


def patched_layers(task: Task, own_layer: int | None = None) -> list[int]:
    """The task's `own_layer`, with `causal.layers` or else a few others. If it has none, the deepest stands in."""
    layers = patchable(task)
    if own_layer is None:
        own_layer = layers[-1]

    asked = task.options.causal.layers
    if asked is None:
        return [layers[place] for place in spaced(len(layers), including=layers.index(own_layer))]
    others = [_recorded_layer(task, layer, "causal.layers") for layer in asked]
    return sorted({own_layer, *others})


def bases_layer(task: Task) -> int | None:
    """Where the user's bases are judged, if not at the task's own layer."""
    layer = task.options.causal.bases_layer
    return None if layer is None else _recorded_layer(task, layer, "causal.bases_layer")


def _recorded_layer(task: Task, layer: int | str, option: str) -> int:
    """The number of a layer that `option` asks for. A percentage gives the nearest recorded layer."""
    (number,) = layer_numbers([layer], task.model.n_layers, option)
    if isinstance(layer, str):
        return min(task.layers, key=lambda recorded: abs(recorded - number))
    if number not in task.layers:
        raise InputError(
            f"`{option}` has layer {number}, which is not one of the recorded `layers`. "
            "Subspaces are fitted on what is recorded, so add it there."
        )
    return number


# Judging and showing an effect


def after_the_last_block(task: Measurements, layer: int) -> str | None:
    """Why no patch at `layer` can be judged, if so."""
    if layer < task.model.n_layers - 1:
        return None
    return f"layer {layer} follows the last block, where a patch only edits the logits"


def effect_axis(effects: ArrayLike) -> tuple[float, float]:
    """The ends of an axis that holds 0, 1 and these `effects`, but for wild ones."""
    known = np.nan_to_num(np.asarray(effects))
    low = min(0, known.min()) - 0.05
    high = max(1, known.max()) + 0.05
    return max(-0.5, low), min(1.5, high)
