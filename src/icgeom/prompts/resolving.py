"""From a task's options to a `Task`: every default filled in, every mistake refused before a model runs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from icgeom import graphs
from icgeom.config import TaskOptions, sampler_name
from icgeom.config.layers import layer_numbers
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.graphs.matching import in_node_order
from icgeom.hooks import Studies
from icgeom.prompts.emissions import emissions_of
from icgeom.prompts.formats import prompt_format
from icgeom.prompts.lengths import prompt_length, window_ends, window_width
from icgeom.prompts.sampling import stated_transitions
from icgeom.prompts.sequences import given_sequences
from icgeom.prompts.task import Condition, Task, draw_words, overrides
from icgeom.prompts.vocabulary import Vocabulary
from icgeom.prompts.words import example_words, has_unrelated_words, prior_order, word_pool
from icgeom.samplers import NonBacktracking

_OWN = {"task", "control", "example", "example-control"}


def resolve_task(
    name: str, options: TaskOptions, seed: int, model: Any, studies: Studies, *, start_token: str | int | None = None
) -> Task:
    """The task that `options` describe, with the conditions that the `studies` add.

    `model` is the model's description, which needs no weights. `start_token` is the text or id of the token that
    starts each prompt: "" for none, and None for the model's own.
    """
    try:
        task = _resolve(name, options, seed, model, start_token)
        for study, conditions in studies.having("conditions"):
            with studies.guard(study):
                made = _checked(task, conditions(task) or {})
                task.conditions.update(made)
                if studies.is_outside(study):
                    task._outside_authors.update(dict.fromkeys(made.keys() - _OWN, study))
        return task
    except InputError as error:
        raise InputError(f"Task {name!r}: {error}") from None


def _checked(task: Task, conditions: Mapping[str, Condition]) -> Mapping[str, Condition]:
    for name, condition in conditions.items():
        # A study may return the task, its example or their controls with something changed.
        if name in task.conditions and (condition.role != task.conditions[name].role or name not in _OWN):
            raise InputError(f"There is a condition {name!r} already.")
        if condition.graph.n_nodes != task.graph.n_nodes:
            raise InputError(f"{condition.graph.name} has {condition.graph.n_nodes} nodes, not {task.graph.n_nodes}.")
        if condition.role == "order":
            require_a_shape(condition.graph, weights_suffice=False)
        if getattr(condition.sampler, "in_pairs", False) != task.options.in_pairs:
            raise InputError(f"Either both or neither of condition {name!r} and its task must come in pairs.")
        if not np.array_equal(task.prompt(condition, 0).nodes, task.prompt(condition, 0).nodes):
            raise InputError(
                f"The sampler {sampler_name(condition.sampler)} must draw from `rng` alone, or no run could resume."
            )
    return conditions


def _resolve(name: str, options: TaskOptions, seed: int, model: Any, start_token: str | int | None) -> Task:
    vocabulary = Vocabulary(model.tokenizer, model._bos, start_token)
    graph = graphs.parse(options.graph, **options.graph_reading)
    emissions, slots = emissions_of(options.emissions, graph)
    if emissions is None or not graph._is_complete:  # Hidden nodes are worth inferring even if they have no shape.
        require_a_shape(graph, weights_suffice=True)
    model.require_site(options.site)
    form = prompt_format(options, vocabulary, model)
    pool, usable = word_pool(options, slots, vocabulary)
    crossed = not options.in_pairs if options.context_alone is None else options.context_alone
    if emissions is not None:
        shares_words = bool(np.count_nonzero(emissions) > slots.n_nodes)
        _refuse_what_cannot_hide(options, graph, shares_words)
        crossed = crossed and not shares_words

    first_draw = draw_words(pool, usable, slots.n_nodes, seed, 0)
    words = None
    example = None
    if (options.draws or (2 if has_unrelated_words(options) else 1)) > 1:
        example = example_words(options, graph, first_draw, vocabulary)
    elif options.example is not None:
        raise InputError("`example` goes with several draws. With one draw, give those words as `words`.")
    else:
        words = first_draw if has_unrelated_words(options) else in_node_order(pool, slots)

    if options.sequences is None:
        sampler: Any = options.sampling
        prompts = options.prompts
        in_use = [words or sorted(usable), *([example] if example else [])]
        length = prompt_length(options, in_use, vocabulary, form, model.context)
    else:
        sampler = given_sequences(options, graph, pool, vocabulary, form, model.context)
        prompts = len(sampler.sequences)
        length = sampler.length
    window = window_width(options, graph, length)
    contexts = window_ends(options, window, length)
    windows = [(max(0, end - window), end) for end in contexts]
    # As wide as the first window, so that early and late contexts are compared on equal counts.
    late_match = (length - min(window, contexts[0]), length)

    main = Condition(graph, sampler, prompts, (late_match, *windows), words, crossed=crossed)
    compared = (late_match, windows[0], windows[-1]) if len(windows) > 1 else tuple(windows)
    conditions = {"task": main, "control": replace(main.control("task"), windows=compared)}
    if example:
        shown = replace(main, words=example, prompts=options.example_prompts, role="example", crossed=False)
        conditions |= {"example": shown, "example-control": shown.control("example")}
    prior = prior_order(options, words) if emissions is None else None
    if prior and graph._is_complete:
        raise InputError(f"All nodes of {graph.name} are neighbours, so it has no order to compare. Set `prior = []`.")
    task = Task(
        name=name,
        options=options,
        model=model,
        seed=seed,
        vocabulary=vocabulary,
        format=form,
        graph=graph,
        emissions=emissions,
        pool=pool,
        usable=usable,
        prior=prior,
        components=_components(options, graph, overrides(graph, prior)),
        layers=layer_numbers(options.layers or range(model.n_layers), model.n_layers, "layers"),
        length=length,
        contexts=contexts,
        conditions={},
    )
    task.conditions.update(_checked(task, conditions))
    return task


def _refuse_what_cannot_hide(options: TaskOptions, graph: Graph, shares_words: bool) -> None:
    """Refuse the options that cannot go with `emissions`. `shares_words` says whether some word has two nodes."""
    keys = ["sequences", "example", "prior"]
    if shares_words:
        keys.append("context_alone")
    for key in keys:
        if getattr(options, key):
            raise InputError(f"`{key}` takes each word for a node, so it cannot go with these `emissions`.")
    sampler = options.sampling
    if options.in_pairs or isinstance(sampler, NonBacktracking) or stated_transitions(sampler, graph) is None:
        raise InputError("With `emissions`, the `sampler` must be a walk whose `transitions` say all about its steps.")


def require_a_shape(graph: Graph, weights_suffice: bool) -> None:
    """Refuse a graph that is disconnected, or in which all nodes are neighbours and no weights set some apart."""
    both_ways = (graph.weights + graph.weights.T)[tuple(graph.edges.T)]
    if graph._is_complete and (not weights_suffice or np.allclose(both_ways / both_ways[0], 1)):
        cause = f"In {graph.name} every node neighbours every other, so there is no shape to learn."
        if weights_suffice and not graph.is_plain:
            cause += f" Its weights give none: each two of its {graph.n_nodes} nodes have the same, there and back."
        raise InputError(cause)
    graph.hop_distances  # noqa: B018 (raises for a disconnected graph now, not after the recording)


def default_components(graph: Graph, overrides_prior: bool = False) -> tuple[int, ...]:
    rank = graph.n_nodes - 1
    dimensions = max(2, graph.positions.shape[1])
    first = 3 if overrides_prior and dimensions + 2 <= rank else 1
    return tuple(range(first, min(first + dimensions, rank + 1)))


def _components(options: TaskOptions, graph: Graph, overrides_prior: bool) -> tuple[int, ...]:
    if options.components is None:
        return default_components(graph, overrides_prior)
    rank = graph.n_nodes - 1
    if max(options.components) > rank:
        raise InputError(f"{graph.n_nodes} words have {rank} components, so there is no PC{max(options.components)}.")
    if len(set(options.components)) < len(options.components):
        raise InputError(f"`components` repeats a component: {options.components}.")
    return tuple(sorted(options.components))


def graphs_read(tasks: Iterable[Task]) -> list[str]:
    """What each graph's file was found to hold, so that a misreading shows before a model runs."""
    sentences = []
    for task in tasks:
        if not os.path.isfile(os.path.expanduser(str(task.options.graph))):
            continue
        graph = task.graph
        sentence = f"Read {graph.n_nodes:,} nodes and {len(graph.edges):,} edges from {graph.name}"
        if not graph.is_plain:
            sentence += ", with directions" if graph.directed else ", with weights"
        if graph.loops.any():
            sentence += ". Its diagonal gives the chances of repeating a word"
        sentences.append(sentence + ".")
    return list(dict.fromkeys(sentences))
