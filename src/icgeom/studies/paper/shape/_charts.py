"""Figures of a task's geometry: Figures 1, 2, 4 and 6, and the heat map."""

import numpy as np

from icgeom.analysis import Measurements, clearer_picture, describe_layers, describe_protocol, plane_label
from icgeom.claims import number
from icgeom.plots import Canvas, Chart, Panel, draw_view
from icgeom.studies.drawing import BLUE, GREY, VERMILION, layer_grid, spaced
from icgeom.studies.paper.shape._claims import best_layer_p_value


def layout_chart(task: Measurements) -> Chart:
    pool, plane = task.pool(), plane_label(task.components)
    panels = [("the task", "task"), ("shuffled control", "control")]
    if pool.over_draws:
        panels = [(f"pooled over {pool.n_samples} draws", "task"), ("shuffled control, pooled", "control")]
    if "example" in task.entry.conditions:
        panels.insert(0, ("one draw, as an example", "example"))
    columns = 2 if len(panels) + pool.over_draws != 3 else 3
    rows = -(-(len(panels) + pool.over_draws) // columns)
    canvas = Canvas(rows, columns, size=(340, 340), gap=(62, 80), left=35, top=45, bottom=45)
    for place, (title, condition) in enumerate(panels):
        draw_view(canvas, *divmod(place, columns), title, task[condition].pooled().view, task[condition].words)
    caption = (
        f"{describe_protocol(task)}, in {plane}, {describe_layers(task)}. "
        f"A line is an edge of the graph. The held-out fit is "
        f"{task.main.pooled().fit}, against {task['control'].pooled().fit} with shuffled words."
    )
    if clearer_picture(task):
        caption += f" {clearer_picture(task)}"
    if pool.over_draws:
        _draw_spread(canvas.panel(*divmod(len(panels), columns), "single draws, each alone"), task)
        caption += " Pooled pictures number their nodes, since each draw has other words."
    if "example" in task.entry.conditions:
        caption += (
            f" With its words shuffled, the example's fit is {number(task['example-control'].pooled().fit.value)}."
        )
    return canvas.chart(f"The words of {task.title} in {plane}", caption)


def _draw_spread(panel: Panel, task: Measurements) -> None:
    panel.axes(y="Procrustes fit", y_range=(0, 1.04)).categories("x", ["task", "shuffled control"], range=[-0.4, 1.6])
    for place, (condition, colour) in enumerate((("task", BLUE), ("control", GREY))):
        fits = task[condition].pooled().singles.fit
        spread = np.linspace(-0.22, 0.22, len(fits))
        draws = [f"draw {number}" for number in range(1, len(fits) + 1)]
        marker = {"color": colour, "size": 8, "opacity": 0.8}
        panel.add(x=place + spread, y=fits, mode="markers", marker=marker, hovertext=draws)
        pooled = task[condition].pooled().fit.value
        if not np.isnan(pooled):
            dash = {"symbol": "line-ew", "size": 72, "line": {"color": VERMILION, "width": 2}}
            panel.add(x=[place], y=[pooled], mode="markers", marker=dash, hovertext=["pooled"])
            panel.label("pooled", place + 0.3, pooled, xanchor="left", font={"size": 10, "color": VERMILION})


def _shown_condition(task: Measurements) -> str:
    return f"pooled over {task.pool().n_samples} draws, nodes numbered" if task.pool().over_draws else "one draw"


def growth_chart(task: Measurements) -> Chart:
    entry, contexts, rows = task.entry, spaced(len(task.entry.contexts), -1), {}
    for context in contexts:
        view_at = task.main.by_layer(task.main.windows[1:][context]).at
        rows[f"{entry.contexts[context]:,} words"] = view_at, task.main.words
    places = {
        (layer, task.main.windows[1:][context]): None for layer, context in ((0, 0), (task.layer_index, contexts[-1]))
    }
    fits = (
        f"{number(float(task.main.by_layer(window).at(layer).fit))} at layer {entry.layers[layer]} after "
        f"{window.end:,} words"
        for layer, window in places
    )
    control = number(float(task["control"].by_layer().at(task.layer_index).fit))
    caption = (
        f"{plane_label(task.components)}, {_shown_condition(task)}. Each picture shows what the two halves of a "
        f"window have in common. The fit is {', and '.join(fits)}. With shuffled words (not drawn) it ends at "
        f"{control}."
    )
    return layer_grid(task, rows).chart(f"The shape of {task.title} by context and layer", caption)


def depth_chart(task: Measurements) -> Chart:
    pooled = "pooled over draws" if task.pool().over_draws else "task"
    labels = {"example": "one draw", "task": pooled, "control": "shuffled control"}
    rows = {labels[name]: (task[name].by_layer().at, task[name].words) for name in labels if name in task.conditions}
    fits = (
        f"{number(float(task.main.by_layer().at(layer).fit))} at layer {task.entry.layers[layer]}"
        for layer in dict.fromkeys((0, task.layer_index))
    )
    control = task["control"].by_layer().at(task.layer_index)
    caption = (
        f"{describe_protocol(task)}, in {plane_label(task.components)}. The fit ({_shown_condition(task)}) is "
        f"{' and '.join(fits)}, where shuffled words have {number(float(control.fit))}."
    )
    return layer_grid(task, rows).chart(f"The shape of {task.title} by layer", caption)


def heatmap_chart(task: Measurements) -> Chart:
    entry = task.entry
    fits = np.stack([task.main.by_layer(window).fit for window in task.main.windows[1:]])
    control = task["control"].by_layer().fit
    canvas = Canvas(size=(620, 40 * len(fits) + 40), left=135, right=90, top=12)
    panel = canvas.panel().axes("layer", "context (words)")
    panel.heat(np.vstack([control, fits]), "Procrustes fit")
    panel.categories("y", [f"shuffled, {entry.length:,}", *(f"{context:,}" for context in entry.contexts)])
    step = -(-len(entry.layers) // 30)
    panel.x.update(tickvals=list(range(0, len(entry.layers), step)), ticktext=entry.layers[::step], tickangle=0)
    canvas.traces[-1]["meta"] = {"x": entry.layers}  # For the figure's table, as not every layer has a tick.
    plane = plane_label(task.components)
    caption = (
        "Each cell is the fit on all prompts, in the window that ends after so many words. A blank one misses too many "
        "words."
    )
    p_value = task.once(best_layer_p_value)
    if not np.isnan(p_value):
        caption += f" The best layer's fit has p = {p_value:.4f} in a permutation test over layers."
    if len(entry.contexts) > 1 and not task.overrides_prior:
        caption += " The claim on context compares windows of equal width, so its fit can differ from the top row's."
    return canvas.chart(f"The fit of {task.title} in {plane}", caption)
