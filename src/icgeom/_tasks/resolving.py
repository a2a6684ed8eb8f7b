"""From a task's options to a `Task`: every default filled in, every mistake refused before a model runs."""

import math
import os
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from icgeom import graphs
from icgeom._config import TaskOptions
from icgeom._errors import InputError, did_you_mean
from icgeom._files import read_words
from icgeom._tasks.orders import irregular_rings, is_irregular
from icgeom._tasks.prompts import Condition, Task, Window, draw_words
from icgeom._tasks.samplers import transitions
from icgeom._tasks.vocabulary import Vocabulary
from icgeom._tasks.word_sets import CALENDARS, UNRELATED, known_cycle
from icgeom.graphs import Graph

DEFAULT_TOKENS = 1400


class ModelFacts(Protocol):
    @property
    def tokenizer(self) -> Any: ...
    @property
    def context(self) -> int: ...
    @property
    def n_layers(self) -> int: ...
    @property
    def n_heads(self) -> int: ...


def resolve_task(name: str, options: TaskOptions, seed: int, model: ModelFacts) -> Task:
    try:
        return _resolve(name, options, seed, model)
    except InputError as error:
        raise InputError(f"Task {name!r}: {error}") from None


def has_unrelated_words(options: TaskOptions) -> bool:
    return isinstance(options.words, str) and options.words in UNRELATED


def _resolve(name: str, options: TaskOptions, seed: int, model: ModelFacts) -> Task:
    vocabulary = Vocabulary(model.tokenizer)
    graph = _graph(options.graph)
    pool, usable = _pool(options, graph, vocabulary)
    first_draw = draw_words(pool, usable, graph.n_nodes, seed, 0)
    if (options.draws or (2 if has_unrelated_words(options) else 1)) > 1:
        words, example = None, _example(options, graph, first_draw, vocabulary)
    elif options.example is not None:
        raise InputError("`example` goes with several draws. With one draw, give those words as `words`.")
    else:
        words, example = first_draw if has_unrelated_words(options) else _in_node_order(pool, graph), None

    in_use = [words or sorted(usable), *([example] if example else [])]
    length = _length(options, in_use, vocabulary, model.context)
    window = _window(options, graph, length)
    contexts = _contexts(options, window, length)
    windows = [(max(0, end - window), end) for end in contexts]
    # As wide as the first window, so that early and late contexts are compared on equal counts.
    late_match = (length - min(window, contexts[0]), length)

    main = Condition(graph, options.sampler, options.prompts, (late_match, *windows), words)
    prior = _prior(options, words)
    conditions = _conditions(options, main, windows[-1], example)
    overrides_prior = prior is not None and not same_edges(graph, graphs.ring(len(prior), order=prior))
    irregular: tuple[str, ...] = ()
    if prior is not None:
        for label, order in _orders(options, graph, prior, overrides_prior, seed).items():
            conditions[label] = replace(main, graph=order, windows=(windows[-1],))
        irregular = tuple(
            label
            for label, condition in conditions.items()
            if not condition.shuffled and label != "balanced" and is_irregular(condition.graph, prior)
        )
    for condition in conditions.values():
        transitions(condition.graph, condition.sampler)

    task = Task(
        name=name,
        options=options,
        seed=seed,
        vocabulary=vocabulary,
        graph=graph,
        pool=pool,
        usable=usable,
        prior=prior,
        components=_components(options, graph, overrides_prior),
        layers=_layers(options.layers or range(model.n_layers), model.n_layers),
        length=length,
        contexts=contexts,
        conditions=conditions,
        irregular=irregular,
    )
    _check_interventions(task, model)
    return task


def same_edges(one: Graph, other: Graph) -> bool:
    return np.array_equal(one.adjacency, other.adjacency)


def _graph(source: str | Graph) -> Graph:
    graph = graphs.parse(source) if isinstance(source, str) else source
    if graph.n_nodes < 3 or len(graph.edges) == math.comb(graph.n_nodes, 2):
        raise InputError(f"In {graph.name} every node neighbours every other, so there is no shape to learn.")
    graph.hop_distances  # noqa: B018 (raises for a disconnected graph now, not after the recording)
    return graph


def _word_list(source: str | list[str]) -> list[str]:
    if isinstance(source, list):
        return [unicodedata.normalize("NFC", word).strip() for word in source]
    built_in = UNRELATED | CALENDARS
    if source in built_in:
        return built_in[source]
    if not os.path.exists(source) and not Path(source).suffix:
        raise InputError(f"{source!r} is neither a built-in word set nor a file. {did_you_mean(source, built_in)}")
    return read_words(Path(source))


def _pool(options: TaskOptions, graph: Graph, vocabulary: Vocabulary) -> tuple[list[str], set[str]]:
    if options.words == "labels":
        if graph.labels is None:
            raise InputError(f'`words = "labels"` needs an edge list with named nodes, and {graph.name} is none.')
        pool = list(graph.labels)
    else:
        pool = _word_list(options.words)
    single_draw = (options.draws or 1) == 1
    if has_unrelated_words(options):
        usable = [word for word in pool if vocabulary.is_single_token(word)]
    elif options.words in list(CALENDARS) and single_draw:
        usable = pool = pool[: graph.n_nodes]
    else:
        usable = pool
    if len(usable) < graph.n_nodes:
        raise InputError(
            f"{graph.name} has {graph.n_nodes} nodes, but there are only {len(usable)} usable words. "
            "Give more words or a smaller graph."
        )
    vocabulary.check(usable)
    if len(usable) > graph.n_nodes and single_draw and not has_unrelated_words(options):
        raise InputError(
            f"There are {len(usable)} words for the {graph.n_nodes} nodes of {graph.name}. "
            "Give one word per node, or set `draws` to 2 or more to draw from them."
        )
    return pool, set(usable)


def _in_node_order(words: list[str], graph: Graph) -> tuple[str, ...]:
    """An edge list that names the words has placed them already."""
    return tuple(graph.labels if graph.labels and set(graph.labels) == set(words) else words)


def _example(
    options: TaskOptions, graph: Graph, first_draw: tuple[str, ...], vocabulary: Vocabulary
) -> tuple[str, ...] | None:
    if options.example is None:
        return first_draw if options.causal else None
    words = _word_list(options.example)
    if len(words) != graph.n_nodes:
        raise InputError(f"`example` has {len(words)} words, but {graph.name} has {graph.n_nodes} nodes.")
    vocabulary.check(words)
    return _in_node_order(words, graph)


def _length(options: TaskOptions, word_lists: list[Any], vocabulary: Vocabulary, context: int) -> int:
    pairs = options.sampler == "pairs"
    separator = len(vocabulary.continuation(options.separator)) if pairs else 0
    costs = [np.array([len(vocabulary.word(word)) for word in words]) for words in word_lists]

    def tokens(length: int) -> float:
        # With words of unequal size, prompts vary: allow far more than chance will add.
        words = max(min(length * cost.max(), length * cost.mean() + 4 * np.ptp(cost) * length**0.5) for cost in costs)
        return len(vocabulary.start) + words + separator * (length // 2 - 1)

    def longest(budget: int) -> int:
        return next((n for n in range(budget, 0, -1) if not (pairs and n % 2) and tokens(n) <= budget), 0)

    if options.length is None:
        length = longest(min(DEFAULT_TOKENS, context))
        if length < 4:
            raise InputError("Fewer than four words fit in a prompt. Shorten the words or the separator.")
        return length
    if pairs and options.length % 2:
        raise InputError(f"`length` counts words, so with pairs it must be even, not {options.length}.")
    if options.length > context or tokens(options.length) > context:
        raise InputError(
            f"{options.length:,} words do not fit in the model's context of {context:,} tokens. "
            f"Set `length` to {longest(context):,} or less, or leave it unset."
        )
    return options.length


def _window(options: TaskOptions, graph: Graph, length: int) -> int:
    if options.window is None:
        return min(length, max(100 if options.sampler == "pairs" else 200, 12 * graph.n_nodes))
    if options.window > length:
        raise InputError(
            f"The window ({options.window:,} words) is longer than the prompt ({length:,}). "
            "Lower `window` or raise `length`."
        )
    return options.window


def _contexts(options: TaskOptions, window: int, length: int) -> tuple[int, ...]:
    if options.contexts is None:
        ends = np.geomspace(max(2, min(window, length // 7)), length, 5)[:-1]
        step = 10 if ends[0] >= 20 else 2
        return tuple(sorted({min(length, round(end / step) * step) for end in ends} | {length}))
    if max(options.contexts, default=0) > length:
        raise InputError(
            f"The context {max(options.contexts):,} lies past the prompt's {length:,} words. "
            "Remove it from `contexts` or raise `length`."
        )
    return tuple(sorted({*options.contexts, length}))


def _prior(options: TaskOptions, words: tuple[str, ...] | None) -> tuple[int, ...] | None:
    """The nodes in the words' own cyclic order."""
    if options.prior is None:
        cycle = known_cycle(list(words)) if words else None
    else:
        cycle = _word_list(options.prior)
    if not cycle:
        if options.other_orders or options.irregular_orders:
            raise InputError("Other orders need a prior: use one draw of weekdays or months, or set `prior`.")
        return None
    if words is None or sorted(cycle) != sorted(words):
        raise InputError("`prior` must list exactly the task's words, and the task must have one draw.")
    return tuple(words.index(word) for word in cycle)


def _conditions(
    options: TaskOptions, main: Condition, last: Window, example: tuple[str, ...] | None
) -> dict[str, Condition]:
    brief = replace(main, windows=(last,))
    conditions = {"task": main, "control": replace(brief, shuffled=True)}
    if example:
        count = options.example_prompts
        conditions["example"] = replace(main, words=example, prompts=count)
        conditions["example-control"] = replace(brief, words=example, prompts=count, shuffled=True)
    if options.equal_visits:
        if options.sampler != "walk":
            raise InputError('`equal_visits` compares two walks, so it needs `sampler = "walk"`.')
        conditions["balanced"] = replace(brief, sampler="balanced")
    return conditions


def _orders(
    options: TaskOptions, graph: Graph, prior: tuple[int, ...], overrides_prior: bool, seed: int
) -> dict[str, Graph]:
    orders = {f"order{number}": _graph(spec) for number, spec in enumerate(options.other_orders, 1)}
    for order in orders.values():
        if order.n_nodes != graph.n_nodes:
            raise InputError(f"The order {order.name} has {order.n_nodes} nodes, not {graph.n_nodes}.")
    count = 2 * overrides_prior if options.irregular_orders is None else options.irregular_orders
    rings = irregular_rings(prior, count, seed)
    if len(rings) < (options.irregular_orders or 0):
        raise InputError(f"Only {len(rings)} irregular rings of {len(prior)} words were found. Ask for fewer.")
    return orders | {f"irregular{number}": ring for number, ring in enumerate(rings, 1)}


def _components(options: TaskOptions, graph: Graph, overrides_prior: bool) -> tuple[int, ...]:
    rank, dimensions = graph.n_nodes - 1, max(2, graph.positions.shape[1])
    if options.components is None:
        first = 3 if overrides_prior and dimensions + 2 <= rank else 1
        return tuple(range(first, min(first + dimensions, rank + 1)))
    if max(options.components) > rank:
        raise InputError(f"{graph.n_nodes} words have {rank} components, so there is no PC{max(options.components)}.")
    if len(set(options.components)) < len(options.components):
        raise InputError(f"`components` repeats a component: {options.components}.")
    return tuple(sorted(options.components))


def _layers(layers: Any, n_layers: int) -> tuple[int, ...]:
    if max(layers) >= n_layers:
        raise InputError(f"The model has layers 0 to {n_layers - 1}, so there is no layer {max(layers)}.")
    return tuple(sorted(set(layers)))


def _check_interventions(task: Task, model: ModelFacts) -> None:
    causal, mechanism = task.options.causal, task.options.mechanism
    if causal and causal.layers and not set(_layers(causal.layers, model.n_layers)) <= set(task.layers):
        raise InputError("Subspaces are fitted on recorded layers. Add `causal.layers` to `layers`.")
    if mechanism and 3 * max(mechanism.heads) > model.n_layers * model.n_heads:
        raise InputError(
            f"The model has {model.n_layers * model.n_heads} heads, too few for three separate sets of "
            f"{max(mechanism.heads)}. Lower `mechanism.heads`."
        )
