"""The options. Their descriptions feed `icgeom init`, and a test holds the docs to them."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, field_serializer, field_validator

from icgeom.graphs import Graph

MAX_PROMPTS = 100_000
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"

Positive = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
# Two is the least that fills both halves.
PromptCount = Annotated[int, Field(ge=2, le=MAX_PROMPTS)]


def _option(default: Any, description: str, example: Any = None, **limits: Any) -> Any:
    examples = None if example is None else [example]
    return Field(default, description=description, examples=examples, **limits)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class ModelOptions(Options):
    name: str = _option(DEFAULT_MODEL, "A Hugging Face name or a local folder.", min_length=1)
    revision: str | None = _option(None, "A branch, tag or commit on the hub.", "main")
    backend: Literal["transformer-lens", "nnsight", "ndif"] = _option(
        "transformer-lens", "`transformer-lens`, `nnsight` (local) or `ndif` (hosted)."
    )
    device: str = _option("auto", "`auto`, `cpu`, `mps`, `cuda` or `cuda:N`.")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = _option(
        "auto", "`auto`, `float32`, `bfloat16` or `float16`."
    )
    device_map: str | None = _option(None, "Spreads the model over several GPUs.", "auto")
    chunk: Positive | None = _option(None, "Tokens per forward pass. Unset: chosen for the device.", 512)
    batch: Positive | None = _option(None, "Prompts per forward pass. Unset: chosen for the device.", 4)
    trust_remote_code: bool = _option(False, "Lets the model's repository run its own code.")


class CausalOptions(Options):
    prompts: PromptCount = _option(6, "Prompts to patch. Each half is patched with the other's subspaces.")
    layers: list[Index] | None = _option(
        None, "Layers to patch beside the task's own. Unset: four, spread over the depth.", [4, 12, 20]
    )
    pairs: Positive = _option(42, "Ordered word pairs per prompt. A graph with more is sampled.")
    ablation_prompts: Index = _option(4, "Of those prompts, how many to run with each subspace ablated.")


class MechanismOptions(Options):
    heads: list[Positive] = _option([4, 16], "How many heads of each kind to ablate.", min_length=1)


class TaskOptions(Options):
    graph: str | InstanceOf[Graph] = _option(
        "grid:4x4", "A built-in graph, or the path of an edge list or adjacency matrix."
    )
    words: str | list[str] = _option("objects", "A built-in set, a list, or the path of a word list.")
    sampler: Literal["walk", "pairs", "balanced"] = _option(
        "walk", "`walk`, `pairs`, or `balanced`: a walk that visits all nodes equally."
    )
    separator: str = _option("\n", 'For `pairs`: the text between pairs. The paper has none: `""`.')
    average: Literal["first", "second", "both"] = _option(
        "first", "For `pairs`: which word is averaged, `first`, `second` or `both`."
    )
    length: Annotated[int, Field(ge=4)] | None = _option(
        None, "Words per prompt. Unset: all that fit in 1,400 tokens and in the model's context.", 1000
    )
    prompts: PromptCount = _option(16, "Prompts per condition.")
    draws: Positive | None = _option(
        None, "Word draws, used in turn. Unset: one per prompt for unrelated built-in words, else one.", 8
    )
    window: Annotated[int, Field(ge=2)] | None = _option(
        None, "Words averaged. Unset: 200 for walks, 100 for pairs, and 12 per node at least.", 200
    )
    contexts: list[Annotated[int, Field(ge=2)]] | None = _option(
        None, "Where windows end, in words. The prompt's end is always one. Unset: five.", [200, 500]
    )
    layers: Annotated[list[Index], Field(min_length=1)] | None = _option(
        None, "Layers to record, counted from 0. Unset: all.", [0, 10, 20]
    )
    components: Annotated[list[Positive], Field(min_length=2)] | None = _option(
        None, "Where to look for the graph. Unset: the first, or those after PC2 against a prior.", [1, 2]
    )
    example: str | list[str] | None = _option(
        None, "With several draws: one word order to show and to patch, as a list or a path.", "order.txt"
    )
    example_prompts: PromptCount = _option(6, "Prompts for the example.")
    equal_visits: bool = _option(False, "Repeats a walk with the `balanced` sampler, to test the corners.")
    prior: list[str] | None = _option(
        None,
        "The words in their natural cyclic order. Unset: known for weekdays and months. `[]`: none.",
        ["spring", "summer", "autumn", "winter"],
    )
    other_orders: list[str] = _option([], "With a prior: further graphs to teach on the same words.")
    irregular_orders: Annotated[int, Field(ge=0, le=20)] | None = _option(
        None, "With a prior: random rings that are no harmonic of it. Unset: 2 if the task overrides it.", 3
    )
    causal: CausalOptions | None = _option(None, "Patches subspaces. The table turns it on.")
    mechanism: MechanismOptions | None = _option(None, "Ablates attention heads. The table turns it on.")

    @field_serializer("graph")
    def _graph_by_name(self, graph: str | Graph) -> str:
        return graph if isinstance(graph, str) else graph.name


class FigureOptions(Options):
    formats: list[Literal["png", "svg", "pdf"]] = _option(
        ["png"], "Files beside each figure's HTML: any of `png`, `svg` and `pdf`."
    )


class SweepModel(Options):
    name: str = Field(min_length=1)
    revision: str | None = None


class SweepOptions(Options):
    models: list[SweepModel] = _option(
        [],
        "Names, or tables with `name` and `revision`. Empty: the one in `[model]`.",
        ["openai-community/gpt2"],
    )
    word_sets: list[str] = _option(
        [], "Built-in sets or paths, each replacing a task's unrelated built-in words.", ["objects", "verbs"]
    )
    seeds: list[Index] = _option([], "Seeds. Empty: `seed`.", [0, 1, 2])

    @field_validator("models", mode="before")
    @classmethod
    def _accept_bare_names(cls, models: Any) -> Any:
        if not isinstance(models, list):
            return models
        return [{"name": model} if isinstance(model, str) else model for model in models]


class Config(Options):
    seed: Index = _option(0, "Seeds every draw, prompt and control.")
    model: ModelOptions = ModelOptions()
    tasks: dict[str, TaskOptions] = Field(min_length=1)
    figures: FigureOptions = FigureOptions()
    sweep: SweepOptions = SweepOptions()

    @field_validator("tasks")
    @classmethod
    def _names_are_safe_in_paths(cls, tasks: dict[str, TaskOptions]) -> dict[str, TaskOptions]:
        for name in tasks:
            if not re.fullmatch(r"\w[\w-]{0,47}", name):
                raise ValueError(f"the name {name!r} goes into file names, so use 1 to 48 letters, digits, '_' and '-'")
        if len({name.casefold() for name in tasks}) < len(tasks):
            raise ValueError("two names differ only in case, so their files could overwrite each other")
        return tasks
