"""Placing labels beside points so that none covers another. All sizes are in pixels."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

_DIRECTIONS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(16) * np.pi / 8])
_DISTANCES = np.array([0, 5, 11, 18, 26, 36, 48, 62, 80])
_POINT_RADIUS = 4.5


def text_size(text: str, font_size: float) -> tuple[float, float]:
    def width(letter: str) -> float:
        if unicodedata.east_asian_width(letter) in "WF":
            return 1.0
        return 0.85 if letter in "mwMW" else 0.3 if letter in "ijlft " else 0.7 if letter.isupper() else 0.57

    return font_size * sum(map(width, text)) + 3, font_size + 2


def needs_leader(offset: Float[np.ndarray, " 2"], text: str, font_size: float) -> bool:
    """Whether a label lies so far from its point that a line must join them."""
    return bool((np.abs(offset) - np.array(text_size(text, font_size)) / 2).max() > 8)


def label_offsets(
    points: Float[np.ndarray, "point 2"], texts: Sequence[str], font_size: float, reach: float
) -> Float[np.ndarray, "point 2"]:
    """From each point to its label's centre. Points are measured from the middle of a panel 2 × reach wide."""
    centres, halves = list(points), [np.full(2, _POINT_RADIUS)] * len(points)
    offsets = np.zeros_like(points)
    crowding = np.exp(-np.linalg.norm(points[:, None] - points, axis=-1) / 25).sum(axis=1)
    distances = np.repeat(_DISTANCES, len(_DIRECTIONS))
    directions = np.tile(_DIRECTIONS, (len(_DISTANCES), 1))
    for index in np.argsort(-crowding, kind="stable"):
        half = np.array(text_size(texts[index], font_size)) / 2
        touching = 1 / np.abs(directions / (half + _POINT_RADIUS)).max(axis=1)
        places = points[index] + directions * (touching + distances)[:, None]
        overlap = np.maximum(half + np.array(halves) - np.abs(places[:, None] - np.array(centres)), 0)
        outside = np.maximum(np.abs(places) + half - reach, 0).sum(axis=1)
        outward = directions @ points[index] / (np.linalg.norm(points[index]) + 1)
        # A label that is nearer to another point than to its own would mislead.
        gaps = np.linalg.norm(np.maximum(np.abs(places[:, None] - points) - half, 0), axis=-1)
        misleading = gaps[:, index] + 3 > np.delete(gaps, index, axis=1).min(axis=1)
        cost = 20 * (overlap.prod(axis=-1).sum(axis=1) + 3 * outside) + distances + 6 * misleading - 2 * outward
        best = places[cost.argmin()]
        offsets[index] = best - points[index]
        centres.append(best)
        halves.append(half)
    return offsets
