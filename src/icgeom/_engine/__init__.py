"""Config, tasks, the store and recording: all that a run needs, whichever studies it has."""
