"""Scans, each with the same loop in PyTorch."""

import numpy as np
import torch

import te
import topi


def state(shape, name="State", dtype="float64"):
    return te.placeholder(shape, dtype, name)


def looped(first, steps, step):
    """`step(t, rows)` gives row `t`."""
    rows = list(first)
    while len(rows) < steps:
        rows.append(step(len(rows), rows))
    return torch.stack(rows)


def rnn(X, W, Init):
    H, k = state(X.shape, "H", X.dtype), te.reduce_axis((0, W.shape[0]), "k")
    Next = te.compute(
        X.shape, lambda t, b, j: te.tanh(te.sum(H[t - 1, b, k] * W[k, j], k) + X[t, b, j]), "Next"
    )
    return te.scan(Init, Next, H, name="Rnn")


def torch_rnn(x, w, init):
    return looped(init, len(x), lambda t, h: torch.tanh(h[-1] @ w + x[t]))


def lstm(X, Wx, Wh, H0, C0):
    (steps, batch, depth), size = X.shape, H0.shape[2]
    shape, wide = (steps + 1, batch, size), (steps + 1, batch, 4 * size)
    H, C = state(shape, "H", X.dtype), state(shape, "C", X.dtype)
    i, k = te.reduce_axis((0, depth), "i"), te.reduce_axis((0, size), "k")
    In = te.compute((steps, *wide[1:]), lambda t, b, g: te.sum(X[t, b, i] * Wx[g, i], i), "In")
    Gates = te.compute(
        wide, lambda t, b, g: te.sum(H[t - 1, b, k] * Wh[g, k], k) + In[t - 1, b, g], "Gates"
    )

    def gate(n, t, b, j):
        return (te.tanh if n == 2 else te.sigmoid)(Gates[t, b, n * size + j])

    NextC = te.compute(
        shape,
        lambda t, b, j: gate(1, t, b, j) * C[t - 1, b, j] + gate(0, t, b, j) * gate(2, t, b, j),
        "NextC",
    )
    NextH = te.compute(shape, lambda t, b, j: gate(3, t, b, j) * te.tanh(NextC[t, b, j]), "NextH")
    return te.scan([H0, C0], [NextH, NextC], [H, C], name="Lstm")


def torch_lstm(x, wx, wh, h0, c0):
    h, c = [h0[0]], [c0[0]]
    for row in x:
        new = torch.lstm_cell(row, (h[-1], c[-1]), wx, wh)
        h, c = [*h, new[0]], [*c, new[1]]
    return torch.stack(h), torch.stack(c)


def gru(X, W, Init):
    """The reset gate comes before its product, so two products follow each other."""
    H, k = state(X.shape, "H"), te.reduce_axis((0, X.shape[1]), "k")
    Gates = te.compute(
        (2, *X.shape), lambda n, t, j: te.sigmoid(te.sum(H[t - 1, k] * W[n, k, j], k) + X[t, j])
    )
    Reset = te.compute(X.shape, lambda t, j: Gates[0, t, j] * H[t - 1, j], "Reset")
    New = te.compute(X.shape, lambda t, j: te.tanh(te.sum(Reset[t, k] * W[2, k, j], k)), "New")
    Next = te.compute(X.shape, lambda t, j: New[t, j] + Gates[1, t, j] * (H[t - 1, j] - New[t, j]))
    return te.scan(Init, Next, H)


def torch_gru(x, w, init):
    def step(t, h):
        reset, keep = torch.sigmoid(h[-1] @ w[:2] + x[t])
        return torch.lerp(torch.tanh(reset * h[-1] @ w[2]), h[-1], keep)

    return looped(init, len(x), step)


def selective(X, Delta, A, B, C):
    shape = (*X.shape, A.shape[1])
    H, k = state(shape, "H", X.dtype), te.reduce_axis((0, shape[3]), "n")

    def driven(t, b, d, n):
        return Delta[t, b, d] * B[t, b, n] * X[t, b, d]

    Init = te.compute((1, *shape[1:]), driven, "Init")
    Next = te.compute(
        shape,
        lambda t, b, d, n: (
            te.exp(Delta[t, b, d] * A[d, n]) * H[t - 1, b, d, n] + driven(t, b, d, n)
        ),
        "Next",
    )
    States = te.scan(Init, Next, H, name="States")
    return te.compute(X.shape, lambda t, b, d: te.sum(C[t, b, k] * States[t, b, d, k], k), "Y")


def torch_selective(x, delta, a, b, c):
    driven, decay = (delta * x)[..., None] * b[:, :, None], torch.exp(delta[..., None] * a)
    states = looped(driven[:1], len(x), lambda t, h: decay[t] * h[-1] + driven[t])
    return (states * c[:, :, None]).sum(-1)


def two_lags(X, W, Init):
    S, k = state(X.shape), te.reduce_axis((0, X.shape[1]), "k")
    Both = te.compute(X.shape, lambda t, j: S[t - 1, j] * S[t - 2, j], "Both")
    Next = te.compute(X.shape, lambda t, j: te.sin(te.sum(Both[t, k] * W[k, j], k)) + X[t, j])
    return te.scan(Init, Next, S)


def torch_two_lags(x, w, init):
    return looped(init, len(x), lambda t, s: torch.sin(s[-1] * s[-2] @ w) + x[t])


def no_init(X, W):
    """The logarithm does not exist at the first step, and must leave no NaN."""
    S, k = state(X.shape), te.reduce_axis((0, X.shape[1]), "k")
    Log = te.compute(X.shape, lambda t, j: te.log(S[t - 1, j]), "Log")
    Mixed = te.compute(X.shape, lambda t, j: te.sum(Log[t, k] * W[k, j], k), "Mixed")
    Next = te.compute(
        X.shape, lambda t, j: te.sigmoid(te.if_then_else(t > 0, Mixed[t, j], 0.0) + X[t, j])
    )
    return te.scan(te.compute((0, X.shape[1]), lambda t, j: X[t, j]), Next, S)


def torch_no_init(x, w):
    return looped(x[:1].sigmoid(), len(x), lambda t, s: (s[-1].log() @ w + x[t]).sigmoid())


EDGES = {
    "clamped": lambda i, n: te.max(te.min(i, n - 1), 0),
    "periodic": lambda i, n: i % n,
    "mirrored": lambda i, n: n - 1 - te.abs(n - 1 - te.abs(i)),
}


def stencil(edge):
    def ours(Init, K):
        n = K.shape[0]
        S = state((4, n))

        def step(t, i):
            left, right = (S[t - 1, EDGES[edge](i + d, n)] for d in (-1, 1))
            return S[t - 1, i] + K[i] * te.sin(left - 2 * right)

        return te.scan(Init, te.compute(S.shape, step), S)

    def theirs(init, k):
        mode = {"clamped": "edge", "periodic": "wrap", "mirrored": "reflect"}[edge]
        at = np.pad(np.arange(len(k)), 1, mode)
        return looped(
            init, 4, lambda t, s: s[-1] + k * torch.sin(s[-1][at[:-2]] - 2 * s[-1][at[2:]])
        )

    return ours, theirs, (1, 5), (5,)


def fixed_edges(Init, K):
    """The first stage cannot be computed at the edges, where nothing reads it."""
    S = state((4, 5))
    Flow = te.compute(S.shape, lambda t, i: K[0] * S[t - 1, i - 1] * S[t - 1, i + 1], "Flow")
    inside = lambda t, i: te.if_then_else(te.all(i > 0, i < 4), Flow[t, i], S[t - 1, i])  # noqa: E731
    return te.scan(Init, te.compute(S.shape, inside), S)


def torch_fixed_edges(init, k):
    return looped(
        init, 4, lambda t, s: torch.cat([s[-1][:1], k * s[-1][:-2] * s[-1][2:], s[-1][4:]])
    )


def convolved(Init, W):
    S, r = state((4, 5)), te.reduce_axis((0, 3), "r")
    Padded = te.compute(
        (4, 7), lambda t, i: te.if_then_else(te.all(i > 0, i < 6), S[t - 1, i - 1], 0.0), "Padded"
    )
    Next = te.compute(S.shape, lambda t, i: te.tanh(te.sum(Padded[t, i + r] * W[r], r)))
    return te.scan(Init, Next, S)


def torch_convolved(init, w):
    return looped(
        init, 4, lambda t, s: torch.conv1d(s[-1][None], w[None, None], padding=1)[0].tanh()
    )


def all_earlier(Init, W):
    S = state((5, 2))
    Active = te.compute(S.shape, lambda t, j: te.sin(S[t, j] * W[0]), "Active")

    def step(t, j):
        k = te.reduce_axis((0, t), "k")
        return te.tanh(te.sum(Active[k, j] * S[t - 1 - k, j] * W[k], k))

    return te.scan(Init, te.compute(S.shape, step), S)


def torch_all_earlier(init, w):
    def step(t, s):
        return sum(torch.sin(s[k] * w[0]) * s[t - 1 - k] * w[k] for k in range(t)).tanh()

    return looped(init, 5, step)


def autoregressive(X, W, Init):
    S, k = state(X.shape), te.reduce_axis((0, 3), "k")
    Next = te.compute(X.shape, lambda t: te.tanh(te.sum(S[t - 1 - k] * W[k], k)) + X[t] * S[0])
    return te.scan(Init, Next, S)


def torch_autoregressive(x, w, init):
    return looped(init, len(x), lambda t, s: (torch.stack(s[:-4:-1]) @ w).tanh() + x[t] * s[0])


def from_the_start(X, Init):
    """A stage with no time reads the init, and one step alone has a sum."""
    S, k = state(X.shape), te.reduce_axis((0, 3), "k")
    Start = te.compute((), lambda: te.sum(S[0, k] * S[1, k], k), "Start")
    Once = te.compute(X.shape, lambda t, j: te.sin(S[t - 1, j]), "Once")
    Next = te.compute(
        X.shape,
        lambda t, j: (
            te.tanh(S[t - 1, j] * Start + te.sum(Once[t, k], k, where=t.equal(3))) * X[t, j]
        ),
    )
    return te.scan(Init, Next, S)


def torch_from_the_start(x, init):
    def step(t, s):
        return torch.tanh(s[-1] * (s[0] @ s[1]) + s[-1].sin().sum() * (t == 3)) * x[t]

    return looped(init, len(x), step)


def with_integers(X, Init):
    """An integer state picks the element that a float state of another shape reads."""
    S, Total, Place = state(X.shape), state(X.shape[:1]), state(X.shape[:1], "Place", "int32")
    k = te.reduce_axis((0, 3), "k")
    updates = [
        te.compute(X.shape, lambda t, j: te.sin(S[t - 1, Place[t - 1]] * X[t, j] + Total[t - 1])),
        te.compute(Total.shape, lambda t: te.max(S[t - 1, k], k)),
        te.compute(Place.shape, lambda t: (Place[t - 1] + (S[t - 1, 0] > 0).astype("int32")) % 3),
    ]
    inits = [
        Init,
        te.compute((1,), lambda _: X[0, 0]),
        te.compute((1,), lambda _: te.const(1, "int32")),
    ]
    return te.scan(inits, updates, [S, Total, Place])[1]


def torch_with_integers(x, init):
    s, totals, place = init[0], [x[0, 0]], 1
    for row in x[1:]:
        s, top, place = torch.sin(s[place] * row + totals[-1]), s.max(), (place + int(s[0] > 0)) % 3
        totals.append(top)
    return torch.stack(totals)


def tree(X, W, Parent):
    S, k = state(X.shape), te.reduce_axis((0, 2), "k")
    Next = te.compute(X.shape, lambda t, j: te.sin(te.sum(S[Parent[t], k] * W[k, j], k)) * X[t, j])
    return te.scan(te.compute((1, 2), lambda _, j: X[0, j]), Next, S)


def torch_tree(x, w, parent):
    return looped(x[:1], len(x), lambda t, s: (s[parent[t]] @ w).sin() * x[t])


def spiking(X, W, Init):
    """Rules in the cell: one's own on a step function, and those of topi."""
    S, k = state(X.shape), te.reduce_axis((0, X.shape[1]), "k")
    Level = te.compute(X.shape, lambda t, j: te.sum(S[t - 1, k] * W[k, j], k) + X[t, j], "Level")
    Spike = te.compute(X.shape, lambda t, j: (Level[t, j] > 0).astype("float64"), "Spike")
    te.set_gradient(Spike, Level, lambda head: head * topi.cos(Level))
    return te.scan(Init, topi.nn.softmax(topi.nn.gelu(Level)) + Spike * Level, S)


def torch_spiking(x, w, init):
    def step(t, s):
        level = s[-1] @ w + x[t]
        spike = (level > 0) + (level.sin() - level.sin().detach())
        return torch.nn.functional.gelu(level).softmax(-1) + spike * level

    return looped(init, len(x), step)


LSTM_SHAPES = (3, 2, 3), (8, 3), (8, 2), (1, 2, 2), (1, 2, 2)
SELECTIVE_SHAPES = (4, 2, 3), (4, 2, 3), (3, 2), (4, 2, 2), (4, 2, 2)
CASES = {
    "rnn": (rnn, torch_rnn, (4, 2, 3), (3, 3), (1, 2, 3)),
    "only the init": (rnn, torch_rnn, (1, 2, 3), (3, 3), (1, 2, 3)),
    "a longer init": (rnn, torch_rnn, (5, 2, 3), (3, 3), (3, 2, 3)),
    "lstm": (lambda *x: lstm(*x)[0], lambda *x: torch_lstm(*x)[0], *LSTM_SHAPES),
    "lstm, both states": (
        lambda *x: topi.multiply(*lstm(*x)), lambda *x: torch.mul(*torch_lstm(*x)), *LSTM_SHAPES
    ),
    "gru": (gru, torch_gru, (4, 3), (3, 3, 3), (1, 3)),
    "selective": (selective, torch_selective, *SELECTIVE_SHAPES),
    "two lags": (two_lags, torch_two_lags, (6, 3), (3, 3), (2, 3)),
    "no init": (no_init, torch_no_init, (4, 3), (3, 3)),
    **{edge: stencil(edge) for edge in EDGES},
    "fixed edges": (fixed_edges, torch_fixed_edges, (1, 5), (1,)),
    "convolved": (convolved, torch_convolved, (1, 5), (3,)),
    "all earlier steps": (all_earlier, torch_all_earlier, (1, 2), (5,)),
    "autoregressive": (autoregressive, torch_autoregressive, (7,), (3,), (3,)),
    "from the start": (from_the_start, torch_from_the_start, (6, 3), (2, 3)),
    "integers": (with_integers, torch_with_integers, (6, 3), (1, 3)),
    "tree": (tree, torch_tree, (6, 2), (2, 2), np.int32([0, 0, 1, 0, 3, 1])),
    "rules": (spiking, torch_spiking, (4, 3), (3, 3), (1, 3)),
    "in sequence": (
        lambda X, W, Init: rnn(rnn(X, W, Init), W, Init),
        lambda x, w, init: torch_rnn(torch_rnn(x, w, init), w, init),
        (4, 2, 3), (3, 3), (1, 2, 3),
    ),
}  # fmt: skip
