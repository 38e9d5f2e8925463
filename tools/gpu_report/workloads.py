"""What is timed beside PyTorch and Triton. A new kernel is one entry in `workloads`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import te
import topi
from benchmarks import gpu_schedules
from tools.gpu_report.accuracy import require_close
from tools.gpu_report.findings import is_emulated, need_torch
from topi import nn

Scheduled = tuple[te.Schedule, list[te.Tensor]]


class Workload(NamedTuple):
    schedule: Callable[[], Scheduled]  # with the inputs, and then one output
    pytorch: Callable[..., Any]  # takes `torch`, and the inputs
    triton: str | None = None  # a function of triton_peers.py


class Prepared(NamedTuple):
    kernel: te.runtime.Kernel
    inputs: list[Any]
    require_right: Callable[[Any], str]
    require_near: Callable[[Any], str]  # for peers: cuDNN may pick Winograd's method or an FFT


def prepare(workload: Workload) -> Prepared:
    torch, device = need_torch()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    schedule, args = workload.schedule()
    # Eighths add up exactly in float32, so a long sum is right in any order.
    inputs = [
        (torch.randn([int(n) for n in x.shape], device=device).mul_(8).round_().div_(8)).to(
            getattr(torch, x.dtype)
        )
        for x in args[:-1]
    ]
    torch.backends.cudnn.benchmark = False  # its search is for the timed calls only
    expected = workload.pytorch(torch, *(x.double() for x in inputs))
    torch.backends.cudnn.benchmark = True
    if device == "cuda":
        torch.cuda.empty_cache()  # te has a pool of its own
    require_right = partial(require_close, expected=expected, dtype=args[0].dtype)
    kernel = te.build(schedule, args, target="cuda")
    return Prepared(kernel, inputs, require_right, partial(require_right, allowed=1e-3))


def automatic(
    define: Callable[..., te.Tensor], *shapes: Sequence[int], dtype: str = "float32"
) -> Callable[[], Scheduled]:
    def schedule() -> Scheduled:
        inputs = [te.placeholder(tuple(shape), dtype) for shape in shapes]
        output = define(*inputs)
        return te.auto_schedule(output, "cuda"), [*inputs, output]

    return schedule


def _product(rows: int, side: int, dtype: str) -> Workload:
    return Workload(automatic(topi.matmul, (rows, side), (side, side), dtype=dtype), _mm, "matmul")


def _convolution(image: Sequence[int], dtype: str) -> Workload:
    filters = image[1], image[1], 3, 3
    return Workload(
        automatic(lambda x, w: nn.conv2d_nchw(x, w, 1, 1, 1), image, filters, dtype=dtype),
        lambda torch, x, w: torch.conv2d(x, w, padding=1),
    )


def _mm(torch: Any, a: Any, b: Any) -> Any:
    return torch.mm(a, b)


def _softmax(torch: Any, x: Any) -> Any:
    return torch.softmax(x, 1)


def _sum(torch: Any, x: Any) -> Any:
    return torch.sum(x)


def workloads(is_small: bool) -> dict[str, Workload]:
    n, terms = (32, 20_000) if is_small else (4096, 1 << 27)
    image = (1, 4, 8, 8) if is_small else (32, 128, 56, 56)
    heads = (1, 2, 32, 16) if is_small else (4, 16, 2048, 64)
    rows = 4 * n, n

    def size(*extents: int) -> str:
        return "x".join(map(str, extents))

    return {
        f"float32 product {n}³": _product(n, n, "float32"),
        f"float16 product {n}³": _product(n, n, "float16"),
        f"bfloat16 product {n}³": _product(n, n, "bfloat16"),
        f"float32 3x3 convolution {size(*image)}": _convolution(image, "float32"),
        f"softmax {size(*rows)}": Workload(automatic(nn.softmax, rows), _softmax, "softmax"),
        f"layer norm {size(*rows)}": Workload(
            automatic(partial(nn.layer_norm, axis=1), rows, [n], [n]),
            lambda torch, x, gamma, beta: torch.nn.functional.layer_norm(x, [n], gamma, beta),
            "layer_norm",
        ),
        f"sum of {terms}": Workload(automatic(topi.sum, [terms]), _sum, "total"),
        f"float16 attention {size(*heads)}": Workload(
            automatic(nn.scaled_dot_product_attention, heads, heads, heads, dtype="float16"),
            lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv),
            "attention",
        ),
        f"float16 3x3 convolution {size(*image)}": _convolution(image, "float16"),
        f"float16 product {size(n + 4, n, n)}": _product(n + 4, n, "float16"),
        f"float32 product {n}³, by hand": Workload(partial(gpu_schedules.sgemm, n, n, n), _mm),
        f"float16 product {n}³ into float32, by hand": Workload(
            partial(gpu_schedules.tensor_core_gemm, n, n, n), _mm
        ),
        f"softmax {size(*rows)}, by hand": Workload(
            partial(gpu_schedules.softmax, *rows), _softmax
        ),
        f"sum of {terms}, by hand": Workload(partial(gpu_schedules.reduction, terms), _sum),
    }


WORKLOADS = workloads(is_small=is_emulated())
