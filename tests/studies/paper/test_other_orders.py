"""A further graph meets the task's words as the task's own graph does."""

from itertools import pairwise

import pytest
from synthetic import resolved

from icgeom import graphs
from icgeom.config import config_and_folder
from icgeom.studies import with_built_ins

CALENDAR = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
TAUGHT = ["Monday", "Friday", "Tuesday", "Wednesday", "Sunday", "Thursday", "Saturday"]
DAYS = {"words": "weekdays", "length": 200, "irregular_orders": 0}


def ring_of(days):
    return {frozenset(step) for step in pairwise([*days, days[0]])}


def steps_in(task, condition):
    prompt = task.prompt(condition, 0)
    return {frozenset(step) for step in pairwise(prompt.words[node] for node in prompt.nodes)}


@pytest.fixture
def order_file(tmp_path):
    path = tmp_path / "order.csv"
    path.write_text("".join(f"{first},{second}\n" for first, second in pairwise([*TAUGHT, TAUGHT[0]])))
    return str(path)


def test_an_order_from_a_file_teaches_the_files_steps(tiny_info, order_file):
    task = resolved(tiny_info, graph="ring:7:2", other_orders=[order_file], **DAYS)
    assert steps_in(task, task.conditions["order1"]) == ring_of(TAUGHT)


def test_a_built_in_order_counts_the_words_as_given_though_the_tasks_file_sorts_them(tiny_info, order_file):
    task = resolved(tiny_info, graph=order_file, other_orders=["ring:7:2"], **DAYS)
    assert steps_in(task, task.conditions["order1"]) == ring_of(CALENDAR[::2] + CALENDAR[1::2])


def test_a_variants_named_graph_teaches_its_own_steps(tiny_info, order_file):
    task = resolved(tiny_info, graph="ring:7:2", **DAYS)
    assert steps_in(task, task.variant("v", graph=graphs.parse(order_file))["v"]) == ring_of(TAUGHT)


def test_an_order_that_misspells_a_word_is_refused(tiny_info, tmp_path):
    (tmp_path / "typo.csv").write_text("".join(f"{a},{b}\n" for a, b in pairwise([*TAUGHT[:6], "Sat", TAUGHT[0]])))
    with pytest.raises(ValueError, match="only in part"):
        resolved(tiny_info, graph="ring:7:2", other_orders=[str(tmp_path / "typo.csv")], **DAYS)


def test_an_orders_file_is_found_beside_the_config(tmp_path, order_file):
    (tmp_path / "c.toml").write_text('[tasks.days]\nother_orders = ["order.csv", "ring:7:2"]\n')
    config, _ = config_and_folder(tmp_path / "c.toml", {}, with_built_ins(()).schema)
    assert config.tasks["days"].other_orders == [order_file, "ring:7:2"]
