"""Operators on whole tensors, which broadcast as in NumPy."""

from collections.abc import Callable
from typing import Any

from te.arith.facts import Facts
from te.arith.simplify import simplify
from te.declare import compute, resolve_tag
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import ONE, TRUE, ZERO, Const, Expr, Failure, escaped
from te.tensor import Requirement, Tensor

_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "true_divide": "divide",
    "neg": "negative",
}


def _is_at_most_one(size: Expr) -> bool:
    """Whether a symbolic size is known to be 0 or 1."""
    is_derived = size.variables and size.op != "var"
    return bool(is_derived) and simplify(make.le(size, ONE), Facts()) is TRUE


def elementwise(op: str, function: Callable[..., Expr], *operands: Any) -> Tensor:
    """`function` of the operands' elements. An operand may be a scalar."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    described = " and ".join(f"{t.name} of shape {t.shape}" for t in tensors)
    rank = max(tensor.ndim for tensor in tensors)
    shape: list[Expr] = [ONE] * rank
    requirements = []
    shapes = {tensor: list(tensor.shape) for tensor in tensors}
    for tensor in tensors:
        for n, extent in enumerate(tensor.shape):
            others = (x.shape[n - tensor.ndim] for x in tensors if x.ndim >= tensor.ndim - n)
            if _is_at_most_one(extent) and not all(x is ONE or _is_at_most_one(x) for x in others):
                shapes[tensor][n] = ONE  # as in `x - x[:1]`. If it is empty, a read finds that.
    for tensor in tensors:
        for axis, extent in enumerate(shapes[tensor], rank - tensor.ndim):
            known = shape[axis]
            if isinstance(known, Const) and isinstance(extent, Const):
                if len({known.value, extent.value} - {1}) > 1:
                    raise DefinitionError(f"{described} cannot be broadcast together.")
            elif not (known is ONE or extent is ONE or known is extent):
                # What broadcasts is settled here, so a symbolic size has to match at the call.
                message = escaped(described) + " must agree, but have {0} and {1}."
                failure = Failure("argument", message)
                requirements.append(Requirement(make.eq(known, extent), failure, (known, extent)))
            if known is ONE or (isinstance(extent, Const) and extent is not ONE):
                shape[axis] = extent

    def element(operand: Any, indices: tuple[Expr, ...]) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        pairs = zip(shapes[operand], indices[rank - operand.ndim :], strict=True)
        return operand(*(ZERO if extent is ONE else index for extent, index in pairs))

    name = f"T_{_NAMES.get(op, op)}"
    result: Tensor = compute(
        shape,
        lambda *indices: function(*(element(operand, indices) for operand in operands)),
        name,
        tag="" if resolve_tag("", name) else "broadcast" if len(tensors) > 1 else "elemwise",
        varargs_names=[f"ax{n}" for n in range(rank)],
    )
    result.op.requirements = tuple(requirements)
    return result
