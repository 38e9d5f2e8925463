"""Reverse-mode differentiation of tensor expressions.

`graph.py` visits the stages, consumers first. `stages.py` turns each one's formula into terms, by
`chain.py` and `rules.py`. `equations.py` solves a term's indices, and then `gathering.py` sums it.
If they have no solution, `scattering.py` does. `scans.py` reverses a scan, whose cell
`unrolling.py` turns into ordinary stages by way of `copying.py`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from te import dtypes
from te.autodiff.graph import Backward
from te.autodiff.terms import has_shape
from te.declare import compute
from te.errors import DefinitionError
from te.tensor import ComputeOp, ConstantOp, GradientRule, PlaceholderOp, Tensor, producers_first


def gradient(
    output: Tensor, inputs: Tensor | Sequence[Tensor], head: Tensor | None = None
) -> list[Tensor]:
    """For each of `inputs`, `head` times the Jacobian of `output` with respect to it.

    `head` has the shape `prefix + output.shape`, where the prefix is usually empty, and each result
    has the shape `prefix + input.shape`. With no head, the results are the whole Jacobians.
    They are ordinary tensors, which can be scheduled and differentiated again.
    """
    listed = _tensors(inputs, "gradient", "inputs")
    if not isinstance(output, Tensor) or not isinstance(head, Tensor | None):
        what, value = ("head", head) if isinstance(output, Tensor) else ("output", output)
        raise DefinitionError(f"gradient: the {what} must be one tensor, got {value!r}.")
    for tensor in output, *listed, *([] if head is None else [head]):
        if not dtypes.is_float(tensor.dtype):
            raise DefinitionError(
                f"gradient: {tensor.name} is {tensor.dtype}, and only floats have gradients."
            )
    if head is None:
        return _with_conditions(Backward(output.shape).run(output, None, listed), output)
    prefix = head.shape[: max(head.ndim - output.ndim, 0)]
    if not has_shape(head, prefix + output.shape):
        raise DefinitionError(
            f"gradient: the shape {head.shape} of the head must end in {output.shape}, "
            f"which is that of {output.name}."
        )
    return _with_conditions(Backward(prefix).run(output, head, listed), output)


def _with_conditions(gradients: list[Tensor], output: Tensor) -> list[Tensor]:
    """A gradient refuses the sizes that the output does, though it may read none of its stages."""
    checks = [x for op in producers_first([output.op]) for x in op.requirements]
    for n, tensor in enumerate(gradients):
        known = {x.condition for op in producers_first([tensor.op]) for x in op.requirements}
        if missing := [x for x in checks if x.condition not in known]:
            if not isinstance(tensor.op, ComputeOp) or tensor.op.serial <= output.op.serial:
                gradients[n] = tensor = compute(tensor.shape, tensor.__call__, tensor.name)
            tensor.op.requirements += tuple(missing)
    return gradients


def set_gradient(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    rule: Callable[..., Sequence[Tensor | None] | Tensor | None],
) -> None:
    """Says how `te.gradient` gets from one stage's `outputs` to `inputs`, which they are made from.

    `rule` takes a head for each output. It returns a tensor for each input, or None for zero.
    Heads may have leading dimensions, which the results must have too.
    """
    own, sources = (
        _tensors(outputs, "set_gradient", "outputs"),
        _tensors(inputs, "set_gradient", "inputs"),
    )
    op = own[0].op if own else None
    if op is None or tuple(own) != op.output_tensors or isinstance(op, PlaceholderOp | ConstantOp):
        raise DefinitionError(
            f"set_gradient: outputs must be all that one stage computes, in order; got {outputs!r}."
        )
    if not callable(rule):
        raise DefinitionError(f"set_gradient: the rule must be a function of heads, got {rule!r}.")
    if not _takes(rule, len(own)):
        raise DefinitionError(
            f"set_gradient: the rule of {op.name} must take one head for each output, "
            f"which makes {len(own)}. It takes {inspect.signature(rule)}."
        )
    for tensor in sources:
        if tensor.op.serial >= op.serial:
            raise DefinitionError(f"set_gradient: {op.name} is not made from {tensor.name}.")
    op.gradient_rule = GradientRule(tuple(sources), rule)


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a builtin may not tell
        pass
    return True


def _tensors(given: Any, function: str, what: str) -> list[Tensor]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, Tensor) for item in listed):
        raise DefinitionError(f"{function}: {what} must be a tensor or a list, got {given!r}.")
    return listed
