"""Random programs of array operations, which run on NumPy's arrays and on te's tensors alike."""

import operator
import random

import numpy as np

DTYPES = ["float32"] * 4 + ["float64", "float16", "int32", "int64", "int8", "uint8", "bool"]
BINARY = [
    operator.add, operator.sub, operator.mul, operator.truediv, operator.lt, operator.ge,
    operator.eq, operator.ne, operator.and_, operator.or_, operator.xor, operator.floordiv,
    operator.mod, np.maximum, np.minimum, np.logical_and, np.hypot, np.fmax, np.copysign,
]  # fmt: skip
UNARY = [
    operator.neg, abs, operator.invert, np.square, np.sign, np.floor, np.isnan, np.logical_not,
    np.ravel, np.flip, np.zeros_like, np.rint, np.cumsum, np.squeeze, np.sort, np.tril, np.diff,
]  # fmt: skip
# Their last digits differ between libraries, so nothing that could amplify that comes after them.
INEXACT = [np.exp, np.tanh, np.expm1, np.sin, np.sqrt, np.cbrt, np.log1p, np.mean, np.var, np.std]
NUMBERS = [2, 3, -1, 0, 0.5, -2.0, True, np.float32(2), np.int64(3), np.float64(0.25)]


def array(rng, shape, dtype):
    """Small multiples of a half, on which sums and products are exact."""
    values = np.random.default_rng(rng.getrandbits(32)).integers(-6, 7, shape)
    return (values / 2 if "float" in dtype else values).astype(dtype)


def _item(rng, size):
    def bound():
        return rng.choice([None, None, rng.randint(-size - 1, size + 1)])

    kind = rng.random()
    if kind < 0.2 and size:
        return rng.randrange(-size, size)
    if kind < 0.35 and size:
        return np.array([rng.randrange(-size, size) for _ in range(2)]).reshape(
            rng.choice([(2,), (2, 1)])
        )
    return slice(bound(), bound(), rng.choice([None, None, 1, 2, -1, -2, 3]))


def _key(rng, shape):
    items = [_item(rng, size) for size in shape]
    begin = rng.randint(0, len(items))
    items[begin : rng.randint(begin, len(items))] = [...]
    for _ in range(rng.choice([0, 0, 1, 2])):
        items.insert(rng.randint(0, len(items)), None)
    return tuple(items[:-1] if items[-1] is ... else items)


def _step(rng, values):
    """The text of a random operation, and the function that applies it to a list of values."""
    i, j, k = (max(rng.randrange(len(values)), rng.randrange(len(values))) for _ in "ijk")
    x, number = values[i], rng.choice(NUMBERS)
    axis = rng.randrange(-x.ndim, x.ndim) if x.ndim else None
    keeps, order = rng.random() < 0.5, rng.sample(range(x.ndim), x.ndim)
    binary, unary, key = rng.choice(BINARY), rng.choice(UNARY), _key(rng, x.shape)
    reducer = rng.choice(["sum", "max", "min", "argmax", "argmin", "any", "all"])
    dtype, small = rng.choice(DTYPES), rng.randint(0, 3)
    mode = rng.choice(["constant", "edge", "reflect", "wrap", "symmetric"])
    steps = [
        *[(f"{binary}({i}, {j})", lambda v: binary(v[i], v[j]))] * 4,
        (f"{binary}({i}, {number!r})", lambda v: binary(v[i], number)),
        (f"{binary}({number!r}, {i})", lambda v: binary(number, v[i])),
        *[(f"{unary}({i})", lambda v: unary(v[i]))] * 2,
        *[(f"{i}[{key}]", lambda v: v[i][key])] * 4,
        *[
            (
                f"{i}.{reducer}({axis}, {keeps})",
                lambda v: getattr(v[i], reducer)(axis, keepdims=keeps),
            )
        ]
        * 2,
        (f"{i} ** {small}", lambda v: v[i] ** small),
        (f"{i} @ {j}", lambda v: v[i] @ v[j]),
        (f"{i} @ {j}.mT", lambda v: v[i] @ v[j].mT),
        (f"{i}.transpose({order})", lambda v: v[i].transpose(order)),
        (f"{i}.T", lambda v: v[i].T),
        (f"{i}.reshape(-1, last)", lambda v: v[i].reshape(-1, v[i].shape[-1])),
        (f"abs({i}).clip(0, 9).astype({dtype})", lambda v: abs(v[i]).clip(0, 9).astype(dtype)),
        (f"where({i}, {j}, {k})", lambda v: np.where(v[i] > 0, v[j], v[k])),
        (f"where({i}, {j}, {small})", lambda v: np.where(v[i], v[j], small)),
        (f"concatenate({i}, {j}, {axis})", lambda v: np.concatenate([v[i], v[j]], axis)),
        (f"stack({i}, {j}, {axis})", lambda v: np.stack([v[i], v[j]], axis)),
        (f"roll({i}, {small}, {axis})", lambda v: np.roll(v[i], small - 1, axis)),
        (f"pad({i}, {small}, {mode})", lambda v: np.pad(v[i], (small, 1), mode)),
        (f"{i} * len({j})", lambda v: v[i] * len(v[j])),
        (f"{i} + arange", lambda v: v[i] + np.arange(v[i].shape[-1])),
        (
            f"take_along_axis({i}, {axis})",
            lambda v: np.take_along_axis(v[i], v[i].argmax(axis, keepdims=True), axis),
        ),
        (f"{i}[{j}]", lambda v: v[i][(v[j] > 0) * -1]),
    ]
    return rng.choice(steps)


def _is_tame(value):
    """Whether it is small, and so exact in any float that the order of a sum cannot matter."""
    wide = np.asarray(value, "float64")
    return (
        wide.size < 400 and wide.ndim < 6 and (abs(wide) < 200).all() and not (wide * 8 % 1).any()
    )


class Program:
    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self.sizes = [rng.randint(1, 5) for _ in range(3)]
        self._inputs = [
            ([rng.choice([n, n, n, None]) for n in range(rng.randint(0, 2), 3)], rng.choice(DTYPES))
            for _ in range(rng.randint(1, 3))
        ]
        self.first = self.inputs(self.sizes)
        values, self.steps, count = list(self.first), [], rng.randint(2, 7)
        while len(self.steps) < count:
            text, step = _step(rng, values)
            try:
                with np.errstate(all="ignore"):
                    value = step(values)
            except (ValueError, TypeError, IndexError, OverflowError, AttributeError):
                continue
            if _is_tame(value):
                values.append(value)
                self.steps.append((text, step))
        self._last = rng.choice(INEXACT)

    def inputs(self, sizes):
        return [
            array(self._rng, [1 if n is None else sizes[n] for n in axes], dtype)
            for axes, dtype in self._inputs
        ]

    def __call__(self, *inputs):
        values = list(inputs)
        for _, step in self.steps:
            values.append(step(values))
        return [*values[len(inputs) :], self._last(values[-1])]

    def expected(self, inputs):
        """NumPy's results, or None if it refuses these inputs or they are not tame."""
        try:
            with np.errstate(all="ignore"):
                results = self(*inputs)
        except (ValueError, IndexError, OverflowError):
            return None
        return results if all(map(_is_tame, results[:-1])) else None

    def __str__(self):
        return "\n".join([str(self._inputs), *(text for text, _ in self.steps), str(self._last)])
