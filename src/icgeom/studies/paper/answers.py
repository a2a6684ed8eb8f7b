"""Which claims of the other studies answer the paper's, on the paper's three tasks."""

from collections.abc import Sequence

from icgeom.analysis import Measurements

# The paper's words, each with the kind of claim that answers it, and the tasks that it was made of.
_CLAIMS = {
    "After a random walk on a grid, the first two principal components show the grid.": ("shape", "grid"),
    "After pairs of neighbours on a ring, the first two components show the ring.": ("shape", "ring"),
    "With weekdays taught in a new order, the first two components keep the calendar.": ("calendar", "weekdays"),
    "The weekdays' new order forms a ring in the third and fourth components.": ("taught_plane", "weekdays"),
    "In each task, the model learns which words may come next.": ("learns", "grid", "ring", "weekdays"),
    "It stops predicting the calendar's next day as it learns the new order.": ("semantic", "weekdays"),
    "The grid is clearer in deeper layers.": ("depth", "grid"),
    "The grid is clearer after more words.": ("context", "grid"),
    "The grid's corners collapse inwards.": ("corners", "grid"),
    "The corners probably collapse because a walk visits them less.": ("corner_visits", "grid"),
}
# By the graph's kind, nodes and edges, the sampler and the plane.
_TASKS: dict[tuple, str] = {
    ("grid", 16, 24, "walk", (1, 2)): "grid",
    ("ring", 10, 10, "pairs", (1, 2)): "ring",
    ("ring", 7, 7, "pairs", (3, 4)): "weekdays",
}


def _papers_task(task: Measurements) -> str | None:
    graph = task.graph
    name = _TASKS.get((task.family, graph.n_nodes, len(graph.edges), task.entry.sampler, tuple(task.components)))
    if name == "weekdays":
        has_its_words = task.overrides_prior and any(word.lower().startswith("mon") for word in task.main.words)
    else:
        has_its_words = task.prior is None
    return name if graph.is_plain and has_its_words and task.emissions is None else None


def paper_claims(tasks: Sequence[Measurements]) -> dict[str, list[str]]:
    return {
        words: [f"{kind}.{task.name}" for task in tasks if _papers_task(task) in made_of]
        for words, (kind, *made_of) in _CLAIMS.items()
    }
