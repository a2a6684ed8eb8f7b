"""The second stage of a run: from a `Config` to `Task`s, with their words and token ids.

- `resolving` makes a `Task` of a task's options, step by step. Begin there.
- `task` holds `Task`, its `Condition`s, and how one `Prompt` is put together.
- `words` chooses the words and places them on the nodes. `emissions` is for nodes that have several.
- `formats` gives the token ids of all that stands round the words. `icgeom.model.vocabulary` gives the words' own.
- `lengths` says how many words a prompt holds, and in which windows they are averaged.
- `sampling` draws the nodes from any sampler. `sequences` makes a sampler of the user's own prompts.
"""

from icgeom.prompts.resolving import resolve_task
from icgeom.prompts.sampling import chance, stated_transitions
from icgeom.prompts.task import Condition, Prompt, Role, Task, Window
from icgeom.prompts.words import has_unrelated_words, overrides
