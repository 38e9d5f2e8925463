"""`tvm.build`."""

import inspect
import platform
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import te
from te.errors import ArgumentError, user_frame
from te.frontend.classic import linking, targets
from te.frontend.classic.lowering import Lowered, lower
from te.frontend.classic.missing import Missing, NotProvidedError
from te.frontend.classic.modules import Module, PackedFunc
from te.frontend.classic.tir import intrinsics
from te.runtime import Kernel
from te.runtime.gpu import kernel as gpu_kernel
from te.runtime.gpu import nvcc


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str | None = "default_function",
    binds: Any = None,
) -> Module:
    """Builds a schedule, a result of `lower`, a list of those, or a dict of them by target."""
    if isinstance(inputs, Missing):
        inputs.refuse()
    if isinstance(runtime, str):  # before 0.9 there was no runtime, and the name came here
        name, binds = runtime, name if isinstance(name, Mapping) else binds
    if isinstance(args, str | te.Target) and target is None:
        args, target = None, args
    target = target or te.Target.current() or "llvm"
    functions = []
    for wanted, items in (inputs if isinstance(inputs, Mapping) else {None: inputs}).items():
        for item in items if isinstance(items, list | tuple) else [items]:
            if isinstance(item, te.Schedule | Lowered):  # both get the passes of the context
                item = lower(item, args, name or "default_function", binds)
            functions.append(_build(item, targets.Target(wanted or target)))
    if len({function.kernel.entry_name for function in functions}) != max(len(functions), 1):
        raise ArgumentError("build needs one or more functions, each with a name of its own.")
    return Module(functions)


def _check_arguments(lowered: Lowered) -> None:
    appended = lowered.function.parameters[lowered.count : len(lowered.function.args)]
    if lacking := [parameter.name for parameter in appended if parameter.role != "output"]:
        raise ArgumentError(f"The arguments lack the input {' and '.join(lacking)}.")
    for name in lowered.unwritten:
        message = f"The argument {name} is never written: it is inlined, or not in the schedule."
        warnings.warn(message, te.ScheduleWarning, stacklevel=user_frame()[1])


def _build(lowered: object, target: targets.Target) -> PackedFunc:
    if not isinstance(lowered, Lowered):
        raise ArgumentError(f"build takes a schedule or results of lower, got {lowered!r}.")
    if target.kind.name not in targets.BACK_ENDS:
        raise NotProvidedError(
            f'te does not provide the target {target.kind.name}. Build for "llvm" or "cuda".'
        )
    _check_arguments(lowered)
    function = intrinsics.apply_rules(lowered.function, target.kind.name)
    function = linking.with_last_definitions(function)
    kernel = te.build(function, target=target)
    if isinstance(kernel, gpu_kernel.CudaKernel):
        _call_cuda_hooks(kernel, target)
    machine = target.attrs.get("mtriple", "").partition("-")[0] or platform.machine()
    obstacle = getattr(kernel.runner, "obstacle", "") if machine == platform.machine() else ""

    def for_host() -> Kernel:
        message = f"{kernel.entry_name} {obstacle}. It runs as built for this CPU."
        warnings.warn(message, stacklevel=user_frame()[1])
        return te.build(function, target="llvm")

    return PackedFunc(kernel, lowered.count, lowered.broadcast, for_host if obstacle else None)


def _call_cuda_hooks(kernel: gpu_kernel.CudaKernel, target: targets.Target) -> None:
    def call(hook: Callable[..., Any]) -> Any:  # hooks have taken the target since 0.13
        return hook(*(code.source, target)[: len(inspect.signature(hook).parameters)])

    code, source = kernel.program.device_code, kernel.get_source()
    if postprocess := te.get_global_func("tvm_callback_cuda_postproc", allow_missing=True):
        code.source = str(call(postprocess))
    compile_ = te.get_global_func("tvm_callback_cuda_compile", allow_missing=True)
    if compile_ and not code.emulation:  # the emulator runs the source
        with target:
            result = call(compile_)
        image = result.encode() if isinstance(result, str) else bytes(result)
        arch = kernel.device_code.arch
        code.compiled_forms[arch, "cubin"] = nvcc.Compiled(image, "")  # the driver also loads PTX
        if b".target" in image and not image.startswith(b"\x7fELF"):
            code.compiled_forms[arch, "ptx"] = nvcc.Compiled(image, "")
    if code.source != source or code.compiled_forms:  # a variant would not be what the hooks made
        kernel.runner.variants = None
