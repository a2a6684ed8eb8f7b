"""The rule that leaves out outsized activations, and its notice."""

import numpy as np

from icgeom.outsized import dropped_notice, outsized_in_prompt, outsized_rows


def test_a_norm_is_outsized_above_five_times_its_own_layers_median():
    norms = np.array([[1, 1, 1, 5, 5.1], [100, 501, 100, 100, 100]])
    for rule in (outsized_in_prompt, outsized_rows):
        assert np.argwhere(rule(norms)).tolist() == [[0, 4], [1, 1]]


def test_a_prompt_is_judged_by_its_first_64_words_and_rows_by_all():
    norms = np.array([[1.0] * 33 + [10.0] * 167])
    assert outsized_in_prompt(norms).sum() == 167
    assert outsized_rows(norms).sum() == 0
    assert outsized_in_prompt(norms[:, 1:]).sum() == 0


def test_nothing_is_outsized_without_a_scale():
    assert not outsized_rows(np.array([[0, 0, 0, 2.0]])).any()
    assert outsized_in_prompt(np.empty((3, 0))).shape == (3, 0)


def test_the_notice_gives_the_count_and_names_only_words_that_lose_most():
    words = ["apple", "bird", "car"]
    assert dropped_notice(np.zeros(3, int), np.full(3, 9), words) == ""
    notice = dropped_notice(np.array([1, 4, 7]), np.array([1200, 4, 2]), words)
    assert notice.startswith("12 of 1,218 activations were left out")
    assert notice.endswith("layer. 'car' lost 7 of its 9.")
    many = dropped_notice(np.full(40, 2), np.zeros(40, int), [f"word{n}" for n in range(40)])
    assert many.count("lost 2 of its 2") == 5
    assert many.endswith("In all, 40 words lost most of theirs.")
