"""Fourier transforms, as products with a matrix. They are computed in float64."""

import numpy as np

import te
from te.frontend.onnx.converters.constants import counting
from te.frontend.onnx.converters.products import matrix_product
from te.frontend.onnx.converters.shapes import slice_axes
from te.frontend.onnx.errors import Unsupported
from te.frontend.onnx.operation import Operation, converter
from te.frontend.onnx.tensors import dtype_of
from te.graph import operators as ops
from te.graph.ir import Value

_LONGEST = 2048  # the matrix grows with the square


def _transform(op: Operation, x: Value, length: int, is_inverse: bool) -> Value:
    """Along the last axis but one. The last has real parts, and perhaps imaginary ones."""
    if length > _LONGEST:
        raise Unsupported(f"{op.type} of more than {_LONGEST} points")
    is_halved, half = op["onesided"], length // 2 + 1
    op.require(length > 0 and x.shape[-1] in (1, 2), "it takes a signal with 1 or 2 parts")
    given = min(x.shape[-2], half if is_halved and is_inverse else length)
    wanted = half if is_halved and not is_inverse else length
    turns = np.outer(np.arange(given), np.arange(wanted)) % length / length
    roots = np.exp(2j * np.pi * turns) / length if is_inverse else np.exp(-2j * np.pi * turns)
    # By (point, part, point, part): what the real and the imaginary part of each point add.
    factors = np.stack([roots, 1j * roots], axis=1)[:, : x.shape[-1]]
    matrix = np.stack([factors.real, factors.imag], axis=-1)
    if is_halved and is_inverse:  # the mirrored half doubles the real parts, and cancels the others
        matrix = matrix[..., :1]
        matrix[1 : (length + 1) // 2] *= 2
    *batch, _, parts = x.shape
    rows = op.reshape(slice_axes(op, x, {x.ndim - 2: range(given)}), (*batch, given * parts))
    columns = op.constant(matrix.reshape(given * parts, wanted * matrix.shape[-1]))
    found = matrix_product(op, op.cast(rows, "float64"), columns)
    return op.cast(op.reshape(found, (*batch, *matrix.shape[2:])), x.dtype)


@converter("DFT")
def _dft(op: Operation) -> Value:
    x, is_inverse = op.input(), bool(op["inverse"])
    if is_inverse and not op["onesided"]:
        # ONNX's test expects the rounding errors of one library's FFT where the result is 0.
        raise Unsupported("DFT with inverse=1 and onesided=0")
    axis = op.axis(op.number(2, "axis", default=-2), x.ndim)
    op.require(axis < x.ndim - 1, "the last axis holds the parts of a number")
    size = 2 * (x.shape[axis] - 1) if is_inverse and op["onesided"] else x.shape[axis]
    order = list(range(x.ndim))
    order[axis], order[-2] = order[-2], axis
    found = _transform(op, op.transpose(x, order), op.number(1, default=size), is_inverse)
    return op.transpose(found, order)


@converter("STFT")
def _stft(op: Operation) -> Value:
    x, step, window = op.input(), op.number(1), op.optional(2)
    op.require(x.ndim == 3 and step > 0, "it takes a batch of signals, and a positive step")
    length = op.number(3, default=window.size if window else x.shape[1])
    op.require_fixed(length)
    (count,) = op.named([te.max((x.shape[1] - length) // step + 1, 0)])
    starts = op.call(ops.multiply, op.reshape(counting(op, count), (count, 1)), step)
    frames = op.call(ops.take, x, op.call(ops.add, starts, counting(op, length)), axis=1)
    if window is not None:
        frames = op.call(ops.multiply, frames, op.along(window, 2, frames))
    return _transform(op, frames, length, is_inverse=False)


@converter("MelWeightMatrix")
def _mel_weights(op: Operation) -> Value:
    """Triangular filters, as (frequency, filter), whose corners are evenly spaced in mels."""
    count, length, rate, low, high = map(op.number, range(5))
    op.require(count >= 0 and length > 0 and rate > 0, "its sizes and its rate are not positive")
    op.require(0 <= low <= high <= rate / 2 + rate / length, "its edges are not in the spectrum")
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), count + 2, endpoint=False)
    hertz = np.concatenate([[low], 700 * np.expm1(mels[1:])])
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    rising = 1 - (centre - bins) / np.maximum(centre - left, 1)
    falling = 1 - (bins - centre) / np.maximum(right - centre, 1)
    return op.constant(np.minimum(rising, falling).clip(0), dtype_of(op["output_datatype"]))
