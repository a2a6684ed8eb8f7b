"""Why are a grid's corners drawn inwards? The paper says that they are visited less."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from icgeom import geometry, graphs
from icgeom.analysis import Claim, Condition, Estimate, Measurements, Task, View, standard_scores
from icgeom.claims import MARGIN, Replicates, number
from icgeom.graphs import Graph
from icgeom.plots import Canvas, Chart, draw_view
from icgeom.samplers import Balanced
from icgeom.studies import InputError, Options, option
from icgeom.studies.common import above, appears
from icgeom.studies.drawing import BLUE, VERMILION, Figures, picture_note
from icgeom.studies.paper.structure import has_structure, resting_on_the_gain

terms = {"collapse": "How far the corners fall short of their places, beside the other nodes. A true grid has 0."}
_AS_MUCH = "the corners collapse about as much, or more, when all nodes are visited equally"


class CornerOptions(Options):
    equal_visits: bool = option(False, "Repeats a walk with the `balanced` sampler, to test the corners.")


options = CornerOptions


def conditions(task: Task) -> dict[str, Condition]:
    if not task.options.equal_visits:
        return {}
    if task.options.sampler != "walk":
        raise InputError('`equal_visits` compares two walks, so it needs `sampler = "walk"`.')
    return task.variant("balanced", sampler=Balanced(task.options.stay, task.options.teleport), controlled=False)


def corners(task: Measurements) -> Bool[np.ndarray, " node"]:
    is_two_way_grid = task.family == "grid" and task.graph.degrees.max() == 4
    return (task.graph.degrees == 2) & is_two_way_grid


def lattice(task: Measurements) -> Graph:
    """The grid with its nodes on a square lattice. An edge list gives a layout whose corners are drawn in already."""
    graph, hops = task.graph, task.graph.hop_distances
    if np.allclose(np.linalg.norm(np.subtract(*graph.positions[graph.edges.T]), axis=1), 1):
        return graph
    ends = np.flatnonzero(corners(task))
    first, beside = ends[np.argsort(hops[ends[0], ends])[:2]]
    along = (hops[first] - hops[beside] + hops[first, beside]) / 2
    return graphs.from_adjacency(graph.adjacency, positions=np.column_stack([along, hops[first] - along]))


def collapse(view: View, corner: Bool[np.ndarray, " node"]) -> Float[np.ndarray, "*batch"]:
    """1 − how far out the corners reach, relative to the other nodes. A true grid gives 0.

    Reach is measured along each node's true direction, so noise alone does not look like collapse.
    """
    positions = view.graph.positions - view.graph.positions.mean(axis=0)
    along = (view.aligned[..., : positions.shape[1]] * positions).sum(axis=-1)

    def reach(nodes: Bool[np.ndarray, " node"]) -> np.ndarray:
        return along[..., nodes].sum(axis=-1) / (positions[nodes] ** 2).sum()

    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 - reach(corner) / reach(~corner)


def collapses(task: Measurements, condition: str = "task") -> Replicates:
    graph = task.once(lattice)
    return collapse(task[condition].pooled().replicates.looking_for(graph), corners(task))


def spectral_collapse(graph: Graph, corner: Bool[np.ndarray, " node"]) -> float:
    """The collapse of the Laplacian's own layout, which knows nothing of visits."""
    return geometry.spectral_ceiling(
        lambda layout, _: collapse(View.of(geometry.gram(layout), graph, (1, 2)), corner), graph
    )


def visits(task: Measurements, condition: str = "task") -> Float[np.ndarray, "prompt node"]:
    counts = [np.bincount(nodes, minlength=task.graph.n_nodes) for nodes, _ in task[condition].predictions.prompts()]
    return np.array(counts, dtype=float)


def numbers(task: Measurements) -> dict[str, Any]:
    return {"equal_visits": standard_scores(task["balanced"])} if "balanced" in task.conditions else {}


def claims(task: Measurements) -> Iterator[Claim]:
    if task.overrides_prior or not corners(task).any():
        return
    walked, spectral = collapses(task), spectral_collapse(lattice(task), corners(task))
    inwards = above("collapse", walked, MARGIN, "the corners are hardly drawn in, if at all")
    text, rule = (
        f"The corners of {task.title} collapse inwards",
        (has_structure(task), appears(task.main.pooled().replicates.fit), inwards),
    )
    control = "in the graph's smoothest layout", spectral
    claim = Claim("corners", text, "visits", "collapse", inwards.estimate, *control, rule, task.main.pooled().n_known)
    claim = replace(resting_on_the_gain(task, claim), note=picture_note(task))
    yield claim
    if "balanced" in task.conditions:
        equal = collapses(task, "balanced")
        yield replace(
            claim,
            id="corner_visits",
            text=f"The corners of {task.title} collapse because they are visited less",
            control_label="with equal visits",
            control=equal[0],
            requirements=(*rule, above("collapse that equal visits take away", walked - equal, MARGIN, _AS_MUCH)),
        )


def figures(task: Measurements) -> Figures:
    return {"visits": visits_chart} if corners(task).any() else {}


def visits_chart(task: Measurements) -> Chart:
    corner, balanced = corners(task), "balanced" in task.entry.conditions
    canvas = Canvas(1 + balanced, 2, size=(380, 300), gap=(40, 100), right=150, top=45)
    nodes = np.arange(task.graph.n_nodes)
    for row, (condition, name) in enumerate(
        (("task", task.entry.sampler), ("balanced", "equal visits"))[: 1 + balanced]
    ):
        counts = Estimate.band(visits(task, condition))
        panel = canvas.panel(row, 0, name).axes("node, row by row", "visits per prompt")
        panel.y["range"] = [0, 1.08 * Estimate.band(visits(task)).max()]
        panel.points(nodes[corner] + 1, counts[:, corner], "corner", VERMILION, symbol="square", size=10)
        panel.points(nodes[~corner] + 1, counts[:, ~corner], "other", BLUE)
        panel.level(nodes + 1, (task.main.predictions.nodes >= 0).sum(axis=1).mean() / len(nodes), "if all were equal")
        panel.x.update(dtick=-(-len(nodes) // 16), range=[0.4, len(nodes) + 0.6])
        collapse = number(collapses(task, condition)[0])
        layout = draw_view(
            canvas, row, 1, f"{name}: collapse {collapse}", task[condition].pooled().view, task.main.words
        )
        layout.x["constrain"] = "domain"
    counts = visits(task).mean(axis=0)
    caption = (
        f"A corner is visited {counts[corner].mean():.0f} times a prompt, and another node "
        f"{counts[~corner].mean():.0f} times. The graph's smoothest layout, which keeps neighbours closest and knows "
        f"nothing of visits, is the control for the collapse. {picture_note(task)}"
    )
    return canvas.chart(f"Visits and corners of {task.title}", caption)
