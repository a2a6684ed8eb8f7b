"""The scores that need no model."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.arrays import plain
from icgeom.checking import Check, check_means
from icgeom.errors import InputError, listed
from icgeom.graphs import Graph
from icgeom.graphs.matching import Nodes, is_named
from icgeom.score.reading import Listed, Means, Reading, read_means

Test = Callable[..., geometry.Significance]


@dataclass(frozen=True, eq=False)
class Score:
    """The scores at the chosen layer, ready for JSON, what a figure of that layer needs, and the verdict."""

    summary: dict[str, Any]
    layout: Float[np.ndarray, "n component"]
    explained_variance: Float[np.ndarray, " component"]
    words: tuple[str, ...]
    check: Check


@dataclass(frozen=True)
class _Best:
    """A metric's best layer as an index, its value at each, and a test that pays for the search."""

    index: int
    by_layer: list[float]
    test: geometry.Significance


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
    first = files[0]
    for each, file in zip(paths, files, strict=True):
        if file.layers != first.layers:
            raise InputError(f"{each} and {paths[0]} differ in their layers, so they cannot be pooled.")
    cautions = _once(warning for file in files for warning in file.warnings)
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)

    searched = _searched_layers(first.layers, layer)
    every_draw = [draw[list(searched)] for file in files for draw in file.values]
    means = every_draw[0] if len(every_draw) == 1 else _pooled(every_draw)
    words_of_nodes = _shared_words(files, graph)
    found = check_means(means, graph, layers=list(searched.values()), words=words_of_nodes)
    if len(searched) == 1:
        means = means[0]
    test = partial(geometry.permutation_test, graph=graph, seed=seed, n_permutations=n_permutations, search=True)
    fit = _best(geometry.procrustes_fit, geometry.pca(means).layout(*components), graph, test)
    # A shape that spans every arrangement of the nodes has no share to speak of.
    share = _best(geometry.share, means, graph, test) if geometry.chance_share(graph) < 1 else None

    pca = geometry.pca(means if len(searched) == 1 else means[fit.index])
    layout = pca.layout(*components)
    explained = pca.explained_variance_ratio[[component - 1 for component in components]]
    numbers = list(searched.values())
    is_search = first.layers is not None and layer is None
    # Where only the weights give a shape, there are no other nodes to set neighbours against.
    is_dense = graph._is_complete and not graph.is_plain
    summary = {
        "verdict": found.verdict,
        "verdict_layer": found.layer,
        "claims": plain([claim.summary() for claim in found.claims.values()]),
        **_what_was_read(files, graph),
        "layer": numbers[fit.index],
        "components": [int(component) for component in components],
        "explained_variance": explained.tolist(),
        "procrustes_fit": fit.test.statistic,
        "neighbor_distance_correlation": None if is_dense else geometry.neighbor_distance_correlation(layout, graph),
        "p_value": fit.test.p_value,
        "share": share and share.test.statistic,
        "share_p_value": share and share.test.p_value,
        "share_layer": share and numbers[share.index],
        "chance_share": share and geometry.chance_share(graph),
        "share_by_layer": share.by_layer if share and is_search else None,
        # As in a run's summary, this is the chance level of next-word accuracy: mean degree over nodes.
        "chance": float(graph.degrees.mean() / graph.n_nodes),
        # With no model there is no shuffled prompt to run, so the control shuffles the nodes.
        "control": {
            "kind": "permuted nodes",
            "procrustes_fit": fit.test.null_mean,
            "share": share and float(share.test.null_mean),
        },
        "ceiling": {"procrustes_fit": geometry.spectral_ceiling(geometry.procrustes_fit, graph, len(components))},
        **({} if is_dense else _other_metrics(layout, pca, graph)),
        "procrustes_fit_by_layer": fit.by_layer if is_search else None,
        "share_by_draw": None,
        "warnings": cautions,
    }
    if share and len(every_draw) > 1:
        summary["share_by_draw"] = [geometry.share(draw[share.index], graph) for draw in every_draw]

    have_same_words = all(file.names == first.names for file in files)
    names = first.names if have_same_words else tuple(map(str, range(graph.n_nodes)))
    return Score(summary, layout, explained, names, found)


def _shared_words(files: list[Means], graph: Graph) -> tuple[str, ...] | None:
    """Each node's word, if all files have the same ones, and they are more than the nodes' numbers."""
    names = files[0].names
    are_words = is_named(graph) or names != Nodes.of(graph).names
    return names if are_words and all(file.names == names for file in files) else None


def _searched_layers(numbers: list[int] | None, layer: int | None) -> dict[int, int | None]:
    """The number of each layer to try, by its index in the file."""
    if layer is None:
        return {0: None} if numbers is None else dict(enumerate(numbers))
    if numbers is None:
        raise InputError(f"There is no layer {layer}: the file has no axis of layers.")
    if layer not in numbers:
        counts_from_0 = numbers == list(range(len(numbers)))
        held = f"0 to {numbers[-1]}" if counts_from_0 else listed(numbers)
        raise InputError(f"There is no layer {layer}: the file has layers {held}.")
    return {numbers.index(layer): layer}


def _pooled(draws: list[Float[np.ndarray, "layer n _"]]) -> Float[np.ndarray, "layer n rank"]:
    """Points whose Gram matrix is the mean of the draws' normalised ones, so that their share is the mean share."""
    return geometry.pca_from_gram(sum(map(geometry.gram, draws)) / len(draws)).scores


def _best(metric: Callable[..., Any], points: Float[np.ndarray, "*layer n d"], graph: Graph, test: Test) -> _Best:
    by_layer = np.atleast_1d(metric(points, graph))
    return _Best(int(by_layer.argmax()), by_layer.tolist(), test(metric, points))


def _what_was_read(files: list[Means], graph: Graph) -> dict[str, Any]:
    return {
        "graph": graph.name,
        "nodes": graph.n_nodes,
        "edges": len(graph.edges),
        "weighted": not np.isin(graph.weights, (0, 1)).all(),
        "rows_matched": "; ".join(_once(file.matched for file in files)),
        "left_out": _once(part for file in files for part in file.left_out),
        "outsized_rows": sum(file.n_outsized for file in files),
        "draws": sum(len(file.values) for file in files),
        "layers": files[0].layers,
        "layers_numbered": " ".join(_once(file.numbering for file in files)) or None,
    }


def _once(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _other_metrics(layout: Float[np.ndarray, "n k"], pca: geometry.PCA, graph: Graph) -> dict[str, Any]:
    return {
        "neighbor_distance_spearman": geometry.neighbor_distance_correlation(layout, graph, "spearman"),
        "neighbor_distance_ratio": geometry.neighbor_distance_ratio(layout, graph),
        "edge_recovery": geometry.edge_recovery(layout, graph),
        "dirichlet_energy": geometry.dirichlet_energy(pca.scores, graph),
        "first_eigenspace_share": float(geometry.eigenspace_variance(pca.scores, graph).share[0]),
        "explained_variance_by_component": pca.explained_variance_ratio[:6].tolist(),
    }
