"""Figures of words that have a shape already: the paper's 3, 8 and 9, and those of the further orders."""

import numpy as np
from jaxtyping import Float

from icgeom.analysis import Estimate, Measurements, View, describe_layers, describe_protocol, plane_label
from icgeom.claims import UNIT_RANGE, number
from icgeom.plots import COLOURS, Canvas, Chart, Panel, draw_view
from icgeom.studies.drawing import BLUE, GREY, Row, layer_grid
from icgeom.studies.paper.priors.measures import (
    PRIOR_PLANE,
    Plane,
    best_planes,
    first_eigenspace_share,
    imprint_of,
    no_task_grams,
    order_matrix,
    prior_fits,
    spectrum,
)
from icgeom.studies.paper.priors.orders import irregular_orders, order_label, taught_orders
from icgeom.studies.paper.structure import gain_panel


def imprint_chart(task: Measurements) -> Chart:
    """The gain of random orders by layer, in the eigenspaces that teaching changes most."""
    imprint = imprint_of(task)
    bands = Estimate.band(imprint.gains)
    mean_gains = bands[0]
    largest_changes = np.nan_to_num(np.abs(mean_gains)).max(axis=0)
    strongest = np.argsort(-largest_changes, kind="stable")[: len(COLOURS) - 1]

    canvas = Canvas(size=(520, 300), right=175, top=12)
    panel = gain_panel(canvas.panel(), task)
    for eigenspace, colour in zip(sorted(strongest), COLOURS, strict=False):
        panel.band(task.entry.layers, bands[..., eigenspace], f"eigenspace {eigenspace + 1}", colour)
    caption = (
        f"Each of {len(imprint.gains)} prompts teaches a fresh random order. The first eigenspace is the graph's own "
        "shape, and later ones are rougher. Each prompt is scored in the eigenspace and layer that were best for those "
        f"before it, most often eigenspace {imprint.eigenspace}."
    )
    return canvas.chart(f"The trace of a random order, on {task.title}", caption)


def both_planes_chart(task: Measurements) -> Chart:
    """The prior's plane beside the taught order's, above the control's: Figure 3."""
    plane = plane_label(task.components)
    words = task.main.words
    taught = task.main.pooled()
    shuffled = task["control"].pooled()

    canvas = Canvas(2, 2, size=(340, 340), gap=(30, 80), left=45, top=45, bottom=32)
    for row, (name, view) in enumerate({"the task": taught.view, "shuffled control": shuffled.view}.items()):
        prior_view = view.looking_for(task.prior, PRIOR_PLANE)
        draw_view(canvas, row, 0, "PC1–2, with the prior's edges", prior_view, words).name_row(name)
        draw_view(canvas, row, 1, f"{plane}, with the taught edges", view, words)

    prior_fit = Estimate.jackknife(prior_fits(task), UNIT_RANGE)
    shuffled_prior_fit = prior_fits(task, "control")[0]
    caption = (
        f"{describe_protocol(task)}, {describe_layers(task)}. The prior's ring fits PC1–2 at {prior_fit} (shuffled "
        f"control: {number(shuffled_prior_fit)}), and the taught order fits {plane} at {taught.fit} (shuffled "
        f"control: {shuffled.fit})."
    )
    if "task" not in irregular_orders(task):
        caption += (
            " A clear ring there does not show that teaching drew it. This order takes equal steps round the prior's "
            "ring, or nearly, and words that lie on a smooth circle show such a ring in later components untaught. So "
            "the claim is judged on irregular orders instead."
        )
    return canvas.chart(f"PC1–2 and {plane} on {task.title}", caption)


def both_planes_by_layer_chart(task: Measurements) -> Chart:
    """The prior's plane and the taught order's at a few layers: Figure 9."""
    plane = plane_label(task.components)
    words = task.main.words
    taught = task.main.by_layer()
    shuffled = task["control"].by_layer()
    rows = {
        "PC1–2, the prior": Row(taught.looking_for(task.prior, PRIOR_PLANE).at, words),
        f"{plane}, taught": Row(taught.at, words),
        f"{plane}, shuffled": Row(shuffled.at, words),
    }
    caption = (
        f"{describe_protocol(task)}. Averaged over all {len(task.entry.layers)} layers, the taught order fits {plane} "
        f"at {number(taught.fit.mean())}, and at {number(shuffled.fit.mean())} in the shuffled control."
    )
    return layer_grid(task, rows).chart(f"Both planes by layer, on {task.title}", caption)


def no_task_chart(task: Measurements) -> Chart:
    """The words with nothing taught, at a few layers: Figure 8."""
    assert task.prior is not None
    grams = no_task_grams(task)
    views = View.of(grams, task.prior, PRIOR_PLANE)
    canvas = layer_grid(task, {"no task": Row(views.at, task.main.words)})

    n_sentences = len(task.entry.recordings["no task"])
    caption = (
        f"Each word read at the end of {n_sentences} neutral sentences, averaged. The prior's ring fits PC1–2 at "
        f"{number(views.fit[task.layer_index])} at the task's layer, {task.entry.layers[task.layer_index]}."
    )
    if task.overrides_prior:
        untaught_fit = float(View.of(grams[task.layer_index], task.graph, task.components).fit)
        plane = plane_label(task.components)
        caption += f" The task's order, never shown here, fits {plane} at {number(untaught_fit)}."
    return canvas.chart(f"Before {task.title} is taught", caption)


def orders_chart(task: Measurements) -> Chart:
    """Each order's fit in the task's plane, when each is taught."""
    plane = plane_label(task.components)
    labels = [order_label(task, order) for order in taught_orders(task)]
    width = max(320, 85 * len(labels))
    height = 52 * (len(labels) + 1)
    canvas = Canvas(size=(width, height), left=120, right=100, top=12)
    panel = canvas.panel().axes("order looked for", "order taught")
    panel.heat(order_matrix(task), "Procrustes fit", numbered=True)
    panel.categories("x", labels)
    panel.categories("y", [*labels, "shuffled"], range=[len(labels) + 0.5, -0.5])
    caption = (
        f"Each row teaches one order, and each column looks for one in {plane}, at the layers chosen for it. If "
        "teaching put an order there, the diagonal would stand out. A “+3 ring” goes round the prior in threes."
    )
    return canvas.chart(f"Which order appears in {plane}, for {task.title}", caption)


def best_planes_chart(task: Measurements) -> Chart:
    """The pair of components that fits each order best, at each context."""
    contexts = task.entry.contexts
    orders = task.once(best_planes).values()
    not_recorded = Plane(components=(), fit=np.nan)
    fits = []
    labels = []
    for order in orders:
        planes = [order.by_context.get(context, not_recorded) for context in contexts] + [order.control]
        fits.append([plane.fit for plane in planes])
        labels.append(["" if np.isnan(plane.fit) else plane_label(plane.components) for plane in planes])

    width = max(320, 80 * (len(contexts) + 1))
    height = 52 * len(orders)
    canvas = Canvas(size=(width, height), left=120, right=100, top=12)
    panel = canvas.panel().axes("context (words)", "order")
    panel.heat(fits, "Procrustes fit", numbered=True)
    canvas.traces[-1].update(text=labels, texttemplate="%{text}<br>%{z:.2f}")
    panel.categories("x", [f"{context:,}" for context in contexts] + ["shuffled"])
    panel.categories("y", [order.label for order in orders], range=[len(orders) - 0.5, -0.5])
    caption = (
        f"The pair of the first six components that fits each order best when it is taught, {describe_layers(task)}. "
        "The prior's row is from the task's prompts. A search flatters a fit, so the last column searches the shuffled "
        "control in the same way."
    )
    return canvas.chart(f"The plane that holds each order, for {task.title}", caption)


def eigenspaces_chart(task: Measurements) -> Chart:
    """The variance in each eigenspace of each order, when it is taught and in the control. An order is a column."""
    orders = taught_orders(task)
    width = max(190, 380 // len(orders))
    canvas = Canvas(3, len(orders), size=(width, 150), gap=(55, 58), right=115, top=50)
    changes = []
    for column, order in enumerate(orders):
        taught = spectrum(task, sought=order, taught=order)
        shuffled = spectrum(task, sought=order, taught="control")
        absolute, relative, by_layer = _eigenspace_panels(canvas, column, _order_and_layers(task, order))

        for condition, variances, name, colour, offset in (
            (order, taught, "taught", BLUE, -0.1),
            ("control", shuffled, "shuffled", GREY, 0.1),
        ):
            places = np.arange(1, variances.shape[1] + 1) + offset
            absolute.points(places, _jackknife_band(variances, most=np.inf), name, colour)
            relative.points(places, _jackknife_band(_fractions(variances), most=1.0), name, colour)
            in_the_first = first_eigenspace_share(task[condition].grams_by_layer(), task[order].graph)
            by_layer.line(task.entry.layers, in_the_first, name, colour, width=2)
        changes.append(f"{order_label(task, order)}: {_change_in_the_first(taught[0], shuffled[0])}")

    caption = (
        "The variance between the words in each eigenspace of the taught order, held out. The first is the ring's own "
        f"shape. Teaching changes its variance, and its fraction of the whole, so: {'; '.join(changes)}. The "
        "last row follows that fraction through the layers, on all prompts."
    )
    return canvas.chart(f"Variance by eigenspace, for {task.title}", caption)


def _order_and_layers(task: Measurements, order: str) -> str:
    layers = sorted({task.entry.layers[index] for index in task[order].held_out_layers()})
    return f"{order_label(task, order)}\nlayer {' and '.join(map(str, layers))}"


def _eigenspace_panels(canvas: Canvas, column: int, title: str) -> tuple[Panel, Panel, Panel]:
    """One column's panels: for the variances, for their fractions, and for the first fraction by layer."""

    def on_the_left(axis_title: str) -> str:
        return axis_title if column == 0 else ""

    eigenspaces = "eigenspace, smoothest first"
    absolute = canvas.panel(0, column, title).axes(eigenspaces, on_the_left("variance"))
    relative = canvas.panel(1, column).axes(eigenspaces, on_the_left("fraction of variance"), y_range=(0, 1))
    by_layer = canvas.panel(2, column).axes("layer", on_the_left("fraction in the first"), y_range=(0, 1))
    absolute.y["rangemode"] = "tozero"
    absolute.x["dtick"] = 1
    relative.x["dtick"] = 1
    return absolute, relative, by_layer


def _fractions(variances: Float[np.ndarray, "*batch eigenspace"]) -> Float[np.ndarray, "*batch eigenspace"]:
    return variances / variances.sum(axis=-1, keepdims=True)


def _jackknife_band(
    values: Float[np.ndarray, "replicate eigenspace"], most: float
) -> Float[np.ndarray, "3 eigenspace"]:
    """Each interval is cut to 0 and `most`, unless the value itself lies outside, as noise across halves can."""
    estimates = []
    for replicates in values.T:
        low = -np.inf if replicates[0] < 0 else 0.0
        high = np.inf if replicates[0] > most else most
        estimates.append(Estimate.jackknife(replicates, (low, high)))
    return np.transpose(estimates)


def _change_in_the_first(taught: Float[np.ndarray, " eigenspace"], shuffled: Float[np.ndarray, " eigenspace"]) -> str:
    """What teaching does to the first eigenspace's variance, and to its fraction: "×2.0, 0.10 → 0.18"."""
    factor = f"×{taught[0] / shuffled[0]:.1f}" if taught[0] >= 0 and shuffled[0] > 0 else "no ratio"
    return f"{factor}, {number(_fractions(shuffled)[0])} → {number(_fractions(taught)[0])}"
