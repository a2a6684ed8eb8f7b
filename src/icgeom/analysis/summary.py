"""What the summary says of every task, whichever studies there are."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from icgeom.analysis.estimates import Estimate
from icgeom.analysis.shares import lost_samples
from icgeom.errors import listed
from icgeom.outsized import dropped_notice

if TYPE_CHECKING:
    from icgeom.analysis.measurements import Measurements

_LEAST_KEPT = 0.6


def with_intervals(entries: dict[str, Any]) -> dict[str, Any]:
    """Each `Estimate` under `x` becomes `x` and `x_interval`."""
    written: dict[str, Any] = {}
    for name, value in entries.items():
        if isinstance(value, Estimate):
            written |= {name: value.value, f"{name}_interval": value.interval}
        else:
            written[name] = with_intervals(value) if isinstance(value, dict) else value
    return written


def task_numbers(task: "Measurements") -> dict[str, Any]:
    entry, main = task.entry, task.conditions["task"]
    numbers = {
        "graph": task.graph.name,
        **entry.model_dump(include={"seed", "sampler", "separator", "average", "length", "split_words"}),
        **entry.model_dump(include={"template", "between", "chat", "site"}, exclude_defaults=True),
        "window": main.windows[-1][1] - main.windows[-1][0],
        "prompts": len(main.units),
        "draws": len(main.draws),
        "layer": task.layer,
        "held_out_layers": [entry.layers[index] for index in task.held_out_layers()],
        "components": task.components,
        "chance": task.chance,
        **task.scores(),
        "control": task.scores("control"),
    }
    for name in task.with_role("example"):
        numbers[name] = {"words": task.words(name), **task.scores(name), "control": task.scores(task.control_of(name))}
    return numbers


def recording_warnings(task: "Measurements") -> Iterator[str]:
    entry = task.entry
    yield from entry.skipped
    if entry.emissions:
        yield (
            "a word is not its node here. Accuracy counts the words of the true node's neighbours. Shapes are made of "
            "each node's mean activation over the places where it was the true node, so a dot stands for a node."
        )
    for reason in dict.fromkeys(why for why in task.left_out.values() if why is not True):
        names = ", ".join(name for name, why in task.left_out.items() if why == reason)
        yield f"{reason}. These studies are left out: {names}."
    if entry.split_words:
        yield (
            f"these words take several tokens: {listed(map(repr, entry.split_words))}. "
            "Activations are read at a word's last token, and its probability at the first that tells it apart. "
            "So words that end alike may lie close for that reason alone."
        )
    if task.untaught_edges:
        yield f"{task.untaught_edges}."
    yield from _missing_words(task)
    yield from _lost_evidence(task)
    yield from _dropped_activations(task) if entry.drops_outsized else _kept_outsized(task)


def _dropped_activations(task: "Measurements") -> Iterator[str]:
    """In full for the first condition that lost any, which is the task if it did. The others' are only counted."""
    by_condition = {name: _dropped_by_word(task, name) for name in task.conditions}
    losses = {name: dropped.total() for name, (dropped, _) in by_condition.items() if dropped.total()}
    if not losses:
        return
    first = next(iter(losses))
    dropped, kept = by_condition[first]
    words = list(kept)
    notice = dropped_notice(np.array([dropped[word] for word in words]), np.array(list(kept.values())), words)
    where = "the last window" if first == "task" else f"the last window of condition {first!r}"
    elsewhere = sum(losses.values()) - losses[first]
    yield f"in {where}, {notice}" + (f" The other conditions lost {elsewhere:,}." if elsewhere else "")


def _dropped_by_word(task: "Measurements", name: str) -> tuple[Counter[str], Counter[str]]:
    """How many of each word's activations in the last window were dropped, and how many kept."""
    condition = task.conditions[name]
    dropped, kept = Counter[str](), Counter[str]()
    for index, key in enumerate(condition.units):
        # Each draw puts other words on the nodes.
        words = condition.draws[index % len(condition.draws)]
        unit = task.folder.read(key, "dropped", "counts")
        for word, lost, left in zip(
            words, unit["dropped"][-1].sum(axis=0), unit["counts"][-1].sum(axis=0), strict=True
        ):
            dropped[word] += int(lost)
            kept[word] += int(left)
    return dropped, kept


def _kept_outsized(task: "Measurements") -> Iterator[str]:
    """An older folder counted its outsized activations, and left them in its sums."""
    units = [task.folder.read(key, "outsized", "counts") for key in task.conditions["task"].units]
    outsized, counts = (np.sum([unit[name][-1] for unit in units], axis=0) for name in ("outsized", "counts"))
    if np.any(outsized):
        worst = int(np.argmax(outsized))
        yield (
            f"{outsized[worst]:,} of the last window's {np.sum(counts):,} activations at layer "
            f"{task.entry.layers[worst]} have over 5 times the median norm, and may dominate PC1 "
            f"({outsized[task.layer_index]:,} at the task's layer). Fits at such layers may be too low. "
            "Repeat the run to leave them out."
        )


def _lost_evidence(task: "Measurements") -> Iterator[str]:
    pool, n_prompts = task.pool(), len(task.conditions["task"].units)
    if copies := n_prompts - sum(map(len, pool.prompts)):
        yield (
            f"{copies} of the {n_prompts} prompts repeat an earlier one word for word. A copy is no new evidence, so "
            f"they are left out, which leaves {pool.n_samples} sample{'s' * (pool.n_samples > 1)}."
        )
    shares = task.shares(task.judged)
    if (kept := shares.kept.mean()) < _LEAST_KEPT:
        yield (
            f"only {kept:.0%} of the nodes are in both halves of the window, so the gain is noisy and rests on part "
            f"of the graph: {task._more_words}."
        )
    if cause := lost_samples(shares, task.graph, task._more_words)[0]:
        yield f"{cause}."


def _missing_words(task: "Measurements") -> Iterator[str]:
    for name, condition in task.conditions.items():
        pool, windows = task.pool(name), condition.windows
        counts = np.array([task.folder.read(key, "counts")["counts"] for key in condition.units])
        by_sample = np.stack([counts[sample].sum(axis=0) for sample in pool.prompts])
        is_in_all_halves = by_sample.reshape(pool.n_samples, len(windows), -1, task.graph.n_nodes).min(axis=2) > 0
        for place in range(1, len(windows)) if name == "task" else [-1]:
            if missing := int((~is_in_all_halves[:, place].any(axis=0)).sum()):
                yield (
                    f"{missing} of {task.graph.n_nodes} words are never in both halves of words "
                    f"{windows[place][0] + 1}–{windows[place][1]} of condition {name!r}, so fits leave them out and "
                    f"other scores have a gap: {task._more_words}."
                )
