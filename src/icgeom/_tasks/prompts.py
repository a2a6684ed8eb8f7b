"""A task resolved for one model, its conditions, and their prompts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from icgeom._config import TaskOptions
from icgeom._tasks.samplers import averaged_words, generator, sample_nodes, transitions
from icgeom._tasks.vocabulary import Vocabulary
from icgeom.graphs import Graph

Window = tuple[int, int]


@dataclass(frozen=True)
class Prompt:
    words: tuple[str, ...]
    nodes: Int[np.ndarray, " word"]
    ids: Int[np.ndarray, " token"]
    starts: Int[np.ndarray, " word"]
    positions: Int[np.ndarray, " word"]
    labels: Int[np.ndarray, " word"]
    word_ids: tuple[tuple[int, ...], ...]

    @property
    def first_tokens(self) -> list[int]:
        return [ids[0] for ids in self.word_ids]


@dataclass(frozen=True)
class Condition:
    """One way of making a task's prompts. With `words` set, every prompt uses that one draw."""

    graph: Graph
    sampler: str
    prompts: int
    windows: tuple[Window, ...]
    words: tuple[str, ...] | None
    shuffled: bool = False

    @cached_property
    def moves(self) -> Float[np.ndarray, "node node"]:
        return transitions(self.graph, self.sampler)


def draw_words(pool: list[str], usable: set[str], n_nodes: int, seed: int, draw: int) -> tuple[str, ...]:
    # Shuffling before filtering gives models with different tokenizers nearly the same words.
    order = generator(seed, "words", n_nodes, draw).permutation(len(pool))
    return tuple(pool[index] for index in order if pool[index] in usable)[:n_nodes]


@dataclass(frozen=True)
class Task:
    name: str
    options: TaskOptions
    seed: int
    vocabulary: Vocabulary
    graph: Graph
    pool: list[str]
    usable: set[str]
    prior: tuple[int, ...] | None
    components: tuple[int, ...]
    layers: tuple[int, ...]
    length: int
    contexts: tuple[int, ...]
    conditions: dict[str, Condition]
    irregular: tuple[str, ...]

    @property
    def separator(self) -> str:
        return self.options.separator if self.options.sampler == "pairs" else ""

    @property
    def ignored(self) -> list[str]:
        """A sentence for each option that was given and has no effect."""
        given, sampler = self.options.model_fields_set, self.options.sampler
        needs = dict.fromkeys(("separator", "average") if sampler != "pairs" else (), '`sampler = "pairs"`')
        if "example" not in self.conditions:
            needs["example_prompts"] = "an `example`"
        sentences = [f"`{key}` has no effect without {need}." for key, need in needs.items() if key in given]
        if self.separator and not self.vocabulary.continuation(self.separator):
            sentences.append(f"the tokenizer drops the separator {self.separator!r}, so the pairs run together.")
        return sentences

    @property
    def patched_conditions(self) -> list[str]:
        """Patching needs directions in the residual stream, which only a single draw has."""
        if self.options.causal is None:
            return []
        repeats = [name for name in self.irregular if name != "task"][:1]
        return ["example" if "example" in self.conditions else "task", *repeats]

    def patched_prompts(self, name: str) -> int:
        causal = self.options.causal
        return min(causal.prompts, self.conditions[name].prompts) if causal else 0

    def ablated_prompts(self, name: str) -> int:
        """The repeat on an irregular order is patched but not ablated."""
        causal = self.options.causal
        if causal is None or name != self.patched_conditions[0]:
            return 0
        return min(causal.ablation_prompts, self.patched_prompts(name))

    def draw(self, condition: Condition, index: int) -> int:
        return 0 if condition.words else index % (self.options.draws or condition.prompts)

    def words(self, condition: Condition, index: int) -> tuple[str, ...]:
        return condition.words or draw_words(
            self.pool, self.usable, self.graph.n_nodes, self.seed, self.draw(condition, index)
        )

    def prompt(self, condition: Condition, index: int) -> Prompt:
        words = self.words(condition, index)
        purpose = (condition.graph.edges.tolist(), condition.sampler, bool(condition.words), index)
        pairs = condition.sampler == "pairs"
        nodes = sample_nodes(condition.moves, pairs, self.length, generator(self.seed, "nodes", *purpose))
        if condition.shuffled:
            nodes = generator(self.seed, "shuffle", *purpose).permutation(nodes)

        word_ids = tuple(self.vocabulary.word(word) for word in words)
        separator = self.vocabulary.continuation(self.separator)
        ids, starts, positions = list(self.vocabulary.start), [], []
        for place, node in enumerate(nodes):
            if place and place % 2 == 0:
                ids += separator
            starts.append(len(ids))
            ids += word_ids[node]
            positions.append(len(ids) - 1)
        labels = np.where(averaged_words(condition.sampler, self.options.average, self.length), nodes, -1)
        return Prompt(words, nodes, np.array(ids), np.array(starts), np.array(positions), labels, word_ids)

    def text(self, prompt: Prompt) -> str:
        words = [" " + prompt.words[node] for node in prompt.nodes]
        separator = self.separator if self.vocabulary.continuation(self.separator) else ""
        return separator.join("".join(words[place : place + 2]) for place in range(0, len(words), 2))
