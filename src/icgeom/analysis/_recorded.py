"""The part of `Measurements` that knows what was recorded, and what the model predicted."""

import json
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from icgeom import graphs
from icgeom._engine.store import ConditionEntry, RunFolder, TaskEntry
from icgeom._engine.tasks import Role, overrides
from icgeom._errors import InputError, did_you_mean
from icgeom.analysis._behaviour import Behaviour, Curves, late, load_behaviour, log_binned
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, known_band, mean
from icgeom.analysis._families import family_of
from icgeom.analysis._measures import (
    AT_ONCE,
)
from icgeom.analysis._pooling import CROSSED, Pool, Totals, Window, distinct_prompts, load_pool
from icgeom.analysis._prompts import RecordedPrompt
from icgeom.graphs import Graph

Result = TypeVar("Result")


class _Recorded:
    def __init__(self, name: str, entry: TaskEntry, folder: RunFolder, model: Any) -> None:
        self.name, self.entry, self.folder, self._model = name, entry, folder, model
        self.graph, self.components = entry.graph, entry.components
        self.conditions, self.notes = entry.conditions, entry.notes
        self._known: dict[tuple, Any] = {}

    def once(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """`function(self, *arguments)`, worked out on the first call and kept for a study's other methods."""
        if (key := (function, *arguments)) not in self._known:
            self._known[key] = function(self, *arguments)
        return self._known[key]

    def _recorded(self, condition: str) -> ConditionEntry:
        if condition not in self.conditions:
            raise InputError(f"{self.name} has no condition {condition!r}. {did_you_mean(condition, self.conditions)}")
        return self.conditions[condition]

    def with_role(self, *roles: Role) -> list[str]:
        """The names of the conditions that have one of `roles`."""
        return [name for name, each in self.conditions.items() if each.role in roles]

    def control_of(self, condition: str) -> str:
        """The name of the condition's own shuffled control, or else of the task's."""
        return next((name for name, each in self.conditions.items() if each.controls == condition), "control")

    def _paired(self, condition: str, against: str | None) -> str:
        other = against or self.control_of(condition)
        if self.pool(condition).n_samples != self.pool(other).n_samples:
            raise InputError(f"{condition!r} and {other!r} have different numbers of samples, so they do not pair.")
        return other

    def pool(self, condition: str = "task") -> Pool:
        """The condition's samples: `n_samples`, `over_draws`, and their stored sums, read on demand."""
        return self.once(_Recorded._pool, condition)

    def _pool(self, condition: str) -> Pool:
        own = self._recorded(condition)
        # A control has the samples of what it controls, and a variant those of the task.
        original = self.conditions[own.controls] if own.controls else own
        task = [self.conditions["task"]] if original.role in ("variant", "order") else []
        return load_pool(self.folder, own, distinct_prompts(original, *task), self.entry.halves)

    def prompts(self, condition: str = "task") -> Iterator[RecordedPrompt]:
        """The condition's prompts in turn. `by_sample` turns a value for each into a value for each sample."""
        own = self._recorded(condition)
        return (RecordedPrompt(self.folder, own, key) for key in own.units)

    @property
    def _more_words(self) -> str:
        """How the user can get steadier means."""
        if self.conditions["task"].windows[-1][0] > 0:
            return "widen `window`"
        return "the window is the whole prompt, so raise `length`, or give each of several `draws` more `prompts`"

    def _own_window(self, condition: str, window: Window) -> Window:
        """A condition that lacks one of the task's windows, as a control of format 1 does, gives its last."""
        if window in (-1, CROSSED):
            return window
        own, wanted = self._recorded(condition).windows, self.conditions["task"].windows[int(window)]
        return own.index(wanted) if wanted in own[:-1] else -1

    def _totals(self, condition: str, sample: int, window: Window, layers: slice) -> Totals:
        return self.pool(condition)._turned(sample, self._own_window(condition, window), layers)

    @property
    def _layer_batches(self) -> list[slice]:
        n_nodes = self.graph.n_nodes
        step = max(1, AT_ONCE // (n_nodes * max(n_nodes, 2 * self._model.d_model)))
        return [slice(start, start + step) for start in range(0, len(self.entry.layers), step)]

    def behaviour(self, condition: str = "task") -> Behaviour:
        """The condition's nodes [prompt, word], and the model's accuracy [prompt, scored word]."""
        return self.once(_Recorded._behaviour, condition)

    def _behaviour(self, condition: str) -> Behaviour:
        return load_behaviour(self.folder, self.entry, self._recorded(condition))

    def taught(self, condition: str) -> Graph:
        """The graph that the condition teaches."""
        return self._recorded(condition).graph.built

    def words(self, condition: str = "task") -> list[str]:
        """The condition's words, or the nodes' numbers where each draw has other words."""
        draws = self.conditions[condition].draws
        return draws[0] if len(draws) == 1 else [str(node + 1) for node in range(self.graph.n_nodes)]

    @cached_property
    def family(self) -> str | None:
        """The built-in kind of graph, such as "grid", that has this one's structure."""
        return family_of(self.graph)

    @property
    def protocol(self) -> str:
        """How the task was taught and averaged, for a caption."""
        entry, sampling = self.entry, self.entry.sampling
        start, end = self.conditions["task"].windows[-1]
        if entry.in_pairs:
            between = {"": "with no separator", "\n": "one pair a line"}.get(entry.separator)
            averaged = "both words" if entry.average == "both" else f"{entry.average} words"
            sampling += f", {between or f'separated by {entry.separator!r}'}, {averaged} averaged"
        unusual = entry.model_dump(include={"template", "between", "chat", "site"}, exclude_defaults=True)
        sampling += "".join(f", {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in unusual.items())
        return f"{self.graph.name}, {sampling}, words {start + 1:,}–{end:,}"

    def curve(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "3 bin"]]:
        """Context lengths, and the mean of `curves` [prompt, scored word] there, with its interval's two ends."""
        lengths, binned = self.binned(curves)
        return lengths, known_band(binned).clip(*UNIT_RANGE)

    @cached_property
    def prior(self) -> Graph | None:
        """The ring of the words' own order, if they have one."""
        return graphs.ring(self.graph.n_nodes, order=self.entry.prior) if self.entry.prior else None

    @property
    def overrides_prior(self) -> bool:
        """Whether the words have an order of their own, and the graph is another."""
        return overrides(self.graph, self.entry.prior)

    @property
    def chance(self) -> float:
        """The accuracy of a model that gives all words the same probability."""
        by_prompt = [nodes[places] for nodes, places in self.behaviour().prompts()]
        read = np.concatenate([by_prompt[prompt] for sample in self.pool().prompts for prompt in sample])
        return self.entry.chance or float(
            np.count_nonzero(self.graph.weights, axis=1)[read].mean() / self.graph.n_nodes
        )

    def accuracies(self, condition: str = "task") -> Float[np.ndarray, " sample"]:
        """Each sample's accuracy over the last fifth of the prompt."""
        return self.by_sample(late(self.behaviour(condition).accuracy), condition)

    def by_sample(
        self, by_prompt: Float[np.ndarray, "prompt ..."], condition: str = "task"
    ) -> Float[np.ndarray, "sample ..."]:
        """Prompts that share one of several draws are not independent, so they are averaged. Copies are left out."""
        return np.stack([np.take(by_prompt, sample, axis=0).mean(axis=0) for sample in self.pool(condition).prompts])

    def binned(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "sample bin"]]:
        """Context lengths, and each sample's mean of `curves` [prompt, scored word] there."""
        return log_binned(self.behaviour().places, self.by_sample(curves))

    def accuracy(self, condition: str = "task") -> Estimate:
        """The probability of a valid next word, over the last fifth of the prompt."""
        return mean(self.accuracies(condition), UNIT_RANGE)

    @property
    def judged(self) -> str:
        """The condition on which structure is judged: against a prior, the one with a fresh order in each prompt."""
        return next(iter(self.with_role("placements")), "task")
