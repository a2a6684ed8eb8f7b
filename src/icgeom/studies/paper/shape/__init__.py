"""Does the picture look like the graph? And does it sharpen with depth and context?"""

from collections.abc import Mapping
from typing import Any

from icgeom import geometry
from icgeom.analysis import Measurements
from icgeom.studies.common import has_no_shape
from icgeom.studies.drawing import Figures
from icgeom.studies.paper.shape import _charts
from icgeom.studies.paper.shape._claims import best_layer_p_value, share_of_draws
from icgeom.studies.paper.shape._claims import claims as claims

report_rank = 7  # The first screen has its picture already.
left_out = has_no_shape
_PAPER_FIGURES = {"grid": {"layout": 1, "growth": 4, "visits": 5}, "ring": {"layout": 2, "depth": 6, "accuracy": 7}}


def numbers(task: Measurements) -> dict[str, Any]:
    ceiling = geometry.spectral_ceiling(geometry.procrustes_fit, task.graph, len(task.components))
    found: dict[str, Any] = {"p_value": task.once(best_layer_p_value), "spectral_ceiling": ceiling}
    if task.pool().over_draws:
        found["single_draws"] = {"procrustes_fits": task.main.pooled().singles.fit, "share": share_of_draws(task)}
    return found


def figures(task: Measurements) -> Figures:
    if task.overrides_prior:
        return {"heatmap": _charts.heatmap_chart}
    depth = {"depth": _charts.depth_chart} if task.family == "ring" else {}
    return {"layout": _charts.layout_chart, **depth, "growth": _charts.growth_chart, "heatmap": _charts.heatmap_chart}


def paper_figures(task: Measurements) -> Mapping[str, int]:
    return {} if task.overrides_prior or task.emissions is not None else _PAPER_FIGURES.get(task.family or "", {})
