"""What the summary says of every task, whichever studies there are."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from icgeom.analysis._estimates import Estimate
from icgeom.analysis._measurements import EARLIEST, Measurements


def with_intervals(entries: dict[str, Any]) -> dict[str, Any]:
    """Each `Estimate` under `x` becomes `x` and `x_interval`."""
    written: dict[str, Any] = {}
    for name, value in entries.items():
        if isinstance(value, Estimate):
            written |= {name: value.value, f"{name}_interval": value.interval}
        else:
            written[name] = with_intervals(value) if isinstance(value, dict) else value
    return written


def task_numbers(task: Measurements) -> dict[str, Any]:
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


def recording_warnings(task: Measurements) -> Iterator[str]:
    entry = task.entry
    yield from entry.skipped
    if entry.split_words:
        yield (
            f"these words take several tokens: {', '.join(map(repr, entry.split_words))}. "
            "Activations are read at a word's last token, and its probability at the first that tells it apart."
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
