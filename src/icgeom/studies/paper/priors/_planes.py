"""Which pair of principal components holds each order, at each context."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from icgeom.analysis import Measurements, View, describe_layers, plane_label
from icgeom.claims import number
from icgeom.graphs import Graph
from icgeom.plots import Canvas, Chart
from icgeom.studies.common import FIT_BAR
from icgeom.studies.paper.priors._measures import order_label, taught_orders


class Plane(NamedTuple):
    components: tuple[int, ...]
    fit: float


class Course(NamedTuple):
    """An order's best plane by the number of words read, and in the shuffled control."""

    label: str
    by_context: dict[int, Plane]
    control: Plane


def _best(view: View) -> Plane:
    pairs = list(itertools.combinations(range(1, view.scores.shape[-1] + 1), 2))
    fits = np.array([view.looking_for(components=pair).fit for pair in pairs])
    best = int(np.nan_to_num(fits).argmax())
    return Plane(pairs[best], float(fits[best]))


def courses(task: Measurements) -> dict[str, Course]:
    def course(label: str, condition: str, graph: Graph) -> Course:
        recorded = [window for window in task.main.windows[1:] if window in task[condition].windows]
        by_context = {each.end: _best(task[condition].pooled(each).view.looking_for(graph)) for each in recorded}
        return Course(label, by_context, _best(task["control"].pooled().view.looking_for(graph)))

    assert task.prior is not None
    taught = {name: course(order_label(task, name), name, task[name].graph) for name in taught_orders(task)}
    return {"prior": course("the prior", "task", task.prior), **taught}


def numbers(task: Measurements) -> dict[str, Any]:
    def written(plane: Plane) -> dict[str, Any]:
        return {"components": None if np.isnan(plane.fit) else plane.components, "procrustes_fit": plane.fit}

    return {
        name: {
            "by_context": [{"context": end} | written(plane) for end, plane in course.by_context.items()],
            "control": written(course.control),
        }
        for name, course in task.once(courses).items()
    }


def findings(task: Measurements) -> Iterator[str]:
    course = task.once(courses)["task"]
    bar = np.fmax(FIT_BAR, course.control.fit)  # A search finds a fair fit even where nothing is taught.
    if seen := [(end, plane) for end, plane in course.by_context.items() if plane.fit > bar]:
        (start, first), (end, last) = seen[0], seen[-1]
        late = f"{plane_label(last.components)} after {end:,} words (fit {number(last.fit)})"
        early = f"{plane_label(first.components)} after {start:,} words (fit {number(first.fit)})"
        where = f"is {late}" if first.components == last.components else f"moves from {early} to {late}"
        yield (
            f"Of all pairs of components, the one that best shows {task.title} {where}. With shuffled words it is "
            f"{plane_label(course.control.components)}, with a fit of {number(course.control.fit)}."
        )


def planes_chart(task: Measurements) -> Chart:
    rows, contexts = task.once(courses).values(), task.entry.contexts
    cells = [[*(row.by_context.get(end, Plane((), np.nan)) for end in contexts), row.control] for row in rows]
    canvas = Canvas(size=(max(320, 80 * (len(contexts) + 1)), 52 * len(rows)), left=120, right=100, top=12)
    panel = canvas.panel().axes("context (words)", "order")
    panel.heat([[plane.fit for plane in row] for row in cells], "Procrustes fit", numbered=True)
    labels = [["" if np.isnan(plane.fit) else plane_label(plane.components) for plane in row] for row in cells]
    canvas.traces[-1] |= {"text": labels, "texttemplate": "%{text}<br>%{z:.2f}"}
    panel.categories("x", [*(f"{end:,}" for end in contexts), "shuffled"])
    panel.categories("y", [row.label for row in rows], range=[len(rows) - 0.5, -0.5])
    caption = (
        f"The pair of the first six components that fits each order best when it is taught, "
        f"{describe_layers(task)}. The "
        "prior's row is from the task's prompts. A search flatters a fit, so the last column searches the shuffled "
        "control in the same way."
    )
    return canvas.chart(f"The plane that holds each order, for {task.title}", caption)
