"""Word sets, samplers and prompts."""

from icgeom._tasks.prompts import Condition, Prompt, Task, Window
from icgeom._tasks.resolving import has_unrelated_words, resolve_task, same_edges
from icgeom._tasks.samplers import averaged_words, generator, scored_words
from icgeom._tasks.word_sets import NEUTRAL_SENTENCES, UNRELATED

__all__ = [
    "NEUTRAL_SENTENCES",
    "UNRELATED",
    "Condition",
    "Prompt",
    "Task",
    "Window",
    "averaged_words",
    "generator",
    "has_unrelated_words",
    "resolve_task",
    "same_edges",
    "scored_words",
]
