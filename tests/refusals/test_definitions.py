"""A bad definition raises an error that uses the user's names and says what to do."""

import math

import numpy as np
import pytest

import te

n = te.var("n")
A, V = te.placeholder((4, 4), name="A"), te.placeholder((4,), name="V")
I, S = te.placeholder((4,), "int32", "I"), te.placeholder((), name="S")
k = te.reduce_axis((0, 4), "k")
B = te.compute((4,), lambda row: V[row] + 1, "B")
(row,) = B.op.axis


def refused(message, function, *args, kind=te.DefinitionError, **keywords):
    with pytest.raises(kind, match=message):
        function(*args, **keywords)


def cases(*pairs):
    return pytest.mark.parametrize("mistake, message", pairs, ids=[pair[1] for pair in pairs])


@cases(
    (lambda i: 1 if i % 2 == 0 else 0, "i % 2 == 0"),
    (lambda i: 1 if i != 0 else 0, "i != 0"),
    (lambda i: i == 0 and V[i] > 0, "i == 0"),
    (lambda i: V[i] > 0 or V[i] < -1, r"V\[i\]"),
    (lambda i: not V[i], r"V\[i\]"),
    (lambda i: 0 < i < 3, "0 < i"),
    (lambda i: max(V[i], 0), r"V\[i\]"),
    (lambda i: i in (1, 2), "i == 1"),
    (lambda i: 1 if n > 2 else 0, "2 < n"),
    (lambda i: 1 if S else 0, "S"),
    (lambda i: 1 if S == 0 else 0, "S"),
)
def test_python_cannot_test_a_symbolic_condition(mistake, message):
    refused(f"{message}.*te.if_then_else, te.all, te.any", te.compute, 4, mistake, kind=TypeError)


@cases(
    (lambda i: A[i], "A has 2 dimensions but is read with 1"),
    (lambda i: A[i] + 1, "A has 2 dimensions but is read with 1"),
    (lambda i: V[i, i], "V has 1 dimensions but is read with 2"),
    (lambda i: A[i, :], "A cannot be sliced"),
    (lambda i: sum(A[i]), "A .* cannot be iterated"),
    (lambda i: V[V[i]], r"An index of V must be an integer, but V\[i\] is float32"),
    (lambda i: V[i / 2], "divides integers.*Use //"),
    (lambda i: V["i"], "An index of V .* got str"),
    (lambda i: V, "V is a whole tensor"),
    (lambda i: V[i] + B, "B is a whole tensor"),
    (lambda i: te.if_then_else(I == 0, 1, 2), "I is a whole tensor"),
    (lambda i: te.exp(V), "V is a whole tensor"),
    (lambda i: V[i] // 2, r"// needs integers, got V\[i\].*te.floor"),
    (lambda i: V[i] % 2, "% needs integers.*te.fmod"),
    (lambda i: ~V[i], "~ needs integers"),
    (lambda i: V[i] << 1, "<< needs integers"),
    (lambda i: te.exp(I[i]), r"exp needs a float, but I\[i\] is int32.*astype"),
    (lambda i: te.power(I[i], 2), "power needs a float"),
    (lambda i: te.popcount(V[i]), "popcount needs integers"),
    (lambda i: math.exp(V[i]), r"V\[i\] .* te's math functions"),
    (lambda i: float(i), r"i is only known when the kernel runs.*\.astype"),
    (lambda i: [1, 2, 3, 4][i], "i is only known .*te.constant"),
    (lambda i: sum(V[j] for j in range(n)), "n is only known .*te.reduce_axis"),
    (lambda i: V[i] * np.ones(4), "ndarray.*te.constant"),
    (lambda i: V[i].astype("complex64"), "'complex64' is not a supported dtype.*float32"),
    (lambda i: V[i] + 2**64, "does not fit in 64 bits"),
    (lambda i: te.if_then_else(I[i], 1, 0), r"must be a bool, but I\[i\] is int32"),
    (lambda i: te.all(i < 2, I[i]), "te.all must be a bool"),
    (lambda i: te.any(), "te.any needs at least one"),
    (lambda i: None, "The body of C returns nothing"),
    (lambda i: (), "The body of C returns nothing"),
    (lambda i: "i", "The body of C .* got str"),
    (lambda i, j: 0, "The body of C takes 2 indices, but there are 1"),
    (lambda: 0, "The body of C takes 0 indices"),
    (3.0, "The body of C must be a function"),
    (lambda i: V[row], "C uses the axis row, which is not its own"),
    (lambda i: A[i, k], "C uses the axis k.*te.sum"),
    (lambda i: te.tir.call_extern("int32", "rand"), "C uses .*rand.*te.extern"),
    (lambda i: te.tir.call_pure_extern("int32", "a b"), "'a b' is not the name of a C function"),
)
def test_mistakes_in_a_body(mistake, message):
    refused(message, te.compute, (4,), mistake, "C")


def reducer(combine, identity=lambda *dtypes: 0):
    return te.comm_reducer(combine, identity, "mine")


@cases(
    (lambda i: te.sum(A[i, k]), "sum needs an axis made by te.reduce_axis"),
    (lambda i: te.sum(A[i, k], axis=1), "sum needs axes made by te.reduce_axis, got 1"),
    (lambda i: te.sum(A[i, k], axis=i), "sum needs axes made by te.reduce_axis, got i"),
    (lambda i: te.sum(A[i, k], [k, k]), "sum lists the axis k twice"),
    (lambda i: te.sum(V[k], [te.reduce_axis((0, k), "r"), k]), "must list r after"),
    (lambda i: te.sum(A, k), "A is a whole tensor"),
    (lambda i: te.sum(V[k], k, where=I[k]), "where= of sum must be a bool"),
    (lambda i: te.sum(V[k], k, init=V[k]), "init= of sum uses k"),
    (lambda i: te.sum(V[k], k, init=(0, 0)), "sum reduces 1 values, but its init has 2"),
    (lambda i: te.sum(V[k], k, keepdims=True), "sum takes .*where.*keepdims"),
    (lambda i: te.max((k, V[k]), k), "max reduces one value. See te.comm_reducer"),
    (lambda i: reducer(lambda a, b: a[0])((k, k), k), "mine reduces 2 values, but its fcombine"),
    (lambda i: reducer(lambda a, b: a)((k, k), k), "mine reduces 2 values, but its fidentity"),
    (lambda i: reducer(lambda a: a)(V[k], k), r"fcombine of mine .* but it takes \(a\)"),
    (lambda i: reducer(lambda a, b: a, lambda t: 0)((k, k), k), r"mine .* \(dtype, dtype\)"),
    (lambda i: reducer(lambda a, b: a + V[0])(V[k], k), "The reducer mine uses a tensor"),
    (lambda i: reducer(lambda a, b: a if a > b else b)(V[k], k), "te.if_then_else"),
    (lambda i: reducer(lambda a, b: b if a == 0 else a)(V[k], k), "te.if_then_else"),
    (lambda i: reducer(lambda a, b: a + b, 0)(V[k], k), "fidentity of mine must be a function"),
)
def test_mistakes_in_a_reduction(mistake, message):
    refused(message, te.compute, (4,), mistake, "C")


def test_a_reduction_inside_a_ragged_one_needs_a_stage_of_its_own():
    def body(i):
        r = te.reduce_axis((0, I[i]), "r")
        return te.sum(te.max(A[r, k], k), r)

    refused("inside C depends on r.*a compute of its own", te.compute, (4,), body, "C")


@cases(
    (lambda: te.placeholder((2, -3), name="P"), "P has the negative size -3"),
    (lambda: te.placeholder((None, 3), name="P"), "The shape of P .*te.var, got None"),
    (lambda: te.placeholder(((2, 3),), name="P"), "The shape of P"),
    (lambda: te.placeholder((math.inf,), name="P"), "A size of P must be an integer"),
    (lambda: te.placeholder((n * 0.5,), name="P"), "A size of P must be an integer"),
    (lambda: te.placeholder((I[0],), name="P"), "of P depends on an axis or on a tensor"),
    (lambda: te.placeholder((1,) * 33, name="P"), "P has 33 dimensions, and the limit is 32"),
    (lambda: te.placeholder((2**40, 2**40), name="P"), f"P has {2**80} elements"),
    (lambda: te.placeholder((2,), "P"), "'P' is not a supported dtype"),
    (lambda: te.placeholder((2,), "float32x4"), "'float32x4' is not a supported dtype"),
    (lambda: te.constant([[1], [2, 3]], name="W"), "The value of W is not an array"),
    (lambda: te.constant(V, name="W"), "The value of W is not an array"),
    (lambda: te.constant(["one"], name="W"), "The value of W is not an array"),
    (lambda: te.const(300, "int8"), "300 does not fit in int8"),
    (lambda: te.const(np.int64(-1), "uint8"), "-1 does not fit in uint8"),
    (lambda: te.const(math.nan, "int32"), "nan does not fit in int32"),
    (lambda: te.const(n), "const needs a number, got n"),
    (lambda: te.reduce_axis(4, "r"), r"reduce_axis r needs a range \(begin, end\)"),
    (lambda: te.reduce_axis((0, V[0]), "r"), "A bound of r must be an integer"),
    (lambda: A + te.placeholder((3,), name="P"), r"A of shape \(4, 4\) and P .* be broadcast"),
    (lambda: list(V), "V is one tensor"),
    (lambda: B.op.output(1), "B has 1 outputs"),
    (lambda: te.compute((2,), lambda *i: 0, "C", varargs_names=[]), "C needs 1 varargs_names"),
    (lambda: te.compute((2,), lambda i: 0, "C", attrs=3), "attrs of C must be a dict"),
    (lambda: te.tag_scope("a")(te.compute)((), lambda: 0, "C", "b"), "C has the tag 'b' inside"),
)
def test_mistakes_in_a_declaration(mistake, message):
    refused(message, mistake)


def first(shape=(1,), body=lambda *_: 0.0):
    return te.compute(shape, body, "Init")


@cases(
    (lambda: te.scan(0.0, B, V, name="R"), "The init of R must be tensors"),
    (lambda: te.scan(first(), [B, B], V, name="R"), "R needs one init and one update for each"),
    (lambda: te.scan(first(), V, B, name="R"), "The state B of R must be a placeholder"),
    (lambda: te.scan(first(body=lambda t: 0), B, V), "Init.*int32.* does not match the state"),
    (lambda: te.scan(first((5,)), B, V), "Init does not fit the state V: sizes 5 and 4"),
    (lambda: te.scan(first((1, 3)), A + 1, A), "Init does not fit the state A: sizes 3 and 4"),
    (lambda: te.scan(first(body=lambda t: V[0]), B, V, name="R"), "The init of R reads V"),
)
def test_mistakes_in_a_scan(mistake, message):
    refused(message, mistake)


def test_the_cell_of_a_scan_is_not_readable_from_outside():
    State = te.placeholder((4,), name="State")
    Update = te.compute((4,), lambda t: State[t - 1] + 1, "Update")
    Result = te.scan(first(), Update, State)
    for inside in (State, Update):
        with pytest.raises(te.Error, match=inside.name) as error:
            te.build(te.create_schedule((Result + inside).op))
        assert not isinstance(error.value, te.InternalError)


def outside_its_loop(builder, source, result):
    with builder.for_range(0, 4, "step") as step:
        pass
    result[step] = 0


def python_if_on_a_loop(builder, source, result):
    with builder.for_range(0, 4, "step") as step:
        result[step] = 1 if step == 0 else 0


def python_if_on_a_let(builder, source, result):
    result[0] = 1 if builder.let("head", source[0]) == 0 else 0


def scratch_outside_its_scope(builder, source, result):
    with builder.new_scope():
        scratch = builder.allocate("float32", 1, "scratch")
    result[0] = scratch[0]


@cases(
    (outside_its_loop, "E uses step outside the block that defines it"),
    (python_if_on_a_loop, "step == 0.*te.if_then_else"),
    (python_if_on_a_let, "head == 0.*te.if_then_else"),
    (scratch_outside_its_scope, "E uses scratch outside the block that defines it"),
    (lambda b, x, y: b.emit(x.vstore(0, 1)), "E writes to its input V"),
    (lambda b, x, y: b.emit(y.vstore(0, V[0])), r"uses V\[0\]. Read the buffers"),
    (lambda b, x, y: b.emit(y.vstore(0, x[0, 0])), "V has 1 dimensions, but got 2 indices"),
    (lambda b, x, y: b.emit(y.vstore(0, x.data)), "address can only be passed to an external"),
    (lambda b, x, y: b.emit(y.vstore(0, x)), "got BufferPointer"),
    (lambda b, x, y: b.emit(te.tir.decl_buffer(1, name="Z").vstore(0, 1)), "Z, which is not its"),
    (lambda b, x, y: b.emit(x[0] + 1), "must be a statement or a call"),
    (lambda b, x, y: b.buffer_ptr(V), "buffer_ptr needs one of the buffers"),
    (lambda b, x, y: b.for_range(0, 4, "j", kind="fast"), "loop j must be one of serial"),
    (lambda b, x, y: b.else_scope(), "else_scope must directly follow an if_scope"),
    (lambda b, x, y: x.vload(0, "float32x4"), "V holds float32 .* kind=.vectorize"),
)
def test_mistakes_in_an_extern_body(mistake, message):
    def body(ins, outs):
        builder = te.tir.ir_builder.create()
        mistake(builder, builder.buffer_ptr(ins[0]), builder.buffer_ptr(outs[0]))
        return builder.get()

    refused(message, te.extern, (4,), [V], body, "E")


def nothing(ins, outs):
    return te.tir.ir_builder.create().get()


def assigns_directly(ins, outs):
    outs[0][0] = 1


@cases(
    (lambda: te.extern((4,), [V, I], nothing, "E"), "E needs dtype="),
    (lambda: te.extern((4,), [V.op], nothing, "E"), "The inputs of E must be tensors"),
    (lambda: te.extern((4,), None, nothing, "E"), "The inputs of E must be tensors"),
    (lambda: te.extern((4,), [V], None, "E"), "The body of E must be a function"),
    (lambda: te.extern([(4,), (4,)], [V], nothing, "E", ["int8"]), "E has 2 shapes but 1 dtypes"),
    (lambda: te.extern((4,), [V], lambda *_: None, "E"), r"E must be a statement .*get\(\)"),
    (lambda: te.extern((4,), [V], assigns_directly, "E"), "E cannot be assigned.*buffer_ptr"),
    (lambda: te.extern((4,), [V], nothing, "E", in_buffers=[V]), "in_buffers of E must be 1"),
    (lambda: te.extern(4, [V], nothing, "E", in_buffers=te.tir.decl_buffer(5)), "In E, Buffer"),
    (lambda: te.tir.decl_buffer((2, 2), name="Z", strides=[1]), "Z has 2 dimensions but 1 strides"),
    (lambda: te.decl_tensor_intrin(B, nothing, "T"), "T must describe the op of a compute"),
    (lambda: te.decl_tensor_intrin((B + 1).op, nothing, "T"), "T reads B, which is not a place"),
    (lambda: te.decl_tensor_intrin(B.op, lambda *_: (0, 0), "T"), r"\(body, reset, update\)"),
    (lambda: te.decl_tensor_intrin(B.op, lambda *_: None, "T"), "T must return one statement"),
    (lambda: te.decl_tensor_intrin(B.op, nothing, "T", {V: 3}), "T binds V to 3"),
    (
        lambda: te.decl_tensor_intrin(B.op, nothing, "T", {V: te.tir.decl_buffer(4, "int8")}),
        "T binds V to Buffer.*int8",
    ),
    (
        lambda: te.decl_tensor_intrin(B.op, nothing, "T", {V: te.tir.decl_buffer((2, 2))}),
        r"T binds V to Buffer.*\(2, 2\)",
    ),
)
def test_mistakes_in_declaring_statements(mistake, message):
    refused(message, mistake)


@cases(
    (lambda: [V, te.placeholder((4,), name="Other")], "lack the output B.*Other"),
    (lambda: [B], "lack the input V"),
    (lambda: [V, V, B], "list V twice"),
    (lambda: [V, B.op], "must be a tensor or a te.var"),
    (lambda: [V, B, te.compute((1,), lambda i: 0, "Other")], "Other is not computed"),
    (lambda: [V, B, te.constant([1], name="W")], "W is a constant"),
    (lambda: B, "args must be a list"),
)
def test_an_argument_list_that_does_not_match_the_graph(mistake, message):
    refused(message, te.build, te.create_schedule(B.op), mistake(), kind=te.ArgumentError)


def test_an_inlined_tensor_cannot_be_an_argument():
    C = B * 2
    s = te.create_schedule(C.op)
    s[B].compute_inline()
    refused(r"B.*argument|argument.*B", te.build, s, [V, B, C], kind=te.ScheduleError)
