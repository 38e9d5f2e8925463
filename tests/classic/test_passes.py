"""Passes that scripts add with `tir.add_lower_pass`."""

import numpy as np
import pytest

import te

X = np.arange(32, dtype="float32")


def increment():
    A = te.placeholder((32,), name="A")
    B = te.compute((32,), lambda i: A[i] + 1, name="B")
    return te.create_schedule(B.op), [A, B]


def adding(tvm, *passes, **options):
    return tvm.transform.PassContext(config={"tir.add_lower_pass": list(passes)}, **options)


def transforming(tvm, pre, post, only=None, **options):
    def run(f, mod, ctx):
        return f.with_body(tvm.tir.stmt_functor.ir_transform(f.body, pre, post, only))

    return tvm.tir.transform.prim_func_pass(run, **{"opt_level": 0, **options})


def result(module, x=X, size=32):
    y = np.zeros(size, "float32")
    module(x, y)
    return y.tolist()


def test_loops_that_a_visit_finds_are_split_and_vectorized(tvm):
    tir, found = tvm.tir, []

    def collect(node):
        if isinstance(node, tir.For) and isinstance(node.extent, tir.IntImm):
            found.append(node)

    def split(loop):
        assert loop in found and loop.kind == tir.ForKind.SERIAL
        outer, lane = te.var(f"{loop.loop_var.name}.o"), te.var("lane")
        body = tir.stmt_functor.substitute(loop.body, {loop.loop_var: outer * 4 + lane})
        vector = tir.For(lane, 0, 4, tir.ForKind.VECTORIZED, body)
        return tir.For(outer, 0, loop.extent.value // 4, tir.ForKind.SERIAL, vector)

    @tir.transform.prim_func_pass(opt_level=0)
    def in_fours(f, mod, ctx):
        tir.stmt_functor.post_order_visit(f.body, collect)
        return f.with_body(tir.stmt_functor.ir_transform(f.body, None, split, ["tir.For"]))

    with adding(tvm, (1, in_fours)):
        assert "for lane in vectorized(4)" in str(tvm.lower(*increment()))
        module = tvm.build(*increment())
    assert "<4 x float>" in module.get_source() and result(module) == list(X + 1)
    assert "vectorized" in str(in_fours(tvm.lower(*increment())))
    assert "vectorized" not in str(tvm.lower(*increment()))


def test_a_lone_index_is_taken_and_a_lone_name_is_refused(tvm):
    def zero(store):
        return tvm.tir.BufferStore(store.buffer, 0.0, store.indices[0])

    with adding(tvm, (1, transforming(tvm, None, zero, ["tir.BufferStore"]))):
        assert result(tvm.build(*increment())) == [0] * 32
    with (
        adding(tvm, (1, transforming(tvm, None, zero, "tir.BufferStore"))),
        pytest.raises(te.ArgumentError, match="a list of names"),
    ):
        tvm.lower(*increment())


def test_the_spellings_before_0_7(tvm):
    def parallel(stmt):
        def change(x):
            return tvm.make.For(x.loop_var, x.min, x.extent, tvm.stmt.For.Parallel, 0, x.body)

        return tvm.ir_pass.IRTransform(stmt, None, change, ["For"])

    with tvm.build_config(add_lower_pass=[(1, parallel)]):
        assert "parallel(32)" in str(tvm.lower(*increment()))


def test_phases_levels_and_nodes_of_expressions(tvm):
    tir = tvm.tir

    def reverse(x):
        return tir.BufferLoad(x.buffer, [31 - x.indices[0]])

    def store(change):
        return lambda x: tir.BufferStore(x.buffer, change(x.value), x.indices)

    @tir.transform.prim_func_pass(opt_level=1)
    class Times:
        def __init__(self, factor):
            self.inner = transforming(tvm, None, store(lambda x: x * factor), ["tir.BufferStore"])

        def transform_function(self, f, mod, ctx):
            return self.inner(f)

    passes = [
        (3, Times(2)),
        (0, transforming(tvm, reverse, None, ["tir.BufferLoad"])),
        (1, transforming(tvm, None, lambda x: x.a - x.b, ["tir.Add"])),
        (2, transforming(tvm, store(lambda x: x + 5), None, ["tir.BufferStore"])),
        (2, transforming(tvm, lambda x: 1 / 0, None, opt_level=3)),
        (2, transforming(tvm, lambda x: 1 / 0, None, name="off")),
        (2, tir.transform.Simplify()),
    ]
    lowered = tvm.lower(*increment())
    with adding(tvm, *passes, disabled_pass=["off"]):
        assert result(tvm.build(lowered)) == list((X[::-1] - 1 + 5) * 2)


def test_every_node_can_be_rebuilt_from_its_fields(tvm, cuda_target):
    tir, seen = tvm.tir, []
    A, k = te.placeholder((32,), name="A"), te.reduce_axis((0, 3), "k")
    B = te.compute((30,), lambda i: te.sum(A[i + k], axis=k), name="B")
    s = te.create_schedule(B.op)
    shared = s.cache_read(A, "shared", [B])
    block, thread = s[B].split(B.op.axis[0], 8)
    s[B].bind(block, te.thread_axis("blockIdx.x"))
    s[B].bind(thread, te.thread_axis("threadIdx.x"))
    s[B].pragma(k, "note", 7)
    s[shared].compute_at(s[B], block)
    fields = {
        tir.For: "loop_var min extent kind body",
        tir.AttrStmt: "node attr_key value body",
        tir.IfThenElse: "condition then_case else_case",
        tir.Allocate: "buffer_var dtype extents condition body",
        tir.BufferStore: "buffer value indices",
        tir.SeqStmt: "seq",
    }

    def rebuilt(node):
        if type(node) in fields:
            seen.append(getattr(node, "attr_key", type(node)))
            return type(node)(*(getattr(node, name) for name in fields[type(node)].split()))
        return None

    plain = str(tvm.lower(s, [A, B]))
    with adding(tvm, (1, transforming(tvm, None, rebuilt))):
        assert str(tvm.lower(s, [A, B])) == plain
        module = tvm.build(s, [A, B], cuda_target)
    assert {*seen} == {*fields, "thread_extent", "pragma_note"} - {tir.AttrStmt}
    a, b = tvm.nd.array(X, tvm.cuda()), tvm.nd.empty((30,), "float32", tvm.cuda())
    module(a, b)
    assert b.numpy().tolist() == list(X[1:31] * 3)


def test_a_pragma_marks_a_loop_that_a_call_replaces(tvm):
    s, args = increment()
    s[args[1]].pragma(args[1].op.axis[0], "copy")

    @tvm.tir.transform.prim_func_pass(opt_level=0)
    def offload(f, mod, ctx):
        source, target = (f.buffer_map[x] for x in f.params)

        def change(x):
            assert x.attr_key == "pragma_copy" and x.body.body.buffer is target
            addresses = target.data, source.access_ptr("r", offset=0)
            size = (x.body.extent * 4).astype("int64")
            return tvm.tir.Evaluate(tvm.tir.call_extern("void", "memcpy", *addresses, size))

        return f.with_body(
            tvm.tir.stmt_functor.ir_transform(f.body, change, None, ["tir.AttrStmt"])
        )

    with adding(tvm, (1, offload)):
        assert result(tvm.build(s, args)) == list(X)


def test_mistakes_name_the_pass(tvm):
    forgetful = tvm.tir.transform.prim_func_pass(lambda f, mod, ctx: None, 0, "forgetful")
    unbound = transforming(tvm, None, lambda x: x.body, ["tir.For"], name="unbound")
    for given, complaint in [
        ((1, forgetful), "The pass forgetful .* returned None"),
        ((1, unbound), "The pass unbound .* i is used where"),
        (unbound, r"a list of \(phase, pass\)"),
    ]:
        with adding(tvm, given), pytest.raises(tvm.TVMError, match=complaint):
            tvm.lower(*increment())
    missing = tvm.tir.transform.StorageRewrite
    with pytest.raises(tvm.TVMError, match=r"not provide tvm\.tir\.transform\.StorageRewrite"):
        missing()
