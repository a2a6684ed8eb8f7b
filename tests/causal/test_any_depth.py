"""Shipped configs, and layers given as percentages, suit a model of any depth."""

from dataclasses import replace

import pytest
from synthetic import resolved

from icgeom.config import config_and_folder
from icgeom.config.loading import shipped_configs
from icgeom.prompts import resolve_task
from icgeom.studies import with_built_ins
from icgeom.studies.causal_options import patched_layers


def tasks_of(name, info, **overrides):
    studies = with_built_ins(())
    config, _ = config_and_folder(name, overrides, studies.schema)
    return {key: resolve_task(key, options, 0, info, studies) for key, options in config.tasks.items()}


@pytest.mark.parametrize("name", sorted(shipped_configs().keys() - {"chat"}))  # The tiny model has no chat template.
def test_a_shipped_config_suits_a_model_of_three_layers(tiny_info, name):
    assert tasks_of(name, tiny_info)


def test_the_default_model_keeps_its_layers(tiny_info):
    deep = replace(tiny_info, n_layers=30)
    default = tasks_of("default", deep)
    assert patched_layers(default["grid"], 28) == patched_layers(default["weekdays"], 28) == [14, 19, 23, 28]
    assert {task.layers for task in tasks_of("scaling", deep).values()} == {(0, 14, 23, 29)}


def test_a_percentage_is_patched_at_the_nearest_recorded_layer(tiny_info):
    task = resolved(replace(tiny_info, n_layers=30), layers=[0, 12, 24, 29], causal={"layers": ["50%", 0]})
    assert patched_layers(task, 24) == [0, 12, 24]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [3]}, "`layers`: there is no layer 3, since the model has 3 layers"),
        ({"causal": {"layers": [1, 23]}}, "`causal.layers`: there is no layer 23, since the model has 3 layers"),
        ({"causal": {"bases_layer": 9}}, "`causal.bases_layer`: there is no layer 9, since the model has 3 layers"),
        ({"layers": [0], "causal": {"layers": [1]}}, "`causal.layers` has layer 1, which is not one of the recorded"),
        *(({"layers": [layer]}, "whole percentage") for layer in (-1, 0.5, "101%", "half")),
    ],
)
def test_a_layer_that_cannot_be_had_is_refused_by_its_option(tiny_info, options, message):
    with pytest.raises(ValueError, match=message):
        resolved(tiny_info, **options)
