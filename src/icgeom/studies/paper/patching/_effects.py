"""Patch effects, rotations and ablations, from the stored probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from einops import rearrange
from jaxtyping import Float
from pydantic import BaseModel

from icgeom.analysis import Claim, Comparison, Estimate, Measurements, plane_label
from icgeom.claims import Replicates, number
from icgeom.graphs import Graph
from icgeom.studies.causal_options import WEAK_PLACEBO, after_the_last_block
from icgeom.studies.common import mean_replicates
from icgeom.studies.paper.priors._measures import order_label

# Reading the target instead of the probe must move at least this much mass for a ratio to mean anything.
LEAST_DENOMINATOR = 0.1
# Before the name of a basis of the user's, among the subspaces.
BASIS, PLACEBO = "basis:", "placebo:"


class CausalEntry(BaseModel):
    """A prompt's probes are its unpatched words, then [layer, subspace, pair], then [control, word, angle]."""

    layer: int
    layers: list[int]
    subspaces: list[str]
    pairs: list[list[tuple[int, int]]]
    lookup: list[list[list[float]]]
    rotated_words: int
    angles: list[float]
    bases_layer: int | None = None
    basis_ranks: dict[str, int] = {}
    # Up to format 3, the placebos of rotations and of the user's bases were drawn from the whole stream.
    placebos_among_words: bool = False


def plane_name(components: Sequence[int]) -> str:
    return "pc" + ("" if max(components) < 10 else "_").join(map(str, components))


def lookup_effect(
    moves: Float[np.ndarray, "*batch pair d_model"],
    pairs: Sequence[tuple[int, int]],
    means: Float[np.ndarray, "node d_model"],
    graph: Graph,
) -> Float[np.ndarray, "*batch"]:
    """The effect of these moves on a model that decodes the word linearly and looks its neighbours up.

    Over all pairs, for a plane with projector P onto its scores, this is tr(A²D⁻¹PC) / tr(A²D⁻¹C).
    """
    sources, targets = np.array(pairs).T
    table, contrast = graph.transitions, np.sign(graph.weights[targets]) - np.sign(graph.weights[sources])
    weights = moves @ np.linalg.pinv(means - means.mean(axis=0), rtol=1e-9)
    whole = ((table[targets] - table[sources]) * contrast).sum()
    # Only twins, which share all their neighbours, give zero: no patch can then matter.
    return (weights @ table * contrast).sum(axis=(-2, -1)) / (whole or np.inf)


def _ratio(numerator: Replicates, denominator: Replicates) -> Replicates:
    """NaN where a prompt that is left out takes the whole denominator with it. There is then no interval."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


class Patching:
    """The word swap of one condition, as it was recorded."""

    def __init__(self, task: Measurements, condition: str) -> None:
        self.task, self.condition = task, condition
        self.entry = entry = CausalEntry(**task.notes["causal"][condition])
        self.graph = task[condition].graph
        self.plane = plane_name(task.components)
        self.noun = "plane" if len(task.components) == 2 else "subspace"
        self.part = f".{condition}" if task.conditions[condition].role == "order" else ""
        self.name = task.name + self.part
        self.subject = task.title + (f" (in the order “{order_label(task, condition)}”)" if self.part else "")

        stored = np.stack([recording.cuts[0].probabilities for recording in task.recorded(f"patch {condition}")])
        n_nodes, n_swaps = self.graph.n_nodes, len(entry.layers) * len(entry.subspaces) * len(entry.pairs[0])
        self._plain, swapped, self._turned = np.split(stored.astype(float), [n_nodes, n_nodes + n_swaps], axis=1)
        self._swapped = rearrange(
            swapped, "p (l s pair) n -> l s p pair n", l=len(entry.layers), s=len(entry.subspaces)
        )
        self._sources, self._targets = rearrange(np.array(entry.pairs), "p pair end -> end p pair")
        prompts = np.arange(len(stored))[:, None]
        self._at_source, self._at_target = (
            self._plain[prompts, self._sources],
            self._plain[prompts, self._targets],
        )

    @property
    def n_prompts(self) -> int:
        """Without copies, which format 2 patched too."""
        return len(set(self.task.conditions[self.condition].entry.units[: len(self.entry.pairs)]))

    def label(self, subspace: str) -> str:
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
        return labels.get(subspace) or plane_label([int(digit) for digit in subspace[2:]])

    @cached_property
    def placebos(self) -> dict[str, str]:
        """For each subspace that has one, its placebo: another subspace of the words, of equal rank."""
        found = {}
        for name in self.entry.subspaces:
            # Beside the task's own components there are only planes, which `span` matches if it is one too.
            if name == self.plane or (name.startswith("pc") and self.noun == "plane"):
                found[name] = "span"
            elif name == "graph" and "scrambled" in self.entry.subspaces:
                found[name] = "scrambled"
            elif name.startswith(BASIS) and self.entry.placebos_among_words:
                found[name] = PLACEBO + name.removeprefix(BASIS)
        return found

    def _margin(self, probabilities: Float[np.ndarray, "prompt pair node"]) -> Replicates:
        contrast = np.sign(self.graph.weights[self._targets]) - np.sign(self.graph.weights[self._sources])
        return mean_replicates((probabilities * contrast).sum(axis=-1).mean(axis=-1))

    def _patched(self, subspace: str, layer: int | None = None) -> Float[np.ndarray, "prompt pair node"]:
        layer = self.entry.layer if layer is None else layer
        return self._swapped[self.entry.layers.index(layer), self.entry.subspaces.index(subspace)]

    @cached_property
    def _denominator(self) -> Replicates:
        return self._margin(self._at_target) - self._margin(self._at_source)

    @property
    def undefined(self) -> str | None:
        if self._denominator[0] >= LEAST_DENOMINATOR:
            return None
        moved = f"{round(self._denominator[0], 3) + 0.0:.3f}".replace("-", "−")
        return (
            "the model has not learnt enough: reading one word instead of another moves the probability "
            f"between their neighbours by only {moved}, where {LEAST_DENOMINATOR} is needed"
        )

    def effects(self, subspace: str, layer: int | None = None) -> Replicates:
        moved = self._margin(self._patched(subspace, layer)) - self._margin(self._at_source)
        return moved * np.nan if self.undefined else _ratio(moved, self._denominator)

    def effect(self, subspace: str, layer: int | None = None) -> Estimate:
        return Estimate.jackknife(self.effects(subspace, layer))

    def lookup(self, subspace: str, layer: int | None = None) -> Replicates:
        place = self.entry.layers.index(self.entry.layer if layer is None else layer)
        return mean_replicates(np.array(self.entry.lookup)[:, place, self.entry.subspaces.index(subspace)])

    @property
    def relative(self) -> Replicates:
        """The task plane's effect as a share of the whole difference's: what the lookup table predicts."""
        whole = self.effects("full")
        return _ratio(self.effects(self.plane), whole) if whole[0] >= LEAST_DENOMINATOR else whole * np.nan

    def beside(self, own: Replicates, control: Replicates, label: str, layer: int) -> Comparison:
        obstacle = self.undefined or after_the_last_block(self.task, layer)
        if not obstacle and np.isnan(own[0]):
            obstacle = "swapping the whole difference has no effect to compare it with"
        value, other, difference = map(Estimate.jackknife, (own, control, own - control))
        return Comparison(value, other, difference, label, self.n_prompts, obstacle)

    def beside_placebo(self, subspace: str, layer: int) -> Comparison:
        """The swap in the task's plane or in a user's basis, beside the same swap in its placebo."""
        name = subspace.removeprefix(BASIS)
        if subspace == self.plane:
            placebo, label, rank = "span", self.label("span"), len(self.task.components)
        elif self.entry.placebos_among_words:
            placebo, label, rank = PLACEBO + name, "a random subspace of the words", self.entry.basis_ranks[name]
        else:
            placebo, label, rank = PLACEBO + name, "a random subspace of the whole stream", None
        found = self.beside(self.effects(subspace, layer), self.effects(placebo, layer), f"in {label}", layer)
        return replace(found, obstacle=self._no_fair_placebo(rank) or found.obstacle)

    def _no_fair_placebo(self, rank: int | None) -> str | None:
        room = self.graph.n_nodes - 1
        if rank is None:
            return WEAK_PLACEBO
        if rank >= room:
            return (
                f"it has rank {rank}, and the words span only {room} dimensions, so no other subspace of them can "
                "be its placebo. Use a lower rank, or a graph with more nodes"
            )
        return None

    def placebo_claim(self, kind: str, subspace: str, layer: int) -> Claim:
        noun = self.noun if subspace == self.plane else "subspace"
        text = (
            f"Swapping {self.label(subspace)} between words of {self.subject} changes the prediction more than "
            f"a random {noun} of the words does"
        )
        otherwise = f"the same swap in a random {noun} of the words does about as much, or more"
        found = self.beside_placebo(subspace, layer)
        return found.claim(kind, text, "patch effect", figure=f"patching{self.part}", otherwise=otherwise)

    def placebo_sentence(self, subspace: str, layer: int) -> str:
        """What the swap does beside its placebo, in the words that its verdict allows."""
        found = self.beside_placebo(subspace, layer)
        verdict = self.placebo_claim("", subspace, layer).verdict
        opening = f"On {self.subject}, swapping {self.label(subspace)} between words at layer {layer}"
        moves = f"moves the prediction {found.value} of the way to the other word's"
        if found.obstacle:
            return f"{opening} {moves}. That is not judged, because {found.obstacle}."
        if verdict == "holds":
            outcome = "does more than"
        elif verdict == "fails":
            outcome = "does less than" if found.difference.high < 0 else "does no more than"
        else:
            outcome = "is not shown to do more than"
        return (
            f"{opening} {outcome} a placebo, the same swap {found.control_label}. It {moves}, and the placebo "
            f"{number(found.control.value)}: a difference of {found.difference}."
        )

    def top_word_moves(self, subspace: str) -> float:
        """Among pairs whose top word was no neighbour of the target, the share where it becomes one."""

        def is_neighbour(probabilities: np.ndarray) -> np.ndarray:
            return self.graph.weights[self._targets, probabilities.argmax(axis=-1)] > 0

        could_move = ~is_neighbour(self._at_source)
        return float(is_neighbour(self._patched(subspace))[could_move].mean()) if could_move.any() else np.nan

    def successor_shares(self) -> dict[str, float] | None:
        """The probability of the word that follows the target in the prior."""
        if not self.task.entry.prior:
            return None
        prior = self.task.entry.prior
        following = np.roll(prior, -1)[np.argsort(prior)][self._targets][..., None]
        cases = {"unpatched": self._at_source, "target_read": self._at_target}
        cases |= {subspace: self._patched(subspace) for subspace in self.entry.subspaces}
        return {name: float(np.take_along_axis(case, following, -1).mean()) for name, case in cases.items()}

    @property
    def turned(self) -> Float[np.ndarray, "control prompt word angle node"]:
        """Probabilities as the plane is rotated, and then under the rotation's placebo."""
        return rearrange(self._turned, "p (c w a) n -> c p w a n", c=2, w=self.entry.rotated_words)

    @cached_property
    def ablated(self) -> dict[str, Float[np.ndarray, " prompt"]]:
        """Accuracy at the end of the context with each subspace ablated, and with "none"."""
        name, subspaces, rows = f"ablate {self.condition}", self.entry.subspaces, []
        recordings = self.task.recorded(name) if name in self.task.entry.recordings else []
        for start, prompt in zip(
            range(0, len(recordings), len(subspaces)), self.task.prompts(self.condition), strict=False
        ):
            late = prompt.scored[prompt.late]
            cases = [each.probabilities[late] for each in recordings[start : start + len(subspaces)]]
            is_neighbour = self.graph.weights[prompt.nodes[late]] > 0
            rows.append(np.sum([prompt.probabilities[prompt.late], *cases], axis=-1, where=is_neighbour).mean(axis=-1))
        return dict(zip(["none", *subspaces], np.transpose(rows), strict=False))

    def accuracy_lost_beyond_placebo(self, subspace: str) -> Estimate:
        """How much more accuracy its ablation costs than its placebo's does, paired by prompt."""
        return Estimate.of(self.ablated[self.placebos[subspace]] - self.ablated[subspace], (-1.0, 1.0))

    @property
    def sentence(self) -> str:
        plane = self.label(self.plane)
        if self.undefined:
            return f"The effect of {plane} is undefined, because {self.undefined}."
        return (
            f"{self.placebo_sentence(self.plane, self.entry.layer)} The whole difference between the two words moves "
            f"it {number(self.effect('full').value)}. So {plane} does {number(self.relative[0])} of what the whole "
            f"does, where it would do {number(self.lookup(self.plane)[0])} in a lookup model."
        )


def patchings(task: Measurements) -> list[Patching]:
    return [Patching(task, condition) for condition in task.notes.get("causal", ())]
