"""The scores that could be hoped for, given the graph and given the noise."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from icgeom.arrays import as_rows
from icgeom.errors import InputError, check_whole, did_you_mean
from icgeom.geometry.components import pooled_pca
from icgeom.geometry.pairs import distance_matrix, standardized, upper_triangle
from icgeom.geometry.points import PerBatch, centered, check_graph, per_batch, unit_norm
from icgeom.geometry.scorers import Metric
from icgeom.graphs import Graph


def spectral_ceiling(metric: Metric, graph: Graph, n_components: int = 2) -> float:
    """The score of the graph's own spectral layout: its smoothest Laplacian eigenvectors, at unit length.

    Points that are as smooth on the graph as they can be have this layout as their leading components, so it
    is the score to hope for: a Procrustes fit of only 0.42 on a 3×7 grid. It is not a bound, as other layouts
    can score higher. Where an eigenspace must be cut, the part nearest the graph's positions is kept.

    Args:
        metric: A function of a layout and a graph.
        graph: Any graph.
        n_components: The layout's dimensions.

    Returns:
        The metric's value, a float.

    Raises:
        ValueError: If `n_components` is below 1, or as the metric does.

    >>> from icgeom import geometry, graphs
    >>> round(spectral_ceiling(geometry.procrustes_fit, graphs.grid(3, 7)), 2)
    0.42
    """
    check_graph(graph)
    check_whole("n_components", n_components, least=1)
    spectrum = graph._spectrum
    layout = spectrum.embedding(n_components).copy()
    last = layout[:, spectrum.starts[spectrum.starts < n_components][-1] :]
    last[:] = last @ np.linalg.svd(last.T @ graph.positions)[0]
    return float(metric(layout[:, :n_components], graph))


def split_half_reliability(
    samples: Float[Any, "sample *batch n d"], pool: Literal["means", "grams"] = "means"
) -> PerBatch:
    """How well the distances between nodes repeat from the even samples to the odd ones.

    Formula: 2r / (1 + r), where r is the Pearson correlation between the two halves' pairwise distances.
    Prompts with the same words are pooled by their `"means"`, draws with different words by their `"grams"`.
    Range: 0 (also where r is negative) to 1. Its square root estimates the highest correlation that these
    distances can have with any fixed target, such as hop distances.
    Source: the Spearman–Brown correction, used as a noise ceiling in representational similarity analysis.

    Args:
        samples: [sample, ..., node, d]: the means of each prompt or draw.
        pool: "means" or "grams".

    Returns:
        The reliability, [...].

    Raises:
        ValueError: If there are fewer than two samples or three nodes, values are not finite, a half's points are
            all identical, or `pool` is unknown.
    """
    if pool not in (pools := ("means", "grams")):
        raise InputError(f"Unknown way to pool, {pool!r}. {did_you_mean(str(pool), pools)}")
    means = as_rows(samples, "samples")
    if means.ndim < 3 or len(means) < 2:
        raise InputError(f"Halves need shape [sample, ..., node, d] with two samples or more, not {list(means.shape)}.")

    def distances(half: np.ndarray) -> Float[np.ndarray, "*batch pair"]:
        points = half.mean(axis=0) if pool == "means" else pooled_pca(half).scores
        return standardized(upper_triangle(distance_matrix(unit_norm(centered(points, "samples")))))

    correlation = np.clip((distances(means[::2]) * distances(means[1::2])).sum(axis=-1), 0.0, 1.0)
    return per_batch(2 * correlation / (1 + correlation))
