"""Operations whose statements the user writes: extern stages and tensor intrinsics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from te import dtypes, operators
from te.declare import as_shape, resolve_tag
from te.errors import DefinitionError
from te.ir import stmt as ir
from te.ir import walk
from te.ir.expr import Access, Expr, IterVar, Var
from te.ir.operand import tracing
from te.ir.rebind import rebind
from te.tensor import ComputeOp, ExternOp, PlaceholderOp, Tensor
from te.tir.buffer import Buffer, decl_buffer
from te.tir.statement import as_body


def _buffers(given: Any, count: int, what: str) -> list[Buffer]:
    items = list(given) if isinstance(given, tuple | list) else [given]
    if len(items) != count or not all(isinstance(item, Buffer) for item in items):
        raise DefinitionError(f"{what} must be {count} results of decl_buffer, got {given!r}.")
    return items


def _check_scopes(body: ir.Body, name: str, visible: frozenset[object], own: set[Any]) -> None:
    """Refuses the use of an axis, a variable or scratch memory outside the block that has it."""
    own = own | {stmt.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Allocate)}
    for stmt in body:
        for expr in walk.postorder(ir.expressions(stmt)):
            thing = (
                expr.buffer if isinstance(expr, Access) else expr if isinstance(expr, Var) else None
            )
            if (
                thing is not None
                and thing not in visible
                and (thing in own or isinstance(thing, IterVar))
            ):
                raise DefinitionError(
                    f"{name} uses {thing.name} outside the block that defines it."
                )
        if isinstance(stmt, ir.For | ir.While | ir.If):
            _check_scopes(stmt.body, name, visible | {getattr(stmt, "var", None)}, own)
            _check_scopes(getattr(stmt, "otherwise", ()), name, visible, own)
        elif isinstance(stmt, ir.Let | ir.Allocate):
            visible |= {stmt.var if isinstance(stmt, ir.Let) else stmt.buffer}


def _check_body(
    body: ir.Body, name: str, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> None:
    known = {buffer.storage for buffer in (*inputs, *outputs)}
    known |= {stmt.buffer for stmt in ir.statements(body) if isinstance(stmt, ir.Allocate)}
    for buffer in ir.used_buffers(body):
        if buffer not in known:
            raise DefinitionError(f"{name} uses the buffer {buffer.name}, which is not its own.")
    defined = {stmt.var for stmt in ir.statements(body) if isinstance(stmt, ir.For | ir.Let)}
    for buffer in known:
        if any(extent.variables & defined for extent in buffer.shape):
            raise DefinitionError(
                f"In {name}, the size of {buffer.name} must be known at the call."
            )
    _check_scopes(body, name, frozenset(), defined)
    read_only = {buffer.storage for buffer in inputs}
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.Store) and stmt.target.buffer in read_only:
            raise DefinitionError(f"{name} writes to its input {stmt.target.buffer.name}.")


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """A stage that runs the statement or call that `fcompute(ins, outs)` returns.

    `ins` and `outs` are lists of buffers. A list of shapes gives a list of tensors. The body is
    trusted to stay inside its buffers and to write all of its outputs.
    """
    operators.check_callable(fcompute, f"The body of {name}", ["ins", "outs"])
    listed = isinstance(inputs, Iterable) and not isinstance(inputs, Tensor)
    inputs = list(inputs) if listed else [inputs]  # type: ignore[list-item]
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise DefinitionError(f"The inputs of {name} must be tensors, got {inputs!r}.")
    several = isinstance(shape, tuple | list) and bool(shape) and isinstance(shape[0], tuple | list)
    shapes = [as_shape(item, name) for item in (shape if several else [shape])]
    if in_buffers is None:
        in_buffers = [decl_buffer(t.shape, t.dtype, t.name) for t in inputs]
    if out_buffers is None:
        if dtype is None and len({tensor.dtype for tensor in inputs}) != 1:
            raise DefinitionError(f"{name} needs dtype=, since its inputs do not share one.")
        dtype = inputs[0].dtype if dtype is None else dtype
        types = dtype if isinstance(dtype, tuple | list) else [dtype] * len(shapes)
        if len(types) != len(shapes):
            raise DefinitionError(f"{name} has {len(shapes)} shapes but {len(types)} dtypes.")
        out_buffers = [
            decl_buffer(s, dtypes.normalize(t), name) for s, t in zip(shapes, types, strict=True)
        ]
    ins = _buffers(in_buffers, len(inputs), f"in_buffers of {name}")
    outs = _buffers(out_buffers, len(shapes), f"out_buffers of {name}")
    with tracing():
        body = as_body(fcompute(list(ins), list(outs)), f"The body of {name}")
    _check_body(body, name, ins, outs)
    values: dict[Var, Expr] = {}
    for buffer, extents, type_ in zip(
        ins + outs,
        [tensor.shape for tensor in inputs] + shapes,
        [tensor.dtype for tensor in inputs] + [buffer.dtype for buffer in outs],
        strict=True,
    ):
        dense = ir.Buffer("", type_, extents).strides
        fits = buffer.dtype == type_ and len(buffer.shape) == len(extents)
        if not fits or any(a is not b for _, a, b in buffer.match(extents, dense, values)):
            raise DefinitionError(
                f"In {name}, {buffer!r} is not a dense {type_} tensor of shape {extents}."
            )
    tensors = [(extents, buffer.dtype) for extents, buffer in zip(shapes, outs, strict=True)]
    body = rebind(body, values, {})
    op = ExternOp(name, resolve_tag(tag, name), attrs, inputs, tensors, ins + outs, body)
    return op.output(0) if op.num_outputs == 1 else list(op.output_tensors)


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """Statements that compute a small operation, for `Stage.tensorize`."""

    name: str
    op: ComputeOp
    buffers: tuple[Buffer, ...]  # those of `op.input_tensors`, then of the outputs
    body: ir.Body | None
    reset: ir.Body | None
    update: ir.Body | None
    source: str = ""  # an expression that makes it, if it is one of ours
    options: tuple[Any, ...] = ()  # the arguments of `wmma_intrinsics` in that

    def __repr__(self) -> str:
        return f"TensorIntrin({self.name})"


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Sequence[Var] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """Declares that `fcompute(ins, outs)` computes `op`, which reads only placeholders.

    It returns a statement, or for a reduction `(body, reset, update)`: `reset` clears the
    output and `update` adds to it. `binds` gives buffers with strides of their own.
    """
    if not isinstance(op, ComputeOp):
        raise DefinitionError(f"{name} must describe the op of a compute, got {op!r}.")
    for tensor in op.input_tensors:
        if not isinstance(tensor.op, PlaceholderOp):
            raise DefinitionError(f"{name} reads {tensor.name}, which is not a placeholder.")
    parameters = ["ins", "outs", "scalar_params"][: 3 if scalar_params else 2]
    operators.check_callable(fcompute, f"The body of {name}", parameters)
    for tensor, buffer in (binds or {}).items():
        fits = isinstance(tensor, Tensor) and isinstance(buffer, Buffer)
        if not fits or (buffer.dtype, len(buffer.shape)) != (tensor.dtype, tensor.ndim):
            raise DefinitionError(
                f"{name} binds {getattr(tensor, 'name', tensor)} to {buffer!r}. "
                "Map each tensor to a decl_buffer of its own shape and dtype."
            )
    buffers = [
        (binds or {}).get(t) or decl_buffer(t.shape, t.dtype, t.name, **default_buffer_params or {})
        for t in (*op.input_tensors, *op.output_tensors)
    ]
    ins, outs = buffers[: -op.num_outputs], buffers[-op.num_outputs :]
    with tracing():
        result = fcompute(list(ins), list(outs), *([list(scalar_params)] if scalar_params else []))
    parts = list(result) if isinstance(result, tuple | list) else [result]
    if len(parts) not in (1, 3) or all(part is None for part in parts):
        raise DefinitionError(f"{name} must return one statement, or (body, reset, update).")
    bodies = [None if part is None else as_body(part, f"The body of {name}") for part in parts]
    for body in bodies:
        _check_body(body or (), name, ins, outs)
    body, reset, update = (*bodies, None, None)[:3]
    return TensorIntrin(name, op, tuple(buffers), body, reset, update)
