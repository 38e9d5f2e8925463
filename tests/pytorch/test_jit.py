import numpy as np
import pytest

import te

torch = pytest.importorskip("torch")
GAIN = 2.0


@te.jit
def scaled(x, weight, epsilon=1e-6):
    return GAIN * x * te.rsqrt((x**2).mean(-1, keepdims=True) + epsilon) * weight, x.argmax(-1)


def reference(x, weight, epsilon=1e-6):
    return GAIN * x * torch.rsqrt((x**2).mean(-1, keepdims=True) + epsilon) * weight, x.argmax(-1)


def check(function, rows, *numbers):
    inputs = torch.randn(rows, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    results = [f(*inputs, *numbers) for f in (function, reference)]
    torch.testing.assert_close(*results)
    head = torch.randn(rows, 8)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, head) for y, _ in results))


def test_it_is_differentiable_at_changing_sizes():
    for rows, epsilon in (3, 0.1), (4, 0.2), (5, 0.3):
        check(scaled, rows, epsilon)
    x = torch.randn(3, 8)
    torch.testing.assert_close(scaled(x, np.ones(8, "float32")), reference(x, 1))


def test_a_captured_parameter_learns():
    layer = torch.nn.Linear(3, 2)
    function = te.jit(lambda x: x @ layer.weight.T + layer.bias)
    optimizer, x = torch.optim.SGD(layer.parameters(), 0.1), torch.randn(4, 3)
    with torch.no_grad():
        torch.testing.assert_close(function(x), layer(x))
    for _ in range(3):
        optimizer.zero_grad()
        (function(x) ** 2).sum().backward()
        expected = torch.autograd.grad((layer(x) ** 2).sum(), [layer.weight, layer.bias])
        torch.testing.assert_close((layer.weight.grad, layer.bias.grad), expected)
        optimizer.step()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_it_is_one_node_of_a_compiled_graph_and_never_stale(backend, monkeypatch):
    graphs = []

    def recording(graph, inputs):
        graphs.append([str(x.target) for x in graph.graph.nodes if x.op == "call_function"])
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    compiled = torch.compile(lambda *args: scaled(*args), backend=recording, fullgraph=True)
    for rows, epsilon in (3, 0.1), (4, 0.1), (5, 0.1), (6, 0.1):
        check(compiled, rows, epsilon)
    assert len(graphs) == 2
    assert all([x for x in graph if "getitem" not in x] == ["te.jit.default"] for graph in graphs)
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    check(compiled, 5, 0.1)
    check(compiled, 5, 0.2)
    check(compiled, 5, 0.3)


def test_a_compiled_graph_survives_a_change_before_its_backward_pass():
    settings = {"gain": 2.0, "length": 2}
    cut = te.jit(lambda x: x[: settings["length"]] * settings["gain"])
    compiled = torch.compile(lambda x: cut(x), backend="aot_eager", fullgraph=True, dynamic=True)
    x = torch.ones(3, requires_grad=True)
    first = compiled(x)
    settings["gain"] = 5.0
    (first + compiled(x)).sum().backward()
    assert x.grad.tolist() == [7, 7, 0]
    settings["length"] = 1
    with pytest.raises(te.ArgumentError, match="other shapes, dtypes or numbers"):
        compiled(x)


def test_it_is_exported_with_a_symbolic_size():
    class Model(torch.nn.Module):
        def forward(self, x):
            return scaled(x, x[0])[0]

    x, shapes = torch.randn(7, 8), [{0: torch.export.Dim("rows", min=2)}]
    program = torch.export.export(Model(), (x[:4],), dynamic_shapes=shapes)
    torch.testing.assert_close(program.module()(x), reference(x, x[0])[0])


def test_several_functions_share_a_graph_and_a_captured_parameter_breaks_it():
    bias = torch.ones(3, requires_grad=True)
    double, shifted = te.jit(lambda x: {"y": x * 2}), te.jit(lambda x: x + bias)
    total = te.jit(lambda x, axis: x.sum(axis))
    compiled = torch.compile(lambda x: shifted(total(double(x)["y"], axis=0)), backend="aot_eager")
    x = torch.ones(2, 3, requires_grad=True)
    (y := compiled(x)).sum().backward()
    assert (y.tolist(), bias.grad.tolist(), x.grad.sum()) == ([5] * 3, [1] * 3, 12)
