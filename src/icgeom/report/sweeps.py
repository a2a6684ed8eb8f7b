"""Figures that compare the models of a sweep."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from textwrap import fill

import numpy as np

from icgeom import geometry
from icgeom.analysis import Measurements, clearer_picture, describe_layers
from icgeom.analysis.predictions import log_binned
from icgeom.analysis.sweep import SweepAnalysis
from icgeom.claims import UNIT_RANGE, Estimate
from icgeom.plots.canvas import COLOURS, DASHES, Canvas, Chart, Panel
from icgeom.report.rulings import span

_MOST_COLUMNS = 3
_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "cross")


def sweep_figures(sweep: SweepAnalysis) -> dict[str, Callable[[], Chart]]:
    charts = {
        "gain_by_depth": _gain_chart,
        "fit_by_depth": _depth_chart,
        "accuracy_by_context": _accuracy_chart,
        "word_sets": _word_set_chart,
    }
    return {name: partial(draw, sweep) for name, draw in charts.items() if sweep.runs}


def compared(sweep: SweepAnalysis) -> list[list[str]]:
    """For each task that several runs have: a sentence on their gains, and then one on each run's picture."""
    findings = []
    for task in sweep.task_names:
        by_run = {name: variants for label, name, _ in _models(sweep) if (variants := sweep.variants(label, task))}
        if len(by_run) < 2:
            continue
        gains = "; ".join(f"{_gain_in_words(variants)} in {name}" for name, variants in by_run.items())
        sentences = [f"Runs are compared by the gain. On {sweep.title_of(task)} it is {gains}."]
        for name, variants in by_run.items():
            if len(variants) == 1:  # Word sets and seeds each have layers of their own.
                only = variants[0]
                fit = f"In {name}, {describe_layers(only)}, the fit is {only.main.pooled().fit}."
                sentences.append(f"{fit} {clearer_picture(only)}".strip())
        findings.append(sentences)
    return findings


def _gain_in_words(variants: list[Measurements]) -> str:
    """With its interval, or else its range over word sets and seeds."""
    shares = [each.shares(each.judged) for each in variants]
    gains = [Estimate(np.nan) if each.obstacle else each.gain for each in shares]
    return str(gains[0]) if len(gains) == 1 else span(gain.value for gain in gains)


def _canvas(sweep: SweepAnalysis, bottom: int = 55) -> tuple[Canvas, dict[str, Panel]]:
    columns = min(len(sweep.task_names), _MOST_COLUMNS)
    rows = -(-len(sweep.task_names) // columns)
    canvas = Canvas(rows, columns, size=(260, 250), gap=(65, bottom + 35), right=200, bottom=bottom)
    titles = {task: fill(sweep.title_of(task), 40) for task in sweep.task_names}
    panels = {task: canvas.panel(*divmod(place, columns), titles[task]) for place, task in enumerate(titles)}
    return canvas, panels


def _models(sweep: SweepAnalysis) -> Iterator[tuple[str, str, str]]:
    """Each model's label, its short name where that is unique, and its colour."""
    short = [label.rpartition("/")[2] for label in sweep.runs]
    for place, (label, name) in enumerate(zip(sweep.runs, short, strict=True)):
        yield label, name if short.count(name) == 1 else label, COLOURS[place % len(COLOURS)]


def _ranges(sweep: SweepAnalysis, measure: str) -> str:
    def values(task: str) -> list[float]:
        return [row[measure] for row in sweep.rows if row["task"] == task and row.get(measure) is not None]

    return ", ".join(f"{span(values(task))} on {sweep.title_of(task)}" for task in sweep.task_names)


def _by_depth(sweep: SweepAnalysis, task: str) -> Iterator[tuple[list[Measurements], np.ndarray, str, str]]:
    """For each model that has the task: its variants, their layers' relative depths, its name and its colour."""
    for label, name, colour in _models(sweep):
        if variants := sweep.variants(label, task):
            depth = (np.array(variants[0].entry.layers) + 1) / sweep.runs[label].manifest.model.n_layers
            yield variants, depth, name, colour


def _depth_chart(sweep: SweepAnalysis) -> Chart:
    canvas, panels = _canvas(sweep)
    for task, panel in panels.items():
        panel.axes("relative depth", "Procrustes fit", y_range=(0, 1.02))
        for variants, depth, name, colour in _by_depth(sweep, task):
            own, control = (np.array([each[c].by_layer().fit for each in variants]) for c in ("task", "control"))
            panel.band(depth, [own.mean(axis=0), own.min(axis=0), own.max(axis=0)], name, colour)
            panel.canvas.traces[-1]["hovertext"] = [f"layer {layer}" for layer in variants[0].entry.layers]
            panel.line(depth, control.mean(axis=0), f"{name}, shuffled", colour, "dot", 1.2)
    caption = (
        "The fit at every layer, in each task's plane and on all prompts. A line is the mean over word sets and seeds, "
        "and its band their range. A fit jumps when two components change places, so runs are compared by the gain. "
        f"The layer with the best gain lies at a depth of {_ranges(sweep, 'relative_depth')}."
    )
    return canvas.chart("Fit against relative depth", caption)


def _gain_chart(sweep: SweepAnalysis) -> Chart:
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


def _accuracy_chart(sweep: SweepAnalysis) -> Chart:
    canvas, panels = _canvas(sweep)
    for task, panel in panels.items():
        panel.axes("context (words)", "accuracy", log_x=True, y_range=(0, 1.02))
        spans = {}
        for place, (label, name, colour) in enumerate(_models(sweep)):
            if not (variants := sweep.variants(label, task)):
                continue
            places = min((each.main.predictions.places for each in variants), key=len)
            by_seed = defaultdict(list)  # A seed's word sets share their walks, so they are no new samples.
            for each in variants:
                by_seed[each.entry.seed].append(
                    each.main.pool.by_sample(each.main.predictions.accuracy[:, : len(places)])
                )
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


def _word_set_chart(sweep: SweepAnalysis) -> Chart:
    canvas, panels = _canvas(sweep, bottom=100)
    word_sets = list(dict.fromkeys(row["word_set"] for row in sweep.rows))
    for task, panel in panels.items():
        panel.axes(y="held-out gain").level([-0.5, len(sweep.runs) - 0.5], 0, "no gain")
        panel.categories("x", [name for _, name, _ in _models(sweep)], tickangle=-30)
        for place, label in enumerate(sweep.runs):
            cells = [cell for cell in sweep.cells if (cell.model, cell.task) == (label, task)]
            for cell, x in zip(cells, place + np.linspace(-0.4, 0.4, len(cells) + 2)[1:-1], strict=True):
                kind = word_sets.index(cell.word_set)
                gain = cell.measured.shares(cell.measured.judged).gain
                panel.points(
                    [x],
                    np.transpose([gain]),
                    cell.word_set,
                    COLOURS[kind % len(COLOURS)],
                    symbol=_SYMBOLS[kind % len(_SYMBOLS)],
                )
    caption = f"One point per word set and seed. The gain is {_ranges(sweep, 'share_gain')}."
    return canvas.chart("The spread over word sets", caption)
