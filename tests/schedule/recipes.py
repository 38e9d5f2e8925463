"""One use of each primitive, on a pipeline that has a producer, a reduction and a consumer."""

import numpy as np

import te
from tests.schedule.checks import integers

SIZES = 7, 13, 11
RECIPES = {}


def pipeline(sizes=SIZES, labels=("A", "W", "B", "C", "D", "k")):
    rows, columns, depth = sizes
    A = te.placeholder((rows, depth), "int32", name=labels[0])
    W = te.placeholder((depth, columns), "int32", name=labels[1])
    B = te.compute((depth, columns), lambda i, j: W[i, j] * 3 - i, name=labels[2])
    k = te.reduce_axis((0, depth), name=labels[5])
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name=labels[3])
    D = te.compute((rows, columns), lambda i, j: C[i, j] + j, name=labels[4])
    return te.create_schedule(D.op), B, C, D


def values(rows, columns, depth):
    a, w = integers(rows, depth), integers(depth, columns, seed=1)
    d = a @ (w * 3 - np.arange(depth)[:, None]) + np.arange(columns)
    return [a, w], d.astype("int32")


def recipe(function):
    RECIPES[function.__name__] = function
    return function


@recipe
def split_by_factor(s, B, C, D):
    s[D].split(D.op.axis[1], 4)


@recipe
def split_into_parts(s, B, C, D):
    s[C].split(C.op.reduce_axis[0], nparts=3)


@recipe
def tile(s, B, C, D):
    s[C].tile(*C.op.axis, x_factor=3, y_factor=5)


@recipe
def fuse(s, B, C, D):
    s[D].fuse(*D.op.axis)


@recipe
def fuse_with_reduction(s, B, C, D):
    s[C].split(s[C].fuse(C.op.axis[1], C.op.reduce_axis[0]), 5)


@recipe
def reorder(s, B, C, D):
    s[C].reorder(C.op.reduce_axis[0], *C.op.axis[::-1])


@recipe
def vectorize(s, B, C, D):
    s[D].vectorize(D.op.axis[1])


@recipe
def vectorize_outer_loop(s, B, C, D):
    s[C].vectorize(s[C].split(C.op.axis[0], 4)[1])


@recipe
def unroll(s, B, C, D):
    s[C].unroll(s[C].split(C.op.reduce_axis[0], 4)[1])


@recipe
def parallel(s, B, C, D):
    s[C].parallel(C.op.axis[0])


@recipe
def compute_at(s, B, C, D):
    s[B].compute_at(s[C], C.op.reduce_axis[0])
    s[C].compute_at(s[D], s[D].split(D.op.axis[1], 4)[0])


@recipe
def compute_inline(s, B, C, D):
    s[B].compute_inline()


@recipe
def compute_root(s, B, C, D):
    s[B].compute_inline()
    s[C].compute_at(s[D], D.op.axis[0])
    s[B].compute_root()


@recipe
def cache_read(s, B, C, D):
    near = s.cache_read(s.cache_read(B, "shared", [C]), "local", [C])
    s[near].compute_at(s[C], C.op.axis[1])
    s[near].split(near.op.axis[0], 2)


@recipe
def cache_write(s, B, C, D):
    local = s.cache_write(C, "local")
    s[local].compute_at(s[C], s[C].tile(*C.op.axis, 2, 4)[1])
    s[local].reorder(*local.op.reduce_axis, *local.op.axis)


@recipe
def cache_write_after_split(s, B, C, D):
    outer, inner = s[D].split(D.op.axis[1], 4)
    s[D].reorder(outer, D.op.axis[0], inner)
    (local,) = s.cache_write([D], "local")
    s[local].unroll(local.op.axis[2])


@recipe
def rfactor(s, B, C, D):
    partial = s.rfactor(C, s[C].split(C.op.reduce_axis[0], 4)[1], factor_axis=-1)
    s[partial].vectorize(partial.op.axis[2])
    s[partial].split(s[partial].op.reduce_axis[0], 2)
    s[partial].compute_at(s[C], s[C].op.axis[1])
    s[C].unroll(s[C].op.reduce_axis[0])


@recipe
def transform_layout(s, B, C, D):
    _, _, lane = s[B].transform_layout(lambda k, j: (j // 4, k, j % 4))
    s[B].vectorize(lane)


@recipe
def storage_align(s, B, C, D):
    s[B].storage_align(B.op.axis[0], 8, 1)


@recipe
def prefetch(s, B, C, D):
    s[C].prefetch(B, C.op.reduce_axis[0], 2)


@recipe
def pragma(s, B, C, D):
    s[D].pragma(s[D].split(D.op.axis[1], 2)[0], "auto_unroll_max_step", 16)


@recipe
def set_scope(s, B, C, D):
    s[B].set_scope("local")
