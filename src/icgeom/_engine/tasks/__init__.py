"""A task's words and prompts."""

from icgeom._engine.tasks.prompts import Condition, Prompt, Role, Task, Window, overrides
from icgeom._engine.tasks.resolving import resolve_task
from icgeom._engine.tasks.sampling import averaged_words, chance, stated_transitions
from icgeom._engine.tasks.words import has_unrelated_words
