"""A task's words and prompts."""

from icgeom.prompts.resolving import resolve_task
from icgeom.prompts.sampling import averaged_words, chance, stated_transitions
from icgeom.prompts.task import Condition, Prompt, Role, Task, Window, overrides
from icgeom.prompts.words import has_unrelated_words
