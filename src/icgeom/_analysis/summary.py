"""`summary.json`: a run's numbers and warnings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from icgeom import geometry
from icgeom._analysis.behaviour import accuracy_rivals, late
from icgeom._analysis.claims import share_of_draws
from icgeom._analysis.estimates import UNIT_RANGE, Estimate, jackknife, mean
from icgeom._analysis.measures import energy_on
from icgeom._analysis.mechanism import mechanism_summary
from icgeom._analysis.patching import Patching
from icgeom._analysis.priors import order_label, order_matrix, spectrum, taught_orders
from icgeom._analysis.run import RunResult
from icgeom._analysis.task import EARLIEST, TaskResult
from icgeom._store import plain


def _with_intervals(**estimates: Estimate) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for name, estimate in estimates.items():
        entries |= {name: estimate.value, f"{name}_interval": estimate.interval}
    return entries


def summarise(run: RunResult) -> dict[str, Any]:
    manifest = run.manifest
    studies = [study for studies in run.studies.values() for study in studies]
    warnings = [f"{name}: {text}" for name, task in run.tasks.items() for text in _warnings(task)]
    warnings += [f"{study.name}: {study.sentence}" for study in studies if study.undefined]
    summary = {
        "format": manifest.format,
        "model": manifest.model.name,
        "revision": manifest.model.revision,
        "dtype": manifest.model.dtype,
        "warnings": [*manifest.notices, *manifest.ignored, *warnings],
        "tasks": {name: _task(run, task) for name, task in run.tasks.items()},
        "causal": {study.name: _causal(study) for study in studies},
        "mechanism": {
            name: mechanism_summary(task, task.entry.mechanism)
            for name, task in run.tasks.items()
            if task.entry.mechanism
        },
        "scaling": {family: _with_intervals(exponent=run.exponent(family)) for family in run.families},
        "claims": [claim.summary() for claim in run.claims],
    }
    return plain(summary)


def _scores(task: TaskResult, condition: str) -> dict[str, Any]:
    return _with_intervals(
        accuracy=task.accuracy(condition),
        procrustes_fit=task.fit(condition),
        neighbor_distance_correlation=task.correlation(condition),
        dirichlet_energy=jackknife(task.held_out(energy_on(task.graph), condition)),
    )


def _task(run: RunResult, task: TaskResult) -> dict[str, Any]:
    entry, transition = task.entry, run.transitions[task.name]
    protocol = entry.model_dump(include={"seed", "sampler", "separator", "average", "length", "split_words"})
    start, end = entry.conditions["task"].windows[-1]
    rival_curves = accuracy_rivals(task.behaviour(), task.graph)
    summary = {
        "graph": task.graph.name,
        **protocol,
        "window": end - start,
        "prompts": len(entry.conditions["task"].units),
        "draws": len(entry.conditions["task"].draws),
        "layer": task.layer,
        "held_out_layers": [entry.layers[index] for index in task.held_out_layers()],
        "components": task.components,
        "chance": task.chance,
        **_scores(task, "task"),
        "p_value": task.p_value,
        "spectral_ceiling": geometry.spectral_ceiling(geometry.procrustes_fit, task.graph, len(task.components)),
        "control": _scores(task, "control"),
        "transition": _with_intervals(words=transition.words) if transition else None,
        "rivals": {
            **{name: {"accuracy": late(curves).mean()} for name, curves in rival_curves.items()},
            **{
                name: _with_intervals(procrustes_fit=rival.fit, share_explained=rival.share_explained)
                for name, rival in run.rivals[task.name].items()
            },
        },
    }
    if task.pool().over_draws:
        share = _with_intervals(share=share_of_draws(task))
        summary["single_draws"] = {"procrustes_fits": task.single_fits(), **share}
    if "example" in entry.conditions:
        control = _scores(task, "example-control")
        summary["example"] = {"words": task.words("example"), **_scores(task, "example"), "control": control}
    if "balanced" in entry.conditions:
        summary["equal_visits"] = _scores(task, "balanced")
    if task.prior:
        summary |= _prior(task)
    return summary


def _prior(task: TaskResult) -> dict[str, Any]:
    semantic, orders = task.behaviour().semantic, taught_orders(task)
    assert semantic is not None
    matrix = order_matrix(task)
    return {
        "prior": {
            **_with_intervals(
                procrustes_fit=jackknife(task.prior_fits(), UNIT_RANGE),
                semantic_accuracy=mean(late(semantic), UNIT_RANGE),
            ),
            "control": {"procrustes_fit": task.prior_fits("control")[0]},
        },
        "orders": {
            name: {
                "label": order_label(task, name),
                "irregular": name in task.entry.irregular,
                "accuracy": task.accuracy(name).value,
                "fit_when_taught": dict(zip([*orders, "control"], matrix[:, column], strict=True)),
                "eigenspace_variance": spectrum(task, name, name)[0],
                "control_eigenspace_variance": spectrum(task, name, "control")[0],
            }
            for column, name in enumerate(orders)
        },
    }


def _causal(study: Patching) -> dict[str, Any]:
    task, subspaces = study.task, study.entry.subspaces
    effects = {name: study.effect(name) for name in subspaces}
    fit = task.view(study.condition, task.entry.layers.index(study.entry.layer)).fit
    return {
        "layer": study.entry.layer,
        "words": task.words(study.condition),
        "procrustes_fit": fit,
        "sentence": study.sentence,
        "undefined": study.undefined,
        "effects": {name: effect.value for name, effect in effects.items()},
        "intervals": {name: effect.interval for name, effect in effects.items()},
        "lookup": {name: study.lookup(name)[0] for name in subspaces},
        "top_word_moves": {name: study.top_word_moves(name) for name in subspaces},
        "successor_share": study.successor_shares(),
        "ablated_accuracy": {name: values.mean() for name, values in study.ablated.items()},
        "layers": study.entry.layers,
        "effects_by_layer": {
            name: [study.effects(name, layer)[0] for layer in study.entry.layers] for name in subspaces
        },
    }


def _warnings(task: TaskResult) -> Iterator[str]:
    entry = task.entry
    yield from entry.skipped
    if entry.split_words:
        yield (
            f"these words take several tokens: {', '.join(map(repr, entry.split_words))}. "
            "Activations are read at a word's last token, and its probability at its first."
        )
    for name, condition in entry.conditions.items():
        pool = task.pool(name)
        shown = slice(EARLIEST if len(condition.windows) > 1 else 0, None)
        for (start, end), each, halves, whole in zip(
            condition.windows[shown],
            pool.each.swapaxes(0, 1)[shown],
            pool.halves.swapaxes(0, 1)[shown],
            pool.whole[shown],
            strict=True,
        ):
            where = f"a word is missing from words {start + 1}–{end} of condition {name!r}"
            left_out = int(np.isnan(each).all(axis=(1, 2, 3)).sum())
            if np.isnan(whole).all():
                yield f"{where}, so there is no layout and the plots have a gap. Widen `window`."
            elif np.isnan(halves).all(axis=(1, 2, 3)).any():
                yield f"{where} in one half of the prompts, so it has no held-out score. Widen `window`."
            elif pool.over_draws and left_out:
                yield f"{where} in {left_out} of {pool.n_samples} draws, which are left out of that window."
    behaviour = task.behaviour()
    if behaviour.outsized.any():
        worst = int(behaviour.outsized.argmax())
        yield (
            f"{behaviour.outsized[worst]:,} of the last window's {behaviour.averaged:,} activations at layer "
            f"{entry.layers[worst]} have over 5 times the median norm, and may own PC1 "
            f"({behaviour.outsized[task.layer_index]:,} at the task's layer)."
        )
