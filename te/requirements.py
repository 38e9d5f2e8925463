"""Conditions on symbolic sizes, which a kernel checks before it starts."""

from typing import Any

from te import operators
from te.errors import DefinitionError
from te.ir.expr import FALSE, TRUE, Failure, IterVar, escaped
from te.tensor import Requirement, Tensor


def require(tensor: Tensor, condition: Any, message: str) -> Tensor:
    """Returns `tensor`. A kernel that uses it raises `message` unless `condition` holds.

    The condition is one on sizes. If it is false already, the error is raised here.
    """
    if not isinstance(tensor, Tensor):
        raise DefinitionError(f"require takes a tensor, got {type(tensor).__name__}.")
    test = operators.as_condition(condition, "The condition of require")
    if test.reads_memory or any(isinstance(x, IterVar) for x in test.variables):
        raise DefinitionError(f"require takes a condition on sizes, which {test} is not.")
    if test is FALSE:
        raise DefinitionError(message)
    if test is not TRUE:
        failure = Failure("argument", escaped(str(message)))
        tensor.op.requirements += (Requirement(test, failure, ()),)
    return tensor
