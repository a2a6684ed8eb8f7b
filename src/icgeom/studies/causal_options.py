"""What the word swap and the transplant patch, which is known before any weights load."""

from typing import Self

from pydantic import NonNegativeInt, PositiveInt

from icgeom.analysis import Measurements, Task
from icgeom.studies import InputError, Layer, Options, layer_numbers, option
from icgeom.studies.drawing import spaced
from icgeom.studies.paper.priors._orders import is_irregular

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
        # No claim rests on the other layers or on the ablations, and a basis has the real model's width.
        own = {"layers": [], "ablation_prompts": 0, "bases": None, "bases_layer": None}
        return (
            super().for_dull_models().model_copy(update={"causal": self.causal and self.causal.model_copy(update=own)})
        )


def patched_prompts(task: Task) -> dict[str, tuple[int, int]]:
    """How many prompts of each condition are patched, and ablated. Only a single draw has directions to patch."""
    if (causal := task.options.causal) is None:
        return {}
    own = "example" if "example" in task.conditions else "task"
    orders = [
        name
        for name, each in task.conditions.items()
        if each.role == "order" and is_irregular(each.graph, task.prior or ())
    ]
    counts = {name: min(causal.prompts, task.conditions[name].prompts) for name in (own, *orders[:1])}
    return {name: (count, min(causal.ablation_prompts, count) if name == own else 0) for name, count in counts.items()}


def patchable(task: Task) -> list[int]:
    """A patch after the last block only edits the logits, so it is made only where there is no other layer."""
    return [layer for layer in task.layers if layer < task.model.n_layers - 1] or list(task.layers)


def recorded_layer(task: Task, layer: int | str, option: str) -> int:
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


def bases_layer(task: Task) -> int | None:
    """Where the user's bases are judged, if not at the task's own layer."""
    layer = task.options.causal.bases_layer
    return None if layer is None else recorded_layer(task, layer, "causal.bases_layer")


def patched_layers(task: Task, own_layer: int) -> list[int]:
    asked = task.options.causal.layers
    if asked is not None:
        return sorted({own_layer, *(recorded_layer(task, layer, "causal.layers") for layer in asked)})
    layers = patchable(task)
    return [layers[place] for place in spaced(len(layers), layers.index(own_layer))]


def after_the_last_block(task: Measurements, layer: int) -> str | None:
    if layer < task.model.n_layers - 1:
        return None
    return f"layer {layer} follows the last block, where a patch only edits the logits"
