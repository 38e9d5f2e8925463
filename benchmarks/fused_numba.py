"""The functions of `fused.py` as loops for Numba, in float32 throughout."""

import numpy as np
from numba import float32 as f32
from numba import njit, prange

fast = njit(parallel=True, fastmath=True, error_model="numpy")


@fast
def rms_norm(x, weight):
    y = np.empty_like(x)
    for i in prange(len(x)):
        total = f32(0)
        for j in range(x.shape[1]):
            total += x[i, j] * x[i, j]
        scale = f32(1) / np.sqrt(total / f32(x.shape[1]) + f32(1e-6))
        for j in range(x.shape[1]):
            y[i, j] = x[i, j] * scale * weight[j]
    return y


@fast
def softmax(x):
    y = np.empty_like(x)
    for i in prange(len(x)):
        largest, total = x[i].max(), f32(0)
        for j in range(x.shape[1]):
            y[i, j] = np.exp(x[i, j] - largest)
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= total
    return y


@fast
def gelu(x, bias):
    z = np.empty_like(x)
    for i in prange(len(x)):
        for j in range(x.shape[1]):
            y = x[i, j] + bias[j]
            z[i, j] = (
                f32(0.5)
                * y
                * (f32(1) + np.tanh(f32(0.7978845608) * (y + f32(0.044715) * y * y * y)))
            )
    return z


@fast
def adam(weight, gradient, mean, square):
    w, m, s = np.empty_like(weight), np.empty_like(mean), np.empty_like(square)
    for i in prange(len(w)):
        m[i] = f32(0.9) * mean[i] + f32(0.1) * gradient[i]
        s[i] = f32(0.999) * square[i] + f32(0.001) * gradient[i] * gradient[i]
        w[i] = weight[i] - f32(1e-3) * m[i] / (np.sqrt(s[i]) + f32(1e-8))
    return w, m, s


@njit(fastmath=True, inline="always")
def _square_distance(a, i, b, j):
    total = f32(0)
    for k in range(a.shape[1]):
        total += (a[i, k] - b[j, k]) * (a[i, k] - b[j, k])
    return total


@fast
def distances(a, b):
    y = np.empty((len(a), len(b)), np.float32)
    for i in prange(len(a)):
        for j in range(len(b)):
            y[i, j] = np.sqrt(_square_distance(a, i, b, j))
    return y


@fast
def nearest(points, centres):
    y = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        least, y[i] = f32(3e38), 0
        for j in range(len(centres)):
            square = _square_distance(points, i, centres, j)
            if square < least:
                least, y[i] = square, j
    return y


@fast
def laplacian(u):
    y = np.empty((u.shape[0] - 2, u.shape[1] - 2), np.float32)
    for i in prange(len(y)):
        for j in range(y.shape[1]):
            around = u[i + 1, j + 2] + u[i + 1, j] + u[i + 2, j + 1] + u[i, j + 1]
            y[i, j] = around - f32(4) * u[i + 1, j + 1]
    return y


@fast
def haversine(latitude, longitude):
    y = np.empty_like(latitude)
    for i in prange(len(y)):
        a, b = (
            np.sin((latitude[i] - f32(0.85)) / f32(2)),
            np.sin((longitude[i] - f32(0.04)) / f32(2)),
        )
        half = a * a + np.cos(latitude[i]) * f32(0.66) * b * b
        y[i] = f32(12742) * np.arctan2(np.sqrt(half), np.sqrt(f32(1) - half))
    return y


@fast
def standardize(x):
    rows, columns = x.shape
    y, mean, variance = (
        np.empty_like(x),
        np.zeros(columns, np.float32),
        np.zeros(columns, np.float32),
    )
    for i in prange(rows):
        mean += x[i]
    centre = mean / f32(rows)
    for i in range(rows):
        for j in range(columns):
            variance[j] += (x[i, j] - centre[j]) * (x[i, j] - centre[j])
    scale = f32(1) / np.sqrt(variance / f32(rows) + f32(1e-6))
    for i in prange(rows):
        for j in range(columns):
            y[i, j] = (x[i, j] - centre[j]) * scale[j]
    return y


@fast
def gravity(position, mass):
    y, across = np.empty_like(position), position.T.copy()
    for i in prange(len(y)):
        a = b = c = f32(0)
        for j in range(len(y)):
            u, v, w = (
                across[0, j] - across[0, i],
                across[1, j] - across[1, i],
                across[2, j] - across[2, i],
            )
            square = u * u + v * v + w * w + f32(1e-2)
            pull = mass[j] / (square * np.sqrt(square))
            a += u * pull
            b += v * pull
            c += w * pull
        y[i, 0], y[i, 1], y[i, 2] = a, b, c
    return y
