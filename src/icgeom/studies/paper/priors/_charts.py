"""Figures of words that have a shape already: Figures 3, 8 and 9, and the orders."""

import numpy as np

from icgeom.analysis import Estimate, Measurements, View, describe_layers, describe_protocol, plane_label
from icgeom.claims import UNIT_RANGE, Replicates, number
from icgeom.plots import Canvas, Chart, draw_view
from icgeom.studies.drawing import BLUE, GREY, layer_grid
from icgeom.studies.paper.priors._measures import (
    first_eigenspace_share,
    irregular_orders,
    no_task_grams,
    order_label,
    order_matrix,
    prior_fits,
    spectrum,
    taught_orders,
)

_EIGENSPACE = "eigenspace, smoothest first"


def planes_chart(task: Measurements) -> Chart:
    canvas, plane = Canvas(2, 2, size=(340, 340), gap=(30, 80), left=45, top=45, bottom=32), task.components
    for row, (condition, name) in enumerate((("task", "the task"), ("control", "shuffled control"))):
        prior = task[condition].pooled().view.looking_for(task.prior, (1, 2))
        draw_view(canvas, row, 0, "PC1–2, with the prior's edges", prior, task.main.words).name_row(name)
        draw_view(
            canvas,
            row,
            1,
            f"{plane_label(plane)}, with the taught edges",
            task[condition].pooled().view,
            task.main.words,
        )
    caption = (
        f"{describe_protocol(task)}, {describe_layers(task)}. The prior's ring fits PC1–2 at "
        f"{Estimate.jackknife(prior_fits(task), UNIT_RANGE)} (shuffled control: "
        f"{number(prior_fits(task, 'control')[0])}), and "
        f"the taught order fits {plane_label(plane)} at {task.main.pooled().fit} "
        f"(shuffled control: {task['control'].pooled().fit})."
    )
    if "task" not in irregular_orders(task):
        caption += (
            " A clear ring there does not show that teaching drew it. This order takes equal steps round the prior's "
            "ring, or nearly, and words that lie on a smooth circle show such a ring in later components untaught. So "
            "the claim is judged on irregular orders instead."
        )
    title = f"PC1–2 and {plane_label(plane)} on {task.title}"
    return canvas.chart(title, caption)


def no_task_chart(task: Measurements) -> Chart:
    assert task.prior is not None
    grams = no_task_grams(task)
    view = View.of(grams, task.prior, (1, 2))
    canvas = layer_grid(task, {"no task": (lambda layer: View.of(grams[layer], view.graph, (1, 2)), task.main.words)})
    caption = (
        f"Each word read at the end of {len(task.entry.recordings['no task'])} neutral sentences, averaged. The "
        f"prior's ring fits PC1–2 at {number(view.fit[task.layer_index])} at the task's layer, "
        f"{task.entry.layers[task.layer_index]}."
    )
    if task.overrides_prior:
        untaught = View.of(grams[task.layer_index], task.graph, task.components).fit
        caption += (
            f" The task's order, never shown here, fits {plane_label(task.components)} at {number(float(untaught))}."
        )
    return canvas.chart(f"Before {task.title} is taught", caption)


def planes_by_layer_chart(task: Measurements) -> Chart:
    plane, words = plane_label(task.components), task.main.words
    rows = {
        "PC1–2, the prior": (task.main.by_layer().looking_for(task.prior, (1, 2)).at, words),
        f"{plane}, taught": (task.main.by_layer().at, words),
        f"{plane}, shuffled": (task["control"].by_layer().at, words),
    }
    own, control = (task[name].by_layer().fit for name in ("task", "control"))
    caption = (
        f"{describe_protocol(task)}. Averaged over all {len(own)} layers, the taught order fits {plane} at "
        f"{number(own.mean())}, and at {number(control.mean())} in the shuffled control."
    )
    return layer_grid(task, rows).chart(f"Both planes by layer, on {task.title}", caption)


def orders_chart(task: Measurements) -> Chart:
    labels, plane = [order_label(task, name) for name in taught_orders(task)], plane_label(task.components)
    size = (max(320, 85 * len(labels)), 52 * (len(labels) + 1))
    canvas = Canvas(size=size, left=120, right=100, top=12)
    panel = canvas.panel().axes("order looked for", "order taught")
    panel.heat(order_matrix(task), "Procrustes fit", numbered=True)
    panel.categories("x", labels)
    panel.categories("y", [*labels, "shuffled"], range=[len(labels) + 0.5, -0.5])
    caption = (
        f"Each row teaches one order, and each column looks for one in {plane}, at the layers chosen for it. If "
        "teaching put an order there, the diagonal would stand out. A “+3 ring” goes round the prior in threes."
    )
    return canvas.chart(f"Which order appears in {plane}, for {task.title}", caption)


def _within_range(replicates: Replicates, most: float) -> Estimate:
    """The interval is cut to 0 and `most`, unless the value itself lies outside, as noise across halves can."""
    low = -np.inf if replicates[0] < 0 else 0.0
    high = np.inf if replicates[0] > most else most
    return Estimate.jackknife(replicates, (low, high))


def eigenspaces_chart(task: Measurements) -> Chart:
    orders = taught_orders(task)
    canvas = Canvas(3, len(orders), size=(max(190, 380 // len(orders)), 150), gap=(55, 58), right=115, top=50)
    changes = []
    for column, order in enumerate(orders):
        label = order_label(task, order)
        chosen = sorted({task.entry.layers[index] for index in task[order].held_out_layers()})
        title = f"{label}\nlayer {' and '.join(map(str, chosen))}"
        absolute, relative, by_layer = canvas.panel(0, column, title), canvas.panel(1, column), canvas.panel(2, column)
        absolute.axes(_EIGENSPACE, "" if column else "variance").y["rangemode"] = "tozero"
        relative.axes(_EIGENSPACE, "" if column else "fraction of variance", y_range=(0, 1))
        by_layer.axes("layer", "" if column else "fraction in the first", y_range=(0, 1))
        firsts = []
        for condition, name, colour, shift in (
            (order, "taught", BLUE, -0.1),
            ("control", "shuffled", GREY, 0.1),
        ):
            variance = spectrum(task, order, condition)
            share = variance / variance.sum(axis=1, keepdims=True)
            for panel, replicates, most in ((absolute, variance, np.inf), (relative, share, 1.0)):
                estimates = np.transpose([_within_range(each, most) for each in replicates.T])
                panel.points(np.arange(variance.shape[1]) + 1 + shift, estimates, name, colour)
                panel.x["dtick"] = 1
            every_layer = first_eigenspace_share(task[order].graph)(task[condition].grams_by_layer())
            by_layer.line(task.entry.layers, every_layer, name, colour, width=2)
            firsts.append((variance[0, 0], share[0, 0]))
        (own, own_share), (control, control_share) = firsts
        factor = f"×{own / control:.1f}" if own >= 0 and control > 0 else "no ratio"
        changes.append(f"{label}: {factor}, {number(control_share)} → {number(own_share)}")
    caption = (
        "The variance between the words in each eigenspace of the taught order, held out. The first is the ring's own "
        f"shape. Teaching changes its variance, and its fraction of the whole, so: {'; '.join(changes)}. The "
        "last row follows that fraction through the layers, on all prompts."
    )
    return canvas.chart(f"Variance by eigenspace, for {task.title}", caption)
