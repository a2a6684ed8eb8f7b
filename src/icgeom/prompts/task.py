"""A task resolved for one model, its conditions, and their prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import Int

from icgeom.config import TaskOptions, sampler_name
from icgeom.graphs import Graph, ring
from icgeom.prompts.emissions import Emissions
from icgeom.prompts.formats import Format
from icgeom.prompts.placing import on_the_words
from icgeom.prompts.sampling import averaged_words, drawn_nodes
from icgeom.prompts.vocabulary import Vocabulary
from icgeom.samplers import Sampler, generator

if TYPE_CHECKING:
    from icgeom.model import ModelInfo

Window = tuple[int, int]
Role = Literal["task", "example", "order", "variant", "placements", "control"]

_WORDS_BETWEEN_CUTS = 100
_MOST_CROSSED_PAIRS = 400
_LEAST_FIRST_WORDS = 4


@dataclass(frozen=True)
class Prompt:
    words: tuple[str, ...]
    nodes: Int[np.ndarray, " word"]
    emitted: Int[np.ndarray, " word"]
    ids: Int[np.ndarray, " token"]
    starts: Int[np.ndarray, " word"]
    positions: Int[np.ndarray, " word"]
    predictions: Int[np.ndarray, " word"]
    labels: Int[np.ndarray, " word"]
    word_ids: tuple[tuple[int, ...], ...]

    def window(self, start: int, end: int) -> Window:
        """A window that lies past the end of a short prompt moves back to it."""
        excess = max(0, end - len(self.nodes))
        return max(0, start - excess), end - excess


@dataclass(frozen=True)
class Condition:
    """One way of making a task's prompts. `Task.variant` makes one, and `dataclasses.replace` changes it.

    Attributes:
        graph: The graph that the prompts teach.
        sampler: Draws each prompt's nodes.
        prompts: How many prompts there are.
        windows: The (start, end) ranges of words that are averaged.
        words: The one draw that every prompt uses, or None for the task's draws in turn.
        role: `"task"`, `"example"` (the task on one draw), `"order"` (another graph on the same words),
            `"placements"` (the task with `places`), `"variant"` (any other change) or `"control"`, which is shuffled.
        controls: For a control, the name of the condition whose prompts it shuffles.
        label: What figures call it, where its name will not do.
        edits: From a prompt's index to the `icgeom.causal` edits that it is read under.
        places: Whether each prompt places its words afresh, at random.
        crossed: Whether every word is also read after every other, at two cuts near the prompt's end.
    """

    graph: Graph
    sampler: Sampler
    prompts: int
    windows: tuple[Window, ...]
    words: tuple[str, ...] | None
    role: Role = "task"
    controls: str | None = None
    label: str = ""
    edits: Callable[[int], tuple] = lambda _: ()
    places: bool = False
    crossed: bool = False

    def control(self, name: str) -> "Condition":
        """The shuffled control of this condition, which is called `name`."""
        return replace(self, windows=self.windows[-1:], role="control", controls=name)


def overrides(graph: Graph, prior: Sequence[int] | None) -> bool:
    return prior is not None and not np.array_equal(graph.adjacency, ring(len(prior), order=prior).adjacency)


def draw_words(pool: list[str], usable: set[str], n_nodes: int, seed: int, draw: int) -> tuple[str, ...]:
    # Shuffling before filtering gives models with different tokenizers nearly the same words.
    order = generator(seed, "words", n_nodes, draw).permutation(len(pool))
    return tuple(pool[index] for index in order if pool[index] in usable)[:n_nodes]


@dataclass(frozen=True)
class Task:
    """A task as it is about to be recorded, with every default filled in. A study's `conditions` gets one.

    Attributes:
        name: Its name in the config.
        options: Its config table, with the studies' options.
        model: The model's description, with its tokenizer, `n_layers`, `n_heads` and `d_model`.
        seed: The run's seed, for `icgeom.samplers.generator`.
        vocabulary: Its `word(word)` and `sentence(text)` give token ids.
        layers: The recorded layers.
        graph: The graph that it teaches.
        emissions: Each node's chance of each word, [node, word]. None for one word to a node.
        prior: The nodes in the words' own cyclic order, if they have one.
        length: Words per prompt. The user's own sequences may be shorter.
        conditions: Those that it has so far, by name. `"task"` and `"control"` are always there.
    """

    name: str
    options: TaskOptions
    model: "ModelInfo"
    seed: int
    vocabulary: Vocabulary
    format: Format
    graph: Graph
    pool: list[str]
    usable: set[str]
    prior: tuple[int, ...] | None
    components: tuple[int, ...]
    layers: tuple[int, ...]
    length: int
    contexts: tuple[int, ...]
    conditions: dict[str, Condition]
    # The dull models share each prompt's request, which takes longer to build than they take to read it.
    _readings: dict[Any, Any] | None = field(default=None, repr=False)
    _outside_authors: dict[str, object] = field(default_factory=dict, repr=False)
    emissions: Emissions | None = field(default=None, kw_only=True)

    def variant(self, name: str, *, controlled: bool = True, **changes: Any) -> dict[str, Condition]:
        """The task with something changed, for a study's `conditions` to return.

        Args:
            name: The new condition's name.
            controlled: Whether to add its shuffled control, as `<name>-control`.
            **changes: Fields of `Condition`, such as `sampler` or `graph`. A graph whose nodes are named after the
                words is placed on them by name.

        Returns:
            Conditions by name. They have the task's word draws, so their samples pair with the task's.
        """
        main = self.conditions["task"]
        made = replace(main, **{"windows": main.windows[-1:], "role": "variant", "crossed": False, **changes})
        if "graph" in changes:
            made = replace(made, graph=on_the_words(made.graph, made.words))
        return {name: made, f"{name}-control": made.control(name)} if controlled else {name: made}

    @property
    def overrides_prior(self) -> bool:
        """Whether the words have an order of their own, and the graph is another."""
        return overrides(self.graph, self.prior)

    @property
    def n_words(self) -> int:
        """How many different words a prompt may hold."""
        return self.graph.n_nodes if self.emissions is None else self.emissions.shape[1]

    @property
    def start_token(self) -> str:
        """The text of the token that each prompt starts with, or "" if there is none."""
        return self.format.start_token

    @property
    def separator(self) -> str:
        return self.options.separator if self.options.in_pairs else ""

    @property
    def average(self) -> str:
        return self.options.average if self.options.in_pairs else "both"

    @property
    def ignored(self) -> list[str]:
        """A sentence for each option that was given and has no effect."""
        given = self.options.model_fields_set
        needs = dict.fromkeys(() if self.options.in_pairs else ("separator", "average"), '`sampler = "pairs"`')
        if "example" not in self.conditions:
            needs["example_prompts"] = "an `example`"
        sentences = [f"`{key}` has no effect without {need}." for key, need in needs.items() if key in given]
        if (self.options.draws or 0) > (prompts := self.conditions["task"].prompts):
            sentences.append(f"`draws` is {self.options.draws}, but {prompts} prompts use only {prompts} of them.")
        if self.separator == " ":
            sentences.append("each word brings its own space, so with the separator ' ' the pairs run together.")
        elif self.separator and not self.format.separator.ids:
            sentences.append(f"the tokenizer drops the separator {self.separator!r}, so the pairs run together.")
        if self.options.between == " ":
            sentences.append("each word brings its own space, so `between` has no effect.")
        elif self.options.between and not self.format.between.ids:
            sentences.append(f"the tokenizer drops {self.options.between!r}, so `between` has no effect.")
        if after := self.options.template.partition("{words}")[2].strip():
            sentences.append(f"{after!r} follows the words in `template`, where it can affect nothing. It is left out.")
        return sentences

    def draw(self, condition: Condition, index: int) -> int:
        """Which draw of words prompt `index` of `condition` uses."""
        if condition.places:
            return index
        return 0 if condition.words else index % (self.options.draws or condition.prompts)

    def words(self, condition: Condition, index: int) -> tuple[str, ...]:
        """Each node's word in prompt `index` of `condition`. With `emissions`, each of their columns' word."""
        draw = self.draw(condition, index)
        words = condition.words or draw_words(self.pool, self.usable, self.n_words, self.seed, draw)
        if condition.places:
            return tuple(words[word] for word in generator(self.seed, "places", draw).permutation(self.n_words))
        return words

    def sample(self, condition: Condition, index: int, length: int, *purpose: object) -> Int[np.ndarray, "2 word"]:
        """`length` nodes, drawn for this `purpose` as in prompt `index` of `condition`, and their words' indices."""
        nodes = drawn_nodes(condition.sampler, index, condition.graph, length, generator(self.seed, "nodes", *purpose))
        if self.emissions is None:
            return np.stack([nodes, nodes])
        return np.stack([nodes, generator(self.seed, "emit", *purpose).multinomial(1, self.emissions[nodes]).argmax(1)])

    def prompt(self, condition: Condition, index: int) -> Prompt:
        """Prompt `index` of `condition`: the task's `words` and their `word_ids`; at each place the node (`nodes`), the
        index of its word (`emitted`), and the token at which that begins (`starts`) and ends (`positions`); and all
        token `ids`."""
        words, graph, sampler = self.words(condition, index), condition.graph, sampler_name(condition.sampler)
        purpose = (graph.edges.tolist(), sampler, bool(condition.words), index, *["placed"] * condition.places)
        nodes, emitted = drawn = self.sample(condition, index, self.length, *purpose)
        if condition.role == "control":
            nodes, emitted = generator(self.seed, "shuffle", *purpose).permutation(drawn, axis=1)

        word_ids = tuple(self.vocabulary.word(word) for word in words)
        ids, starts, positions = list(self.format.opening.ids), [], []
        joints = [self.joint(2), self.joint(1)]
        for place, word in enumerate(emitted):
            ids += joints[place % 2] if place else ()
            starts.append(len(ids))
            ids += word_ids[word]
            positions.append(len(ids) - 1)
        predictions = np.minimum(np.add(positions, len(self.format.between.ids)), len(ids) - 1)
        labels = np.where(averaged_words(self.average, len(nodes)), nodes, -1)
        tokens = np.array(ids), np.array(starts), np.array(positions)
        return Prompt(words, nodes, emitted, *tokens, predictions, labels, word_ids)

    def joint(self, place: int) -> tuple[int, ...]:
        """The token ids between the word at `place` and the one before it: `between`, and a pair's separator."""
        return self.format.joint(place).ids

    def continuation(self, prompt: Prompt, place: int, nodes: Sequence[int]) -> tuple[int, ...]:
        """The token ids of `nodes`, read as the words from `place` on. With `emissions`, give words for nodes.

        In `prompt`, they follow `prompt.ids[: prompt.starts[place]]`, and end on the last word's last token.
        """
        ids = prompt.word_ids[nodes[0]]
        for later, node in enumerate(nodes[1:], place + 1):
            ids += self.joint(later) + prompt.word_ids[node]
        return ids

    def first_words(self, *purpose: object) -> list[int]:
        """The words after which every word is read for context alone. Of a large graph, a sample for this `purpose`."""
        order = generator(self.seed, "first words", *purpose).permutation(self.n_words)
        return sorted(order[: max(_LEAST_FIRST_WORDS, _MOST_CROSSED_PAIRS // self.n_words)].tolist())

    def cut_places(self, prompt: Prompt) -> tuple[int, int]:
        """Two late words of `prompt`, from which on two words of any kind fit. In pairs, the second opens a pair."""
        longest = int(np.argmax([len(ids) for ids in prompt.word_ids]))
        room = self.model.context - self.vocabulary.lookahead(prompt.words) - len(self.format.between.ids)
        places = range(len(prompt.nodes) - 1)[1 :: 1 + self.options.in_pairs]
        fitting = (
            at for at in places[::-1] if prompt.starts[at] + len(self.continuation(prompt, at, [longest] * 2)) <= room
        )
        last = next(fitting, 1)
        return last - 2 * (min(_WORDS_BETWEEN_CUTS, last // 2) // 2), last

    def text(self, prompt: Prompt) -> str:
        """The `prompt` as the model reads it."""
        joints = [self.format.joint(2).text, self.format.joint(1).text]
        words = (f"{joints[at % 2] if at else ''} {prompt.words[word]}" for at, word in enumerate(prompt.emitted))
        return self.format.opening.text + "".join(words)
