"""NumPy's functions on tensors: the namespace that `tensor.__array_namespace__()` returns.

Names and arguments are those of the array API standard, and of NumPy beyond that. Results have
NumPy's dtypes. Tensors' methods come here, and so do NumPy's own functions when they get a tensor.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from te import dtypes
from te.errors import DefinitionError
from te.frontend.arrays import (
    creation,
    elementwise,
    indexing,
    operands,
    products,
    reductions,
    shapes,
)
from te.ir.arrays import active
from te.ir.operand import Operand, is_element, is_tracing
from te.operators import as_expr, is_scalar

__array_api_version__ = "2024.12"
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
finfo, iinfo = np.finfo, np.iinfo

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (creation, elementwise, indexing, products, reductions, shapes)
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
}
_NUMPY_NAMES = {"concatenate": "concat", "amax": "max", "amin": "min", "around": "round"}
_REDUCTIONS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "logical_and": "all",
    "logical_or": "any",
}  # fmt: skip
linalg = SimpleNamespace(
    **{
        x: _FUNCTIONS[x]
        for x in ("matmul", "matrix_transpose", "outer", "tensordot", "vecdot", "vector_norm")
    }
)


def __getattr__(name: str) -> Any:
    if name in dtypes.ALL:
        return name
    if name not in _FUNCTIONS:
        raise AttributeError(f"te's arrays have no function {name!r}.")
    return _FUNCTIONS[name]


def __dir__() -> list[str]:
    return sorted({*_FUNCTIONS, *dtypes.ALL, *globals()})


def result_type(*items: Any) -> str:
    """Of arrays, numbers and dtypes."""
    typed = (creation.zeros((), x) if isinstance(x, str | type | np.dtype) else x for x in items)
    return operands.result_type(*map(operands.operand, typed))


def apply_function(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """One of NumPy's functions, of which an argument is a tensor."""
    name = _NUMPY_NAMES.get(function.__name__, function.__name__)
    if name == "result_type":
        return np.dtype(result_type(*args))
    # These have the names of others, and work on the last two axes.
    is_other = function.__module__ == "numpy.linalg" and name in ("trace", "diagonal")
    is_numpys = function.__module__.split(".")[0] == "numpy" and "math" not in function.__module__
    if name not in _FUNCTIONS or is_other or not is_numpys:
        raise _lacking(f"{function.__module__}.{function.__name__}")
    result = _call(name, _FUNCTIONS[name], args, options)
    if name in ("shape", "size") and (trace := active.trace):
        return tuple(map(trace.number, result)) if name == "shape" else trace.number(result)
    return result


def apply_ufunc(
    ufunc: np.ufunc, method: str, args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = ufunc.__name__
    function = elementwise.BY_UFUNC.get(name) or (_FUNCTIONS.get(name) if ufunc.signature else None)
    if method in ("reduce", "accumulate") and name in _REDUCTIONS:
        total = "cum" * (method == "accumulate") + _REDUCTIONS[name]
        if total in _FUNCTIONS:
            return _call(total, _FUNCTIONS[total], args, {"axis": 0, **options})
    if function is None or method not in ("__call__", "outer"):
        raise _lacking(name if method == "__call__" else f"{name}.{method}")
    if method == "outer":
        args = args[0][(..., *[None] * shapes.ndim(args[1]))], args[1]
    elif all(map(is_scalar, args)) and (is_tracing() or any(map(is_element, args))):
        return elementwise.ON_ELEMENTS[name](
            *(x if isinstance(x, Operand) else as_expr(x) for x in args)
        )
    return _call(name, function, args, options)


def _call(name: str, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    given = {key: value for key, value in options.items() if not (key == "out" and value is None)}
    try:
        inspect.signature(function).bind(*args, **given)
    except TypeError as error:
        hint = " A tensor cannot be written to." * ("out" in given)
        raise DefinitionError(f"{name} on a tensor {error}.{hint}") from None
    return function(*args, **given)


def _lacking(name: str) -> DefinitionError:
    return DefinitionError(f"{name} does not take tensors. Use topi, or write it with te.compute.")
