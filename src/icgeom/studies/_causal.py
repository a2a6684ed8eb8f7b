"""What the word swap and the transplant patch, which is known before any weights load."""

from typing import Self

from pydantic import NonNegativeInt, PositiveInt

from icgeom.analysis import Measurements, Task
from icgeom.studies import Options, option
from icgeom.studies._drawing import spaced
from icgeom.studies.priors._orders import is_irregular

LIKE_A_PLACEBO = "a random edit of the same size does about as much, or more"


class CausalOptions(Options):
    prompts: int = option(6, "Prompts to patch. Each half is patched with the other's subspaces.", ge=2)
    layers: list[NonNegativeInt] | None = option(
        None, "Layers to patch beside the task's own. Unset: four, spread over the depth.", [4, 12, 20]
    )
    pairs: PositiveInt = option(42, "Ordered word pairs per prompt. A graph with more is sampled.")
    ablation_prompts: NonNegativeInt = option(4, "Of those prompts, how many to run with each subspace ablated.")
    placements: NonNegativeInt = option(6, "Pairs of placements for the context transplant.")
    bases: str | None = option(None, "A file of your own subspaces, to patch beside placebos.", "das.pt", paths=True)
    bases_layer: NonNegativeInt | None = option(
        None, "The layer at which `bases` are judged. Unset: the task's own.", 20
    )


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


def patched_layers(task: Task, own_layer: int) -> list[int]:
    if task.options.causal.layers is not None:
        return sorted({*task.options.causal.layers, own_layer})
    layers = patchable(task)
    return [layers[place] for place in spaced(len(layers), layers.index(own_layer))]


def after_the_last_block(task: Measurements, layer: int) -> str | None:
    if layer < task.model.n_layers - 1:
        return None
    return f"layer {layer} follows the last block, where a patch only edits the logits"
