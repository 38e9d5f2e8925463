"""What `torch.compile` promises, beyond the values of single operators."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import te

backend = te.frontend.torch.backend


def with_te(function, **options):
    return torch.compile(function, backend=backend, **options)


def test_a_training_step_has_the_gradients_statistics_and_dropout_of_eager():
    eager = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.GELU(), nn.Dropout(0.3))
    ours, x, found = copy.deepcopy(eager), torch.randn(2, 2, 6, 5), []
    for model, run in (ours, with_te(ours)), (eager, eager):
        torch.manual_seed(1)
        (y := run(x)).square().mean().backward()
        found.append([y, *model.buffers(), *(each.grad for each in model.parameters())])
    assert_close(*found)


def test_one_compile_serves_all_sizes(compiled):
    def function(x, shift):
        return (x[1:].reshape(-1, 2) + shift).cumsum(0)

    run = with_te(function, dynamic=True)
    for rows, columns, shift in (4, 6, 3), (9, 10, -7), (5, 8, 2):
        x = torch.randn(rows, columns)
        assert_close(run(x, shift), function(x, shift))
    assert len(compiled) == 1


def test_updates_views_and_strides_are_as_in_eager():
    def function(x, y):
        x[:, 1].mul_(2)
        z = x.T + y
        return z, z[1:, ::2], x[0], y.expand(2, -1, -1)

    x, y = torch.randn(3, 8)[:, ::2], torch.randn(1, 3)
    twin = torch.empty(3, 8)[:, ::2].copy_(x)
    found, expected = with_te(function)(x, y), function(twin, y)
    assert_close([*found, x], [*expected, twin], check_stride=True)
    found[0].zero_(), x.zero_()
    assert not found[1].any() and not found[2].any()


def test_what_we_lack_runs_between_our_parts_and_is_listed(compiled):
    def function(x):
        values, order = (x * 2).T.sort(0)
        return values[1:] + torch.rand(3), torch.lgamma(x + 5) * order.T

    x = torch.randn(3, 4, requires_grad=True)
    listed = te.frontend.torch.fallbacks(function, x)
    names = ["digamma", "lgamma", "rand", "sort"]
    assert [name.split(".")[1] for name in listed] == names and not compiled
    assert te.frontend.torch.fallbacks(function, x) == listed
    found = []
    for run in with_te(function), function:
        torch.manual_seed(1)
        found.append(run(x.detach()))
    assert_close(*found)
    assert len(compiled) == 2


def test_sizes_that_depend_on_data_and_other_dtypes_are_left_to_pytorch():
    def function(x):
        return x[x > 0].sum() + 1, (torch.complex(x, x) * 2).imag + 1, x[:0] * 2

    x = torch.randn(9)
    assert_close(with_te(function, fullgraph=True)(x), function(x))


WRITES = {
    "in place": lambda model: model.weight.mul_(2),
    "data": lambda model: model.weight.data[1].add_(1),
    "assignment": lambda model: setattr(model.weight, "data", torch.randn(8, 8)),
    "parameter": lambda model: setattr(model, "weight", nn.Parameter(torch.randn(8, 8))),
    "numpy": lambda model: np.put(model.weight.detach().numpy(), 5, 9.0),
    "state": lambda model: model.load_state_dict(nn.Linear(8, 8).state_dict()),
    "optimizer": lambda model: torch.optim.Adam(model.parameters(), 1, fused=True).step(),
}


@torch.no_grad()
def test_a_changed_weight_is_never_stale(compiled):
    x = torch.randn(5, 8)
    for write in WRITES.values():
        torch.compiler.reset()
        compiled.clear()
        model = nn.Linear(8, 8)
        model.weight.grad, run = torch.ones(8, 8), with_te(model)
        for _ in range(3):  # an eager call is no change
            assert_close(run(x), model(x))
        assert [len(each.graph.inputs) for each in compiled] == [1]
        write(model)
        assert_close(run(x), model(x))


@torch.no_grad()
@pytest.mark.parametrize("share", [torch.Tensor.numpy, np.from_dlpack])
def test_a_write_through_an_earlier_array_is_seen(share):
    model, x = nn.Linear(8, 8), torch.randn(5, 8)
    arrays, run = [share(each.detach()) for each in model.parameters()], with_te(model)
    for array in [*arrays, *arrays]:
        run(x)
        array += 1
        assert_close(run(x), model(x))


@torch.no_grad()
def test_graphs_that_share_a_weight_each_see_it_change_and_stop_packing_it(compiled):
    model, inputs = nn.Linear(8, 8), [torch.randn(5, 8), torch.randn(1, 5, 8)]
    run = with_te(model, dynamic=False)
    for _ in range(6):
        for x in inputs:
            assert_close(run(x), model(x))
        model.weight.data.add_(1)
    assert [len(each.graph.inputs) for each in compiled] == [1, 1, 1, 1, 2, 2]


@torch.inference_mode()
def test_a_packed_weight_stays_in_place_and_is_not_compared_for_ever(compiled):
    model, x = nn.Linear(8, 8), torch.randn(5, 8)
    run, address = with_te(model), model.weight.data_ptr()
    for _ in range(20):
        assert_close(run(x), model(x))
        assert model.weight.data_ptr() == address  # which clears the mark
    assert [len(each.graph.inputs) for each in compiled] == [1, 2]


@torch.no_grad()
def test_options(compiled):
    model, x = nn.Linear(8, 8), torch.randn(5, 8)
    assert_close(with_te(model, options={"freeze": False})(x), model(x))
    assert len(compiled[0].graph.inputs) == 3
    assert_close(with_te(model, options={"target": "cuda -emulate"})(x), model(x))
    assert "__global__" in compiled[1].kernel.get_source()
    with pytest.raises(Exception, match="no option 'frozen'"):
        with_te(model, options={"frozen": True})(x)


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_raises(index):
    with pytest.raises(IndexError):
        with_te(F.embedding)(torch.tensor([0, index]), torch.randn(4, 2))


class Scores(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x, *, twice):
        return {"scores": F.silu(self.linear(x)).softmax(-1) * (1 + twice)}


def test_an_exported_program_becomes_a_library(tmp_path):
    model, x = Scores(), torch.randn(5, 8)
    sizes = {"x": {0: torch.export.Dim("batch", max=9)}, "twice": None}
    exported = torch.export.export(model, (x,), {"twice": True}, dynamic_shapes=sizes)
    program = te.frontend.torch.compile_exported(exported, name="scores")
    assert_close(program(x[:1], twice=True), model(x[:1], twice=True))
    with pytest.raises(te.ArgumentError, match="Axis 0 of x is over 9"):
        program(torch.randn(10, 8), twice=True)
    with pytest.raises(te.ArgumentError, match="exported for True"):
        program(x, twice=False)
    program.export_library(tmp_path / "scores.so")
    assert_close(te.load_module(tmp_path / "scores.so")(x), model(x, twice=True)["scores"])


@pytest.mark.parametrize(
    ("model", "message"),
    [(nn.BatchNorm1d(4), "changes running_mean"), (nn.Dropout(), "cannot compile: aten.bernoulli")],
)
def test_a_program_that_is_no_kernel_is_refused(model, message):
    with pytest.raises(te.DefinitionError, match=message):
        te.frontend.torch.compile_exported(torch.export.export(model, (torch.randn(3, 4),)))
