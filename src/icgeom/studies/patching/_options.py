"""What is patched, which is known before any weights load."""

from icgeom._engine.config.options import Index, Options, Positive, PromptCount, option
from icgeom.analysis import Task
from icgeom.analysis._measures import spaced
from icgeom.studies.priors._orders import is_irregular


class CausalOptions(Options):
    prompts: PromptCount = option(6, "Prompts to patch. Each half is patched with the other's subspaces.")
    layers: list[Index] | None = option(
        None, "Layers to patch beside the task's own. Unset: four, spread over the depth.", [4, 12, 20]
    )
    pairs: Positive = option(42, "Ordered word pairs per prompt. A graph with more is sampled.")
    ablation_prompts: Index = option(4, "Of those prompts, how many to run with each subspace ablated.")


class PatchingOptions(Options):
    causal: CausalOptions | None = option(None, "Patches subspaces. The table turns it on.")

    @property
    def needs_one_draw(self) -> bool:
        return self.causal is not None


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


def patched_layers(task: Task, options: CausalOptions, own_layer: int) -> list[int]:
    if options.layers is not None:
        return sorted({*options.layers, own_layer})
    return [task.layers[place] for place in spaced(len(task.layers), task.layers.index(own_layer))]
