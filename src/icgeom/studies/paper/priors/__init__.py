"""What does teaching do to words that have an order already? Weekdays, say, taught in another order."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from icgeom.analysis import Condition, Estimate, Measurements, Task
from icgeom.claims import UNIT_RANGE, number
from icgeom.studies import InputError, Lab, Options, option
from icgeom.studies.drawing import Figures
from icgeom.studies.fresh_text import after_text
from icgeom.studies.paper.priors import _charts, _imprint, _planes
from icgeom.studies.paper.priors._claims import claims as claims
from icgeom.studies.paper.priors._measures import (
    irregular_orders,
    order_label,
    order_matrix,
    prior_fits,
    spectrum,
    taught_orders,
)
from icgeom.studies.paper.priors._orders import irregular_rings, other_order

# Read with no task, each word ends these sentences (Figure 8).
NEUTRAL_SENTENCES = ("The word is", "She wrote down", "I was thinking about", "Here is one more:")

report_rank = 4
terms = {
    "eigenspace": "A pattern of variation over a graph. The first is its own shape. In the last, neighbours differ.",
    "harmonic": "A ring made of equal steps round the usual order, such as every third day. It can appear untaught.",
    "irregular": "Of an order: one with no equal steps round the usual order, so only teaching can draw it.",
    "semantic accuracy": "The probability of the word that usually comes next, such as Tuesday after Monday.",
}


class PriorOptions(Options):
    other_orders: list[str] = option([], "With a prior: further graphs to teach on the same words.", paths=True)
    irregular_orders: int | None = option(
        None,
        "With a prior: random rings that are no harmonic of it. Unset: 2 if the task overrides it.",
        3,
        ge=0,
        le=20,
    )
    random_orders: int | None = option(
        None,
        "Against a prior: prompts that each teach a fresh random order. Unset: as many as `prompts`.",
        12,
        ge=2,
        le=100_000,
    )


options = PriorOptions


def conditions(task: Task) -> dict[str, Condition]:
    asked = task.options.irregular_orders
    if task.options.random_orders and not task.overrides_prior:
        raise InputError("`random_orders` needs words with a prior, and a graph that overrides it.")
    if task.prior is None:
        if asked or task.options.other_orders:
            raise InputError("Other orders need a prior: use one draw of weekdays or months, or set `prior`.")
        return {}
    made: dict[str, Condition] = {}
    if task.overrides_prior:
        main = task.conditions["task"]
        prompts = task.options.random_orders or main.prompts
        made |= task.variant("random-orders", role="placements", places=True, prompts=prompts, crossed=main.crossed)
    order = partial(task.variant, controlled=False, role="order", windows=task.conditions["task"].windows[1:])
    for place, spec in enumerate(task.options.other_orders, 1):
        made |= order(f"order{place}", graph=other_order(task, spec))
    usual = 2 if task.overrides_prior and task.options.sequences is None else 0
    rings = irregular_rings(task.prior, usual if asked is None else asked, task.seed)
    if len(rings) < (asked or 0):
        raise InputError(f"Only {len(rings)} irregular rings of {len(task.prior)} words were found. Ask for fewer.")
    for place, ring in enumerate(rings, 1):
        made |= order(f"irregular{place}", graph=ring, label=f"irregular {place}")
    return made


def interventions(lab: Lab) -> None:
    if (task := lab.task).prior:
        words = task.prompt(task.conditions["task"], 0).word_ids
        sentences = map(task.vocabulary.sentence, NEUTRAL_SENTENCES)
        lab.record("no task", [after_text(task, ids, [words], task.layers) for ids in sentences])


def numbers(task: Measurements) -> dict[str, Any]:
    if task.prior is None:
        return {}
    semantic, orders = task.main.predictions.semantic, taught_orders(task)
    assert semantic is not None
    matrix = order_matrix(task)
    return _imprint.numbers(task) | {
        "planes": _planes.numbers(task),
        "prior": {
            "procrustes_fit": Estimate.jackknife(prior_fits(task), UNIT_RANGE),
            "semantic_accuracy": Estimate.of(task.main.predictions.late(semantic), UNIT_RANGE),
            "control": {"procrustes_fit": prior_fits(task, "control")[0]},
        },
        "orders": {
            name: {
                "label": order_label(task, name),
                "irregular": name in irregular_orders(task),
                "accuracy": task[name].predictions.late_accuracy.value,
                "fit_when_taught": dict(zip([*orders, "control"], matrix[:, column], strict=True)),
                "eigenspace_variance": spectrum(task, name, name)[0],
                "control_eigenspace_variance": spectrum(task, name, "control")[0],
            }
            for column, name in enumerate(orders)
        },
    }


def figures(task: Measurements) -> Figures:
    if task.prior is None:
        return {}
    planes = {"layout": _charts.planes_chart, "depth": _charts.planes_by_layer_chart} if task.overrides_prior else {}
    orders = {"orders": _charts.orders_chart, "eigenspaces": _charts.eigenspaces_chart}
    imprint = {} if task.judged == "task" else {"imprint": _imprint.imprint_chart}
    always = {"no_task": _charts.no_task_chart, "planes": _planes.planes_chart}
    return imprint | planes | (orders if planes or len(task.conditions) > 2 else {}) | always


def findings(task: Measurements) -> Iterator[str]:
    for claim in claims(task):
        if claim.id == "imprint" and not np.isnan(claim.value.value):
            outcome = {"holds": "leaves a", "fails": "leaves no"}.get(claim.verdict, "is not shown to leave a")
            yield (
                f"On {task.title}, teaching a random order {outcome} trace in the activations. Eigenspace "
                f"{_imprint.imprint_of(task)[1]} of that order gains {claim.value} over shuffled words, and "
                f"the order's own shape gains {number(task.shares(task.judged).gain.value)}."
            )
    if task.prior:
        yield from _planes.findings(task)


def paper_figures(task: Measurements) -> Mapping[str, int]:
    return {"layout": 3, "no_task": 8, "depth": 9, "accuracy": 10} if task.overrides_prior else {}


def sweep_columns(task: Measurements) -> dict[str, None]:
    return {} if task.prior else {"prior_procrustes_fit": None}
