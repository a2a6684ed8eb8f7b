"""Figures as files of their own: HTML always, and images where kaleido finds a browser."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import plotly.graph_objects as go
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from icgeom._errors import InputError
from icgeom._plots.canvas import Spec
from icgeom._store import write_atomically

IMAGE_FORMATS = ("png", "svg", "pdf")
PLOTLY_CONFIG = {"displaylogo": False, "responsive": False}
_PNG_SCALE = 2


def write_figures(folder: Path, figures: Mapping[str, Spec], formats: Sequence[str]) -> str | None:
    """Returns a line on how to get images, if they could not be made."""
    # One copy of plotly.js serves the folder's pages, which then open offline at 5 MB in all, not each.
    write_atomically(folder / "plotly.min.js", get_plotlyjs())
    for name, figure in figures.items():
        write_atomically(folder / f"{name}.html", _linked_html(figure))
    images = {folder / f"{name}.{kind}": figure for name, figure in figures.items() for kind in formats}
    return _write_images(images) if images else None


def _linked_html(figure: Spec) -> str:
    return to_html(figure, include_plotlyjs="directory", config=PLOTLY_CONFIG, validate=False)


def write_figure(path: Path, figure: go.Figure) -> None:
    kind = path.suffix.lower().removeprefix(".")
    if kind == "html":
        write_atomically(path, figure.to_html(config=PLOTLY_CONFIG))
    elif kind not in IMAGE_FORMATS:
        raise InputError(f"A figure's name must end in .html, .png, .svg or .pdf, unlike {path}.")
    elif problem := _write_images({path: figure.to_dict()}):
        raise InputError(problem)


def _write_images(images: Mapping[Path, Spec]) -> str | None:
    try:
        import kaleido
    except ImportError:
        return "For PNG, SVG and PDF figures, run `pip install '.[images]'` in icgeom's folder."

    async def render() -> dict[Path, bytes]:
        # Without MathJax, nothing is fetched from the network.
        async with kaleido.Kaleido(mathjax=False) as browser:
            rendered = {}
            for path, figure in images.items():
                kind = path.suffix.lower().removeprefix(".")
                size = {side: figure["layout"][side] for side in ("width", "height")}
                options = {"format": kind, "scale": _PNG_SCALE if kind == "png" else 1, **size}
                rendered[path] = await browser.calc_fig(figure, opts=options)
            return rendered

    try:
        # In a thread of its own, because a notebook's event loop is already running.
        with ThreadPoolExecutor(1) as thread:
            rendered = thread.submit(lambda: asyncio.run(render())).result()
    except Exception as error:  # A browser can fail in many ways, and none should cost the report.
        return (
            "For PNG, SVG and PDF figures, install Chrome or Chromium (`plotly_get_chrome` fetches one) and run "
            f"`icgeom report` again. Kaleido raised {type(error).__name__}."
        )
    for path, content in rendered.items():
        write_atomically(path, content)
    return None
