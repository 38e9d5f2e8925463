"""What ONNX's float operators may give, as an interval for each element. It uses nothing of te's.

The ends have the dtype that a model computes with. Rounding is monotonic, so an IEEE operation on
the ends bounds that on any values between, and exact operands give a result that is exact to the
bit. A sum of n terms is within (n + 4) epsilons of the sum of their magnitudes, and a
transcendental function within 8 epsilons.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

_WIDE = np.longdouble
_FUNCTION_ERROR = 8


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    is_open: np.ndarray  # where any value will do, as after an overflow that depends on the order

    @property
    def is_exact(self):
        is_same = (self.low == self.high) & (np.signbit(self.low) == np.signbit(self.high))
        return (is_same | np.isnan(self.low)) & ~self.is_open

    @property
    def has_zero(self):
        return (self.low <= 0) & (self.high >= 0) & ~self.is_exact

    def moved(self, function):
        return Interval(*map(function, self))

    def admits(self, x):
        x = x.astype(self.low.dtype)
        has_sign = ~self.is_exact | (np.signbit(x) == np.signbit(self.low))
        is_inside = (self.low <= x) & (x <= self.high) & has_sign
        return self.is_open | is_inside | (np.isnan(x) & np.isnan(self.low))


def exactly(x):
    return Interval(x, x, np.zeros(x.shape, bool))


def _between(low, high, is_exact, is_open):
    """Unless it is exact, a zero may have either sign."""
    zero = low.dtype.type(0)
    low, high = (np.where((x == 0) & ~is_exact, z, x) for x, z in ((low, -zero), (high, zero)))
    is_alike = (low == high) | (np.isnan(low) & np.isnan(high))
    is_open = is_open | ~(is_alike | (np.isfinite(low) & np.isfinite(high)))
    return Interval(*np.broadcast_arrays(low, high, is_open))


def _around(centre, radius, dtype, is_open):
    radius = np.where(np.isfinite(centre), radius, 0)
    low, high = (np.asarray(x).astype(dtype) for x in (centre - radius, centre + radius))
    return _between(low, high, np.False_, is_open)


def _any(masks):
    return functools.reduce(np.logical_or, masks)


def monotonic(function, *operands, is_exact=np.True_, is_open=np.False_):
    """Of a function that is correctly rounded, and monotonic in each operand."""
    ends = np.array([function(*ends) for ends in itertools.product(*(x[:2] for x in operands))])
    is_exact = is_exact & ~_any(~x.is_exact for x in operands)
    is_open = is_open | _any(x.is_open for x in operands)
    is_open = is_open | (np.isnan(ends).any(0) & ~np.isnan(ends).all(0))
    return _between(ends.min(0), ends.max(0), is_exact, is_open)


def approximate(function, x):
    """Of a monotonic function. It may flush a subnormal result."""
    limits = np.finfo(x.low.dtype)
    low, high, is_open = monotonic(lambda y: function(y.astype(_WIDE)), x)
    low, high = (
        _around(y, abs(y) * _FUNCTION_ERROR * limits.eps + limits.tiny, limits.dtype, is_open)
        for y in (low, high)
    )
    return _between(low.low, high.high, np.False_, low.is_open | high.is_open)


def divide(a, b):
    return monotonic(np.divide, a, b, is_open=b.has_zero)


def absolute(x):
    low, high, is_open = monotonic(np.abs, x)
    return Interval(np.where(x.has_zero, 0, low), high, is_open)


def choose(a, b, if_less, otherwise):
    is_less, is_settled = a.high < b.low, ~(a.is_open | b.is_open)
    is_settled = is_settled & (is_less | ~(a.low < b.high))
    low, high, is_open = (np.where(is_less, x, y) for x, y in zip(if_less, otherwise, strict=True))
    return Interval(low, high, is_open | ~is_settled)


def largest(x, axis):
    low, high, is_open = x.moved(lambda y: y.max(axis, keepdims=True))
    return _between(low, high, np.False_, is_open)


def _centred(x):
    low, high = (np.where(x.is_open, 0, y).astype(_WIDE) for y in x[:2])
    return (low + high) / 2, np.where(np.isfinite(low), (high - low) / 2, 0)


def _magnitude(x):
    return np.where(np.isfinite(x), abs(x), 0)


def bilinear(function, a, b, may_overflow=True):
    """Of a function that sums products of elements of `a` and `b`, in any order."""
    limits, (x, dx), (y, dy) = np.finfo(a.low.dtype), _centred(a), _centred(b)
    ones = np.ones_like(x), np.ones_like(y)

    def reaches(in_a, in_b):
        return function(in_a * ones[0], ones[1]) + function(ones[0], in_b * ones[1]) > 0

    centre, most = function(x, y), function(_magnitude(x) + dx, _magnitude(y) + dy)
    steps = function(*ones) + 4
    radius = most - function(_magnitude(x), _magnitude(y))
    radius = radius + steps * (most * limits.eps + limits.smallest_subnormal)
    is_open = reaches(a.is_open, b.is_open) | (may_overflow & (most + radius > limits.max))
    is_open = is_open | (~np.isfinite(centre) & reaches(a.has_zero, b.has_zero))
    return _around(centre, radius, limits.dtype, is_open)


def total(x, axis, is_mean=False):
    def function(terms, ones):
        return (np.mean if is_mean else np.sum)(terms * ones, axis, keepdims=True)

    return bilinear(function, x, exactly(np.ones_like(x.low)), may_overflow=not is_mean)


def convolve(x, weight):
    """With no padding."""
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.einsum("ncyxij,fcij->nfyx", windows, weight)


def softmax(x, axis):
    terms = approximate(np.exp, monotonic(np.subtract, x, largest(x, axis)))
    return approximate(np.positive, divide(terms, total(terms, axis)))


def batch_norm(x, parameters, epsilon):
    """An inexact operand is a sum, whose terms may be scaled in its place."""
    limits, (centre, radius) = np.finfo(x.low.dtype), _centred(x)
    shape = -1, *[1] * (x.low.ndim - 2)
    gamma, beta, mean, variance = (y.astype(_WIDE).reshape(shape) for y in parameters)
    factor = 1 / np.sqrt(variance + epsilon)
    size = np.where(x.is_exact, _magnitude(centre - mean), _magnitude(centre) + abs(mean))
    size = size + radius / limits.eps
    most = size * factor * abs(gamma) + abs(beta)
    floor = 64 * limits.smallest_subnormal * (1 + abs(gamma))
    radius = radius * factor * abs(gamma) + most * _FUNCTION_ERROR * limits.eps + floor
    is_open = x.is_open | (np.maximum(most, size * np.maximum(factor, 1)) > limits.max / 2)
    return _around((centre - mean) * factor * gamma + beta, radius, limits.dtype, is_open)
