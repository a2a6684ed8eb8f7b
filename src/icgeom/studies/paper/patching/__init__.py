"""Does the model use the components that show the graph? Swap them between words, beside a placebo."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from icgeom.analysis import Claim, Estimate, Measurements, Task
from icgeom.studies import InputError, Lab
from icgeom.studies.causal_options import (
    CausalOptions,
    PatchingOptions,
    bases_layer,
    patchable,
    patched_layers,
    patched_prompts,
)
from icgeom.studies.common import is_complete
from icgeom.studies.drawing import Figures
from icgeom.studies.paper.patching import _bases, _charts
from icgeom.studies.paper.patching._effects import Patching, patchings
from icgeom.studies.remedies import samples_to_ask_for, set_flags

_SUBSPACES = 9

options = PatchingOptions
report_rank = 6
terms = {
    "lookup": "A model that only reads off which word it has, and looks up that word's neighbours.",
    "patch effect": "How far giving a word part of another's activation moves the prediction. 1 is all the way.",
}


def conditions(task: Task) -> None:
    if not task.options.causal:
        return
    if task.emissions is not None:
        raise InputError("`causal` takes each word for a node, so it cannot go with `emissions`.")
    if is_complete(task.graph):
        raise InputError(f"`causal` sets neighbours against other words, and {task.graph.name} has only neighbours.")
    if task.format.between.ids:
        raise InputError("`causal` patches a word where it predicts the next, so it cannot go with `between`.")
    # Each of these refuses what cannot be patched, before a model runs.
    patched_layers(task, patchable(task)[-1])
    bases = _bases.read_bases(task)
    if bases_layer(task) is not None and not bases:
        raise InputError("`causal.bases_layer` needs `causal.bases`.")


def _prompts_option(condition: str) -> str:
    """The option that says how many prompts a patched condition has."""
    return "example_prompts" if condition == "example" else "prompts"


def ignored_options(task: Task) -> Iterator[str]:
    causal, usual = task.options.causal, CausalOptions()
    if not causal:
        return
    condition, (patched, ablated) = next(iter(patched_prompts(task).items()))
    limits = {_prompts_option(condition): task.conditions[condition].prompts, "causal.prompts": causal.prompts}
    for key, count in (("prompts", patched), ("ablation_prompts", ablated)):
        asked = getattr(causal, key)
        if count < asked and asked != getattr(usual, key):
            too_low = {option: asked for option, limit in limits.items() if limit < asked}
            names = " and ".join(f"`{option}`" for option in too_low)
            yield (
                f"`causal.{key}` is {asked}, but there are only {count} such prompts. "
                f"Raise {names} too: {set_flags(task.name, too_low)}."
            )


def extra_work(task: Task) -> Iterator[tuple[int, int, int]]:
    for patched, ablated in patched_prompts(task).values():
        pairs = min(task.options.causal.pairs, task.graph.n_nodes * (task.graph.n_nodes - 1))
        layers = len(patched_layers(task, patchable(task)[-1]))
        subspaces = _SUBSPACES + 2 * len(_bases.read_bases(task))
        yield patched + subspaces * ablated, 0, patched * subspaces * pairs * layers


def interventions(lab: Lab) -> None:
    if not lab.task.options.causal:
        return
    from icgeom.studies.paper.patching._work import record_patching

    layer, entries = lab.measurements.best_layer(patchable(lab.task)), {}
    for name in patched_prompts(lab.task):
        entries[name] = "no layer has a gain" if layer is None else record_patching(lab, name, layer)
    lab.note("causal", {name: each.model_dump() for name, each in entries.items() if not isinstance(each, str)})
    lab.note("not patched", {name: each for name, each in entries.items() if isinstance(each, str)})


def run_numbers(tasks: Sequence[Measurements]) -> dict[str, Any]:
    return {"causal": {study.name: _numbers(study) for task in tasks for study in task.once(patchings)}}


def _numbers(study: Patching) -> dict[str, Any]:
    task, subspaces = study.task, study.entry.subspaces
    effects = {name: study.effect(name) for name in subspaces}
    fit = task[study.condition].by_layer().at(task.entry.layers.index(study.entry.layer)).fit
    return _bases.numbers(study) | {
        "layer": study.entry.layer,
        "words": task[study.condition].words,
        "procrustes_fit": fit,
        "sentence": study.sentence,
        "undefined": study.undefined,
        "effects": {name: effect.value for name, effect in effects.items()},
        "intervals": {name: effect.interval for name, effect in effects.items()},
        "beyond_placebo": {name: _beyond_placebo(study, name) for name in study.placebos},
        "lookup": {name: study.lookup(name)[0] for name in subspaces},
        "top_word_moves": {name: study.top_word_moves(name) for name in subspaces},
        "successor_share": study.successor_shares(),
        "ablated_accuracy": {name: values.mean() for name, values in study.ablated.items()},
        "layers": study.entry.layers,
        "effects_by_layer": {
            name: [study.effects(name, layer)[0] for layer in study.entry.layers] for name in subspaces
        },
    }


def _beyond_placebo(study: Patching, subspace: str) -> dict[str, Any]:
    placebo, layer = study.placebos[subspace], _bases.layer_of(study, subspace)
    difference = study.effects(subspace, layer) - study.effects(placebo, layer)
    found = {"placebo": placebo, "effect": Estimate.jackknife(difference)}
    if study.ablated:
        found["accuracy_lost"] = study.accuracy_lost_beyond_placebo(subspace)
    return found


def claims(task: Measurements) -> list[Claim]:
    made = []
    for study in task.once(patchings):
        for claim in (*_claims(study), *_bases.claims(study)):
            made.append(replace(claim, more_samples=_more_prompts(study, samples_to_ask_for(claim))))
    return made


def _more_prompts(study: Patching, count: int) -> str:
    """How to patch `count` prompts. Only recorded prompts can be patched, so there may have to be more of those."""
    task, values = study.task, {"causal.prompts": count}
    if count <= len(task.conditions[study.condition].entry.units):
        return f"add {set_flags(task.name, values)}"
    values[_prompts_option(study.condition)] = count
    first = f"give {count} `sequences`, and " if task.entry.sampler == "sequences" else ""
    return f"{first}add {set_flags(task.name, values)}"


def _claims(study: Patching) -> Iterator[Claim]:
    yield study.placebo_claim(f"causal_placebo{study.part}", study.plane, study.entry.layer)
    swap, figure = f"Swapping {study.label(study.plane)} between words of {study.subject}", f"patching{study.part}"
    lookup = study.beside(study.relative, study.lookup(study.plane), "in a lookup model", study.entry.layer)
    text, measure = f"{swap} does more than change which word is looked up", "effect relative to a whole swap's"
    otherwise = "a model that only looks up the word's neighbours would be moved about as much, or more"
    yield lookup.claim(f"causal_lookup{study.part}", text, measure, figure=figure, otherwise=otherwise)


def figures(task: Measurements) -> Figures:
    return {
        kind + study.part: partial(lambda draw, study, _: draw(study), draw, study)
        for study in task.once(patchings)
        for kind, draw, is_wanted in (
            ("patching", _charts.patching_chart, True),
            ("rotation", _charts.rotation_chart, study.entry.rotated_words),
            ("ablation", _charts.ablation_chart, study.ablated),
        )
        if is_wanted
    }


def findings(task: Measurements) -> list[str]:
    defined = [study for study in task.once(patchings) if not study.undefined]
    own = [text for study in defined for text in _bases.findings(study)]
    return own + [study.sentence for study in defined]


def warnings(task: Measurements) -> Iterator[str]:
    for name, reason in task.notes.get("not patched", {}).items():
        yield f"{task.name}: condition {name!r} was not patched, because {reason}."
    yield from (f"{study.name}: {study.sentence}" for study in task.once(patchings) if study.undefined)


def sweep_columns(task: Measurements) -> dict[str, float | None]:
    effects = {name: study.effect(name).value for study in task.once(patchings)[:1] for name in study.entry.subspaces}
    return {f"effect_{name}": effects.get(name) for name in ("pc12", "pc34", "pc56", "full", "random", "span")}
