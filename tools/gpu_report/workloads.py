"""What is timed beside PyTorch and Triton. A new kernel is one entry in `workloads`."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import te
import topi
from benchmarks import gpu_schedules
from tools.gpu_report.accuracy import require_close
from tools.gpu_report.findings import Skipped, is_emulated, need_torch
from topi import nn

Scheduled = tuple[te.Schedule, list[te.Tensor]]
HOPPER = "cuda -arch=sm_90a"
# Of each kind and each stage of ResNet-50: the image's side, channels, filters, window and stride.
_RESNET = [
    (224, 3, 64, 7, 2), (56, 64, 64, 3, 1), (56, 64, 256, 1, 1), (56, 128, 128, 3, 2),
    (28, 128, 128, 3, 1), (14, 256, 256, 3, 1), (14, 1024, 256, 1, 1), (7, 512, 512, 3, 1),
]  # fmt: skip


class Workload(NamedTuple):
    schedule: Callable[[str], Scheduled]  # for a target, with the inputs and then the outputs
    pytorch: Callable[..., Any]  # takes `torch`, and the inputs
    triton: str | None = None  # a function of triton_peers.py
    aim: float | None = None  # for the ratio to `rival`
    rival: str = "PyTorch"  # or "Inductor", which then compiles `pytorch`
    target: str = "cuda"
    open_size: int = 0  # what a symbolic size is in the call
    exact: Callable[..., Any] | None = None  # for inputs of float64, if `pytorch` will not do
    arranged: Callable[..., Any] = lambda torch, *inputs: inputs  # as PyTorch prefers them


class Prepared(NamedTuple):
    kernel: te.runtime.Kernel
    inputs: list[Any]
    require_right: Callable[[Any], str]
    require_near: Callable[[Any], str]  # for peers: cuDNN may pick Winograd's method or an FFT


def prepare(workload: Workload) -> Prepared:
    torch, device = need_torch()
    if workload.target == HOPPER and not is_emulated() and te.cuda().compute_version != "9.0":
        raise Skipped("needs a Hopper GPU")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    schedule, args = workload.schedule(workload.target)

    def random(tensor: te.Tensor) -> Any:
        """Eighths add up exactly in float32, so a long sum is right in any order."""
        shape = [workload.open_size if n.variables else int(n) for n in tensor.shape]
        values = torch.randn(shape, device=device).mul_(8).round_()
        return values.div_(8 if "float" in tensor.dtype else 1).to(getattr(torch, tensor.dtype))

    inputs = [random(x) for x in args if isinstance(x.op, te.PlaceholderOp)]
    torch.backends.cudnn.benchmark = False  # its search is for the timed calls only
    doubles = workload.arranged(torch, *(x.double() for x in inputs))
    expected = _listed((workload.exact or workload.pytorch)(torch, *doubles))
    torch.backends.cudnn.benchmark = True
    if device == "cuda":
        torch.cuda.empty_cache()  # te has a pool of its own

    def require_right(found: Any, allowed: float = 0) -> str:
        pairs = zip(_listed(found), expected, strict=True)
        return ", ".join(require_close(*pair, args[0].dtype, allowed) for pair in pairs)

    kernel = te.build(schedule, args, target=workload.target)
    return Prepared(kernel, inputs, require_right, partial(require_right, allowed=1e-3))


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def automatic(
    define: Callable[..., Any], *shapes: Sequence[Any], dtype: str = "float32"
) -> Callable[[str], Scheduled]:
    def schedule(target: str) -> Scheduled:
        inputs = [te.placeholder(tuple(shape), dtype) for shape in shapes]
        outputs = _listed(define(*inputs))
        return te.auto_schedule(outputs, target), [*inputs, *outputs]

    return schedule


def _by_hand(schedule: Callable[..., Scheduled], *sizes: int) -> Callable[[str], Scheduled]:
    return lambda target: schedule(*sizes)


def _product(rows: Any, side: int, dtype: str, aim: float) -> Workload:
    schedule = automatic(topi.matmul, (rows, side), (side, side), dtype=dtype)
    return Workload(schedule, _mm, "matmul", aim)


def _int8_product(n: int) -> Workload:
    return Workload(
        automatic(partial(nn.dense, out_dtype="int32"), (n, n), (n, n), dtype="int8"),
        lambda torch, a, b: torch._int_mm(a, b.T),
        exact=lambda torch, a, b: a @ b.T,
    )


def _nchw(image: Sequence[int], dtype: str) -> Workload:
    filters = image[1], image[1], 3, 3
    return Workload(
        automatic(lambda x, w: nn.conv2d_nchw(x, w, 1, 1, 1), image, filters, dtype=dtype),
        lambda torch, x, w: torch.conv2d(x, w, padding=1),
    )


def _nhwc(batch: int, side: int, channels: int, filters: int, window: int, stride: int) -> Workload:
    shapes = (batch, side, side, channels), (window, window, channels, filters)
    return Workload(
        automatic(
            lambda x, w: nn.conv2d_nhwc(x, w, stride, window // 2, 1), *shapes, dtype="float16"
        ),
        lambda torch, x, w: torch.conv2d(x, w, None, stride, window // 2).permute(0, 2, 3, 1),
        aim=0.8,
        arranged=lambda torch, x, w: (
            x.permute(0, 3, 1, 2),
            w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last),
        ),
    )


def _attention(shape: Sequence[int], is_gradient: bool) -> Workload:
    """The gradients start from the inputs on both sides, so they include the forward pass."""

    def define(q: te.Tensor, k: te.Tensor, v: te.Tensor, *head: te.Tensor) -> Any:
        out = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        return te.gradient(out, [q, k, v], *head) if head else out

    def pytorch(torch: Any, *inputs: Any) -> Any:
        qkv, head = [x.detach().requires_grad_(is_gradient) for x in inputs[:3]], inputs[3:]
        backends = torch.nn.attention
        flash = backends.sdpa_kernel(backends.SDPBackend.FLASH_ATTENTION)
        with flash if inputs[0].dtype == torch.float16 else contextlib.nullcontext():
            out = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
        return torch.autograd.grad(out, qkv, head) if head else out

    def exact(torch: Any, *inputs: Any) -> Any:
        """Head by head, since all the scores would take 8 GiB at a time."""
        heads = zip(*(x.flatten(0, 1).split(1) for x in inputs), strict=True)
        results = zip(*(_listed(pytorch(torch, *head)) for head in heads), strict=True)
        return [torch.cat(parts).view(shape) for parts in results]

    schedule = automatic(define, *[shape] * (3 + is_gradient), dtype="float16")
    if is_gradient:
        return Workload(schedule, pytorch, exact=exact)
    return Workload(schedule, pytorch, "causal_attention", aim=1.0, exact=exact)


def _mm(torch: Any, a: Any, b: Any) -> Any:
    return torch.mm(a, b)


def _softmax(torch: Any, x: Any) -> Any:
    return torch.softmax(x, 1)


def _sum(torch: Any, x: Any) -> Any:
    return torch.sum(x)


def _size(*extents: int) -> str:
    return "x".join(map(str, extents))


def _on_tensor_cores(is_small: bool, aim_of_products: float) -> dict[str, Workload]:
    n, sides = (64, [64]) if is_small else (4096, [4096, 2048, 8192])
    product = partial(_product, aim=aim_of_products)
    found = {
        f"{dtype} product {side}³": product(side, side, dtype)
        for side in sides
        for dtype in ("float16", "bfloat16")
    }
    odd, symbolic = _size(n + 3, n, n), product(te.var("rows"), n, "float16")
    found[f"float16 product {odd}"] = product(n + 3, n, "float16")
    found[f"float16 product {odd}, symbolic rows"] = symbolic._replace(open_size=n + 3)
    found[f"int8 product {n}³"] = _int8_product(n)
    batch, layers = (2, [(12, 16, 32, 3, 2)]) if is_small else (32, _RESNET)
    for side, channels, filters, window, stride in layers:
        image = _size(batch, side, side, channels)
        name = f"float16 {window}x{window}/{stride} convolution, NHWC {image} to {filters}"
        found[name] = _nhwc(batch, side, channels, filters, window, stride)
    planes = (2, 16, 6, 6) if is_small else (32, 128, 28, 28)
    name = f"float16 3x3/1 convolution, NCHW {_size(*planes)}"
    found[name] = _nchw(planes, "float16")._replace(aim=0.8)
    for shape in [(1, 2, 64, 16)] if is_small else [(4, 16, 4096, 64), (4, 16, 4096, 128)]:
        found[f"float16 causal attention {_size(*shape)}"] = _attention(shape, False)
        found[f"float16 causal attention {_size(*shape)}, gradients"] = _attention(shape, True)
    return found


def workloads(is_small: bool) -> dict[str, Workload]:
    """Hopper's instructions come last, so that a hang in those costs no other result."""
    n, terms = (32, 20_000) if is_small else (4096, 1 << 27)
    image = (1, 4, 8, 8) if is_small else (32, 128, 56, 56)
    rows, fused = (4 * n, n), partial(Workload, aim=1.0, rival="Inductor")
    return {
        f"float32 product {n}³": _product(n, n, "float32", aim=0.9),
        **_on_tensor_cores(is_small, aim_of_products=0.6),
        f"float32 3x3 convolution {_size(*image)}": _nchw(image, "float32"),
        f"softmax {_size(*rows)}": fused(automatic(nn.softmax, rows), _softmax, "softmax"),
        f"layer norm {_size(*rows)}": fused(
            automatic(partial(nn.layer_norm, axis=1), rows, [n], [n]),
            lambda torch, x, gamma, beta: torch.nn.functional.layer_norm(x, [n], gamma, beta),
            "layer_norm",
        ),
        f"bias, tanh and residual {_size(*rows)}": fused(
            automatic(lambda x, bias, y: topi.tanh(x + bias) + y, rows, [n], rows),
            lambda torch, x, bias, y: torch.tanh(x + bias) + y,
        ),
        f"sum of {terms}": Workload(automatic(topi.sum, [terms]), _sum, "total"),
        f"float32 product {n}³, by hand": Workload(
            _by_hand(gpu_schedules.sgemm, n, n, n), _mm, aim=0.85
        ),
        f"float16 product {n}³ into float32, by hand": Workload(
            _by_hand(gpu_schedules.tensor_core_gemm, n, n, n), _mm
        ),
        f"softmax {_size(*rows)}, by hand": Workload(
            _by_hand(gpu_schedules.softmax, *rows), _softmax, aim=0.9
        ),
        f"sum of {terms}, by hand": Workload(
            _by_hand(gpu_schedules.reduction, terms), _sum, aim=0.9
        ),
        **{
            f"{name}, sm_90a": each._replace(target=HOPPER)
            for name, each in _on_tensor_cores(is_small, aim_of_products=0.9).items()
        },
    }


WORKLOADS = workloads(is_small=is_emulated())
