"""The rules of the classic API that scripts rely on, each through the `tvm` names."""

import numpy as np
import pytest

X = np.arange(48, dtype="float32").reshape(6, 8)
# An expression, and its value. A and I have shape (6, 8), and S is the sum of A's rows over k.
FACTS = [
    ("(A.dtype, A.name, A.ndim, A.value_index, A.op.num_outputs)", ("float32", "A", 2, 0, 1)),
    ("(A.shape[0].value, int(A.shape[1]), bool(A.shape[0] == 6))", (6, 8, True)),
    ("te.compute((12 / 4,), lambda i: 1).shape[0].value", 3),
    ("[x.var.name for x in te.compute((2, 2), lambda *idx: 0.0).op.axis]", ["i0", "i1"]),
    ("[t.name for t in te.compute((2,), lambda i: (i, i), name='T')]", ["T.v0", "T.v1"]),
    ("(S.op.input_tensors == [A], bool(S.op.output(0) == S), len(S.op.body))", (True, True, 1)),
    ("isinstance(S.op, te.tensor.ComputeOp) and isinstance(A.op, te.PlaceholderOp)", True),
    ("(k.dom.min.value, k.dom.extent.value, k.iter_type, S.op.axis[0].iter_type)", (0, 8, 2, 0)),
    ("te.thread_axis((0, 2), 'vthread', name='vx').thread_tag", "vthread"),
    ("te.tag_scope('marked')(lambda: te.compute((), lambda: 0))().op.tag", "marked"),
    ("all(A[0, 1].same_as(x) for x in [A[0][1], A(0, 1), A[(0, 1)]])", True),
    ("(k in [S.op.axis[0], k], k in S.op.axis, k.equal(0).dtype)", (True, False, "bool")),
    ("((te.const(-7) // 2).value, te.floormod(-7, 2).value)", (-4, 1)),
    ("(te.truncdiv(-7, 2).value, te.truncmod(-7, 2).value, te.div(-7, 2).value)", (-3, -1, -3)),
    ("(te.max(2, 3).value, te.min(4, 2, 3).value, te.if_then_else(True, 1, 2).value)", (3, 2, 1)),
    ("[tvm.tir.const(x).dtype for x in (True, 2**40, 1.0)]", ["bool", "int64", "float32"]),
    ("((I[0, 0] + 1).dtype, (I[0, 0] + I[0, 0].astype('uint8')).dtype)", ("int32", "uint8")),
    ("[(A[0, 0].astype('float16') * x).dtype for x in (2.0, 2)]", ["float32", "float16"]),
    ("(te.isnan(A[0, 0]).dtype, bool(np.isfinite(te.min_value('float32').value)))", ("bool", True)),
    ("(A + te.placeholder((8,))).astype('int8').shape", (6, 8)),
    (
        "(s[S] is s[S.op], len(s.stages), s.outputs == [S.op], s[S].is_output)",
        (True, 2, True, True),
    ),
    ("[x.var.name for x in s[S].split(k, nparts=2)]", ["k.outer", "k.inner"]),
    ("(s[S].fuse(*s[S].leaf_iter_vars).var.name, len(s[S].all_iter_vars))", ("i.k.fused", 3)),
    ("s[S].fuse().same_as(s[S].leaf_iter_vars[0])", True),
    ("[x.var.name for x in s.cache_read(A, 'local', [S]).op.axis]", ["ax0", "ax1"]),
    ("s.cache_write(S, 'local').op.reduce_axis[0] is k and s[S].op.reduce_axis", []),
    ("(s.rfactor(S, k).name, s[S].op.reduce_axis[0].var.name)", ("S.rf", "k.v")),
    ("(s.rfactor(S, k, -1).shape, s[S].origin_op is S.op is not s[S].op)", ((6, 8), True)),
]


@pytest.fixture
def scope(tvm):
    te = tvm.te
    A, I = te.placeholder(X.shape, name="A"), te.placeholder(X.shape, "int8")
    k = te.reduce_axis([0, 8], "k")
    S = te.compute((6,), lambda i: te.sum(A[i, k], k), name="S")
    s = te.create_schedule([S.op])
    return {"tvm": tvm, "te": te, "np": np, "A": A, "I": I, "k": k, "S": S, "s": s}


@pytest.mark.parametrize(("expression", "value"), FACTS)
def test_a_fact(scope, expression, value):
    assert eval(expression, scope) == value


@pytest.mark.parametrize(
    ("expression", "error"),
    [("k / 2", RuntimeError), ("0 < k < 3", ValueError), ("s[I]", ValueError)],
)
def test_a_mistake_raises_what_scripts_catch(scope, expression, error):
    with pytest.raises(error) as caught:
        eval(expression, scope)
    assert isinstance(caught.value, scope["tvm"].TVMError)


@pytest.mark.parametrize(
    "steps",
    [
        "s[S].pragma(i, 'auto_unroll_max_step', 16); s[S].pragma(i, 'unroll_explicit', True)",
        "s[S].pragma(i, 'parallel_launch_point'); s[S].parallel(i); s[S].prefetch(Copy, k, 1)",
        "s[S].reorder(k, i); s[S].unroll(i); s[S].vectorize(i)",
        "s[Copy].compute_at(s[S], i); s[Copy].double_buffer(); s[Copy].set_scope('local')",
        "s[Copy].storage_align(Copy.op.axis[0], 4, 1); s[S].split(k, 4, disable_predication=True)",
        "s[Copy].compute_inline(); s[Copy].compute_root()",
        "s[Copy].compute_at(s[S], i); s[Copy].rolling_buffer()",
        "s[Copy].transform_layout(lambda y, x: [x // 4, y, x % 4])",
    ],
)
def test_rarer_primitives_keep_the_result(tvm, scope, steps):
    s, A, S = scope["s"], scope["A"], scope["S"]
    exec(steps, scope | {"Copy": s.cache_read(A, "global", S.op), "i": S.op.axis[0]})
    sums = tvm.nd.empty((6,))
    tvm.build(s, [S, A])(sums, tvm.nd.array(X))
    assert (sums.numpy() == X.sum(1)).all()


def test_a_callback_and_a_scalar_argument(tvm):
    @tvm.register_func("classic.negate")
    def negate(source, out):
        tvm.nd.array(-source.numpy()).copyto(out)

    A, offset = tvm.te.placeholder(X.shape), tvm.te.var("offset", "float32")
    B = tvm.te.extern(A.shape, [A], lambda x, y: tvm.tir.call_packed("classic.negate", *x, *y))
    C = tvm.te.compute(A.shape, lambda *at: B(*at) + offset)
    out = tvm.nd.empty(X.shape)
    tvm.build(tvm.te.create_schedule(C.op), [A, C, offset], "llvm")(tvm.nd.array(X), out, 0.5)
    assert (out.numpy() == 0.5 - X).all() and tvm.get_global_func("classic.negate") is negate
