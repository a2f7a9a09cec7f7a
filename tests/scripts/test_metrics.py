import math

import pytest

from measure.metrics import Detection, count_matches, intersection_over_union, kl_divergence
from measure.quality import Result


def box(x_min, x_max, label=1):
    return Detection(label, 1.0, x_min, 0, x_max, 10)


def test_kl_divergence_pairs_labels_by_id():
    assert kl_divergence({0: 0.5, 1: 0.5}, {1: 0.9, 0: 0.1}) == pytest.approx(math.log(5 / 3))
    assert kl_divergence({0: 1.0, 1: 0.0}, {1: 0.75, 0: 0.25}) == pytest.approx(math.log(4))


def test_intersection_over_union():
    assert intersection_over_union(box(0, 10), box(5, 15)) == pytest.approx(1 / 3)
    assert intersection_over_union(box(0, 10), Detection(1, 1.0, 20, 20, 30, 30)) == 0


def test_a_match_needs_the_class_the_overlap_and_a_box_of_its_own():
    assert count_matches([box(0, 10)], [box(0, 8)], 0.8) == 1
    assert count_matches([box(0, 10)], [box(0, 7)], 0.8) == 0
    assert count_matches([box(0, 10)], [box(0, 10, label=2)], 0.8) == 0
    assert count_matches([box(0, 10), box(0, 9)], [box(0, 10)], 0.8) == 1


@pytest.mark.parametrize(
    ("value", "holds"), [(1, True), (1.1, False), (-2, False), (math.nan, False)]
)
def test_bounds(value, holds):
    assert Result("", "", value, at_least=-1, at_most=1).holds == holds
