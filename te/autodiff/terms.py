"""What one read in a stage adds to the adjoint of the tensor that it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from te.arith.facts import Facts
from te.arith.simplify import simple_form
from te.autodiff.chain import Adjoint
from te.declare import spatial_axis
from te.errors import DefinitionError
from te.hoisting import make_formula
from te.ir import make, walk
from te.ir.expr import Expr, IterVar, Range, Read, Var, read
from te.tensor import ComputeOp, Operation, Shape, Tensor


@dataclass(frozen=True)
class Term:
    """At each point of `scope`, `adjoint` is added to the element that `place` reads."""

    scope: Mapping[IterVar, Range]  # a range may depend on the axes before it
    place: Read
    adjoint: Adjoint
    stage: str


def fresh_axes(axes: Sequence[IterVar]) -> list[IterVar]:
    return [spatial_axis(axis.name, axis.bounds.extent) for axis in axes]


def axes_for(tensor: Tensor) -> list[IterVar]:
    """New axes for its shape, with the names that its own have."""
    own = tensor.op.axis if isinstance(tensor.op, ComputeOp) else []
    names = [axis.name for axis in own] or [f"i{n}" for n in range(tensor.ndim)]
    return list(map(spatial_axis, names, tensor.shape))


def has_shape(tensor: Tensor, shape: Shape) -> bool:
    return tensor.ndim == len(shape) and all(
        simple_form(make.sub(a, b), Facts()).value == 0
        for a, b in zip(tensor.shape, shape, strict=True)
    )


def by_rule(op: Operation, heads: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """What the rule of `op` adds to the adjoint of each of its inputs."""
    rule, prefix = op.gradient_rule, heads[0].shape[: heads[0].ndim - op.output(0).ndim]
    assert rule is not None
    found = rule.function(*heads)
    parts = found if isinstance(found, list | tuple) else [found]
    if len(parts) != len(rule.inputs):
        raise DefinitionError(
            f"The gradient rule of {op.name} must return {len(rule.inputs)} results, "
            f"one for each input. It returned {found!r}."
        )
    for tensor, part in zip(rule.inputs, parts, strict=True):
        shape = prefix + tensor.shape
        if part is not None and not (isinstance(part, Tensor) and has_shape(part, shape)):
            raise DefinitionError(
                f"The gradient rule of {op.name} must return a tensor of shape {shape} for "
                f"{tensor.name}. It returned {part!r}."
            )
    return parts


def stored(name: str, axes: Sequence[IterVar], value: Expr) -> Read:
    """The element at `axes` of a new stage that holds `value`. The stage gets axes of its own."""
    own = fresh_axes(axes)
    renamed: dict[Var, Expr] = dict(zip(axes, own, strict=True))
    op = ComputeOp(name, own, make_formula(name, own, [walk.substitute(value, renamed)]))
    return read(op.output(0), axes)


def is_whole_read(value: Expr, axes: Sequence[IterVar]) -> bool:
    """Whether a stage of `value` over `axes` would only be a copy."""
    return (
        isinstance(value, Read)
        and len(value.args) == len(axes)
        and all(
            index is axis and extent is axis.bounds.extent
            for index, extent, axis in zip(value.args, value.tensor.shape, axes, strict=True)
        )
    )
