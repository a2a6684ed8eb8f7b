"""The scores that need no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom._errors import InputError
from icgeom._score.reading import Listed, Reading, read_means
from icgeom.graphs import Graph

Test = Callable[..., geometry.Significance]


@dataclass(frozen=True, eq=False)
class Score:
    """The scores at the chosen layer, ready for JSON, and what a figure of that layer needs."""

    summary: dict[str, Any]
    layout: Float[np.ndarray, "n component"]
    explained_variance: Float[np.ndarray, " component"]
    words: tuple[str, ...]


def score_file(
    path: str | Path | Sequence[str | Path],
    graph: Graph,
    *,
    labels: Listed | None = None,
    words: Listed | None = None,
    key: str | None = None,
    columns: str | None = None,
    draws: bool = False,
    components: Sequence[int] = (1, 2),
    layer: int | None = None,
    seed: int = 0,
    n_permutations: int = 10_000,
) -> Score:
    """Score the means in a file, or its activations with their `labels`, at `layer` or at the best layer.

    `words` gives each node's word. `key` names the array to score in a file that has several, and `columns` its
    dimensions, such as "3-10". Several paths are draws of words, which are pooled. With `draws`, so is the first axis.
    """
    paths = [path] if isinstance(path, str | Path) else list(path)
    files = [read_means(each, graph, Reading(labels, words, key, columns, draws)) for each in paths]
    for each, file in zip(paths, files, strict=True):
        if file.values.shape[1:-1] != files[0].values.shape[1:-1]:
            raise InputError(f"{each} and {paths[0]} differ in their layers, so they cannot be pooled.")
    every = [draw for file in files for draw in file.values]
    names = files[0].names if len({file.names for file in files}) == 1 else tuple(map(str, range(graph.n_nodes)))
    means = every[0] if len(every) == 1 else _pooled(every)
    test = partial(geometry.permutation_test, graph=graph, seed=seed, n_permutations=n_permutations, search=True)
    summary, layout, explained = _score(means, graph, tuple(components), layer, test)
    read = {
        "graph": graph.name,
        "nodes": graph.n_nodes,
        "edges": len(graph.edges),
        "weighted": not np.isin(graph.weights, (0, 1)).all(),
        "rows_matched": "; ".join(dict.fromkeys(file.matched for file in files)),
        "left_out": list(dict.fromkeys(part for file in files for part in file.left_out)),
        "draws": len(every),
    }
    at = summary["share_layer"]
    has_shares = len(every) > 1 and summary["share"] is not None
    by_draw = [geometry.share(draw if at is None else draw[at], graph) for draw in every] if has_shares else None
    return Score(read | summary | {"share_by_draw": by_draw}, layout, explained, names)


def _pooled(draws: list[Float[np.ndarray, "*layer n _"]]) -> Float[np.ndarray, "*layer n rank"]:
    """Points whose Gram matrix is the mean of the draws' normalised ones, so that their share is the mean share."""
    return geometry.pca_from_gram(sum(map(geometry.gram, draws)) / len(draws)).scores


def _score(
    means: Float[np.ndarray, "*layer n d"], graph: Graph, components: tuple[int, ...], layer: int | None, tested: Test
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    searched = means.ndim == 3 and layer is None
    if layer is not None:
        if means.ndim != 3 or not 0 <= layer < len(means):
            held = f"layers 0 to {len(means) - 1}" if means.ndim == 3 else "no axis of layers"
            raise InputError(f"There is no layer {layer}: the file has {held}.")
        means = means[layer]
    layouts = geometry.pca(means).layout(*components)
    test = tested(geometry.procrustes_fit, layouts)
    shares, control_share = _share(means, graph, layer, tested)
    by_layer = None
    if searched:
        by_layer = geometry.procrustes_fit(layouts, graph).tolist()
        layer = int(np.argmax(by_layer))
        means = means[layer]
    pca = geometry.pca(means)
    layout = pca.layout(*components)
    explained = pca.explained_variance_ratio[[component - 1 for component in components]]
    # Where only the weights give a shape, there are no other nodes to set neighbours against.
    is_dense = graph._is_complete and not graph.is_plain
    summary = {
        "layer": layer,
        "components": [int(component) for component in components],
        "explained_variance": explained.tolist(),
        "procrustes_fit": test.statistic,
        "neighbor_distance_correlation": None if is_dense else geometry.neighbor_distance_correlation(layout, graph),
        "p_value": test.p_value,
        **shares,
        # As in a run's summary, this is the chance level of next-word accuracy: mean degree over nodes.
        "chance": float(graph.degrees.mean() / graph.n_nodes),
        # With no model there is no shuffled prompt to run, so the control shuffles the nodes.
        "control": {"kind": "permuted nodes", "procrustes_fit": test.null_mean, "share": control_share},
        "ceiling": {"procrustes_fit": geometry.spectral_ceiling(geometry.procrustes_fit, graph, len(components))},
        **({} if is_dense else _other_metrics(layout, pca, graph)),
        "procrustes_fit_by_layer": by_layer,
    }
    return summary, layout, explained


def _share(
    means: Float[np.ndarray, "*layer n d"], graph: Graph, layer: int | None, tested: Test
) -> tuple[dict[str, Any], float | None]:
    """The share at its own best layer, and its mean when the nodes are permuted."""
    chance = geometry.chance_share(graph)
    if chance == 1:  # The shape spans every arrangement of the nodes.
        return dict.fromkeys(("share", "share_p_value", "share_layer", "chance_share", "share_by_layer")), None
    test = tested(geometry.share, means)
    by_layer = np.asarray(geometry.share(means, graph)) if means.ndim == 3 else None
    return {
        "share": test.statistic,
        "share_p_value": test.p_value,
        "share_layer": layer if by_layer is None else int(by_layer.argmax()),
        "chance_share": chance,
        "share_by_layer": None if by_layer is None else by_layer.tolist(),
    }, float(test.null_mean)


def _other_metrics(layout: Float[np.ndarray, "n k"], pca: geometry.PCA, graph: Graph) -> dict[str, Any]:
    return {
        "neighbor_distance_spearman": geometry.neighbor_distance_correlation(layout, graph, "spearman"),
        "neighbor_distance_ratio": geometry.neighbor_distance_ratio(layout, graph),
        "edge_recovery": geometry.edge_recovery(layout, graph),
        "dirichlet_energy": geometry.dirichlet_energy(pca.scores, graph),
        "first_eigenspace_share": float(geometry.eigenspace_variance(pca.scores, graph).share[0]),
        "explained_variance_by_component": pca.explained_variance_ratio[:6].tolist(),
    }
