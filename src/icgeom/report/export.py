"""Figures as images, where kaleido finds a browser."""

import asyncio
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

import plotly.graph_objects as go

from icgeom.errors import InputError
from icgeom.plots.canvas import Spec
from icgeom.store import write_atomically

IMAGE_FORMATS = ("png", "svg", "pdf")
PLOTLY_CONFIG = {"displaylogo": False, "responsive": False, "showSendToCloud": False}
_PNG_SCALE = 2


class Images:
    """Draws figures as they are added, in a thread, so that the browser works while the analysis goes on."""

    def __init__(self, formats: Sequence[str]) -> None:
        self._waiting: SimpleQueue[tuple[str, Spec] | None] = SimpleQueue()
        self._thread = ThreadPoolExecutor(1)
        self._files = self._thread.submit(_images, iter(self._waiting.get, None), formats) if formats else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Empty):  # After an error, what still waits is not wanted.
            while True:
                self._waiting.get_nowait()
        self._waiting.put(None)
        self._thread.shutdown()

    def add(self, name: str, figure: Spec) -> None:
        self._waiting.put((name, figure))

    def finish(self) -> tuple[dict[str, bytes], str | None]:
        """Each image by its file's name, or a line on how to get them if they could not be made."""
        self._waiting.put(None)
        try:
            return self._files.result() if self._files else {}, None
        except InputError as error:
            return {}, str(error)


def write_figure(path: Path, figure: go.Figure) -> None:
    kind = path.suffix.lower().removeprefix(".")
    if kind == "html":
        write_atomically(path, figure.to_html(config=PLOTLY_CONFIG))
    elif kind not in IMAGE_FORMATS:
        raise InputError(f"A figure's name must end in .html, .png, .svg or .pdf, unlike {path}.")
    else:
        write_atomically(path, *_images([(path.stem, figure.to_dict())], [kind]).values())


def _images(figures: Iterable[tuple[str, Spec]], formats: Sequence[str]) -> dict[str, bytes]:
    try:
        import kaleido
    except ImportError:
        raise InputError("For PNG, SVG and PDF figures, run `pip install '.[images]'` in icgeom's folder.") from None

    class OnePage(kaleido.Kaleido):
        async def _return_kaleido_tab(self, tab: object) -> None:
            """kaleido would load plotly.js afresh for each image, which takes longer than drawing it."""
            await self.tabs_ready.put(tab)

    # A PDF is printed from the page itself, so it needs a clean one.
    renderer = kaleido.Kaleido if "pdf" in formats else OnePage

    async def render() -> dict[str, bytes]:
        # Without MathJax, nothing is fetched from the network.
        async with renderer(mathjax=False) as browser:
            rendered = {}
            for name, figure in figures:
                size = {side: figure["layout"][side] for side in ("width", "height")}
                for kind in formats:
                    options = {"format": kind, "scale": _PNG_SCALE if kind == "png" else 1, **size}
                    rendered[f"{name}.{kind}"] = await browser.calc_fig(figure, opts=options)
            return rendered

    try:
        # In a thread of its own, because a notebook's event loop is already running.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: asyncio.run(render())).result()
    except Exception as error:  # A browser can fail in many ways, and none should cost the report.
        raise InputError(
            "For PNG, SVG and PDF figures, install Chrome or Chromium (`plotly_get_chrome` fetches one) and run "
            f"`icgeom report` again. Kaleido raised {type(error).__name__}."
        ) from error
