"""Small kernels that several test files share."""

import functools

import te


def build(outputs, args, target="llvm", name="f"):
    schedule = te.create_schedule([output.op for output in outputs])
    return te.build(schedule, args, target=target, name=name)


@functools.cache
def add(target="llvm", dtype="float32", rank=1):
    """C = A + B, of any size."""
    shape = tuple(te.var(name) for name in "nm"[:rank])
    A = te.placeholder(shape, dtype, name="A")
    B = te.placeholder(shape, dtype, name="B")
    C = te.compute(shape, lambda *index: A[index] + B[index], name="C")
    return build([C], [A, B, C], target, name="add")


@functools.cache
def copy(target="llvm", dtype="float32"):
    n = te.var("n")
    A = te.placeholder((n,), dtype, name="A")
    B = te.compute((n,), lambda i: A[i], name="B")
    return build([B], [A, B], target)


def parallel_double():
    """B = 2 * A, as int64."""
    n = te.var("n")
    A = te.placeholder((n,), "int64", name="A")
    B = te.compute((n,), lambda i: A[i] + A[i], name="B")
    schedule = te.create_schedule(B.op)
    schedule[B].parallel(B.op.axis[0])
    return te.build(schedule, [A, B], target="llvm")
