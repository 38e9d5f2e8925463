"""Index notation, beside NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import te
from tests.te.running import check, signed


def run(text, target="interpret", symbolic=False, automatic=False, **given):
    """Defines `text` on placeholders for the arrays. With `symbolic`, no two sizes are the same."""
    arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    inputs = {
        name: te.placeholder([te.var(name) if symbolic else n for n in x.shape], x.dtype, name)
        for name, x in arrays.items()
    }
    found = te.define(text, **given | inputs)
    outputs = list(found) if isinstance(found, tuple) else [found]
    schedule = te.auto_schedule(outputs, target) if automatic else te.create_schedule(outputs)
    return te.build(schedule, [*inputs.values(), *outputs], target)(*arrays.values())


a, b, v, w = signed(3, 4), signed(4, 5), signed(9), signed(3)
ids = np.int32([2, 0, 2, 1])
windows = sliding_window_view(v, 3)
CASES = {
    "C[i, j] += a[i, k] * b[k, j]": a @ b,
    "C[i, j] = w[i]; C[i, j] -= a[i, k] * b[k, j]": w[:, None] - a @ b,
    "C[i, j] = 1; C[i, j] = C[i, j] + w[i]; C[i, j] *= a[i, j]": (1 + w[:, None]) * a,
    "Y[i] = v[i] ** 2": v**2,
    "w[i] += a[i, k]": w + a.sum(1),
    "P[j] *= a[k, j]": a.prod(0),
    "M[i] = 0; M[i] max= a[i, k] - 7": (a - 7).max(1, initial=0),
    "M min= max(v[k], k)": np.maximum(v, np.arange(9)).min(),
    "S += v[k]; Y[i] = v[i] * v.shape[0] - S + S[()]": v * 9,
    "N[i] += a[i, k] > 0": (a > 0).sum(1),
    "Y[i] |= a[i, k] > 6": (a > 6).any(1),
    "Y[i] &= not a[i, k] > 6": (a <= 6).all(1),
    "D[i] = v[i + 1] - v[i]": np.diff(v),
    "D[i] = v[i + 1] - v[i]; E[i] = D[i] * (v[i] + v[i + 1])": np.diff(v * v),
    "D[i] = v[i] - (v[i - 1] if i > 0 else 0)": np.diff(v, prepend=0),
    "S += v[k] * v[k - 2]": v[2:] @ v[:-2],
    "Y[i] = v[2*i + 1]": v[1::2],
    "Y[i] = v[v.shape[0] - 1 - 2*i]": v[::-2],
    "Y[i] = w[(i + 1) // 2]": w.repeat(2)[1:],
    "Y[i] = a[i // a.shape[1], i % a.shape[1]]": a.ravel(),
    "Y[x] += v[x + 3*r] * w[r]": sliding_window_view(v, 7)[:, ::3] @ w,
    "Y[x] += v[x - r + w.shape[0] - 1] * w[r]": np.convolve(v, w, "valid"),
    "Y[x + r] += v[x] * w[r]": np.convolve(v, w),
    "Y[i] = 2; Y[x + r] += v[x] * w[r]": np.convolve(v, w) + 2,
    "Y[x] max= v[2*x + r] where r in 0:3": windows[::2].max(1),
    "Y[x] min = v[x + r] where r in range(1, 3); Z[x] = Y[x]": windows[:, 1:].min(1),
    "Y[x] += v[x + r - 1] * w[r] where 0 < x + r <= 9, x in 0:9": np.correlate(v, w, "same"),
    "Y[i] += v[k] where k in 0:i + 1, i in 0:v.shape[0]": v.cumsum(),
    "Y[i] += v[k] where k in ids[i]:ids[i + 1]": [0, v[:2].sum(), 0],
    "Y[i] = v[i] if i < 9 else w[i - 9] where i in 0:12": np.r_[v, w],
    "Y[i] += a[i, k] * v[k] where k in 0:2": a[:, :2] @ v[:2],
    "L[i, j] = a[i, j] where j <= i": np.tril(a),
    "Y[i] = v[i] if i < 7 and v[i] > 0 else -inf":
        np.where((v > 0) & (np.arange(9) < 7), v, -np.inf),
    "Y[i] = w[i]; Y[0] = 5": np.r_[5, w[1:]],
    "D[i, i] = w[i]": np.diag(w),
    "Y[i] = where(w[i] < 0, sqrt(abs(w[i])), int8(w[i]) // 2)":
        np.where(w < 0, np.sqrt(abs(w)), w // 2),
    "Y[i] = te.floor(ids[i].astype('float32') / 2) + 1 / 4": ids // 2 + 0.25,
    "Y[i, j] = a[ids[i], j]": a[ids],
    "H[c] = 0 where c in 0:4; H[ids[k]] += 1": [1, 1, 2, 0],
    "H[c, j] = 0 where c in 0:3; H[ids[k], j] += b[k, j]": np.eye(3)[ids].T @ b,
}  # fmt: skip


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("text", CASES)
def test_statements_give_the_values_of_numpy(text, symbolic):
    check(run(text, symbolic=symbolic, a=a, b=b, v=v, w=w, ids=ids), CASES[text])


def test_keywords_give_scalars_shapes_and_functions():
    check(run("H[ids[k]] += f(x)", ids=ids, H=(4,), x=0.5, f=lambda x: x * 3), [1.5, 1.5, 3, 0])
    thirds = run("Y[i] = x[i] * (1 / 3) + c", x=np.float64([1, 2]), c=0.1)
    check(thirds, np.float64([1, 2]) * (1 / 3) + 0.1)


def test_the_result_is_what_is_not_read_or_what_is_returned():
    A = te.placeholder((3, 4))
    text = """M[i] max= A[i, k]  # where: max= in a comment
            E[i, j] = exp(A[i, j]
                          - M[i])

        # a comment
        S[i] += E[i, k]; T[j] += A[k, j]
            where k in 0:E.shape[0]
    """
    assert [x.name for x in te.define(text, A=A)] == ["S", "T"]
    S, M = te.define(text + "return S, M", A=A)
    assert S.op.input_tensors[0].op.input_tensors == [A, M]
    assert [x.name for x in S.op.axis + S.op.reduce_axis] == ["i", "k"]


def test_a_convolution_is_scheduled_automatically():
    text = """
        O[n, f, y, x] = B[f]
        O[n, f, y, x] += I[n, c, 2*y + r, 2*x + s] * W[f, c, r, s]
    """
    image, weight, bias = signed(2, 3, 9, 12), signed(5, 3, 3, 2), signed(5)
    patches = sliding_window_view(image, (3, 2), (2, 3))[:, :, ::2, ::2]
    expected = np.einsum("ncyxrs,fcrs->nfyx", patches, weight) + bias[:, None, None]
    check(run(text, "llvm", automatic=True, I=image, W=weight, B=bias), expected)


def test_symbolic_sizes_and_steps_are_checked_at_the_call():
    n, m, step = te.var("n"), te.var("m"), te.var("step")
    A, B = te.placeholder((n,), name="A"), te.placeholder((m,), name="B")
    outputs = te.define("S += A[k] * B[k]; Y[i] = A[step * i]", A=A, B=B, step=step)
    kernel = te.build(te.create_schedule(outputs), [A, B, step, *outputs])
    total, picked = kernel(v, v, 4)
    check(total, v @ v)
    check(picked, v[::4])
    for x, y in (v, w), (w, v):
        with pytest.raises(
            te.ArgumentError, match=f"k has size {len(x)} in axis 0 of A, but {len(y)}"
        ):
            kernel(x, y, 1)
    with pytest.raises(te.ArgumentError, match="step of i in A must be positive, but is 0"):
        kernel(v, v, 0)


def test_gradients_reach_the_reads_and_the_starting_value():
    V, W, B = te.placeholder((9,)), te.placeholder((3,)), te.placeholder(())
    Y = te.define("O[x] = B; O[x] += V[2*x + r] * W[r]; Y += O[x] * O[x]", V=V, W=W, B=B)
    found = te.gradient(Y, [V, W, B], te.define("One = 1.0"))
    dv, dw, db = te.build(te.create_schedule(found), [V, W, B, *found], "interpret")(
        v, w, np.array(2, "float32")
    )
    head = 2 * (windows[::2] @ w + 2)
    check(dv, np.convolve(np.kron(head, [1, 0])[:-1], w))
    check(dw, head @ windows[::2])
    check(db, head.sum())


# The text, what the carets are under, and a part of the message.
MISTAKES = [
    ("C[i] += A[i, k] * * 2", "*", "Syntax error: invalid syntax. Write a statement as in"),
    ("C[i] += exp(A[i, k]", "(", "was never closed"),
    ("C[i] +=! A[i, k]", "!", "Drop the !"),
    ("C[i] >>= A[i, k]", ">>=", "one of =, +="),
    ("C[i] /= V[i]", "C[i] /= V[i]", "one of =, +="),
    ("import os", "import os", "does not define one tensor"),
    ("C[i][j] = A[i, j]", "C[i][j]", "The left side is one tensor"),
    ("C[i] += V[i + r] where", "where", "Add a range"),
    ("C[i] += V[i + r] where r in 0:4:2", "r in 0:4:2", "without a step"),
    ("C[i] += V[i + r] where r in 0:2, r in 0:3", "r", "two ranges"),
    ("return V; C = 1", "return V", "last line"),
    ("C = 1; return C + 1", "C + 1", "names of tensors"),
    ("Ç[ï] = V[ï] * alpah", "alpah", "earlier statement. Did you mean alpha?"),
    ("C[i] = C[i] + V[i]", "C", "C is not defined"),
    ("C = __import__('os')", "__import__", "no function of te"),
    ("C[i] = np.exp(V[i])", "np.exp", "Did you mean exp?"),
    ("C[i] = V[i] + exp(1.0, 2.0)", "exp(1.0, 2.0)", "Wrong number of operands"),
    ("C[i] = V[i] + V(i)", "V(i)", "square brackets"),
    ("C = max(V[0])", "max(V[0])", "R[i] max= A[i, k]"),
    ("C[i] = V[i].real", "V[i].real", "does not have this"),
    ("C = V[1:]", "1:", "no slices"),
    ("C[i] = A[i]", "A", "A has rank 2, but is used with 1 index"),
    ("C[i] = V[i] + A", "A", "A has rank 2, but is used with 0 indices"),
    ("C[i] = V[i]; C[i, j] += A[i, j]", "C[i, j]", "C has rank 1"),
    ("C[i, j] = A[i][j]", "A[i]", "at once"),
    ("C = A.shape[2]", "2", "no such dimension"),
    ("C[i] = array[i]", "array", "te.placeholder or te.constant"),
    ("alpha[i] = V[i]", "alpha[i]", "must be a shape"),
    ("H[i] = H[i] + 1", "H", "no value yet"),
    ("C[alpha] = 1", "alpha", "is no index"),
    ("C[i] = V[V[i]]", "V[i]", "must be an integer"),
    ("C[i] = 1 if V[i] else 0", "V[i]", "must be a bool"),
    ("C[i] = V[i] + i / 2", "i / 2", "divides integers"),
    ("C[i] = V[i] + 1 / 0", "1 / 0", "division by zero"),
    ("C[i] |= V[i]", "V[i]", "needs integers"),
    ("C[i] = A[i, k]", "k", "Reduce them with +="),
    ("C[i] += A[i, k] * V[k]", "k", "k has size 4 in axis 1 of A, but 9 in axis 0 of V"),
    ("C[i] = V[i]; C[i] += A[i, k]", "i", "i has size 9 in axis 0 of C, but 3"),
    ("C[i] = V[i] + V[i + 1] + A[i, 0]", "i", "but 3 in axis 0 of A"),
    ("H[i] = 1 where i in 0:3", "3", "but 3 in its stated range"),
    ("C[x] max= V[2*x + r]", "r", "shares its subscript with x. State it, as in: where r in 0:3"),
    ("C[i, j] = V[i]", "j", "j is ambiguous, since no read bounds it"),
    ("C[i, j] = V[i]; D[i] += C[i, k] where k in 0:2", "j", "no read bounds it"),
    ("C[i] = V[i % 9]", "i", "no read bounds it"),
    ("C[i] = V[i] if i < 9 else V[i - 9]", "i", "a condition guards its reads"),
    ("C += V[j] where j in 0:k, k in 0:j", "j", "depend on each other"),
    ("C[int32(V[k])] += 1", "int32(V[k])", "Pass the shape as C=(...)"),
    ("C[i] = V[i] - V[i - 1]", "i - 1", "Write i + 1 for i"),
    ("C[i] = V[i + 10]", "i + 10", "too short"),
    ("C[i] = V[i] where i in 1:9", "1", "starts at 0"),
    ("C[i, j] = A[i, j] where j in 0:i", "i", "sizes only"),
]  # fmt: skip


@pytest.mark.parametrize(("line", "place", "message"), MISTAKES)
def test_a_mistake_is_shown_at_its_place(line, place, message):
    A, V = te.placeholder((3, 4)), te.placeholder((9,))
    with pytest.raises(te.DefinitionError) as caught:
        te.define(f"# first\n    {line}\n", A=A, V=V, alpha=2.0, array=v, H=(5,))
    heading, shown, carets, advice = str(caught.value).split("\n")
    assert (heading, shown.strip()) == ("Line 2 of the definition:", line)
    assert shown[carets.index("^") : len(carets)] == place
    assert message in advice


@pytest.mark.parametrize(("text", "message"), [("", "no statement"), (print, "as a str")])
def test_a_text_must_have_statements(text, message):
    with pytest.raises(te.DefinitionError, match=message):
        te.define(text)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(60))
def test_random_contractions_agree_with_einsum(seed):
    """Each operand is a view with an offset, a stride or a reversal in some of its dimensions."""
    rng = np.random.default_rng(seed)
    sizes = {index: int(rng.integers(1, 6)) for index in "ijklm"}
    arrays, views, reads, labels = {}, [], [], []
    for name in "ABC"[: rng.integers(1, 4)]:
        indices = rng.choice(list(sizes), rng.integers(0, 4))
        shape, slices, subscripts = [], [], []
        for index in indices:
            step, offset = int(rng.choice([1, 1, 2, 3, -1, -2])), int(rng.choice([0, 0, 1, 2]))
            shape.append(offset + abs(step) * (sizes[index] - 1) + 1 + rng.integers(abs(step)))
            first = offset if step > 0 else shape[-1] - 1 - offset
            slices.append(slice(first, None, step))
            subscripts.append(index if (first, step) == (0, 1) else f"{first} + {step} * {index}")
        arrays[name] = signed(*shape, seed=seed)
        views.append(arrays[name][tuple(slices)])
        reads.append(f"{name}[{', '.join(subscripts) or '()'}]")
        labels.append("".join(indices))
    kept = [x for x in rng.permutation(sorted(set("".join(labels))) or []) if rng.random() < 0.6]
    text = f"O[{', '.join(kept) or '()'}] += {' * '.join(reads)}"
    found = run(text, "llvm", symbolic=seed % 2, automatic=seed % 3 == 0, **arrays)
    check(found, np.einsum(f"{','.join(labels)}->{''.join(kept)}", *views))
