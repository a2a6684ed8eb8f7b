"""Figures of a task's geometry: Figures 1, 2, 4, 5 and 6, the heat map, and the rivals."""

import numpy as np

from icgeom._analysis import RunResult, TaskResult
from icgeom._analysis.claims import share_of_draws
from icgeom._analysis.corners import collapses, corners, visits
from icgeom._analysis.estimates import band, jackknife, number
from icgeom._analysis.measures import plane_label, spaced
from icgeom._analysis.task import EARLIEST
from icgeom._analysis.verdicts import FIT_BAR
from icgeom._plots.canvas import BLUE, GREY, VERMILION, Canvas, Chart, Panel
from icgeom._plots.layouts import draw_view

SMALL = (200, 200)


def protocol(task: TaskResult) -> str:
    entry = task.entry
    start, end = entry.conditions["task"].windows[-1]
    sampling = "a random walk" if entry.sampler == "walk" else "a walk with equal visits"
    if entry.sampler == "pairs":
        between = {"": "with no separator", "\n": "one pair a line"}.get(entry.separator)
        averaged = "both words" if entry.average == "both" else f"{entry.average} words"
        sampling = f"neighbour pairs, {between or f'separated by {entry.separator!r}'}, {averaged} averaged"
    return f"{task.graph.name}, {sampling}, words {start + 1:,}–{end:,}"


def small_grid(rows: int, columns: int, top: int = 36, gap: int = 62) -> Canvas:
    spare = max(0, 3 - columns) * 110  # room for the title
    return Canvas(rows, columns, size=SMALL, gap=(12, gap), left=48 + spare, right=14 + spare, top=top, bottom=26)


def row_name(panel: Panel, text: str) -> None:
    panel.note(text, 0, 0.5, xanchor="right", xshift=-6, textangle=-90, font={"size": 13})


def layout_chart(run: RunResult, task: TaskResult) -> Chart:
    pool, plane = task.pool(), plane_label(task.components)
    panels = [("the task, one word order", "task"), ("shuffled control", "control")]
    if pool.over_draws:
        panels = [(f"pooled over {pool.n_samples} draws", "task"), ("shuffled control, pooled", "control")]
    if "example" in task.entry.conditions:
        panels.insert(0, ("one draw, the example order", "example"))
    columns = 2 if len(panels) + pool.over_draws != 3 else 3
    rows = -(-(len(panels) + pool.over_draws) // columns)
    canvas = Canvas(rows, columns, size=(340, 340), gap=(62, 80), left=35, top=45, bottom=45)
    for place, (title, condition) in enumerate(panels):
        draw_view(canvas, *divmod(place, columns), title, task.view(condition), task.words(condition))
    caption = (
        f"{protocol(task)}, layer {task.layer}, {plane}. Panels use all prompts. Held out, the fit is "
        f"{task.fit()} against {task.fit('control')} for the shuffled control, and accuracy is "
        f"{task.accuracy()} against {number(task.chance)} by chance."
    )
    if pool.over_draws:
        _draw_spread(canvas.panel(*divmod(len(panels), columns), "single draws, each alone"), task)
        caption += (
            f" Pooled layouts number their nodes, since each draw has other words. Alone, a share of "
            f"{share_of_draws(task)} of the draws fit above {FIT_BAR}."
        )
    if "example" in task.entry.conditions:
        caption += (
            f" The one draw shown fits {task.fit('example')} held out, and its own shuffled control "
            f"{number(task.fit('example-control').value)}."
        )
    return canvas.chart(run.figure_name(task.name, "layout"), f"{task.name}: word means in {plane}", caption)


def _draw_spread(panel: Panel, task: TaskResult) -> None:
    panel.axes(y="Procrustes fit", y_range=(0, 1.04)).categories("x", ["task", "shuffled control"], range=[-0.4, 1.6])
    for place, (condition, colour) in enumerate((("task", BLUE), ("control", GREY))):
        fits = task.single_fits(condition)
        spread = np.linspace(-0.22, 0.22, len(fits))
        panel.add(x=place + spread, y=fits, mode="markers", marker={"color": colour, "size": 8, "opacity": 0.8})
        pooled = task.fit(condition).value
        if not np.isnan(pooled):
            panel.line([place - 0.3, place + 0.3], [pooled] * 2, "", VERMILION, width=2)
            panel.label(
                "pooled,<br>held out", place + 0.3, pooled, xanchor="left", font={"size": 10, "color": VERMILION}
            )


def _shown_condition(task: TaskResult) -> str:
    return f"pooled over {task.pool().n_samples} draws, nodes numbered" if task.pool().over_draws else "one draw"


def growth_chart(run: RunResult, task: TaskResult) -> Chart:
    entry = task.entry
    layers, contexts = spaced(len(entry.layers), task.layer_index), spaced(len(entry.contexts), -1)
    canvas = small_grid(len(contexts), len(layers), gap=46)
    for row, context in enumerate(contexts):
        for column, layer in enumerate(layers):
            view = task.view(layer_index=layer, window=EARLIEST + context)
            title = f"layer {entry.layers[layer]}" if row == 0 else ""
            panel = draw_view(canvas, row, column, title, view, task.words())
            if column == 0:
                row_name(panel, f"{entry.contexts[context]:,} words")
    first, last = task.view(layer_index=0, window=EARLIEST).fit, task.view().fit
    caption = (
        f"{plane_label(task.components)}, {_shown_condition(task)}. The fit is {number(float(first))} at layer "
        f"{entry.layers[0]} after {entry.contexts[0]:,} words, and {number(float(last))} at layer {task.layer} after "
        f"{entry.length:,}, where the shuffled control's is {number(float(task.view('control').fit))}."
    )
    return canvas.chart(run.figure_name(task.name, "growth"), f"{task.name} by context and layer", caption)


def depth_chart(run: RunResult, task: TaskResult) -> Chart:
    layers, pooled = spaced(len(task.entry.layers), task.layer_index), task.pool().over_draws
    rows = {
        "example": "one draw",
        "task": "pooled over draws" if pooled else "task",
        "control": "shuffled control",
    }
    conditions = [name for name in rows if name in task.entry.conditions]
    canvas = small_grid(len(conditions), len(layers), gap=46)
    for row, condition in enumerate(conditions):
        for column, layer in enumerate(layers):
            title = f"layer {task.entry.layers[layer]}" if row == 0 else ""
            panel = draw_view(canvas, row, column, title, task.view(condition, layer), task.words(condition))
            if column == 0:
                row_name(panel, rows[condition])
    caption = (
        f"{protocol(task)}, {plane_label(task.components)}. The fit ({_shown_condition(task)}) is "
        f"{number(float(task.view(layer_index=0).fit))} at layer {task.entry.layers[0]} and "
        f"{number(float(task.view().fit))} at layer {task.layer}, where the shuffled control's is "
        f"{number(float(task.view('control').fit))}."
    )
    return canvas.chart(run.figure_name(task.name, "depth"), f"{task.name} by layer", caption)


def heatmap_chart(run: RunResult, task: TaskResult) -> Chart:
    entry, every = task.entry, slice(None)
    fits, control = task.view("task", every, slice(EARLIEST, None)).fit, task.view("control", every).fit
    canvas = Canvas(size=(620, 40 * len(fits) + 40), left=135, right=90, top=12)
    panel = canvas.panel().axes("layer", "context (words)")
    panel.heat(np.vstack([control, fits]), "Procrustes fit")
    panel.categories("y", [f"shuffled, {entry.length:,}", *(f"{context:,}" for context in entry.contexts)])
    step = -(-len(entry.layers) // 30)
    panel.x.update(tickvals=list(range(0, len(entry.layers), step)), ticktext=entry.layers[::step], tickangle=0)
    plane = plane_label(task.components)
    caption = (
        f"The fit of {task.graph.name} in {plane} on all prompts; a blank is a window that misses a word. At the "
        f"last context the best layer is {task.layer}, with {number(float(task.view().fit))} (permutation "
        f"p = {number(task.p_value, 4)}, corrected for the search over layers)."
    )
    return canvas.chart(run.figure_name(task.name, "heatmap"), f"{task.name}: the fit in {plane}", caption)


def visits_chart(run: RunResult, task: TaskResult) -> Chart:
    corner, balanced = corners(task), "balanced" in task.entry.conditions
    canvas = Canvas(1 + balanced, 2, size=(380, 300), gap=(40, 100), right=140, top=45)
    nodes = np.arange(task.graph.n_nodes)
    for row, (condition, name) in enumerate(
        (("task", task.entry.sampler), ("balanced", "equal visits"))[: 1 + balanced]
    ):
        counts = band(visits(task, condition))
        panel = canvas.panel(row, 0, name).axes("node, row by row", "visits per prompt")
        panel.y["range"] = [0, 1.08 * band(visits(task)).max()]
        panel.points(nodes[corner] + 1, counts[:, corner], "corner", VERMILION, symbol="square", size=10)
        panel.points(nodes[~corner] + 1, counts[:, ~corner], "other", BLUE)
        panel.level(nodes + 1, task.entry.length / len(nodes), "equal share")
        panel.x.update(dtick=-(-len(nodes) // 16), range=[0.4, len(nodes) + 0.6])
        collapse = number(collapses(task, condition)[0])
        layout = draw_view(canvas, row, 1, f"{name}: collapse {collapse}", task.view(condition), task.words())
        layout.x["constrain"] = "domain"
    counts = visits(task).mean(axis=0)
    caption = (
        f"A corner is visited {counts[corner].mean():.0f} times a prompt, and another node "
        f"{counts[~corner].mean():.0f} times. The corners' collapse (0 for a true grid) is "
        f"{jackknife(collapses(task))}."
    )
    if balanced:
        caption += f" When all nodes are visited equally, it is {jackknife(collapses(task, 'balanced'))}."
    return canvas.chart(run.figure_name(task.name, "visits"), f"{task.name}: visits and corners", caption)


def rivals_chart(run: RunResult, task: TaskResult) -> Chart:
    rivals = run.rivals[task.name].values()
    canvas = Canvas(1, 1 + len(rivals), size=(260, 260), gap=(14, 0), left=16, right=16, top=45, bottom=30)
    draw_view(canvas, 0, 0, f"the model, layer {task.layer}", task.view(), task.words())
    for column, rival in enumerate(rivals, 1):
        title = f"{rival.label}: explains {number(rival.share_explained.value)}"
        draw_view(canvas, 0, column, title, rival.view, task.words())
    scores = "; ".join(f"{rival.label}: fit {rival.fit}, share explained {rival.share_explained}" for rival in rivals)
    caption = (
        "A mixed vector is a word's own plus the mean of the words before it in the same prompts. A share is the "
        f"R² between the rival's squared distances and the model's. Held out, the model fits {task.fit()}; {scores}."
    )
    return canvas.chart(run.figure_name(task.name, "rivals"), f"{task.name} against rivals with no learning", caption)
