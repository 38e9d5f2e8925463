"""Gradients beside those of PyTorch, and beside differences."""

import numpy as np
import torch

import te
from te.ir import make


def evaluate(outputs, inputs, arrays, target="llvm", automatic=False):
    schedule = te.auto_schedule(outputs, target) if automatic else te.create_schedule(outputs)
    found = te.build(schedule, [*inputs, *outputs], target)(*arrays)
    return list(found) if isinstance(found, tuple) else [found]


def normal(shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))


def against_pytorch(ours, theirs, *given, order=1, tolerance=1e-9, **options):
    """`given` has shapes, and arrays. The second order is the gradient of the squared first."""
    arrays = [x if isinstance(x, np.ndarray) else normal(x, n) for n, x in enumerate(given)]
    inputs = [te.placeholder(x.shape, x.dtype.name, f"X{n}") for n, x in enumerate(arrays)]
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    varied = [x for x in inputs if "float" in x.dtype]
    leaves = [x for x in tensors if x.requires_grad]
    output, expected = ours(*inputs), theirs(*tensors)
    Head = te.placeholder(output.shape, output.dtype, "Head")
    head = normal(tuple(expected.shape), 99).astype(output.dtype)
    found = te.gradient(output, varied, Head)
    wanted = torch.autograd.grad(
        expected, leaves, torch.tensor(head), create_graph=order > 1, materialize_grads=True
    )
    if order > 1:
        import topi

        one = te.compute((), lambda: te.const(1, output.dtype))
        found = te.gradient(sum(topi.sum(x * x) for x in found), varied, one)
        loss = sum((x * x).sum() for x in wanted)
        wanted = torch.autograd.grad(loss, leaves, materialize_grads=True)
    results = evaluate(found, [*inputs, Head], [*arrays, head], **options)
    for n, (result, reference) in enumerate(zip(results, wanted, strict=True)):
        assert result.dtype == reference.detach().numpy().dtype
        np.testing.assert_allclose(result, reference.detach(), tolerance, tolerance, err_msg=str(n))
    return found


def work(outputs):
    """The points of all loop nests, if each stage is computed whole and all values are finite."""
    ops = [x.op for x in te.create_schedule(outputs).stages if isinstance(x.op, te.ComputeOp)]
    nests = (op.axis + op.reduce_axis * (not _is_fallback(op)) for op in ops)
    return sum(np.prod([int(x.dom.extent) for x in axes]) for axes in nests)


def _is_fallback(op):
    return bool(op.reduce_axis) and any(
        map(make.is_rare, make.conjuncts(op.formula.reduction.where))
    )
