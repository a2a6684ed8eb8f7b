"""Figures that compare the models of a sweep."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from textwrap import fill

import numpy as np

from icgeom import geometry
from icgeom._report.canvas import COLOURS, DASHES, GREY, Canvas, Chart, Panel
from icgeom._report.rulings import span
from icgeom.analysis import Measurements
from icgeom.analysis._behaviour import log_binned
from icgeom.analysis._estimates import UNIT_RANGE, Estimate
from icgeom.analysis._sweep import SweepResult

_MOST_COLUMNS = 3
_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "cross")


def sweep_figures(sweep: SweepResult) -> dict[str, Callable[[], Chart]]:
    charts = {
        "fit_by_depth": _depth_chart,
        "gain_by_depth": _gain_chart,
        "accuracy_by_context": _accuracy_chart,
        "word_sets": _word_set_chart,
    }
    return {name: partial(draw, sweep) for name, draw in charts.items() if sweep.runs}


def _canvas(sweep: SweepResult, bottom: int = 55) -> tuple[Canvas, dict[str, Panel]]:
    columns = min(len(sweep.task_names), _MOST_COLUMNS)
    rows = -(-len(sweep.task_names) // columns)
    canvas = Canvas(rows, columns, size=(260, 250), gap=(65, bottom + 35), right=200, bottom=bottom)
    titles = {task: fill(sweep.title_of(task), 40) for task in sweep.task_names}
    panels = {task: canvas.panel(*divmod(place, columns), titles[task]) for place, task in enumerate(titles)}
    return canvas, panels


def _models(sweep: SweepResult) -> Iterator[tuple[str, str, str]]:
    """Each model's label, its short name where that is unique, and its colour."""
    short = [label.rpartition("/")[2] for label in sweep.runs]
    for place, (label, name) in enumerate(zip(sweep.runs, short, strict=True)):
        yield label, name if short.count(name) == 1 else label, COLOURS[place % len(COLOURS)]


def _ranges(sweep: SweepResult, measure: str) -> str:
    def values(task: str) -> list[float]:
        return [row[measure] for row in sweep.rows if row["task"] == task and row.get(measure) is not None]

    return ", ".join(f"{span(values(task))} on {sweep.title_of(task)}" for task in sweep.task_names)


def _by_depth(sweep: SweepResult, task: str) -> Iterator[tuple[list[Measurements], np.ndarray, str, str]]:
    """For each model that has the task: its variants, their layers' relative depths, its name and its colour."""
    for label, name, colour in _models(sweep):
        if variants := sweep.variants(label, task):
            depth = (np.array(variants[0].entry.layers) + 1) / sweep.runs[label].manifest.model.n_layers
            yield variants, depth, name, colour


def _depth_chart(sweep: SweepResult) -> Chart:
    canvas, panels = _canvas(sweep)
    for task, panel in panels.items():
        panel.axes("relative depth", "Procrustes fit", y_range=(0, 1.02))
        for variants, depth, name, colour in _by_depth(sweep, task):
            own, control = (np.array([each.view(c, slice(None)).fit for each in variants]) for c in ("task", "control"))
            panel.band(depth, [own.mean(axis=0), own.min(axis=0), own.max(axis=0)], name, colour)
            panel.line(depth, control.mean(axis=0), f"{name}, shuffled", colour, "dot", 1.2)
    caption = (
        "The fit in each task's plane, on all prompts. A line is the mean over word sets and seeds, and its band "
        f"their range. The task's layer lies at a depth of {_ranges(sweep, 'relative_depth')}."
    )
    return canvas.chart("Fit against relative depth", caption)


def _gain_chart(sweep: SweepResult) -> Chart:
    canvas, panels = _canvas(sweep)
    for task, panel in panels.items():
        panel.axes("relative depth", "gain").level([0, 1], 0, "no gain")
        for variants, depth, name, colour in _by_depth(sweep, task):
            gains = np.array([Estimate.band(each.shares(each.judged).gains_by_layer)[0] for each in variants])
            panel.band(depth, [gains.mean(axis=0), gains.min(axis=0), gains.max(axis=0)], name, colour)
            panel.level([0, 1], geometry.gain_bar(variants[0].graph), "the bar", "dash")
    caption = (
        "The share of the variance in the graph's shape, minus that with shuffled words. A line is the mean over "
        f"word sets and seeds, and its band their range. Held out, the gain is {_ranges(sweep, 'share_gain')}."
    )
    return canvas.chart("The gain against relative depth", caption)


def _accuracy_chart(sweep: SweepResult) -> Chart:
    canvas, panels = _canvas(sweep)
    for task, panel in panels.items():
        panel.axes("context (words)", "accuracy", log_x=True, y_range=(0, 1.02))
        spans = {}
        for place, (label, name, colour) in enumerate(_models(sweep)):
            if not (variants := sweep.variants(label, task)):
                continue
            places = min((each.behaviour().places for each in variants), key=len)
            by_seed = defaultdict(list)  # A seed's word sets share their walks, so they are no new samples.
            for each in variants:
                by_seed[each.entry.seed].append(each.by_sample(each.behaviour().accuracy[:, : len(places)]))
            curves = np.concatenate([np.mean(word_sets, axis=0) for word_sets in by_seed.values()])
            lengths, binned = log_binned(places, curves)
            spans[variants[0].chance] = lengths
            panel.band(
                lengths,
                Estimate.band(binned).clip(*UNIT_RANGE),
                name,
                colour,
                DASHES[place // len(COLOURS) % len(DASHES)],
            )
        for chance, lengths in spans.items():
            panel.level(lengths, chance, "chance")
    caption = f"All word sets and seeds together. At the end of the context, accuracy is {_ranges(sweep, 'accuracy')}."
    return canvas.chart("Accuracy against context", caption)


def _word_set_chart(sweep: SweepResult) -> Chart:
    canvas, panels = _canvas(sweep, bottom=100)
    word_sets = list(dict.fromkeys(row["word_set"] for row in sweep.rows))
    for task, panel in panels.items():
        panel.axes(y="held-out Procrustes fit", y_range=(0, 1.02))
        panel.categories("x", [name for _, name, _ in _models(sweep)], tickangle=-30)
        for place, label in enumerate(sweep.runs):
            rows = [row for row in sweep.rows if (row["model"], row["task"]) == (label, task)]
            for row, x in zip(rows, place + np.linspace(-0.4, 0.4, len(rows) + 2)[1:-1], strict=True):
                kind = word_sets.index(row["word_set"])
                fit = [[row[f"procrustes_fit{end}"]] for end in ("", "_low", "_high")]
                panel.points(
                    [x],
                    fit,
                    row["word_set"],
                    COLOURS[kind % len(COLOURS)],
                    symbol=_SYMBOLS[kind % len(_SYMBOLS)],
                )
                control = [[row["control_procrustes_fit"]], [None], [None]]
                panel.points(
                    [x],
                    control,
                    "shuffled control",
                    GREY,
                    symbol="x-thin",
                    line={"width": 1.5, "color": GREY},
                )
    caption = f"One point per word set and seed. The fit is {_ranges(sweep, 'procrustes_fit')}."
    return canvas.chart("The spread over word sets", caption)
