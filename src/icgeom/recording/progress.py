"""Progress on standard error: a bar on a terminal, and a line per condition in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, force_jupyter=False, markup=False, emoji=False, highlight=False
        )
        self.warned: set[str] = set()

    def say(self, message: str) -> None:
        """A warning is said only once."""
        if (text := message.removeprefix("warning: ")) not in self.warned:
            self._console.print(message, soft_wrap=True)
        if text != message:
            self.warned.add(text)

    @contextmanager
    def bar(self, total: int) -> Iterator[Callable[[str], None]]:
        """Yields a function to call with each finished unit's label."""
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
        )
        live = self._console.is_terminal
        with progress.Progress(*columns, console=self._console, disable=not live) as bars:
            bar = bars.add_task("loading the model", total=total)

            def advance(label: str) -> None:
                state = bars.tasks[0]
                if not live and label != state.description:
                    self.say(f"[{state.completed + 1:.0f}/{total}, {state.elapsed:.0f} s] {label}")
                bars.update(bar, advance=1, description=label)

            yield advance
