"""Head scores, and what ablating the top heads does to accuracy and geometry."""

from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom._analysis.task import TaskResult
from icgeom._store import MechanismEntry, RunFolder

HEAD_KINDS = ("previous", "induction")


def head_scores(folder: RunFolder, mechanism: MechanismEntry) -> Float[np.ndarray, "kind layer head"]:
    return np.mean([folder.read(key)["scores"] for key in mechanism.score_units], axis=0)


def top_heads(scores: Float[np.ndarray, "layer head"], count: int) -> list[tuple[int, ...]]:
    best = np.argsort(-scores, axis=None, kind="stable")[:count]
    return [divmod(int(place), scores.shape[1]) for place in best]


def mechanism_summary(task: TaskResult, mechanism: MechanismEntry) -> dict[str, Any]:
    heads = {
        kind: [
            {"layer": head[0], "head": head[1], "score": float(scores[head])}
            for head in top_heads(scores, max(mechanism.counts))
        ]
        for kind, scores in zip(HEAD_KINDS, head_scores(task.folder, mechanism), strict=True)
    }
    ablations = {}
    for name in (f"{kind}-{count}" for count in mechanism.counts for kind in (*HEAD_KINDS, "random")):
        accuracy, fit = task.accuracy(name), task.fit(name)
        ablations[name] = {
            "accuracy": accuracy.value,
            "accuracy_interval": accuracy.interval,
            "procrustes_fit": fit.value,
            "procrustes_fit_interval": fit.interval,
        }
    return {"heads": heads, "ablations": ablations}
