"""The scores that need no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom._errors import InputError
from icgeom._score.reading import Listed, read_means
from icgeom.graphs import Graph


@dataclass(frozen=True, eq=False)
class Score:
    """The scores at the chosen layer, ready for JSON, and what a figure of that layer needs."""

    summary: dict[str, Any]
    layout: Float[np.ndarray, "n component"]
    explained_variance: Float[np.ndarray, " component"]
    words: tuple[str, ...]


def score_file(
    path: str | Path,
    graph: Graph,
    *,
    labels: Listed | None = None,
    words: Listed | None = None,
    key: str | None = None,
    components: Sequence[int] = (1, 2),
    layer: int | None = None,
    seed: int = 0,
    n_permutations: int = 10_000,
) -> Score:
    """Score the means in a file, or its activations with their `labels`, at `layer` or at the best layer.

    `words` gives each node's word, in node order. `key` names the array to score in a file that has several.
    """
    means, names = read_means(path, graph, labels, words, key)
    return _score(means, names, graph, tuple(components), layer, seed, n_permutations)


def _score(
    means: Float[np.ndarray, "*layer n d"],
    words: tuple[str, ...],
    graph: Graph,
    components: tuple[int, ...],
    layer: int | None,
    seed: int,
    n_permutations: int,
) -> Score:
    searched = means.ndim == 3 and layer is None
    if layer is not None:
        if means.ndim != 3 or not 0 <= layer < len(means):
            held = f"layers 0 to {len(means) - 1}" if means.ndim == 3 else "no axis of layers"
            raise InputError(f"There is no layer {layer}: the file has {held}.")
        means = means[layer]
    layouts = geometry.pca(means).layout(*components)
    test = geometry.permutation_test(
        geometry.procrustes_fit, layouts, graph, seed=seed, n_permutations=n_permutations, search=True
    )
    by_layer = None
    if searched:
        by_layer = geometry.procrustes_fit(layouts, graph).tolist()
        layer = int(np.argmax(by_layer))
        means = means[layer]
    pca = geometry.pca(means)
    layout = pca.layout(*components)
    explained = pca.explained_variance_ratio[[component - 1 for component in components]]
    summary = {
        "graph": graph.name,
        "layer": layer,
        "components": [int(component) for component in components],
        "explained_variance": explained.tolist(),
        "procrustes_fit": test.statistic,
        "neighbor_distance_correlation": geometry.neighbor_distance_correlation(layout, graph),
        "p_value": test.p_value,
        # As in a run's summary, this is the chance level of next-word accuracy: mean degree over nodes.
        "chance": float(graph.degrees.mean() / graph.n_nodes),
        # With no model there is no shuffled prompt to run, so the control shuffles the nodes.
        "control": {"kind": "permuted nodes", "procrustes_fit": test.null_mean},
        "ceiling": {"procrustes_fit": geometry.spectral_ceiling(geometry.procrustes_fit, graph, len(components))},
        **_other_metrics(layout, pca, graph),
        "procrustes_fit_by_layer": by_layer,
    }
    return Score(summary, layout, explained, words)


def _other_metrics(layout: Float[np.ndarray, "n k"], pca: geometry.PCA, graph: Graph) -> dict[str, Any]:
    return {
        "neighbor_distance_spearman": geometry.neighbor_distance_correlation(layout, graph, "spearman"),
        "neighbor_distance_ratio": geometry.neighbor_distance_ratio(layout, graph),
        "edge_recovery": geometry.edge_recovery(layout, graph),
        "dirichlet_energy": geometry.dirichlet_energy(pca.scores, graph),
        "first_eigenspace_share": float(geometry.eigenspace_variance(pca.scores, graph).share[0]),
        "explained_variance_by_component": pca.explained_variance_ratio[:6].tolist(),
    }
