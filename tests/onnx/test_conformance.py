"""A part of ONNX's node tests. `python -m tests.onnx.conformance` runs them all."""

import dataclasses
from collections import defaultdict

import numpy as np
import pytest

from tests.onnx.conformance import node_tests, outcome

pytestmark = pytest.mark.long  # ONNX takes many seconds to compute its cases


def is_outdated(case):
    """onnx 1.19 expects NaN where a norm is 0. Later releases expect 0."""
    return case.name == "test_l2normalization_axis_0" and np.isnan(case.data_sets[0][1]).any()


def first_of_each_operator():
    by_operator = defaultdict(list)
    for name, case in node_tests().items():
        if "expanded" not in name and not is_outdated(case):
            by_operator[case.model.graph.node[0].op_type].append(case)
    return [cases[0] for cases in by_operator.values()]


def test_one_case_of_each_operator_passes_or_is_refused():
    outcomes = defaultdict(dict)
    for case in first_of_each_operator():
        result, reason = outcome(case)
        outcomes[result][case.name] = reason
    assert not outcomes["wrong"]
    assert len(outcomes["pass"]) >= 140
    assert all(outcomes["refused"].values())


def test_a_log_softmax_keeps_small_results_also_when_spelled_out():
    cases = [case for name, case in node_tests().items() if "probability_float32_axis_0" in name]
    if not cases:
        pytest.skip("this release of onnx has no such cases")
    assert {outcome(case) for case in cases} == {("pass", "")}


def test_a_wrong_result_is_noticed():
    case = node_tests()["test_relu"]
    (inputs, _), *_ = case.data_sets
    changed = dataclasses.replace(case, data_sets=[(inputs, [np.abs(inputs[0])])])
    assert outcome(changed)[0] == "wrong"
