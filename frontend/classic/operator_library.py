"""`tvm.topi`: our `topi`, with the further names under which scripts know its parts."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

import te
import topi
from te import dtypes
from te.errors import ArgumentError
from te.frontend.classic import pooling
from te.frontend.classic.missing import Missing
from te.frontend.classic.targets import Target
from te.frontend.classic.tir import nodes

Contents = dict[str, Any]

_divide, _clip = topi.divide, topi.clip  # which the layer replaces, for `import topi`
_IN_OWN_DTYPE = ("sum", "prod", "cumsum", "cumprod")


def public(module: ModuleType) -> Contents:
    """The public names of a module, without the modules under it."""
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in found.items() if not isinstance(value, ModuleType)}


def _schedules(module: ModuleType) -> Contents:
    """One analysis schedules every operator, so it answers to every `schedule_*`."""
    classic = _top() | public(topi.vision) | _nn()
    operators = classic | {f"{name}_int8": classic[name] for name in ("dense", "batch_matmul")}

    def fallback(name: str) -> Any:
        if name.startswith("schedule_"):
            return module.schedule_injective
        # Tests list the implementations of all back ends, and then call one.
        return operators.get(name) or Missing(f"tvm.{module.__name__}.{name}")

    # This one takes a schedule, so the fallback cannot stand for it.
    lacking = "schedule_injective_from_existing"
    missing = Missing(f"tvm.{module.__name__}.{lacking}")
    # Where the layer changes an operator, it does so under every name.
    changed = {name: classic[name] for name in public(module).keys() & _IN_OWN_DTYPE}
    return public(module) | changed | {"__fallback__": fallback, lacking: missing}


def default_schedule(outs: Any, auto_inline: bool = False) -> te.Schedule:
    return topi.generic.schedule_injective(outs)


def _generic() -> Contents:
    def schedule_extern(outs: Any) -> te.Schedule:
        """Unlike the other generic schedules, it serves GPUs too."""
        return _schedule_for(te.Target.current() or "llvm")(outs)  # type: ignore[no-any-return]

    more = {"default_schedule": default_schedule, "schedule_extern": schedule_extern}
    return _schedules(topi.generic) | more


def dispatch(target: Any, dispatch_map: Mapping[str, Any]) -> Any:
    keys = [*Target(target).keys, "generic"]
    for key in keys:
        if key in dispatch_map:
            return dispatch_map[key]
    raise ArgumentError(f"dispatch_map needs one of {keys} for {target}.")


def _schedule_for(target: Any) -> Any:
    return topi.testing.get_injective_schedule(Target(target))


def _convolution_in(layout: str) -> Callable[..., Any]:
    """The NumPy reference for data in this layout, and weights in HWIO."""

    def reference(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
        data = a_np.transpose([layout.index(axis) for axis in "NCHW"])
        weights = w_np.transpose(3, 2, 0, 1)
        result = topi.testing.conv2d_nchw_python(data, weights, stride, padding, groups)
        return result.transpose(["NCHW".index(axis) for axis in layout])

    return reference


def _depthwise_reference(input_np: Any, filter_np: Any, stride: Any, padding: Any) -> Any:
    weights = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return topi.testing.conv2d_nchw_python(input_np, weights, stride, padding, len(filter_np))


def _depthwise_nhwc_reference(input_np: Any, filter_np: Any, stride: Any, padding: Any) -> Any:
    data, weights = input_np.transpose(0, 3, 1, 2), filter_np.transpose(2, 3, 0, 1)
    return _depthwise_reference(data, weights, stride, padding).transpose(0, 2, 3, 1)


def _batch_matmul_reference(
    x: Any, y: Any, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True
) -> Any:
    dtype = out_dtype or x.dtype
    return np.matmul((x.mT if trans_x else x).astype(dtype), (y.mT if trans_y else y).astype(dtype))


def _testing() -> Contents:
    def compare_numpy_tvm(inputs: Any, output: Any, target: Any, *more: Any, **named: Any) -> None:
        topi.testing.compare_numpy_tvm(inputs, output, Target(target), *more, **named)

    kinds = ("injective", "broadcast", "elemwise", "reduce")
    return public(topi.testing) | {
        **{f"get_{kind}_schedule": _schedule_for for kind in kinds},
        "dispatch": dispatch,
        "compare_numpy_tvm": compare_numpy_tvm,
        "poolnd_python": pooling.poolnd_python,
        "get_conv2d_nchw_implement": lambda target: (topi.nn.conv2d_nchw, _schedule_for(target)),
        "conv2d_nhwc_python": _convolution_in("NHWC"),
        "conv2d_hwcn_python": _convolution_in("HWCN"),
        "depthwise_conv2d_python_nchw": _depthwise_reference,
        "depthwise_conv2d_python_nhwc": _depthwise_nhwc_reference,
        "batch_matmul": _batch_matmul_reference,
    }


def _utils() -> Contents:
    def equal_const_int(expr: Any, value: int) -> bool:
        return nodes.structural_equal(nodes.simplified(expr), value)

    return public(topi.utils) | {
        "simplify": nodes.simplified,
        "prod": math.prod,
        "equal_const_int": equal_const_int,
        "get_const_float": float,
    }


def _of_any_type(function: Callable[[te.Tensor], te.Tensor]) -> Callable[[te.Tensor], te.Tensor]:
    """The classic functions of floats take other types as float32."""
    return lambda x: function(x if "float" in x.dtype else topi.cast(x, "float32"))


def conv2d(*positional: Any, layout: str | None = None, **named: Any) -> te.Tensor:
    """Before 0.11 there was one `layout`, and the dtype came right after it."""
    if layout is not None:
        named["data_layout"] = layout
    if len(positional) == 7 and positional[6] in (None, *dtypes.ALL):
        positional = (*positional[:6], "", positional[6])
    return topi.nn.conv2d(*positional, **named)


def instance_norm(data: Any, gamma: Any, beta: Any, *positional: Any, **named: Any) -> te.Tensor:
    """Until 0.19 it took a list `axis`, whose sizes the parameters have, as a layer norm does."""
    is_old = "axis" in named or (positional and isinstance(positional[0], list | tuple))
    norm = topi.nn.layer_norm if is_old else topi.nn.instance_norm
    return norm(data, gamma, beta, *positional, **named)


def divide(lhs: Any, rhs: Any) -> Any:
    """Integers truncate."""
    are_whole = not any("float" in str(getattr(x, "dtype", type(x))) for x in (lhs, rhs))
    return (topi.trunc_divide if are_whole else _divide)(lhs, rhs)


def take(a: Any, indices: Any, axis: Any = None, batch_dims: int = 0, mode: str = "clip") -> Any:
    return topi.take(a, indices, axis, batch_dims, mode)


def clip(x: Any, a_min: Any, a_max: Any) -> Any:
    """Integers take bounds that are floats, and truncate them."""
    bounds = [a_min, a_max]
    for side, bound in enumerate(bounds if "int" in getattr(x, "dtype", "") else ()):
        if "float" in str(getattr(bound, "dtype", type(bound))):
            bounds[side] = te.tir.Cast("int64", bound)
    return _clip(x, *bounds)


def _in_own_dtype(function: Callable[..., te.Tensor]) -> Callable[..., te.Tensor]:
    """A sum or a product of narrow integers stays narrow."""

    @functools.wraps(function)
    def total(*positional: Any, **named: Any) -> te.Tensor:
        given = inspect.signature(function).bind(*positional, **named).arguments
        if given.get("dtype") is None and "int" in getattr(given["data"], "dtype", ""):
            given["dtype"] = given["data"].dtype
        return function(**given)

    return total


def _top() -> Contents:
    # Where ours give NumPy's answer or raise, and TVM's meaning differs.
    own: Contents = public(topi) | {"divide": divide, "take": take, "clip": clip}
    own |= {name: _in_own_dtype(own[name]) for name in _IN_OWN_DTYPE}
    old = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
    spellings = {f"broadcast_{name}": own[ours] for name, ours in old.items()}
    floating = ("exp", "log", "log2", "log10", "sqrt", "rsqrt", "sigmoid", "tanh", "erf")
    spellings |= {name: _of_any_type(getattr(topi, name)) for name in floating}
    spellings |= {f"fast_{name}": spellings[name] for name in ("exp", "tanh", "erf")}
    return own | spellings | {"get_const_tuple": topi.utils.get_const_tuple}


def _scale_shift(channel: int) -> Callable[..., te.Tensor]:
    def scale_shift(Input: te.Tensor, Scale: te.Tensor, Shift: te.Tensor) -> te.Tensor:
        def element(*at: Any) -> Any:
            return Input[at] * Scale[at[channel]] + Shift[at[channel]]

        result: te.Tensor = te.compute(Input.shape, element, "ScaleShift", topi.tag.BROADCAST)
        return result

    return scale_shift


def _nn() -> Contents:
    more = {
        **pooling.OPERATORS,
        "conv2d": conv2d,
        "instance_norm": instance_norm,
        "scale_shift_nchw": _scale_shift(1),
        "scale_shift_nhwc": _scale_shift(3),
    }
    return public(topi.nn) | public(topi.nn.utils) | public(topi.utils) | more


_BACK_ENDS = {"x86": topi.x86, "cuda": topi.cuda, "gpu": topi.gpu}
MODULES: dict[str, Callable[[], Contents]] = {
    "tvm.topi": _top,
    "tvm.topi.nn": _nn,
    "tvm.topi.tag": lambda: public(topi.tag),
    "tvm.topi.testing": _testing,
    "tvm.topi.generic": _generic,
    "tvm.topi.image": lambda: public(topi.image),
    "tvm.topi.vision": lambda: public(topi.vision),
    "tvm.topi.vision.rcnn": lambda: public(topi.vision.rcnn),
    **{f"tvm.topi.{x}": functools.partial(_schedules, module) for x, module in _BACK_ENDS.items()},
    **dict.fromkeys(["tvm.topi.utils", "tvm.topi.util"], _utils),
    **dict.fromkeys(["tvm.topi.nn.utils", "tvm.topi.nn.util"], _nn),
}
# The files of TVM's library, whose names are also in the package above them.
FILES = {
    "tvm.topi": """argwhere broadcast einsum math reduction scan scatter searchsorted sort tensor
        transform unique""",
    "tvm.topi.nn": """batch_matmul batch_norm batch_to_space_nd conv1d conv1d_transpose conv2d
        conv2d_transpose conv3d conv3d_transpose deformable_conv2d dense depth_to_space
        depthwise_conv2d dilate elemwise flatten group_norm instance_norm layer_norm
        local_response_norm mapping pad pooling rms_norm softmax space_to_batch_nd space_to_depth
        sparse upsampling""",
    "tvm.topi.image": "grid_sample resize",
    "tvm.topi.vision": "nms",
    "tvm.topi.vision.rcnn": "roi_align roi_pool",
    "tvm.topi.cuda": "depthwise_conv2d injective reduction",
    "tvm.topi.x86": "injective reduction",
}
