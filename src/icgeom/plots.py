"""Figures of your own layouts. A run's figures come from `Results.figure`."""

from icgeom._plots.layouts import layout_figure

__all__ = ["layout_figure"]
