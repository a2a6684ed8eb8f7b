"""From a task's options to a `Task`: every default filled in, every mistake refused before a model runs."""

import math
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from icgeom import graphs
from icgeom._config import TaskOptions
from icgeom._errors import InputError
from icgeom._tasks.lengths import prompt_length, window_ends, window_width
from icgeom._tasks.orders import irregular_rings, is_irregular
from icgeom._tasks.prompts import Condition, Task, Window, draw_words
from icgeom._tasks.samplers import transitions
from icgeom._tasks.vocabulary import Vocabulary
from icgeom._tasks.words import example_words, has_unrelated_words, in_node_order, prior_order, word_pool
from icgeom.graphs import Graph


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


def _resolve(name: str, options: TaskOptions, seed: int, model: ModelFacts) -> Task:
    vocabulary = Vocabulary(model.tokenizer)
    graph = _graph(options.graph)
    pool, usable = word_pool(options, graph, vocabulary)
    first_draw = draw_words(pool, usable, graph.n_nodes, seed, 0)
    if (options.draws or (2 if has_unrelated_words(options) else 1)) > 1:
        words, example = None, example_words(options, graph, first_draw, vocabulary)
    elif options.example is not None:
        raise InputError("`example` goes with several draws. With one draw, give those words as `words`.")
    else:
        words, example = first_draw if has_unrelated_words(options) else in_node_order(pool, graph), None

    in_use = [words or sorted(usable), *([example] if example else [])]
    length = prompt_length(options, in_use, vocabulary, model.context)
    window = window_width(options, graph, length)
    contexts = window_ends(options, window, length)
    windows = [(max(0, end - window), end) for end in contexts]
    # As wide as the first window, so that early and late contexts are compared on equal counts.
    late_match = (length - min(window, contexts[0]), length)

    main = Condition(graph, options.sampler, options.prompts, (late_match, *windows), words)
    prior = prior_order(options, words)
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
