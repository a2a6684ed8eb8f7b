"""What formats 1 and 2 stored, in today's terms. Only here are their names known."""

import re
from typing import Any

import numpy as np

from icgeom.graphs import Graph
from icgeom.prompts import chance
from icgeom.samplers import BUILT_IN


def with_roles(task: dict[str, Any], graph: Graph) -> dict[str, Any]:
    """Format 1 stored no roles, so they are read from the names that it gave."""

    def described(name: str) -> dict[str, str]:
        if name in ("control", "example-control"):
            return {"role": "control", "controls": "task" if name == "control" else "example"}
        if order := re.fullmatch(r"order\d+|(irregular)(\d+)", name):
            return {"role": "order", "label": f"{order[1]} {order[2]}" if order[1] else ""}
        return {"role": name if name in ("task", "example") else "variant"}

    sampler = BUILT_IN[task["sampler"]]
    conditions = {
        name: each | described(name) | {"rule": {"sampler": name if name == "balanced" else sampler.name}}
        for name, each in task["conditions"].items()
    }
    return task | {
        "sampling": sampler.description,
        "in_pairs": sampler.in_pairs,
        "chance": chance(sampler, graph),
        "conditions": conditions,
        "notes": {key: task[key] for key in ("no_task_units", "causal", "mechanism") if task[key]},
    }


def limits_of_format_1(name: str, in_pairs: bool, was_patched: bool, overrides_prior: bool) -> list[str]:
    """Warnings on what a task of format 1 did not record."""
    limits = [
        "this folder has format 1, so its shares and fits come from whole windows, and drift with position is not "
        "cancelled. In a short walk, that alone can look like structure. Repeat the run to record halves."
    ]
    if not in_pairs:
        limits.append(f"the claim beyond_mixing.{name} needs a new recording, so mixing is not ruled out.")
    if was_patched:
        limits.append(f"the claim causal_context.{name} needs a new recording, so only the word swap is tested.")
    if overrides_prior:
        limits.append(
            f"the claims structure.{name} and imprint.{name} need a new recording, with random orders. "
            "Without them, each order is judged at the layers where it gains most."
        )
    return limits


def recordings_in(notes: dict[str, Any]) -> dict[str, list[str]]:
    """Studies kept their units' keys among their notes."""
    pairs = notes.get("transplant", {}).get("pairs", [])
    found = {
        "no task": notes.get("no_task_units"),
        "head scores": notes.get("mechanism", {}).get("score_units"),
        "transplant means b": [pair["unit_b"] for pair in pairs],
        "transplant patches": [pair["unit"] for pair in pairs],
    }
    for name, entry in notes.get("causal", {}).items():
        found |= {f"patch {name}": entry["probe_units"], f"ablate {name}": entry["ablation_units"]}
    return {name: keys for name, keys in found.items() if keys}


def as_recordings(unit: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Each study had a kind of unit of its own. One that ablated held a prompt under several edits."""
    if np.ndim(unit.get("probabilities", 0)) == 3:
        return [{"probabilities": each} for each in unit["probabilities"]]
    today = {
        "scores": "head_scores",
        "probabilities": "cut0.probabilities",
        "means": "cut0.means",
        "residuals": "cut0.means",
    }
    return [{today[name]: unit[name] for name in unit.keys() & today.keys()}]
