"""Activations that apply to each element alone."""

import math
from collections.abc import Callable
from typing import Any

import te
from topi import _checks as checks
from topi.nn._precision import scalar_as, widened


def relu(x: te.Tensor) -> te.Tensor:
    """`max(x, 0)`. NaN stays NaN."""
    checks.tensor("nn.relu", "x", x)
    zero = te.const(0, x.dtype)
    result: te.Tensor = te.compute(x.shape, lambda *i: te.max(x(*i), zero), "T_relu", "elemwise")
    return result


def leaky_relu(x: te.Tensor, alpha: Any) -> te.Tensor:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    checks.floats("nn.leaky_relu", "x", x)
    slope = scalar_as("nn.leaky_relu", "alpha", alpha, checks.accumulator(x.dtype))
    return _apply("leaky_relu", x, lambda value: te.if_then_else(value > 0, value, value * slope))


def prelu(x: te.Tensor, slope: te.Tensor, axis: int = 1) -> te.Tensor:
    """`x` where it is positive, and `slope[c] * x` elsewhere, with `c` the index on `axis`."""
    checks.tensor("nn.prelu", "x", x)
    channel = checks.axis("nn.prelu", "axis", axis, x.ndim)
    slope = checks.shaped("nn.prelu", "slope", slope, [x.shape[channel]])

    def element(*indices: Any) -> Any:
        value = x(*indices)
        return te.if_then_else(value > 0, value, (value * slope(indices[channel])).astype(x.dtype))

    result: te.Tensor = te.compute(x.shape, element, "T_prelu", tag="broadcast")
    return result


def gelu(x: te.Tensor, approximate: str = "none") -> te.Tensor:
    """`x * (1 + erf(x / sqrt(2))) / 2`.

    With `approximate="tanh"` it is `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`.
    """
    checks.one_of("nn.gelu", "approximate", approximate, ("none", "tanh"))

    if approximate == "none":
        return _gated("gelu", x, _normal_cdf, _normal_density)
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for a negative u.
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear

    def gate(value: Any) -> Any:
        return te.sigmoid(value * te.fma(value * value, cubic, linear))

    def slope(value: Any) -> Any:
        bell = gate(value) * (1 - gate(value))
        return bell * linear + bell * value * value * (3 * cubic)

    return _gated("gelu", x, gate, slope)


def silu(x: te.Tensor) -> te.Tensor:
    """`x * sigmoid(x)`."""
    return _gated("silu", x, te.sigmoid, lambda value: te.sigmoid(value) * (1 - te.sigmoid(value)))


def _normal_cdf(value: Any) -> Any:
    return te.fma(te.erf(value * math.sqrt(0.5)), 0.5, 0.5)


def _normal_density(value: Any) -> Any:
    return te.exp(value * value * -0.5) * (1 / math.sqrt(2 * math.pi))


def _gated(
    operator: str, x: te.Tensor, gate: Callable[[Any], Any], slope: Callable[[Any], Any]
) -> te.Tensor:
    """`x * gate(x)`, where `slope` is the derivative of `gate`."""
    result = _apply(operator, x, lambda value: value * gate(value))

    def rule(head: te.Tensor) -> Any:
        # The chain rule would start with `head * x`, which may overflow where the slope is 0.
        def element(*indices: Any) -> Any:
            value = widened(x(*indices[head.ndim - x.ndim :]))
            return (widened(head(*indices)) * (gate(value) + value * slope(value))).astype(x.dtype)

        return te.compute(head.shape, element, f"T_{operator}.grad")

    te.set_gradient(result, x, rule)
    return result


def _apply(operator: str, x: te.Tensor, function: Callable[[Any], Any]) -> te.Tensor:
    """`function` of each element, rounded to a 16-bit dtype only once."""
    checks.floats(f"nn.{operator}", "x", x)
    result: te.Tensor = te.compute(
        x.shape,
        lambda *indices: function(widened(x(*indices))).astype(x.dtype),
        f"T_{operator}",
        tag="elemwise",
    )
    return result
