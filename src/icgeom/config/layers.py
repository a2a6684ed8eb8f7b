"""Layers in a config: by number, or as a percentage of the depth, which suits any model."""

import re
from collections.abc import Iterable
from numbers import Real
from typing import Annotated

from pydantic import BeforeValidator

from icgeom.errors import InputError


def _as_layer(given: object) -> int | str:
    """A whole number, however it was written (3, 3.0 or "3"), or a percentage as text."""
    is_small_number = isinstance(given, Real) and given < 1e6  # From there on, `g` would write an exponent.
    text = f"{given:g}" if is_small_number else str(given)
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    if re.fullmatch(r"(100|[0-9]{1,2})%", text):
        return text
    raise ValueError('a layer is a number, counted from 0, or a whole percentage of the depth, such as "50%"')


Layer = Annotated[int | str, BeforeValidator(_as_layer)]


def layer_numbers(layers: Iterable[int | str], n_layers: int, option: str) -> tuple[int, ...]:
    """The numbers of `layers`, in order and once each, in a model of `n_layers`.

    "0%" is the first layer and "100%" the last, and those between are rounded down.

    Raises:
        ValueError: The model has no such layer. The message names the `option` that asked for it.
    """
    last = n_layers - 1
    numbers = set()
    for layer in layers:
        if isinstance(layer, str):
            percent = int(layer.removesuffix("%"))
            numbers.add(percent * last // 100)
        elif layer <= last:
            numbers.add(layer)
        else:
            raise InputError(
                f"`{option}`: there is no layer {layer}, since the model has {n_layers} layers, 0 to {last}. "
                'A percentage of the depth, such as "50%", suits any model.'
            )
    return tuple(sorted(numbers))
