"""PyTorch's own samples of its operators, which try the corners of each one's arguments."""

import copy

import pytest
import torch

import te

pytestmark = pytest.mark.long
NAMES = """
    add addmm addmv all amax aminmax any arange argmax baddbmm bmm cat chunk clamp constant_pad_nd
    cumsum diag_embed div einsum eq expand eye fill flip floor_divide fmod full_like gather
    index_add index_copy index_fill index_put index_select __getitem__ isclose kron linspace
    log_softmax logsumexp masked_fill matmul max mean min narrow native_batch_norm native_layer_norm
    norm outer pow prod remainder repeat roll rot90 rsub scatter scatter_add scatter_reduce select
    select_scatter slice slice_scatter softmax split squeeze std sum take take_along_dim tile to
    trace triu var_mean where
"""
LAYERS = """
    adaptive_avg_pool2d avg_pool1d avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d cross_entropy elu embedding gelu glu group_norm hardtanh
    instance_norm interpolate layer_norm linear max_pool1d max_pool2d max_pool3d mse_loss nll_loss
    normalize pad pixel_shuffle prelu rms_norm scaled_dot_product_attention unfold
"""
SAMPLES = 5  # of each variant


@pytest.mark.parametrize("name", NAMES.split() + [f"nn.functional.{x}" for x in LAYERS.split()])
def test_samples(name):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    variants = [x for x in op_db if x.name == name]
    assert variants
    for variant in variants:
        samples = list(variant.sample_inputs("cpu", torch.float32))
        samples = [x for x in samples if not x.kwargs.get("dropout_p")]
        calls = [
            ((samples[n].input, *samples[n].args), samples[n].kwargs)
            for n in torch.randperm(len(samples))[:SAMPLES]
        ]
        twins = copy.deepcopy(calls)  # some calls update their operands

        def run(calls, function=variant.op):
            return [function(*args, **kwargs) for args, kwargs in calls]

        torch.compiler.reset()
        found = torch.compile(run, backend=te.frontend.torch.backend, dynamic=False)(calls)
        torch.testing.assert_close(found, run(twins), rtol=1e-4, atol=1e-4, equal_nan=True)
