"""How much more a hidden neighbour gets than its matches, from the model and from diffusion."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import least_squares
from scipy.sparse import csr_array

from icgeom.analysis import Measurements
from icgeom.studies.variations.unseen._hiding import matches, without

Table = Float[np.ndarray, "node next"]

_STEPS = 8


class LogChances(NamedTuple):
    """Mean log probabilities after a word with a hidden edge, for each sample that read such a word."""

    seen: Float[np.ndarray, " sample"]
    hidden: Float[np.ndarray, " sample"]
    matched: Float[np.ndarray, " sample"]
    # The advantage that the fitted diffusion gives.
    diffusion: Float[np.ndarray, " sample"]

    @property
    def advantage(self) -> Float[np.ndarray, " sample"]:
        return self.hidden - self.matched


def _log_table(read: Int[np.ndarray, " word"], probabilities: Float[np.ndarray, "word next"]) -> Table:
    """The mean prediction after each node. NaN for one that was not read."""
    sums = np.zeros((probabilities.shape[1],) * 2)
    np.add.at(sums, read, np.maximum(probabilities, np.finfo(np.float32).tiny))
    counts = np.bincount(read, minlength=len(sums))
    return np.log(sums / np.where(counts, counts, np.nan)[:, None])


def beside_diffusion(pairs: Table, log_table: Table, fitted: Bool[np.ndarray, "node next"]) -> list[Table]:
    """The model's log table and the rival's, each less how much it likes a word wherever it is `fitted`.

    The rival blends a constant with 1 to 8 steps over the seen `pairs`, forwards or either way.
    """
    parts = [np.full(pairs.shape, 1 / len(pairs))]
    for counts in (pairs, pairs + pairs.T):
        step = power = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        parts += [step, *(power := power @ step for _ in range(_STEPS - 1))]
    stacked, words = np.stack(parts, axis=-1), np.nonzero(fitted)[1]
    known, target = stacked[fitted], log_table[fitted]
    by_word = csr_array((1 / np.bincount(words)[words], (words, np.arange(len(words)))), (len(pairs), len(words)))

    def beyond_words(values: np.ndarray) -> np.ndarray:
        return values - (by_word @ values)[words]

    found = least_squares(
        lambda weights: beyond_words(np.log(known @ weights) - target),
        np.ones(len(parts)),
        lambda weights: beyond_words(known / (known @ weights)[:, None]),
        bounds=(1e-9, np.inf),
    )
    # A number of steps that reaches none of the fitted pairs says nothing of them.
    rival = np.log(stacked @ (found.x * known.any(axis=0)))
    return [table - by_word @ (table[fitted] - table[fitted].mean()) for table in (log_table, rival)]


def log_chances(task: Measurements, condition: str) -> LogChances:
    """Over the second half of each prompt. A sample that read no word with a matched hidden edge is NaN."""
    graph, by_prompt = task.graph, []
    for hidden, prompt in zip(task.notes["hidden_edges"], task.prompts(condition), strict=True):
        nodes, places = prompt.nodes, prompt.scored
        late, followed = slice(len(places) // 2, None), places[places + 1 < len(nodes)]
        table, pairs = _log_table(nodes[places[late]], prompt.probabilities[late]), np.zeros_like(graph.weights)
        np.add.at(pairs, (nodes[followed], nodes[followed + 1]), 1)
        unrelated = (graph.hop_distances > 1) & np.isfinite(table)
        steps = [step for step in matches(graph, hidden) if np.isfinite(table[step[:2]])]
        if not steps:
            by_prompt.append(np.full(4, np.nan))
            continue
        table, rival = beside_diffusion(pairs, table, unrelated)
        is_seen = without(graph, hidden).weights > 0
        rows = [
            (table[a, is_seen[a]].mean(), table[a, b], table[a, alike].mean(), rival[a, b] - rival[a, alike].mean())
            for a, b, alike in steps
        ]
        by_prompt.append(np.mean(rows, axis=0))
    return LogChances(*task[condition].pool.by_sample(np.array(by_prompt)).T)
