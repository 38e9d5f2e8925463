"""Random passes that keep a function's meaning, written as a user would."""

from dataclasses import replace
from unittest import mock

import te
from te import loops
from te.loops import LoopKind
from tests.fuzz.trial import run_trial

_PLAIN = LoopKind.SERIAL, LoopKind.PARALLEL, LoopKind.VECTORIZED, LoopKind.UNROLLED


def split(loop, rng):
    outer, inner, factor = te.var("outer"), te.var("inner"), rng.choice([2, 3, 8])
    body = [loops.If(loop.var < loop.end, loop.body)]
    body = loops.substitute(body, {loop.var: loop.begin + outer * factor + inner})
    count = (loop.end - loop.begin + factor - 1) // factor
    kind = LoopKind.PARALLEL if loop.kind is LoopKind.PARALLEL else LoopKind.SERIAL
    within = LoopKind.SERIAL if loop.kind is LoopKind.PARALLEL else loop.kind
    return loops.For(outer, 0, count, kind, [loops.For(inner, 0, factor, within, body)])


def cut(loop, rng):
    middle = te.min(loop.begin + rng.randint(1, 3), loop.end)
    kind = LoopKind.SERIAL if loop.kind is LoopKind.UNROLLED else loop.kind
    return [replace(loop, end=middle, kind=kind), replace(loop, begin=middle, kind=kind)]


def peel(loop, rng):
    first = loops.If(loop.begin < loop.end, loops.substitute(loop.body, {loop.var: loop.begin}))
    return [first, replace(loop, begin=loop.begin + 1)]


def rename(loop, rng):
    var = te.var("shifted")
    body = loops.substitute(loop.body, {loop.var: var - 5})
    return loops.For(var, loop.begin + 5, loop.end + 5, loop.kind, body)


def serialize(loop, rng):
    return replace(loop, kind=LoopKind.SERIAL)


def random_pass(rng, changes=(split, cut, peel, rename, serialize)):
    def change(stmt):
        is_plain = isinstance(stmt, loops.For) and stmt.kind in _PLAIN and not stmt.pragmas
        if is_plain and not (stmt.begin + stmt.end).reads_memory and rng.random() < 0.25:
            return rng.choice(changes)(stmt, rng)
        if isinstance(stmt, loops.Store) and rng.random() < 0.1:
            held = te.var("held", stmt.value.dtype)
            value = held.astype(stmt.value.dtype)
            return [loops.Let(held, stmt.value), loops.Store(stmt.target, value)]
        return None

    return lambda function: loops.transform(function, change)


def run_with_passes(rng, *arguments, **options):
    build = te.build

    def with_passes(*given, **named):
        return build(*given, **named, passes=[random_pass(rng)])

    with mock.patch.object(te, "build", with_passes):
        return run_trial(rng, *arguments, **options)
