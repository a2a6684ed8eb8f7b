"""Figures of your own layouts and studies. A run's figures come from `Results.figure`."""

from icgeom._report.canvas import Chart
from icgeom._report.layouts import layout_figure

__all__ = ["Chart", "layout_figure"]
