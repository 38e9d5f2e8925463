"""`torch.compile` with freezing, which lets Inductor fold and pack the constant operands."""

import torch
from torch._inductor import config
from torch.nn import functional

from benchmarks.operators import workloads
from benchmarks.operators.arrays import Array
from benchmarks.operators.contestants import Entry

run_context = torch.no_grad  # which freezing asks for


def prepare(
    workload: workloads.Workload, operands: list[Array], result: Array, threads: int
) -> Entry:
    config.freezing = True
    config.compile_threads = 1
    torch.compiler.reset()  # or it would go back to eager after a few workloads
    tensors = list(zip(workload.operands, map(torch.from_numpy, operands), strict=True))
    inputs = [tensor for operand, tensor in tensors if not operand.is_constant]
    constants = [tensor for operand, tensor in tensors if operand.is_constant]
    compiled = torch.compile(_Module(workload, constants).eval(), fullgraph=True, dynamic=False)
    return Entry(lambda: compiled(*inputs), allocates=True)


class _Module(torch.nn.Module):
    """Only the parameters of a module are frozen. Constants come last among the operands."""

    def __init__(self, workload: workloads.Workload, constants: list[torch.Tensor]) -> None:
        super().__init__()
        self.workload, self.constants = workload, torch.nn.ParameterList(constants)

    def forward(self, data: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        return _formula(self.workload, data, [*others, *self.constants]).contiguous()


def _formula(
    workload: workloads.Workload, data: torch.Tensor, others: list[torch.Tensor]
) -> torch.Tensor:
    match workload:
        case workloads.Product():
            return data @ (others[0].mT if workload.is_transposed else others[0])
        case workloads.Convolution():
            settings = (workload.stride, workload.padding, 1, workload.groups)
            total = torch.conv2d(data, others[0], others[1], *settings)
            return getattr(functional, workload.activation)(total) if workload.activation else total
        case workloads.Softmax():
            return data.softmax(-1)
        case workloads.LayerNorm():
            gamma, beta = others
            return functional.layer_norm(data, gamma.shape, gamma, beta, workloads.EPSILON)
        case workloads.BiasGelu():
            return functional.gelu(data + others[0])
        case workloads.Transpose():
            return data.T
        case workloads.Blur():
            across = data[:, :-2] + data[:, 1:-1] + data[:, 2:]
            return (across[:-2] + across[1:-1] + across[2:]) * (1 / 9)
        case workloads.Attention():
            return functional.scaled_dot_product_attention(data, *others)
    raise TypeError(f"{workload} has no PyTorch form.")
