"""How far a swap moves the prediction, and how far it would in a model that only looks words up."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from icgeom.arrays import as_float
from icgeom.causal.arrays import finite_array
from icgeom.claims import Estimate, Replicates, mean_replicates, number
from icgeom.errors import InputError
from icgeom.geometry.points import check_graph
from icgeom.graphs import Graph

# A whole must be at least this large for a fraction of it to mean anything.
_LEAST_WHOLE = 0.1


@dataclass(frozen=True, eq=False)
class Effect:
    """A patch effect over some prompts. Print it for its value and 95% interval.

    Effects of the same prompts subtract, prompt by prompt: `effect - placebo` has the interval of the difference.

    Attributes:
        replicates: [1 + prompt]. Its value in all prompts, and then with each left out.
        undefined: Why it has no value, or None if it has one.

    Example:
        >>> effect, placebo = Effect.mean_of([0.3, 0.6, 0.9]), Effect.mean_of([0.1, 0.4, 0.7])
        >>> print(effect - placebo)
        0.20 [0.20, 0.20]
    """

    replicates: Replicates = field(repr=False)
    undefined: str | None = None

    @classmethod
    def mean_of(cls, by_prompt: ArrayLike) -> "Effect":
        """The mean of the numbers `by_prompt`, such as each prompt's `lookup_effect`."""
        return cls(mean_replicates(finite_array(by_prompt, "effects", ("prompt",))))

    @property
    def value(self) -> float:
        """In all prompts. NaN if it is undefined."""
        return float(self.replicates[0])

    @property
    def estimate(self) -> Estimate:
        """The value with its 95% interval, by a jackknife over prompts. One prompt gives no interval."""
        return Estimate.jackknife(self.replicates)

    def relative_to(self, whole: "Effect") -> "Effect":
        """As a fraction of `whole`, the effect of swapping the words' whole difference. A lookup's is on that scale."""
        self._check_paired(whole)
        too_small = "swapping the whole difference has no effect to compare it with"
        return _fraction(self.replicates, whole.replicates, self.undefined or whole.undefined or too_small)

    def __sub__(self, other: "Effect") -> "Effect":
        if not isinstance(other, Effect):
            return NotImplemented
        self._check_paired(other)
        return Effect(self.replicates - other.replicates, self.undefined or other.undefined)

    def __repr__(self) -> str:
        return f"undefined, because {self.undefined}" if self.undefined else str(self.estimate)

    def _check_paired(self, other: "Effect") -> None:
        if len(self.replicates) != len(other.replicates):
            raise InputError(
                "Effects are compared prompt by prompt, but one has "
                f"{len(self.replicates) - 1} prompts and the other {len(other.replicates) - 1}."
            )


def swap_effect(patched: ArrayLike, unpatched: ArrayLike, pairs: ArrayLike, graph: Graph) -> Effect:
    """How far swapping one word, the source, towards another, the target, moves the prediction.

    Formula: (m patched − m at the source) / (m at the target − m at the source). The margin m is the probability of the
    target's neighbours less that of the source's, averaged over pairs and prompts.

    Args:
        patched: [prompt, pair, node]. The next word's probabilities after each pair's source, with the swap.
        unpatched: [prompt, node, node]. The same after each word, with no edit.
        pairs: [pair, 2], or [prompt, pair, 2]. The nodes of each source and target.
        graph: What the prompts teach.

    Returns:
        The `Effect`: 0 if the swap changes nothing, and 1 if it is as if the target had been read. It is undefined if
        the denominator is under 0.1, as when the model has not learnt the graph.

    Raises:
        ValueError: If the shapes do not match each other or the graph, or a value is no probability.

    >>> from icgeom import graphs
    >>> ring = graphs.ring(6)
    >>> halfway = (ring.transitions[0] + ring.transitions[3]) / 2
    >>> swap_effect([[halfway]], [ring.transitions], [(0, 3)], ring)
    0.50
    """
    ends = _pairs_of_nodes(pairs, graph)
    swapped = _probabilities(patched, "patched probabilities", ("prompt", "pair", "node"))
    plain = _probabilities(unpatched, "unpatched probabilities", ("prompt", "node", "node"))
    n_prompts = len(swapped)
    n_pairs = ends.shape[-2]
    if ends.shape[:-2] not in ((), (n_prompts,)):
        raise InputError(f"There are pairs for {len(ends)} prompts, but patched probabilities for {n_prompts}.")
    _require_shape(swapped, "patched probabilities", prompt=n_prompts, pair=n_pairs, node=graph.n_nodes)
    _require_shape(plain, "unpatched probabilities", prompt=n_prompts, word=graph.n_nodes, node=graph.n_nodes)

    sources = ends[..., 0]
    targets = ends[..., 1]
    contrast = _neighbour_contrast(graph, sources, targets)

    def margin(probabilities: Float[np.ndarray, "prompt pair node"]) -> Replicates:
        by_prompt = (probabilities * contrast).sum(axis=-1).mean(axis=-1)
        return mean_replicates(by_prompt)

    prompts = np.arange(n_prompts)[:, None]
    start = margin(plain[prompts, sources])
    whole = margin(plain[prompts, targets]) - start
    not_learnt = (
        "the model has not learnt enough: reading one word instead of another moves the probability "
        f"between their neighbours by only {number(whole[0], digits=3)}, where {_LEAST_WHOLE} is needed"
    )
    return _fraction(margin(swapped) - start, whole, not_learnt)


def lookup_effect(moves: ArrayLike, pairs: ArrayLike, means: ArrayLike, graph: Graph) -> Float[np.ndarray, "*batch"]:
    """The `swap_effect` of one prompt's swaps in a model that decodes the word linearly and looks its neighbours up.

    Formula: an activation x predicts (x − mean) M⁺ T plus a constant, for the centred means M and the graph's
    transitions T. Over all pairs, a plane whose scores have the projector P gives tr(A²D⁻¹PC) / tr(A²D⁻¹C), with
    adjacency A, degrees D and the centring matrix C.

    Args:
        moves: [..., pair, d_model]. What each swap adds to the activation, as `Edit.change` gives it.
        pairs: [pair, 2]. The nodes of each source and target.
        means: [node, d_model]. The word means that the swaps were made from.
        graph: What the prompt teaches.

    Returns:
        The effect, [...]. The words' whole difference gives 1, if their means are affinely independent.

    Raises:
        ValueError: If the shapes do not match each other or the graph, or a value is not finite.

    >>> from icgeom import graphs
    >>> means = np.eye(6)
    >>> print(lookup_effect([(means[3] - means[0]) / 2], [(0, 3)], means, graphs.ring(6)).round(2))
    0.5
    """
    ends = _pairs_of_nodes(pairs, graph)
    if ends.ndim != 2:
        raise InputError(f"A lookup's effect takes one prompt's pairs, [pair, 2], not {list(ends.shape)}.")
    points = finite_array(means, "word means", ("node", "d_model"))
    _require_shape(points, "word means", node=graph.n_nodes, d_model=points.shape[1])
    changes = as_float(moves, "moves")
    if changes.shape[-2:] != (len(ends), points.shape[1]) or not np.isfinite(changes).all():
        raise InputError(
            f"The moves must be finite, of shape [..., pair, d_model] = [..., {len(ends)}, {points.shape[1]}]. "
            f"They have shape {list(changes.shape)}."
        )

    sources, targets = ends.T
    contrast = _neighbour_contrast(graph, sources, targets)
    table = graph.transitions
    decoder = np.linalg.pinv(points - points.mean(axis=0), rtol=1e-9)
    change_in_prediction = changes @ decoder @ table
    moved = (change_in_prediction * contrast).sum(axis=(-2, -1))
    whole = ((table[targets] - table[sources]) * contrast).sum()
    # Only twins, which share all their neighbours, give zero: no patch can then matter.
    return moved / (whole or np.inf)


def _neighbour_contrast(
    graph: Graph, sources: Int[np.ndarray, "*batch pair"], targets: Int[np.ndarray, "*batch pair"]
) -> Float[np.ndarray, "*batch pair node"]:
    """1 for a neighbour of the target alone, −1 for one of the source alone, and 0 for the rest."""
    return np.sign(graph.weights[targets]) - np.sign(graph.weights[sources])


def _fraction(part: Replicates, whole: Replicates, why_undefined: str) -> Effect:
    """Undefined if the whole is too small. Where a prompt that is left out takes all of it along, that one is NaN."""
    if np.isnan(part[0]) or not whole[0] >= _LEAST_WHOLE:
        return Effect(np.full_like(whole, np.nan), why_undefined)
    return Effect(part / np.where(whole == 0, np.nan, whole))


def _pairs_of_nodes(pairs: ArrayLike, graph: Graph) -> Int[np.ndarray, "*prompt pair 2"]:
    check_graph(graph)
    ends = as_float(pairs, "pairs")
    if ends.ndim not in (2, 3) or ends.shape[-1] != 2 or ends.size == 0:
        raise InputError(f"The pairs must have shape [pair, 2] or [prompt, pair, 2], not {list(ends.shape)}.")
    strange = ends[~np.isin(ends, np.arange(graph.n_nodes))]
    if strange.size:
        raise InputError(f"A pair holds {strange[0]:g}, but the nodes of {graph.name} are 0 to {graph.n_nodes - 1}.")
    return ends.astype(int)


def _probabilities(values: ArrayLike, what: str, axes: tuple[str, ...]) -> Float[np.ndarray, "prompt row node"]:
    array = finite_array(values, what, axes)
    if array.min() < 0 or array.max() > 1 + 1e-3:
        raise InputError(f"The {what} must lie between 0 and 1. If they are logits, take their softmax.")
    return array


def _require_shape(array: np.ndarray, what: str, **sizes: int) -> None:
    if array.shape != tuple(sizes.values()):
        raise InputError(
            f"The {what} must have shape [{', '.join(sizes)}] = {list(sizes.values())}, not {list(array.shape)}."
        )
