import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import te
import topi
from te.frontend.torch import operator
from tests.pytorch.definitions import assert_same_with_gradients, dense_tanh, elementwise, variable


@pytest.fixture(scope="module")
def dense():
    return operator(*dense_tanh(), name="dense")


@pytest.fixture(scope="module")
def halves():
    """Sizes that take arithmetic, scalars, and two outputs."""
    n, extra, scale = te.var("n"), te.var("extra"), te.var("scale", "float64")
    X = te.placeholder((2 * n,), "float64", "X")
    Y = te.compute((n + extra,), lambda i: te.if_then_else(i < n, X[2 * i] * scale, 0), "Y")
    return operator([Y, topi.argmax(X)], [X, extra, scale], name="halves")


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()


def test_opcheck(dense, halves):
    torch.library.opcheck(dense, (variable(4, 3), variable(3, 2)))
    torch.library.opcheck(halves, (variable(6), 2, 0.5))


def test_one_graph_serves_every_batch(dense):
    counter = CompileCounterWithBackend("aot_eager")
    ours = torch.compile(
        lambda x, w: dense(x, w) + 1, backend=counter, fullgraph=True, dynamic=True
    )
    for batch in 4, 5:
        arguments = variable(batch, 3), variable(3, 2)
        assert_same_with_gradients(ours, lambda x, w: (x @ w).tanh() + 1, *arguments)
    assert counter.frame_count == 1


def test_inductor_and_its_cache_in_a_process_that_has_derived_nothing(halves):
    def twice(x):  # with no operator of PyTorch's, which would wait for a C++ compiler
        return halves(halves(x, x.shape[0] // 2, 2.0)[0], 0, 3.0)[0]

    for _ in range(2):
        torch.compiler.reset()
        halves._implementation._backward_kernels.clear()
        halves._implementation.forward._derivatives.clear()
        compiled = torch.compile(twice, fullgraph=True, dynamic=True)
        for size in 6, 8:
            assert_same_with_gradients(compiled, twice, variable(size))


def test_a_backward_pass_inside_a_compiled_function_is_not_traced():
    op, counter = operator(*elementwise(te.sin)), CompileCounterWithBackend("eager")
    x = variable(4)
    torch.compile(lambda x: op(x).sum().backward(), backend=counter)(x)
    assert_close(x.grad, x.cos())
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_export(dense, strict):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return dense(x, w).flatten()

    x, w = variable(4, 3), variable(3, 2)
    shapes = {0: torch.export.Dim("batch")}, None
    program = torch.export.export(Model(), (x, w), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file := io.BytesIO())
    assert_same_with_gradients(torch.export.load(file).module(), Model(), variable(5, 3), w)


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_size_that_depends_on_data(dense):
    def some_rows(x, w):
        return dense(x[x[:, 0] > 0], w)

    compiled = torch.compile(some_rows, backend="aot_eager", fullgraph=True)
    x, w = variable(8, 3).detach(), variable(3, 2)
    assert_same_with_gradients(compiled, some_rows, x, w)


def test_tensors_without_values_build_nothing(built):
    op = operator(*dense_tanh("float32"))
    x, w = (torch.empty(shape, device="meta", requires_grad=True) for shape in [(7, 3), (3, 2)])
    op(x, w).sum().backward()
    assert (x.grad.shape, x.grad.device.type) == ((7, 3), "meta")
    with FakeTensorMode():
        y = op(torch.empty(7, 3, device="cuda"), torch.empty(3, 2, device="cuda"))
    assert (y.shape, y.device.type, built) == ((7, 2), "cuda", [])
