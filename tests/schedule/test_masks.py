"""A mask on the terms of a reduction narrows its loops, and full tiles have no test of it."""

import re

import numpy as np
import pytest

import te
from te.arith.facts import Facts
from te.codegen.passes import peel_tails
from te.ir import stmt as ir
from tests.schedule.checks import check, integers, loops

MASKS = {
    "lower": (lambda i, k: k <= i, np.tri(20, 37)),
    "band": (lambda i, k: te.abs(i - k) < 3, np.tri(20, 37, 2) - np.tri(20, 37, -3)),
    "outside": (
        lambda i, k: te.any(k < i - 2, k > i + 2),
        1 - np.tri(20, 37, 2) + np.tri(20, 37, -3),
    ),
}


def masked_product(mask, n=20, m=37, dtype="int32"):
    A, B = te.placeholder((n, m), dtype, "A"), te.placeholder((m, 6), dtype, "B")
    k = te.reduce_axis((0, m), "k")
    Masked = te.compute(A.shape, lambda i, j: te.if_then_else(mask(i, j), A[i, j], 0), "Masked")
    C = te.compute((n, 6), lambda i, j: te.sum(Masked[i, k] * B[k, j], k), "C")
    s = te.create_schedule(C)
    s[Masked].compute_inline()
    return s, C


def trips(s, loop, **outer):
    bounds = next(x for x in loops(s) if x.startswith(f"{loop} in")).partition(" in ")[2]
    return eval(bounds, outer)


@pytest.mark.parametrize("name", MASKS)
def test_tiles_of_a_masked_product(name, cuda_target):
    mask, kept = MASKS[name]
    s, C = masked_product(mask, te.var("n"), te.var("m"))
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    i_outer, k_outer, i_inner, k_inner = s[C].tile(i, k, 4, 8)
    s[C].reorder(i_outer, k_outer, k_inner, i_inner, j)
    s[C].unroll(i_inner)
    s[C].vectorize(j)
    a, b = integers(20, 37), integers(37, 6)
    expected = a * kept.astype("int32") @ b
    check(s, [a, b], expected)
    s[C].bind(i_outer, te.thread_axis("blockIdx.x"))
    check(s, [a, b], expected, targets=[cuda_target])


def test_the_loop_over_the_terms_is_narrowed():
    assert trips(masked_product(MASKS["lower"][0])[0], "k", i=7) == range(8)
    assert trips(masked_product(MASKS["band"][0])[0], "k", i=7) == range(5, 10)


def test_hidden_tiles_are_skipped():
    s, C = masked_product(MASKS["band"][0], 64, 64)
    s[C].tile(C.op.axis[0], C.op.reduce_axis[0], 8, 8)
    s[C].reorder(*sorted(s[C].leaf_iter_vars, key=lambda x: "outer" not in x.name))
    assert trips(s, "k_outer", i_outer=4) == range(3, 6)


def test_a_maximum_skips_what_is_minus_infinity():
    X, k = te.placeholder((20, 37), name="X"), te.reduce_axis((0, 37), "k")
    M = te.compute((20,), lambda i: te.max(te.if_then_else(k >= i, X[i, k], -np.inf), k), "M")
    s, x = te.create_schedule(M), integers(20, 37, dtype="float32")
    assert trips(s, "k", i=7) == range(7, 37)
    check(s, [x], np.where(np.tri(20, 37, -1), -np.inf, x).max(1))


def test_a_float_times_a_masked_zero_still_counts():
    s, _ = masked_product(MASKS["lower"][0], dtype="float32")
    a, b = integers(20, 37, dtype="float32"), integers(37, 6, dtype="float32")
    b[30, 2] = np.inf
    with np.errstate(invalid="ignore"):
        check(s, [a, b], (np.tril(a)[:, :, None] * b).sum(1))


def test_full_tiles_have_no_test():
    A = te.placeholder((100,), "int32", "A")

    def near(i):
        return te.if_then_else(i >= 1, A[i - 1], 0) + A[te.min(i + 1, 99)]

    B = te.compute((100,), near, "B")
    s = te.create_schedule(B)
    s[B].vectorize(s[B].split(B.op.axis[0], 8)[1])
    a = integers(100)
    check(s, [a], np.r_[0, a[:-1]].astype("int32") + np.r_[a[1:], a[-1]])

    def stores(body):
        for stmt in body:
            yield from (
                [str(stmt.value)] if isinstance(stmt, ir.Store) else stores(ir.children(stmt))
            )

    values = list(stores(peel_tails.peel_tails(te.lower(s).body, Facts())))
    assert [bool(re.search(r"\bif\b|min", x)) for x in values] == [True, False]
