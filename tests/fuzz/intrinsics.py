"""Tensor intrinsics that take operands of any strides."""

import te


def declare(output, write):
    tensors = [*output.op.input_tensors, output]
    binds = {
        t: te.tir.decl_buffer(t.shape, t.dtype, t.name, strides=[te.var() for _ in t.shape])
        for t in tensors
    }
    return te.decl_tensor_intrin(output.op, write, output.name, binds)


def each_lane(out, value):
    builder = te.tir.ir_builder.create()
    with builder.for_range(0, 4, kind="vectorize") as j:
        builder.buffer_ptr(out)[j] = value(j)
    return builder.get()


def write_gemv(ins, outs):
    (x, m), (y,) = ins, outs
    update = each_lane(y, lambda j: y[j] + sum(x[k] * m[k, j] for k in range(3)))
    return None, each_lane(y, lambda j: 0), update


V, X, M = (te.placeholder(shape, "int32") for shape in [(4,), (3,), (3, 4)])
K = te.reduce_axis((0, 3))
COPY = declare(
    te.compute((4,), lambda j: V[j], "COPY"), lambda i, o: each_lane(o[0], lambda j: i[0][j])
)
GEMV = declare(te.compute((4,), lambda j: te.sum(X[K] * M[K, j], K), "GEMV"), write_gemv)
