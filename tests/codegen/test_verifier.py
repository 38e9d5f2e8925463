"""The verifier finds each kind of malformed body, and no walk passes over a strange statement."""

import pytest

import te
from te.codegen import passes
from te.ir import stmt as ir
from te.ir.expr import ONE, ZERO, Expr, Var, const, load, node
from te.ir.printer import show_body
from te.ir.verify import verify

A, i = ir.Buffer("A", "float32", (const(4),)), Var("i")
FUNCTION = ir.Function("f", (ir.Parameter("A", "output", A),), (), (), ZERO)
HALF = const(0.5, "float32")


def store(index=ZERO, value=HALF, buffer=A):
    return ir.Store(load(buffer, [index]), value)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ([ir.For(i, ZERO, ONE, ir.LoopKind.SERIAL, (store(i),)), store(i)], "i is used where"),
        ([ir.If(const(True, "bool"), (ir.Let(i, ONE),), (store(i),))], "i is used where"),
        ([store(buffer=ir.Buffer("B", "float32", (ONE,)))], "B is used where"),
        ([store(value=const(1, "int32"))], "Store has .'int32'., expected .'float32'."),
        ([store(HALF)], "load of type float32 has the operands"),
        ([store(value=node(Expr, "add", "float32", [HALF, ONE]))], "add of type float32"),
        ([ir.If(ONE, (store(),))], "If has .'index'."),
    ],
)
def test_a_malformed_body(body, complaint):
    with pytest.raises(te.InternalError, match=f"After a pass, f is malformed: .*{complaint}"):
        verify("a pass", FUNCTION, tuple(body))


def test_a_build_names_the_pass_that_broke_the_body(monkeypatch):
    def drop_allocations(body):
        return ir.transform(body, lambda stmt: () if isinstance(stmt, ir.Allocate) else (stmt,))

    monkeypatch.setattr(passes.unroll, "unroll", drop_allocations)
    with pytest.raises(te.InternalError, match=r"After unroll, .* T_add is used where"):
        te.build(te.create_schedule(((te.placeholder((4,)) + 1) * 2).op))


@pytest.mark.parametrize(
    "walk",
    [
        lambda body: list(ir.statements(body)),
        lambda body: list(ir.all_expressions(body)),
        lambda body: ir.transform(body, lambda stmt: (stmt,)),
        lambda body: ir.map_expressions(body[0], lambda expr: expr),
        show_body,
    ],
)
def test_a_walk_raises_at_an_unknown_statement(walk):
    with pytest.raises(te.InternalError, match="A str is no statement"):
        walk(("strange",))


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_a_back_end_raises_at_a_statement_that_is_not_for_it(target):
    copy = ir.Copy(load(A, [ZERO]), load(A, [ONE]), 1)
    with pytest.raises(te.InternalError, match="A Copy is no statement that may stand here"):
        te.build(ir.Function("f", FUNCTION.parameters, (), (copy,), ZERO), target=target)()
