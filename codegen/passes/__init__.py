"""Passes from loop IR to loop IR. Each is in a file of its name."""

import functools
from collections.abc import Callable

from te.arith.simplify_body import function_facts, simplify_body
from te.codegen.passes import (
    check_ranges,
    compensate_sums,
    flatten,
    group_terms,
    hoist_checks,
    insert_polls,
    pad_tiles,
    peel_tails,
    split_selects,
    straighten_lanes,
    transpose_loads,
    unroll,
    vectorize,
)
from te.ir import stmt as ir
from te.ir.verify import verify
from te.targets import dot_products
from te.targets.hardware import Processor


def run_cpu_passes(function: ir.Function, processor: Processor) -> ir.Body:
    body = function.body
    for name, run in cpu_passes(function, processor).items():
        body = verify(name, function, run(body))
    return body


def cpu_passes(
    function: ir.Function, processor: Processor
) -> dict[str, Callable[[ir.Body], ir.Body]]:
    """The passes that come before memory is planned, in order."""
    facts, vector_bytes = function_facts(function), processor.vector_bytes
    choose = functools.partial(dot_products.for_cpu, processor)
    return {
        # First, while each sum is one statement in the loops that the schedule gave it.
        "compensate_sums": lambda body: compensate_sums.compensate_sums(body, facts),
        "check_ranges": lambda body: check_ranges.check_ranges(body, facts),
        "pad_tiles": lambda body: pad_tiles.pad_tiles(body, vector_bytes),
        # Early, because it turns long vector loops into tiles, which have tails too.
        "vectorize": lambda body: vectorize.vectorize(body, vector_bytes),
        # Before peeling, so that partial tiles are transposed too and full ones need no masks.
        "transpose_loads": lambda body: transpose_loads.transpose_loads(body, facts, vector_bytes),
        # Before unrolling, while a tile's guard is one condition and not one for each copy.
        "peel_tails": lambda body: peel_tails.peel_tails(body, facts),
        # When full tiles have no guards, and the terms are still a loop.
        "group_terms": lambda body: group_terms.group_terms(body, function.spans, choose, True),
        "unroll": unroll.unroll,
        "simplify": lambda body: simplify_body(body, facts),
        "narrow_tails": lambda body: pad_tiles.narrow_tails(body, vector_bytes),
        # Once the tests that unrolling made constant are gone.
        "split_selects": split_selects.split_selects,
        # After the last simplification, which relies on lazy operators being lazy.
        "flatten": lambda body: flatten.flatten(body, facts),
        # After flattening has made the loads in its conditions safe to evaluate early.
        "hoist_checks": hoist_checks.hoist_checks,
        # When only the divisions that flattening could not cancel are left.
        "straighten_lanes": straighten_lanes.straighten_lanes,
        # Last, so that it counts the code that runs and gets in no other pass's way.
        "insert_polls": lambda body: insert_polls.insert_polls(body, facts),
    }
