"""Runs ONNX's own node tests: `python -m tests.onnx.conformance [pattern] [--verbose]`."""

import argparse
import copy
import dataclasses
import functools
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

from te.frontend.onnx import backend
from te.frontend.onnx.errors import Unsupported


@functools.cache
def node_tests():
    """By name. ONNX computes them when they are first loaded, partly from random numbers."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None)}


def _arrays(items):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in items]


def check(case):
    """Raises unless the outputs are the expected ones, by ONNX's own comparison."""
    model = backend.prepare(case.model, progress=False)
    for inputs, expected in case.data_sets:
        outputs = model.run(_arrays(inputs))
        Runner.assert_similar_outputs(_arrays(expected), outputs, case.rtol, case.atol)


def with_open_sizes(case):
    """The same test of a model whose inputs have a named dimension for each distinct size."""
    model = copy.deepcopy(case.model)
    for value in (*model.graph.input, *model.graph.output):
        for size in value.type.tensor_type.shape.dim:
            size.dim_param = f"n{size.dim_value}"
    return dataclasses.replace(case, model=model)


def outcome(case):
    """Only a refusal as unsupported counts as one. Any other error is wrong."""
    try:
        check(case)
    except Unsupported as error:
        return "refused", "; ".join(line.strip() for line in str(error).splitlines()[1:])
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "pass", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--verbose", action="store_true", help="also say why tests are refused")
    parser.add_argument("--symbolic", action="store_true", help="leave the sizes of inputs open")
    options, counts = parser.parse_args(), Counter()
    for name, case in node_tests().items():
        if re.search(options.pattern, name):
            result, reason = outcome(with_open_sizes(case) if options.symbolic else case)
            counts[result] += 1
            if result == "wrong" or (result == "refused" and options.verbose):
                print(f"{result}: {name}: {reason}", flush=True)
    summary = ", ".join(f"{counts[result]} {result}" for result in ("pass", "refused", "wrong"))
    print(f"onnx {onnx.__version__}, {counts.total()} node tests: {summary}")
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
