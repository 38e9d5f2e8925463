"""Operators on whole tensors, which broadcast as in NumPy."""

from collections.abc import Callable
from typing import Any

from te.declare import compute, resolve_tag
from te.errors import DefinitionError
from te.ir import make
from te.ir.expr import ONE, ZERO, Const, Expr, Failure, escaped
from te.tensor import Requirement, Tensor

_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "true_divide": "divide",
    "neg": "negative",
}


def elementwise(op: str, function: Callable[..., Expr], *operands: Any) -> Tensor:
    """`function` of the operands' elements. An operand may be a scalar."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    described = " and ".join(f"{t.name} of shape {t.shape}" for t in tensors)
    rank = max(tensor.ndim for tensor in tensors)
    shape: list[Expr] = [ONE] * rank
    requirements = []
    for tensor in tensors:
        for axis, extent in enumerate(tensor.shape, rank - tensor.ndim):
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
        pairs = zip(operand.shape, indices[rank - operand.ndim :], strict=True)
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
