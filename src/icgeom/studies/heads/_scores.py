"""Which heads attend to the previous token, and which do induction."""

import numpy as np
from jaxtyping import Float

from icgeom.analysis import Measurements

HEAD_KINDS = ("previous", "induction")


def head_scores(task: Measurements) -> Float[np.ndarray, "kind layer head"]:
    return np.mean(
        [task.folder.read(key, "scores")["scores"] for key in task.notes["mechanism"]["score_units"]], axis=0
    )


def top_heads(scores: Float[np.ndarray, "layer head"], count: int) -> list[tuple[int, ...]]:
    best = np.argsort(-scores, axis=None, kind="stable")[:count]
    return [divmod(int(place), scores.shape[1]) for place in best]
