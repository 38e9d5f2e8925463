"""A kernel's C entry point: it solves and checks the sizes, and then runs the stages."""

from collections.abc import Sequence

from te import dtypes
from te.codegen.llvm import context as layout
from te.codegen.llvm.arithmetic import memory_element
from te.codegen.llvm.builder import I1, I32, I64, POINTER, Type, Value, constant
from te.codegen.llvm.context import CONTEXT, WORKSPACE
from te.codegen.llvm.statements import Statements, Unit, can_fail
from te.codegen.passes.plan_memory import Plan
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import ZERO, Var
from te.runtime import signature as abi
from te.targets import gpus


def emit_kernel(function: ir.Function, plan: Plan, unit: Unit, symbol: str) -> str:
    """The LLVM IR of a kernel. `unit` collects what its signature has to say about it."""
    # It runs once a call, and optimizing it takes time that is cubic in the arguments.
    f = unit.module.define(
        symbol, I32, [POINTER, POINTER], linkage="dso_local", attributes="noinline optnone"
    )
    arguments, context = f.parameters
    entry = Statements(unit, f)
    entry.names |= {CONTEXT: context, plan.worker: constant(I64, 0)}

    def refuse(condition: Value, code: int, details: Sequence[Value]) -> None:
        with f.when(condition):
            layout.write_details(f, context, details)
            f.ret(constant(I32, code))

    for number, parameter in enumerate(function.parameters):
        _unpack(entry, parameter, f.offset(arguments, layout.ARGUMENT_BYTES * number))
    entry.emit(function.sizes)
    wrong, details = constant(I1, 0), [constant(I64, 0)] * 3
    for number, parameter in reversed(list(enumerate(function.parameters))):
        for axis, extent in reversed(list(enumerate(parameter.extents))):
            assert isinstance(parameter.target, ir.Buffer)
            actual, expected = entry.values.evaluate(extent, parameter.target.shape[axis])
            if actual != expected:
                differs = f.compare("ne", actual, expected)
                found = constant(I64, number), constant(I64, axis), expected
                details = [
                    f.select(differs, new, old) for new, old in zip(found, details, strict=True)
                ]
                wrong = f.binary("or", wrong, differs)
    refuse(wrong, abi.WRONG_SHAPE, details)
    for buffer in (x.target for x in function.parameters if isinstance(x.target, ir.Buffer)):
        if buffer.view:
            _move_to_start(
                entry, buffer, buffer.view.skew, gpus.WIDEST_ACCESS_BYTES if unit.on_device else 1
            )

    status = f.offset(context, layout.STATUS)
    f.store(constant(I64, 0), status)
    entry.names[WORKSPACE] = f.load(
        POINTER, f.offset(context, layout.WORKSPACE_AT), hint="workspace"
    )
    entry.emit(plan.offsets)
    checked = False
    for stmt in plan.body:
        # Conditions on the sizes come first, so that bad ones cannot ask for absurd memory.
        if not checked and not isinstance(stmt, ir.If):
            checked = True
            shared, private = entry.values.evaluate(plan.shared_bytes, plan.bytes_per_thread)
            threads = f.load(I64, f.offset(context, layout.THREADS), hint="threads")
            needed = f.binary("add", shared, f.binary("mul", private, threads))
            available = f.load(I64, f.offset(context, layout.WORKSPACE_BYTES))
            refuse(f.compare("ugt", needed, available), abi.NEEDS_WORKSPACE, [needed])
        if isinstance(stmt, ir.Allocate | ir.Let):
            entry.emit((stmt,))
            continue
        stage, captured = entry.outline(
            stmt.name if isinstance(stmt, ir.Produce) else "check", (stmt,)
        )
        failed = f.call(I1, stage.name, *captured)
        if can_fail((stmt,)):
            with f.when(failed):
                f.ret(f.convert("trunc", f.load(I64, status), "i32"))
    f.finish(constant(I32, abi.OK))
    processor = unit.processor
    bits = 8 * processor.vector_bytes
    width = (
        f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        if processor.is_x86
        else ""
    )
    return f'target triple = "{processor.triple}"\n' + unit.module.text(width)


def _move_to_start(entry: Statements, view: ir.Buffer, skew: Var, alignment: int) -> None:
    """A view is passed by its first element, and its offsets count from its aligned start."""
    f, element = entry.function, memory_element(view.dtype)
    (back,) = entry.values.evaluate(make.sub(0, walk.substitute(view.origin, {skew: ZERO})))
    lowest = f.offset(entry.names[view], back, element)
    excess = f.binary("and", f.convert("ptrtoint", lowest, "i64"), alignment - 1)
    entry.names[skew] = f.binary("udiv", excess, dtypes.itemsize(view.dtype))
    entry.names[view] = f.offset(lowest, f.binary("sub", constant(I64, 0), excess))


def _unpack(entry: Statements, parameter: ir.Parameter, argument: Value) -> None:
    f, target = entry.function, parameter.target
    data = f.load(POINTER, argument, hint=parameter.name)
    if isinstance(target, Var):
        arithmetic, size = entry.values.arithmetic, dtypes.itemsize(target.dtype)
        data = arithmetic.from_memory(
            f.load(Type(memory_element(target.dtype)), data, size), target.dtype
        )
        if target.type != target.dtype:
            data = arithmetic.cast(data, target.dtype, target.type)
    entry.names[target] = data
    if parameter.extents:
        shape = f.load(POINTER, f.offset(argument, layout.SHAPE))
        assert isinstance(target, ir.Buffer)
        for axis, extent in enumerate(
            parameter.extents + (target.view.strides if target.view else ())
        ):
            entry.names[extent] = f.load(I64, f.offset(shape, 8 * axis), hint=extent.name)
