"""What a function under `te.jit` asks of PyTorch in each call. Importing this does not load it."""

import secrets
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

# A compiled graph names a function by a number. It is random, since graphs are cached on disk.
functions: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def register(function: object) -> int:
    functions[token := secrets.randbits(62)] = function
    return token


def has_stand_ins(leaves: Sequence[Any]) -> bool:
    """Whether a tracer such as `torch.export` is calling, with tensors that may have no values."""
    torch = sys.modules["torch"]
    plain = torch.Tensor.__torch_dispatch__
    return any(isinstance(x, torch.Tensor) and type(x).__torch_dispatch__ != plain for x in leaves)


def needs_operator(leaves: Sequence[Any]) -> bool:
    """Whether autograd, a transform or a tracer has to see the call, which a kernel would hide."""
    torch = sys.modules["torch"]
    if torch.is_grad_enabled():
        for leaf in leaves:
            if getattr(leaf, "requires_grad", False):
                return True
    return bool(
        torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def through_operator(
    operator: Callable[..., Any], inputs: Sequence[Any], device: Any
) -> Sequence[Any]:
    torch = sys.modules["torch"]
    numbers = int, float, torch.SymInt, torch.SymFloat
    given = [
        x if type(x) in numbers or getattr(x, "device", None) is device else _tensor(x).to(device)
        for x in inputs
    ]
    outputs = operator(*given)
    return outputs if isinstance(outputs, tuple) else [outputs]


def _tensor(array: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(array, torch.Tensor):
        return array
    is_numpy = type(array).__module__ == "numpy"
    return torch.tensor(array.copy()) if is_numpy else torch.from_dlpack(array)
