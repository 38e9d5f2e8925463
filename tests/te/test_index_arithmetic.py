"""The simplifier, the prover and the bounds analysis, against brute force."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import te
from te.arith.facts import Facts
from te.arith.form import form_of
from te.arith.interval import Relaxer
from te.arith.simplify import assume, simplify
from te.ir import walk
from te.ir.expr import const
from te.operators import as_expr

SEEDED = settings(max_examples=600, derandomize=True, database=None, deadline=None)
NAMES = {name: te.var(name) for name in "nijk"}
n, i, j, k = NAMES.values()

# Each operator in te, and in plain Python.
OPERATORS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, lambda a, b: a // b if b else 0),
    "%": (operator.mod, lambda a, b: a % b if b else 0),
    "truncdiv": (te.truncdiv, lambda a, b: int(a / b) if b else 0),
    "min": (te.min, min),
    "max": (te.max, max),
    "&": (operator.and_, operator.and_),
    "<": (operator.lt, operator.lt),
    "<=": (operator.le, operator.le),
    "==": (operator.eq, operator.eq),
    "!=": (operator.ne, operator.ne),
    "if": (te.if_then_else, lambda c, a, b: a if c else b),
}
numbers = st.sampled_from([-7, -4, -1, 0, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16])
leaves = st.sampled_from("nijkijk") | numbers


def comparisons(operands):
    return st.tuples(st.sampled_from(["<", "<=", "==", "!="]), operands, operands)


def extend(operands):
    divisors = numbers | st.just("n")
    return st.one_of(
        st.tuples(
            st.sampled_from([*"++-*", "//", "%", "truncdiv", "min", "max"]), operands, operands
        ),
        st.tuples(st.sampled_from(["*", "//", "%", "&"]), operands, divisors),
        st.tuples(st.just("+"), st.tuples(st.just("*"), operands, divisors), operands),
        st.builds(lambda x, d: ("+", ("*", ("//", x, d), d), ("%", x, d)), operands, divisors),
        st.tuples(st.just("if"), comparisons(operands), operands, operands),
    )


indices = st.recursive(leaves, extend, max_leaves=7)
# The range of each loop may depend on n and on the loops around it.
loops = st.tuples(*(
    st.tuples(
        st.sampled_from([0, 0, 0, -3, 2, *outer[1:]]),
        st.sampled_from([1, 2, 3, 4, 6, *outer, ("*", "n", 2)]),
    )
    for outer in ("n", "ni", "nij")
))  # fmt: skip


def build(tree):
    if isinstance(tree, tuple):
        return OPERATORS[tree[0]][0](*map(build, tree[1:]))
    return NAMES[tree] if isinstance(tree, str) else as_expr(tree)


def compute(tree, point):
    if isinstance(tree, tuple):
        return OPERATORS[tree[0]][1](*(compute(part, point) for part in tree[1:]))
    return point[tree] if isinstance(tree, str) else tree


def value(expr, point):
    return walk.evaluate([expr], {NAMES[name]: x for name, x in point.items()})[0]


def space(ranges):
    """The facts inside the loops, and each point that they visit."""
    facts, points = Facts().adding([form_of(n)]), [{"n": size} for size in (0, 1, 2, 3, 5)]
    for name, (begin, extent) in zip("ijk", ranges, strict=True):
        end = ("+", begin, extent)
        facts = facts.bind(NAMES[name], build(begin), build(end))
        points = [p | {name: x} for p in points for x in range(compute(begin, p), compute(end, p))]
    return facts, points[:: len(points) // 150 + 1]


@SEEDED
@given(indices | comparisons(indices), loops, st.lists(comparisons(indices), max_size=2))
def test_simplifying_keeps_the_value(tree, ranges, conditions):
    facts, points = space(ranges)
    for condition in conditions:
        facts = assume(facts, build(condition))
    simple = simplify(build(tree), facts)
    for point in points:
        if all(compute(condition, point) for condition in conditions):
            assert value(simple, point) == compute(tree, point), (simple, point)


@SEEDED
@given(indices, loops)
def test_constant_limits_and_proofs_hold(tree, ranges):
    facts, points = space(ranges)
    form = form_of(simplify(build(tree), facts))
    values = [compute(tree, point) for point in points]
    low, high = facts.limits(form)
    assert all(low <= x <= high for x in values)
    if values:  # claims that are off by just one
        assert not facts.nonnegative(form - min(values) - 1)
        assert not facts.nonnegative(-form + max(values) - 1)


@SEEDED
@given(indices, loops, st.integers(0, 2), st.booleans())
def test_an_interval_holds_every_value(tree, ranges, fixed, tight):
    facts, points = space(ranges)
    relaxer = Relaxer({}, facts, tight)
    for name, (begin, extent) in list(zip("ijk", ranges, strict=True))[fixed:]:
        relaxer.relax(NAMES[name], build(begin), build(extent))
    found = relaxer.of(form_of(simplify(build(tree), facts)))
    for point in points:
        outer = {name: point[name] for name in "nijk"[: fixed + 1]}
        low, high, width = (
            x and value(x.expr(), outer) for x in (found.low, found.high, found.width)
        )
        actual = compute(tree, point)
        assert (low is None or low <= actual) and (high is None or actual <= high), (found, point)
        assert low is None or width is None or actual - low <= width, (found, point)


def inside(**extents):
    facts = Facts().adding([form_of(n), form_of(k)])
    for name, extent in extents.items():
        facts = facts.bind(NAMES[name], const(0), as_expr(extent))
    return facts


@pytest.mark.parametrize(
    "expr, facts, text",
    [
        ((i * 4 + j) // 4, inside(i=n, j=4), "i"),
        ((i * 4 + j) % 8, inside(i=n, j=4), "i % 2 * 4 + j"),
        (i // 6 * 6 + i % 6, inside(), "i"),
        (i // 12 * 12 + i // 3 % 4 * 3 + i % 3, inside(), "i"),
        ((i * n + j) // n, inside(i=k, j=n), "i"),
        (j // n * n + j % n, inside(i=n), "j"),
        (te.min(i, n - 1), inside(i=n), "i"),
        (i * 8 < n, inside(i=(n + 7) // 8), "True"),
        (i * 8 + 7 < n, inside(i=(n + 7) // 8), "i * 8 + 7 < n"),
        (i * n + j < k * n, inside(i=k, j=n), "True"),
    ],
)
def test_what_schedules_make_is_simplified(expr, facts, text):
    assert str(simplify(expr, facts)) == text


def test_a_sum_of_products_is_written_one_way_whatever_came_first():
    a, b, c = map(te.var, "abc")
    assert form_of(a * c + b * c).expr() is form_of(b * c + a * c).expr()


def test_three_digits_join_though_the_middle_one_lost_its_carry():
    block, inner = te.var("block"), te.var("inner")
    x = block % 9 * 64 + inner
    digits = [simplify(digit, Facts()) for digit in (x // 288, x // 16 % 18, x % 16)]
    joined = simplify(digits[0] * 288 + digits[1] * 16 + digits[2], Facts())
    assert joined is simplify(x, Facts())
