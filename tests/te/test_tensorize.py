"""Tensor intrinsics. Most add 1000 to what they compute, which shows where they ran."""

import numpy as np
import pytest

import te
from tests.te.running import check, run, schedule_of, signed

GEMV_IR = """
define i32 @gemv_update(ptr %c, ptr %a, ptr %b, i32 %rows, i32 %length, i32 %stride) {
entry:
  br label %row
row:
  %i = phi i32 [0, %entry], [%i.next, %store]
  %out = getelementptr float, ptr %c, i32 %i
  %start = load float, ptr %out
  %base = mul i32 %i, %stride
  br label %term
term:
  %k = phi i32 [0, %row], [%k.next, %term]
  %sum = phi float [%start, %row], [%sum.next, %term]
  %at = add i32 %base, %k
  %pa = getelementptr float, ptr %a, i32 %k
  %pb = getelementptr float, ptr %b, i32 %at
  %x = load float, ptr %pa
  %y = load float, ptr %pb
  %product = fmul float %x, %y
  %sum.next = fadd float %sum, %product
  %k.next = add i32 %k, 1
  %more = icmp slt i32 %k.next, %length
  br i1 %more, label %term, label %store
store:
  store float %sum.next, ptr %out
  %i.next = add i32 %i, 1
  %again = icmp slt i32 %i.next, %rows
  br i1 %again, label %row, label %done
done:
  ret i32 0
}

define i32 @gemv_reset(ptr %c, i32 %rows) {
  %bytes = mul i32 %rows, 4
  call void @llvm.memset.p0.i32(ptr %c, i8 0, i32 %bytes, i1 false)
  ret i32 0
}

declare void @llvm.memset.p0.i32(ptr, i8, i32, i1)
"""


def declare_gemv(rows, length, statements):
    a, b = te.placeholder((length,), name="a"), te.placeholder((rows, length), name="b")
    k = te.reduce_axis((0, length), "k")
    c = te.compute((rows,), lambda i: te.sum(a[k] * b[i, k], axis=k), "c")
    binds = {
        t: te.tir.decl_buffer(t.shape, t.dtype, t.name, offset_factor=1, strides=strides)
        for t, strides in ((a, [1]), (b, [te.var("stride"), 1]), (c, [1]))
    }
    return te.decl_tensor_intrin(c.op, lambda ins, outs: statements(*ins, *outs), binds=binds)


def in_loops(a, b, c):
    def part(resets, updates):
        builder = te.tir.ir_builder.create()
        out = builder.buffer_ptr(c)
        with builder.for_range(0, c.shape[0]) as i:
            if resets:
                out[i] = 0
            if updates:
                with builder.for_range(0, a.shape[0]) as k:
                    out[i] += a[k] * b[i, k]
                out[i] += 1000
        return builder.get()

    return part(True, True), part(True, False), part(False, True)


def in_llvm(a, b, c):
    pointers = c.access_ptr("rw"), a.access_ptr("r"), b.access_ptr("r")
    reset = te.tir.call_extern("int32", "gemv_reset", c.access_ptr("w"), c.shape[0])
    update = te.tir.call_extern("int32", "gemv_update", *pointers, *b.shape, b.strides[0])
    builder = te.tir.ir_builder.create()
    builder.emit(reset)
    builder.emit(update)
    return builder.get(), reset, update


def tensorized_matmul(columns, length, intrinsic, piece=None, init=None):
    A, B = te.placeholder((3, length), name="A"), te.placeholder((columns, length), name="B")
    k = te.reduce_axis((0, length), "k")
    C = te.compute((3, columns), lambda i, j: te.sum(A[i, k] * B[j, k], k, init=init), "C")
    s = schedule_of(C)
    outer, inner = s[C].split(C.op.axis[1], 4)
    if piece:
        k_outer, k_inner = s[C].split(k, piece)
        s[C].reorder(outer, k_outer, inner, k_inner)
    s[C].tensorize(inner, intrinsic)
    return s, s[C]


def surplus(s, target, columns, length):
    a, b = signed(3, length), signed(columns, length, seed=1)
    return (run(s, target, a, b) - a @ b.T).tolist()


@pytest.mark.parametrize("columns", [8, 11, 3])
def test_the_body_runs_on_whole_tiles_and_plain_loops_on_the_tail(target, columns):
    s, _ = tensorized_matmul(columns, 6, declare_gemv(4, 6, in_loops))
    row = [1000] * (columns // 4 * 4) + [0] * (columns % 4)
    assert surplus(s, target, columns, 6) == [row] * 3


@pytest.mark.sweep
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("columns, length", [(8, 6), (11, 7), (5, 2)])
def test_reset_runs_once_and_update_for_each_piece(target, symbolic, columns, length):
    sizes = (te.var("columns"), te.var("length")) if symbolic else (columns, length)
    s, _ = tensorized_matmul(*sizes, declare_gemv(4, 3, in_loops), piece=3)
    row = [1000 * (length // 3)] * (columns // 4 * 4) + [0] * (columns % 4)
    assert surplus(s, target, columns, length) == [row] * 3


def test_reset_is_not_used_for_another_starting_value(target):
    s, _ = tensorized_matmul(4, 6, declare_gemv(4, 3, in_loops), piece=3, init=5)
    assert surplus(s, target, 4, 6) == [[2005] * 4] * 3


def test_an_intrinsic_of_symbolic_length(target):
    s, _ = tensorized_matmul(4, 7, declare_gemv(4, te.var("length"), in_loops))
    assert surplus(s, target, 4, 7) == [[1000] * 4] * 3


def test_reset_and_update_stand_in_for_a_missing_body(target):
    s, _ = tensorized_matmul(4, 6, declare_gemv(4, 6, lambda *x: (None, *in_loops(*x)[1:])))
    assert surplus(s, target, 4, 6) == [[1000] * 4] * 3


@pytest.mark.parametrize("piece", [None, 3])
@pytest.mark.parametrize("source", ["text", "file"])
def test_imported_llvm_code(piece, source, tmp_path):
    s, stage = tensorized_matmul(11, 7, declare_gemv(4, piece or 7, in_llvm), piece)
    (tmp_path / "gemv.ll").write_text(GEMV_IR)
    given = GEMV_IR if source == "text" else str(tmp_path / "gemv.ll")
    stage.pragma(stage.op.axis[0], "import_llvm", given)
    stage.parallel(stage.op.axis[0])
    assert "gemv_update" in str(te.lower(s))
    assert surplus(s, "llvm", 11, 7) == [[0] * 11] * 3


@pytest.mark.parametrize("code", [None, "define i32 @gemv_update( oops"])
def test_missing_or_malformed_llvm_code_raises(code):
    s, stage = tensorized_matmul(4, 7, declare_gemv(4, 7, in_llvm))
    with pytest.raises(te.Error, match="gemv_") as error:
        if code:
            stage.pragma(stage.op.axis[0], "import_llvm", code)
        te.build(s)
    assert not isinstance(error.value, te.InternalError)


def declare_add(width, strided=False):
    x, y = te.placeholder((width,), name="x"), te.placeholder((width,), name="y")
    z = te.compute((width,), lambda i: x[i] + y[i], "z")

    def statements(ins, outs):
        builder = te.tir.ir_builder.create()
        with builder.for_range(0, width, kind="vectorize") as i:
            builder.emit(outs[0].vstore([i], ins[0].vload([i]) + ins[1].vload([i]) + 1000))
        return builder.get()

    binds = {t: te.tir.decl_buffer(t.shape, strides=[te.var()], offset_factor=1) for t in (x, y, z)}
    return te.decl_tensor_intrin(
        z.op,
        statements,
        binds=binds if strided else None,
        default_buffer_params={"offset_factor": 1},
    )


def test_an_elementwise_intrinsic_with_a_tail(target):
    A, B = te.placeholder((131,)), te.placeholder((132,))
    C = te.compute((131,), lambda i: A[i] + B[i + 1])
    s = schedule_of(C)
    s[C].tensorize(s[C].split(C.op.axis[0], 128)[1], declare_add(128))
    a, b = signed(131), signed(132)
    check(run(s, target, a, b), a + b[1:] + 1000 * (np.arange(131) < 128))


def test_an_intrinsic_on_a_strided_axis(target):
    def along_axis_0(strided):
        C = te.placeholder((16, 16, 16), name="A") + te.placeholder((16, 16, 16), name="B")
        s, (i, j, k) = schedule_of(C), C.op.axis
        s[C].reorder(j, k, i)
        s[C].tensorize(i, declare_add(16, strided))
        return s

    a, b = signed(16, 16, 16), signed(16, 16, 16, seed=1)
    check(run(along_axis_0(True), target, a, b), a + b + 1000)
    with pytest.raises(te.ScheduleError, match="A has stride 256, but the intrinsic needs 1"):
        te.lower(along_axis_0(False))


def test_an_intrinsic_on_attached_stages(target):
    A = te.placeholder((3, 10))
    Twice = A * 2
    Sum = Twice + A
    C = -Sum
    s = schedule_of(C)
    outer, _ = s[C].split(C.op.axis[1], 4)
    s[Twice].compute_at(s[C], outer)
    s[Sum].compute_at(s[C], outer)
    s[Sum].tensorize(Sum.op.axis[1], declare_add(4))
    a = signed(3, 10)
    check(run(s, target, a), -(a * 3 + 1000 * (np.arange(10) < 8)))


def test_a_1x1_convolution_matches_gemv(target):
    X, W = te.placeholder((2, 3, 6)), te.placeholder((4, 1, 1, 6))
    y, x, c = (te.reduce_axis((0, extent)) for extent in (1, 1, 6))
    C = te.compute((2, 3, 4), lambda i, j, o: te.sum(X[i + y, j + x, c] * W[o, y, x, c], [y, x, c]))
    s = schedule_of(C)
    s[C].tensorize(C.op.axis[2], declare_gemv(4, 6, in_loops))
    image, weights = signed(2, 3, 6), signed(4, 1, 1, 6)
    check(run(s, target, image, weights), image @ weights[:, 0, 0].T + 1000)


@pytest.mark.parametrize(
    "body, width, message",
    [
        (lambda A, i: A[i] * A[i], 4, r"computes x\[i\] \+ y\[i\]"),
        (lambda A, i: A[i] + A[i], 8, "i.inner has extent 8, but the intrinsic needs 4"),
        (lambda A, i: A[i] + A[i // 2], 4, "A"),
        (lambda A, i: (A[i] + A[i]).astype("float64"), 4, "float64"),
    ],
)
def test_a_stage_that_differs_from_the_intrinsic_is_refused(body, width, message):
    A = te.placeholder((16,), name="A")
    C = te.compute((16,), lambda i: body(A, i), "C")
    s = schedule_of(C)
    with pytest.raises(te.ScheduleError, match=message):
        s[C].tensorize(s[C].split(C.op.axis[0], width)[1], declare_add(4))
        te.lower(s)


def test_reduction_loops_outside_need_an_update():
    s, _ = tensorized_matmul(4, 6, declare_gemv(4, 3, lambda *x: in_loops(*x)[0]), piece=3)
    with pytest.raises(te.ScheduleError, match=r"\(body, reset, update\)"):
        te.lower(s)


def test_two_uses_of_an_operand_must_have_the_same_strides():
    x = te.placeholder((4, 4), name="x")
    square = te.compute((4, 4), lambda i, j: x[i, j] * x[i, j])
    intrinsic = te.decl_tensor_intrin(square.op, lambda ins, outs: outs[0].vstore(0, 0))
    A = te.placeholder((4, 4), name="A")
    B = te.compute((4, 4), lambda i, j: A[i, j] * A[j, i], name="B")
    s = schedule_of(B)
    s[B].tensorize(B.op.axis[0], intrinsic)
    with pytest.raises(te.ScheduleError, match="A is not indexed as the intrinsic indexes x"):
        te.lower(s)


def test_a_checked_read_uses_the_intrinsic_where_the_check_passes(target):
    x = te.placeholder((4,), name="x")
    y = te.compute((4,), lambda i: x[i])

    def marked_copy(ins, outs):
        builder = te.tir.ir_builder.create()
        for i in range(4):
            builder.emit(outs[0].vstore(i, ins[0][i] + 1000))
        return builder.get()

    A, Rows = te.placeholder((3, 4), name="A"), te.placeholder((2,), "int32", "Rows")
    B = te.compute((2, 4), lambda r, i: A[Rows[r], i], name="B")
    s = schedule_of(B)
    s[B].tensorize(B.op.axis[1], te.decl_tensor_intrin(y.op, marked_copy))
    a = signed(3, 4)
    check(run(s, target, a, np.int32([2, 0])), a[[2, 0]] + 1000)
    with pytest.raises(te.BoundsError, match=r"B reads A\[3, :\]"):
        run(s, target, a, np.int32([2, 3]))
