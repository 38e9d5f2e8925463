"""The argument list of a kernel: its default order, and its check against the graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from te.dtypes import INDEX
from te.errors import ArgumentError
from te.ir import make
from te.ir import stmt as ir
from te.ir.expr import Expr, Failure, IterVar, Var, const, escaped
from te.ir.rebind import free_variables
from te.schedule.lowering.sizes import solve_sizes
from te.schedule.relations import Split
from te.schedule.schedule import Schedule
from te.schedule.stage import Stage
from te.tensor import ComputeOp, ConstantOp, ExternOp, PlaceholderOp, Requirement, ScanOp, Tensor
from te.tir.buffer import Buffer


@dataclass(frozen=True)
class Interface:
    args: tuple[Tensor | Var, ...]
    extents: dict[Tensor, tuple[Var, ...]]  # stand for the sizes of the arrays passed
    sizes: tuple[ir.Let, ...]

    @property
    def tensors(self) -> list[Tensor]:
        return list(self.extents)

    @property
    def requirements(self) -> list[Requirement]:
        """Proofs take a `size_var` not to be negative, so the kernel has to check that."""
        solved = [let.var for let in self.sizes if not isinstance(let.value, Var)]
        found = []
        for var in [*solved, *(arg for arg in self.args if isinstance(arg, Var))]:
            if var.nonnegative:
                name = escaped(var.name)
                failure = Failure("argument", f"{name} is a size: expected 0 or more, got {{0}}.")
                # The cast hides the variable from the simplifier, which would drop the check.
                test = make.apply("le", const(0, "int64"), make.cast(var, "int64"))
                found.append(Requirement(test, failure, (make.cast(var, INDEX),)))
        return found

    def parameters(self, buffer_of: Callable[[Tensor], ir.Buffer]) -> tuple[ir.Parameter, ...]:
        return tuple(
            ir.Parameter(arg.name, "scalar", arg)
            if isinstance(arg, Var)
            else ir.Parameter(arg.name, _role(arg), buffer_of(arg), self.extents[arg])
            for arg in self.args
        )


def _role(tensor: Tensor) -> str:
    return "input" if isinstance(tensor.op, PlaceholderOp) else "output"


def make_interface(
    schedule: Schedule, args: Any, binds: Mapping[Tensor, Any] | None, complete: bool
) -> Interface:
    """The interface for `args`. What they lack is appended if `complete`, and else an error."""
    if not isinstance(binds, Mapping | None):
        raise ArgumentError(f"binds must map tensors to buffers, got {binds!r}.")
    stages = schedule._stages
    states = {s for st in stages if isinstance(st.op, ScanOp) for s in st.op.state_placeholder}
    placeholders = [stage.op for stage in stages if isinstance(stage.op, PlaceholderOp)]
    inputs = [op.output(0) for op in sorted(placeholders, key=lambda op: op.serial)]
    inputs = [tensor for tensor in inputs if tensor not in states]
    outputs = [
        t for op in schedule.outputs if not isinstance(op, PlaceholderOp) for t in op.output_tensors
    ]
    for tensor in outputs:
        if isinstance(tensor.op, ConstantOp):
            raise ArgumentError(f"The output {tensor.name} is a constant. Copy it with a compute.")

    given = _normalized(schedule, args, binds or {}, states) if args is not None else {}
    listed = {arg.op for arg in given if isinstance(arg, Tensor)}
    lacking_inputs = [tensor for tensor in inputs if tensor not in given]
    # An operation with several outputs may keep some of them to itself.
    lacking_outputs = [tensor for tensor in outputs if tensor.op not in listed]
    if args is not None and not complete and (lacking_inputs or lacking_outputs):
        lacking = [f"the input {t.name}" for t in lacking_inputs]
        lacking += [f"the output {t.name}" for t in lacking_outputs]
        unused = [
            a.name for a in given if isinstance(a, Tensor) and a.op not in schedule.stage_by_op
        ]
        note = f" They have {', '.join(unused)}, which the schedule does not use." if unused else ""
        raise ArgumentError(f"The arguments lack {' and '.join(lacking)}.{note}")

    tensors = [arg for arg in given if isinstance(arg, Tensor)] + lacking_inputs + lacking_outputs
    extents = {
        t: tuple(Var(f"{t.name}.shape{n}", nonnegative=True) for n in range(t.ndim))
        for t in tensors
    }
    # Inputs come first, so that outputs can be left out of a call.
    equations = [
        (size, extent, _role(tensor) == "input")
        for tensor in tensors
        for size, extent in zip(tensor.shape, extents[tensor], strict=True)
    ]
    needed = {v for size, _, _ in equations for v in size.variables}.union(*map(_scalars, stages))
    sizes, unknown = solve_sizes(equations, needed, {arg for arg in given if isinstance(arg, Var)})
    if unknown and args is not None and not complete:
        names = ", ".join(var.name for var in unknown)
        raise ArgumentError(f"No argument's shape determines {names}. Add that to the arguments.")
    return Interface((*given, *lacking_inputs, *unknown, *lacking_outputs), extents, sizes)


def _normalized(
    schedule: Schedule, args: Any, binds: Mapping[Tensor, Any], states: set[Tensor]
) -> dict[Tensor | Var, None]:
    if isinstance(args, Tensor | str | Expr) or not isinstance(args, Iterable):
        raise ArgumentError(
            f"args must be a list of tensors and variables, got {args!r}. "
            "Give a target by keyword: target=..."
        )
    for tensor, buffer in binds.items():
        paired = isinstance(tensor, Tensor) and isinstance(buffer, Buffer)
        if not paired or buffer.dtype != tensor.dtype or not _same_shape(buffer, tensor):
            raise ArgumentError(f"binds gives {tensor!r} the buffer {buffer!r}, which differs.")
    bound = {buffer: tensor for tensor, buffer in binds.items()}
    found: dict[Tensor | Var, None] = {}
    for arg in args:
        arg = bound.get(arg, arg) if isinstance(arg, Buffer) else arg
        if isinstance(arg, IterVar) or not isinstance(arg, Tensor | Var):
            raise ArgumentError(f"An argument must be a tensor or a te.var, got {arg!r}.")
        if isinstance(arg, Tensor):
            arg = _checked_tensor(schedule, arg, states)
        if arg in found:
            raise ArgumentError(f"The arguments list {arg.name} twice.")
        found[arg] = None
    return found


def _same_shape(buffer: Buffer, tensor: Tensor) -> bool:
    pairs = zip(buffer.shape, tensor.shape, strict=False)
    return len(buffer.shape) == tensor.ndim and all(a is b or isinstance(a, Var) for a, b in pairs)


def _checked_tensor(schedule: Schedule, tensor: Tensor, states: set[Tensor]) -> Tensor:
    if isinstance(tensor.op, ConstantOp):
        raise ArgumentError(f"{tensor.name} is a constant, which the kernel carries. Leave it out.")
    if tensor in states:
        raise ArgumentError(
            f"{tensor.name} is the state of a scan. Pass the scan's result instead."
        )
    if tensor.op in schedule.stage_by_op:
        return schedule._original(tensor)
    if not isinstance(tensor.op, PlaceholderOp):
        raise ArgumentError(
            f"The argument {tensor.name} is not computed by this schedule. "
            f"Add {tensor.name}.op to te.create_schedule, or leave it out."
        )
    return tensor


def _scalars(stage: Stage) -> set[Var]:
    """The sizes and other scalars that a stage uses."""
    op = stage.op
    exprs: list[Expr] = [size for tensor in op.output_tensors for size in tensor.shape]
    exprs += [relation.amount for relation in stage.relations if isinstance(relation, Split)]
    exprs += stage.layout.forward if stage.layout else ()
    internal: Sequence[Var] = ()
    if isinstance(op, ComputeOp):
        exprs += op.formula.operands
        if op.formula.reduction is not None:
            combiner = op.formula.reduction.combiner
            exprs += combiner.results
            internal = op.formula.results + combiner.accumulators + combiner.values
    found = free_variables(op.body) if isinstance(op, ExternOp) else set()
    found = found.union(*(expr.variables for expr in exprs)) - set(internal)
    return {var for var in found if not isinstance(var, IterVar)}
