"""The effects of a run's swaps, rotations and ablations, from the stored probabilities."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from einops import rearrange
from jaxtyping import Bool, Float
from pydantic import BaseModel

from icgeom.analysis import Comparison, Estimate, Measurements, plane_label
from icgeom.causal import Effect, swap_effect
from icgeom.studies.causal_options import WEAK_PLACEBO, after_the_last_block
from icgeom.studies.paper.priors.orders import order_label
from icgeom.views import plane_name

# Among the subspaces, these stand before the name of a basis of the user's, and of its placebo.
BASIS = "basis:"
PLACEBO = "placebo:"

# The next word's probabilities, for each pair of source and target in each prompt.
Probabilities = Float[np.ndarray, "prompt pair node"]


class CausalEntry(BaseModel):
    """What is noted of one patched condition.

    A prompt's probes are its unpatched words, then [layer, subspace, pair], then [plane or placebo, word, angle].

    Attributes:
        layer: The task's own layer, where its plane is judged, rotated and ablated.
        layers: All at which words were swapped.
        subspaces: The names of what was swapped.
        pairs: Each prompt's sources and targets.
        lookup: The `lookup_effect` of the same swaps, [prompt, layer, subspace].
        rotated_words: How many words were rotated.
        angles: By how much, in radians.
        bases_layer: Where the user's bases are judged, if not at `layer`.
        basis_ranks: Their ranks, by name.
        placebos_among_words: Up to format 3, the placebos of rotations and of those bases were of the whole stream.
    """

    layer: int
    layers: list[int]
    subspaces: list[str]
    pairs: list[list[tuple[int, int]]]
    lookup: list[list[list[float]]]
    rotated_words: int
    angles: list[float]
    bases_layer: int | None = None
    basis_ranks: dict[str, int] = {}
    placebos_among_words: bool = False


class Patching:
    """The word swap of one condition, as it was recorded.

    Attributes:
        task: The task that it belongs to.
        condition: The name of the condition.
        entry: What was patched.
        graph: What the condition teaches.
        plane: The name of the task's own components among the subspaces, such as "pc34".
        noun: "plane", or "subspace" if those are not two.
        suffix: What follows the ids of its claims and figures: nothing, or a dot and a further order's name.
        name: Its key in the summary.
        subject: What was patched, in words.
    """

    def __init__(self, task: Measurements, condition: str) -> None:
        self.task = task
        self.condition = condition
        self.entry = CausalEntry(**task.notes["causal"][condition])
        self.graph = task[condition].graph
        self.plane = plane_name(task.components)
        self.noun = "plane" if len(task.components) == 2 else "subspace"
        if task[condition].role == "order":
            self.suffix = f".{condition}"
            self.subject = f"{task.title} (in the order “{order_label(task, condition)}”)"
        else:
            self.suffix = ""
            self.subject = task.title
        self.name = task.name + self.suffix

        entry = self.entry
        self._pairs = np.array(entry.pairs)
        sources, self._targets = rearrange(self._pairs, "prompt pair end -> end prompt pair")

        recordings = task.recorded(f"patch {condition}")
        probes = np.stack([recording.cuts[0].probabilities for recording in recordings]).astype(float)
        # The probes lie in the order in which `PatchedPrompt.probe_request` asked for them.
        n_plain = self.graph.n_nodes
        n_swapped = len(entry.layers) * len(entry.subspaces) * len(entry.pairs[0])
        self._unpatched, swapped, self._turned = np.split(probes, [n_plain, n_plain + n_swapped], axis=1)
        self._at_source = np.take_along_axis(self._unpatched, sources[..., None], axis=1)
        self._at_target = np.take_along_axis(self._unpatched, self._targets[..., None], axis=1)
        self._swapped = rearrange(
            swapped,
            "prompt (layer subspace pair) node -> layer subspace prompt pair node",
            layer=len(entry.layers),
            subspace=len(entry.subspaces),
        )

    @property
    def n_prompts(self) -> int:
        """Without copies, which format 2 patched too."""
        units = self.task[self.condition].entry.units[: len(self.entry.pairs)]
        return len(set(units))

    # The subspaces

    @property
    def bases(self) -> list[str]:
        """The subspaces that are the user's own."""
        return [name for name in self.entry.subspaces if name.startswith(BASIS)]

    def label(self, subspace: str) -> str:
        """What a reader calls it."""
        if subspace.startswith(BASIS):
            return f"“{subspace.removeprefix(BASIS)}”"
        if subspace.startswith(PLACEBO):
            role = "placebo of" if self.entry.placebos_among_words else "a random edit as large as"
            return f"{role} “{subspace.removeprefix(PLACEBO)}”"
        own = plane_label(self.task.components)
        labels = {
            self.plane: own,
            "graph": "the graph's own plane",
            "full": "whole difference",
            "rest": f"all but {own}",
            "random": f"a random {self.noun} of the stream",
            "span": f"a random {self.noun} of the words",
            "scrambled": "a scrambled graph's plane",
        }
        if subspace in labels:
            return labels[subspace]
        return plane_label([int(digit) for digit in subspace.removeprefix("pc")])

    @cached_property
    def placebos(self) -> dict[str, str]:
        """For each subspace that has one, its placebo: another subspace of the words, of equal rank."""
        placebos = {}
        for name in self.entry.subspaces:
            # Beside the task's own components there are only planes, which `span` matches if it is one too.
            if name == self.plane or (name.startswith("pc") and self.noun == "plane"):
                placebos[name] = "span"
            elif name == "graph" and "scrambled" in self.entry.subspaces:
                placebos[name] = "scrambled"
            elif name.startswith(BASIS) and self.entry.placebos_among_words:
                placebos[name] = PLACEBO + name.removeprefix(BASIS)
        return placebos

    def judged_layer(self, subspace: str) -> int:
        """Only the user's bases may have a layer of their own."""
        if subspace.startswith(BASIS) and self.entry.bases_layer is not None:
            return self.entry.bases_layer
        return self.entry.layer

    # The swaps. Each is taken at the task's own layer, unless another is given.

    def _place(self, subspace: str, layer: int | None) -> tuple[int, int]:
        layer = self.entry.layer if layer is None else layer
        return self.entry.layers.index(layer), self.entry.subspaces.index(subspace)

    def _patched(self, subspace: str, layer: int | None = None) -> Probabilities:
        return self._swapped[self._place(subspace, layer)]

    @cached_property
    def undefined(self) -> str | None:
        """Why no swap has an effect, if so."""
        return self.effect("full").undefined

    def effect(self, subspace: str, layer: int | None = None) -> Effect:
        return swap_effect(self._patched(subspace, layer), self._unpatched, self._pairs, self.graph)

    def lookup(self, subspace: str, layer: int | None = None) -> Effect:
        """The effect that the same swaps would have in a lookup model."""
        layer_index, subspace_index = self._place(subspace, layer)
        return Effect.mean_of(np.array(self.entry.lookup)[:, layer_index, subspace_index])

    def top_word_moves(self, subspace: str) -> float:
        """Among pairs whose top word was no neighbour of the target, the share where it becomes one."""
        could_move = ~self._tops_a_neighbour(self._at_source)
        if not could_move.any():
            return np.nan
        return float(self._tops_a_neighbour(self._patched(subspace))[could_move].mean())

    def _tops_a_neighbour(self, probabilities: Probabilities) -> Bool[np.ndarray, "prompt pair"]:
        top_words = probabilities.argmax(axis=-1)
        return self.graph.weights[self._targets, top_words] > 0

    def successor_shares(self) -> dict[str, float] | None:
        """The probability of the word that follows the target in the prior: without a swap, and with each."""
        prior = self.task.entry.prior
        if not prior:
            return None
        successor_of = np.roll(prior, -1)[np.argsort(prior)]
        successors = successor_of[self._targets][..., None]

        cases = {"unpatched": self._at_source, "target_read": self._at_target}
        for subspace in self.entry.subspaces:
            cases[subspace] = self._patched(subspace)
        return {name: float(np.take_along_axis(case, successors, axis=-1).mean()) for name, case in cases.items()}

    # A swap beside its control

    def beside_lookup(self) -> Comparison:
        """The task plane's effect as a fraction of the whole difference's, beside that fraction in a lookup model."""
        relative = self.effect(self.plane).relative_to(self.effect("full"))
        return self._beside(relative, self.lookup(self.plane), "in a lookup model", self.entry.layer)

    def beside_placebo(self, subspace: str) -> Comparison:
        """The swap in the task's plane or in a user's basis, beside the same swap in its placebo."""
        basis = subspace.removeprefix(BASIS)
        if subspace == self.plane:
            placebo = "span"
            label = self.label("span")
            obstacle = self._too_high_a_rank(len(self.task.components))
        elif self.entry.placebos_among_words:
            placebo = PLACEBO + basis
            label = "a random subspace of the words"
            obstacle = self._too_high_a_rank(self.entry.basis_ranks[basis])
        else:
            placebo = PLACEBO + basis
            label = "a random subspace of the whole stream"
            obstacle = WEAK_PLACEBO

        layer = self.judged_layer(subspace)
        comparison = self._beside(self.effect(subspace, layer), self.effect(placebo, layer), f"in {label}", layer)
        return replace(comparison, obstacle=obstacle or comparison.obstacle)

    def _too_high_a_rank(self, rank: int) -> str | None:
        room = self.graph.n_nodes - 1
        if rank < room:
            return None
        return (
            f"it has rank {rank}, and the words span only {room} dimensions, so no other subspace of them can "
            "be its placebo. Use a lower rank, or a graph with more nodes"
        )

    def _beside(self, own: Effect, control: Effect, control_label: str, layer: int) -> Comparison:
        obstacle = self.undefined or after_the_last_block(self.task, layer) or own.undefined
        return Comparison(
            value=own.estimate,
            control=control.estimate,
            difference=(own - control).estimate,
            control_label=control_label,
            n_samples=self.n_prompts,
            obstacle=obstacle,
        )

    # The rotations and ablations

    @property
    def turned(self) -> Float[np.ndarray, "plane_then_placebo prompt word angle node"]:
        """Probabilities as the plane is rotated, and then under the rotation's placebo."""
        pattern = "prompt (plane word angle) node -> plane prompt word angle node"
        return rearrange(self._turned, pattern, plane=2, word=self.entry.rotated_words)

    @cached_property
    def ablated(self) -> dict[str, Float[np.ndarray, " prompt"]]:
        """Accuracy at the end of the context with each subspace ablated, and with "none". Empty if none was."""
        name = f"ablate {self.condition}"
        if not self.task.entry.recordings.get(name):
            return {}
        recordings = self.task.recorded(name)
        n_subspaces = len(self.entry.subspaces)
        by_prompt = [recordings[start : start + n_subspaces] for start in range(0, len(recordings), n_subspaces)]

        accuracies = []
        for ablations, intact in zip(by_prompt, self.task.prompts(self.condition), strict=False):
            late = intact.scored[intact.late]
            cases = [intact.probabilities[intact.late], *(each.probabilities[late] for each in ablations)]
            is_neighbour = self.graph.weights[intact.nodes[late]] > 0
            accuracies.append(np.sum(cases, axis=-1, where=is_neighbour).mean(axis=-1))
        return dict(zip(["none", *self.entry.subspaces], np.transpose(accuracies), strict=True))

    def accuracy_lost_beyond_placebo(self, subspace: str) -> Estimate:
        """How much more accuracy its ablation costs than its placebo's does, paired by prompt."""
        without_placebo = self.ablated[self.placebos[subspace]]
        return Estimate.of(without_placebo - self.ablated[subspace], bounds=(-1.0, 1.0))


def patchings(task: Measurements) -> list[Patching]:
    """One for each condition of the task that was patched."""
    return [Patching(task, condition) for condition in task.notes.get("causal", ())]
