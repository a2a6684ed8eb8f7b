"""A task's words, samplers and prompts."""

from icgeom._tasks.prompts import Condition, Prompt, Task, Window
from icgeom._tasks.resolving import resolve_task, same_edges
from icgeom._tasks.samplers import averaged_words, generator, scored_words
from icgeom._tasks.words import has_unrelated_words

__all__ = [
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
