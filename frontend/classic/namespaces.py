"""What each module under `tvm` holds."""

import functools
import operator
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType

import te
from te.frontend.classic import (
    building,
    devices,
    lowering,
    modules,
    operator_library,
    schedules,
    targets,
    testing,
    threads,
)
from te.frontend.classic.contrib import blas, tools
from te.frontend.classic.operator_library import Contents, public
from te.frontend.classic.tir import intrinsics, nodes, passes, statements, vectors
from te.frontend.classic.version import VERSION
from te.ir.expr import IterVar
from te.tensor import TensorSlice

# Names in te that are not part of the tensor-expression language.
_NOT_LANGUAGE = ("build", "lower", "cpu", "cuda", "device", "Target", "load_module")


def _from(module: ModuleType, names: str) -> Contents:
    return {name: getattr(module, name) for name in names.split()}


def _language() -> Contents:
    names = {name: value for name, value in public(te).items() if name not in _NOT_LANGUAGE}
    arithmetic = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
    more = {"TensorSlice": TensorSlice, "convert": nodes.convert}
    return arithmetic | more | names


def _tir() -> Contents:
    calls = "call_intrin call_llvm_intrin call_llvm_pure_intrin address_of tvm_storage_sync"
    return {
        **public(te.tir),
        **nodes.CLASSES,
        **statements.CLASSES,
        "PrimFunc": lowering.Lowered,
        **_from(intrinsics, f"{calls} call_packed clz CallEffectKind"),
        "call_pure_intrin": intrinsics.call_intrin,
        "const": vectors.constant,
        "decl_buffer": lowering.decl_buffer,
        "pow": te.power,
        "stmt_seq": lambda *parts: statements.SeqStmt(parts),
        "likely": te.tir.ir_builder.create().likely,
    }


def _arrays() -> Contents:
    return public(te.nd) | devices.CONSTRUCTORS | _from(devices, "array empty")


def _runtime() -> Contents:
    return {
        **devices.CONSTRUCTORS,
        **_from(modules, "Module load_module"),
        **dict.fromkeys(["Device", "TVMContext"], te.runtime.Device),
        "DataType": nodes.DataType,
        "NDArray": te.nd.NDArray,
        "PackedFunc": modules.PackedFunc,
        "const": vectors.constant,
        "convert": nodes.convert,
        "enabled": devices.enabled,
        "num_threads": threads.num_threads,
    }


def _registry() -> Contents:
    return _from(te, "register_func get_global_func") | {"TVMError": te.Error}


def _driver() -> Contents:
    return _from(lowering, "lower build_config") | {"build": building.build}


def _top() -> Contents:
    """Before 0.7, the language and the low-level functions were all here."""
    classes = nodes.CLASSES | statements.CLASSES
    functions = {name: value for name, value in _tir().items() if name not in classes}
    return {
        **_language(),
        **functions,
        **_registry(),
        **devices.CONSTRUCTORS,
        **_driver(),
        "IRModule": lowering.Lowered,
        "register_intrin_rule": intrinsics.register_intrin_rule,
        "DataType": nodes.DataType,
        "__file__": __file__,
        "__version__": VERSION,
    }


def _ir() -> Contents:
    return {
        **_from(intrinsics, "Op register_intrin_lowering register_op_attr"),
        "IRModule": lowering.Lowered,
        "PrimExpr": nodes.CLASSES["PrimExpr"],
        "Array": list,
        "Range": nodes.CLASSES["Range"],
        "structural_equal": nodes.structural_equal,
    }


def _targets() -> Contents:
    return {
        **_from(targets, "Target cuda"),
        **_from(lowering, "build_config"),
        "create": targets.Target,
        "current_target": targets.Target.current,
        "register_intrin_rule": intrinsics.register_intrin_rule,
    }


def _schedule() -> Contents:
    helpers = _from(schedules, "AutoInlineInjective AutoInlineElemWise")
    return public(te.schedule) | helpers | {"IterVar": IterVar, "Buffer": te.tir.Buffer}


def _tuning(module: str) -> Contents:
    from te.frontend.classic.tuning import names  # only scripts that tune pay for the engine

    return names.contents(module)


_TUNING = {
    "tvm.autotvm": """callback env record measure measure.measure measure.measure_methods task
        task.task task.space task.dispatcher tuner tuner.tuner tuner.callback tuner.ga_tuner
        tuner.index_based_tuner tuner.xgboost_tuner""",
    "tvm.auto_scheduler": """compute_dag cost_model cost_model.xgb_model measure measure_record
        search_policy search_task workload_registry""",
}
_NVCC = (
    "compile_cuda find_cuda_path get_target_compute_version parse_compute_version "
    "have_tensorcore have_fp16 have_int8 have_bf16"
)
# The modules that share each set of names, without the leading "tvm.".
_SHARED: dict[str, Callable[[], Contents]] = {
    "te te.operation te.tensor te.tag tensor": _language,
    "te.schedule schedule": _schedule,
    "tir tir.expr tir.op tir.stmt tir.buffer tir.generic expr intrin stmt make": _tir,
    "tir.ir_builder ir_builder": lambda: public(te.tir.ir_builder),
    "nd ndarray runtime.ndarray": _arrays,
    "runtime": _runtime,
    "runtime.module module": lambda: _runtime() | {"load": modules.load_module},
    "driver driver.build_module build_module": _driver,
    "target.codegen": lambda: _from(targets, "llvm_version_major"),
    "target target.target": _targets,
    "transform ir.transform": lambda: _from(lowering, "PassContext") | _from(passes, "Sequential"),
    **passes.MODULES,
    "ir ir.op ir.container ir.module": _ir,
    "arith": lambda: _from(nodes, "Analyzer"),
    "error _ffi _ffi.base _ffi.registry": _registry,
    "testing testing.utils": lambda: public(testing) | {"__fallback__": testing.decorator_named},
    # Tests enter this around ready-made schedules. Ours need no tuning records.
    "autotvm.tophub": lambda: {"context": lambda target, extra_files=None: nullcontext()},
    "contrib": dict,
    "contrib.utils contrib.util": lambda: dict.fromkeys(
        ["tempdir", "TempDirectory"], tools.TempDirectory
    ),
    "contrib.cc": lambda: _from(tools, "create_shared get_cc"),
    "contrib.tar": lambda: _from(tools, "tar untar"),
    "contrib.clang": lambda: _from(tools, "create_llvm find_clang"),
    "contrib.nvcc": lambda: _from(tools, _NVCC),
    "contrib.cblas": lambda: dict.fromkeys(["matmul", "batch_matmul"], blas.matmul),
    "contrib.dlpack": lambda: _from(devices, "to_pytorch_func"),
    "contrib.pickle_memoize": lambda: _from(tools, "memoize"),
}
_MODULES = {f"tvm.{name}": make for names, make in _SHARED.items() for name in names.split()}
_MODULES |= {"tvm": _top, **operator_library.MODULES}
_MODULES |= {
    f"{package}.{name}": _MODULES[package]
    for package, names in operator_library.FILES.items()
    for name in names.split()
}
_MODULES |= {
    module: functools.partial(_tuning, module)
    for package, names in _TUNING.items()
    for module in [package, *(f"{package}.{name}" for name in names.split())]
}
# Scripts name these without importing them, in annotations and in tables of back ends.
_NOT_PROVIDED = (
    "relay relax rpc meta_schedule script micro te.hybrid "
    "tir.analysis topi.arm_cpu topi.mali topi.bifrost topi.intel_graphics "
    "topi.rocm topi.hls topi.hexagon topi.adreno"
)
# And these, in tables of operators, in parameters and as base classes.
_LACKING = {
    "tvm.ir": "Attrs Node PointerType PrimType TensorType Type instrument",
    "tvm.runtime": "Object ShapeTuple",
    "tvm.target": "generic_func override_native_generic_func",
    "tvm.testing": "CompareBeforeAfter",
    "tvm.tir": "IndexMap Schedule TensorIntrin schedule tensor_intrin vscale",
    "tvm.topi": "cpp dft random scatter_elements sparse sparse_fill_empty_rows sparse_reshape stft",
    "tvm.topi.image": "crop_and_resize dilation2d_nchw dilation2d_nhwc",
    "tvm.topi.nn": """binarize_pack binary_dense bitserial_conv2d_nchw bitserial_conv2d_nhwc
        bitserial_dense conv2d_NCHWc conv2d_NCHWc_int8 correlation_nchw depthwise_conv2d_NCHWc
        fifo_buffer lstm nll_loss simulated_dequantize simulated_quantize sparse_add sparse_conv2d
        sparse_transpose upsampling3d""",
    "tvm.topi.vision": "multibox_detection multibox_prior proposal reorg ssd",
    "tvm.topi.vision.rcnn": "proposal",
}


def is_known(name: str) -> bool:
    module, _, member = name.rpartition(".")
    if member in _LACKING.get(module, "").split():
        return True
    return name in _MODULES or name.removeprefix("tvm.") in _NOT_PROVIDED.split()


def contents(name: str) -> Contents | None:
    """The names in a module, if it is provided."""
    return _MODULES[name]() if name in _MODULES else None
