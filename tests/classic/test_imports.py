"""What can be imported, and what happens with the parts of TVM that te lacks."""

import importlib
import subprocess
import sys
import types

import pytest

import te
import topi
from te.frontend import classic
from te.frontend.classic import namespaces
from te.ir import dialect

MATH = (
    "exp log log2 log10 sqrt rsqrt sigmoid tanh erf sin cos tan sinh cosh asin acos atan asinh "
    "acosh atanh floor ceil trunc round abs isnan isinf isfinite power"
)
SCALAR = f"""{MATH} nearbyint popcount fmod min_value max_value floordiv floormod indexdiv indexmod
    truncdiv truncmod div if_then_else all any sum max min comm_reducer const"""
DECLARING = """create_schedule placeholder compute reduce_axis thread_axis var size_var scan extern
    tag_scope decl_tensor_intrin"""
CLASSES = "Tensor ComputeOp PlaceholderOp ScanOp ExternOp"
SCHEDULES = """schedule_injective schedule_elemwise schedule_broadcast schedule_reduce
    schedule_softmax schedule_conv2d_nchw schedule_depthwise_conv2d_nchw schedule_dense
    schedule_batch_matmul schedule_pool schedule_adaptive_pool schedule_extern"""
NAMES = {
    "tvm": f"""{SCALAR} {DECLARING} build lower device cpu cuda gpu context opencl register_func
        get_global_func TVMError decl_buffer call_packed convert build_config""",
    "tvm.te": f"{SCALAR} {DECLARING} {CLASSES}",
    "tvm.te.tensor": CLASSES,
    "tvm.te.schedule": "Schedule Stage AutoInlineInjective AutoInlineElemWise",
    "tvm.tir": f"""{SCALAR} exp2 exp10 log1p atan2 hypot copysign nextafter ldexp clz ceildiv Select
        And Or Not IntImm FloatImm Cast decl_buffer call_extern call_pure_extern call_intrin
        call_llvm_pure_intrin call_packed tvm_load_matrix_sync tvm_mma_sync tvm_fill_fragment
        tvm_store_matrix_sync shift_left shift_right bitwise_and bitwise_or bitwise_xor
        bitwise_not""",
    "tvm.tir.ir_builder": "create",
    "tvm.nd": "array empty from_dlpack NDArray",
    "tvm.runtime": "convert load_module enabled Module",
    "tvm.driver": "build lower",
    "tvm.target": "Target create cuda",
    "tvm.transform": "PassContext",
    "tvm.ir": "register_op_attr register_intrin_lowering",
    "tvm.testing": """assert_allclose device_enabled enabled_targets requires_llvm requires_gpu
        requires_cuda uses_gpu parametrize_targets parameter parameters fixture main
        check_numerical_grads""",
    "tvm.contrib.utils": "tempdir",
    "tvm.contrib.util": "tempdir",
    "tvm.target.codegen": "llvm_version_major",
    "tvm.topi.image": "resize2d grid_sample affine_grid",
    "tvm.topi.vision": "get_valid_counts non_max_suppression roi_align_nchw",
    "tvm.topi.vision.nms": "all_class_non_max_suppression",
    "tvm.topi.vision.rcnn": "roi_pool_nchw roi_align_nhwc",
    "tvm.topi.transform": "one_hot trilu matrix_set_diag",
    "tvm.topi.nn.conv1d": "conv1d_ncw group_conv1d_nwc",
    "tvm.contrib.cc": "create_shared",
    "tvm.contrib.clang": "create_llvm",
    "tvm.contrib.nvcc": "compile_cuda have_tensorcore have_fp16",
    "tvm.topi": f"""{MATH} add subtract multiply divide floor_divide mod floor_mod maximum minimum
        left_shift right_shift greater less equal not_equal greater_equal less_equal logical_and
        logical_or logical_xor bitwise_and bitwise_or bitwise_xor broadcast_to identity negative
        sign logical_not bitwise_not clip cast elemwise_sum full full_like sum max min prod all any
        argmax argmin reshape transpose concatenate split stack expand_dims squeeze flip
        strided_slice take gather where tile repeat arange cumsum matmul tensordot einsum""",
    "tvm.topi.nn": """conv2d_nchw conv2d_nhwc conv2d_hwcn depthwise_conv2d_nchw conv2d conv1d
        group_conv2d_nchw conv2d_transpose_nchw relu leaky_relu prelu softmax log_softmax dense
        matmul batch_matmul pad dilate flatten upsampling pool pool1d pool2d pool3d global_pool
        adaptive_pool batch_norm layer_norm rms_norm""",
    "tvm.topi.nn.utils": "get_pad_tuple",
    "tvm.topi.utils": "get_const_tuple get_const_int traverse_inline",
    "topi.util": "get_const_tuple",
    "topi.nn.util": "get_pad_tuple",
    "tvm.topi.tag": "is_broadcast is_injective",
    "tvm.topi.testing": """conv2d_nchw_python softmax_python log_softmax_python dense poolnd_python
        dilate_python dispatch get_injective_schedule get_broadcast_schedule get_elemwise_schedule
        get_reduce_schedule""",
    "tvm.topi.generic": SCHEDULES,
    "tvm.topi.x86": f"{SCHEDULES} conv2d_nchw dense_pack dense_nopack schedule_dense_pack",
    "tvm.topi.cuda": f"{SCHEDULES} conv2d_nchw sort topk dense_int8",
    "tvm.topi.gpu": f"{SCHEDULES} dense_small_batch schedule_dense_large_batch",
}


@pytest.mark.parametrize("path", NAMES)
def test_a_module_has_the_classic_names(tvm, path):
    module = importlib.import_module(path)
    for name in NAMES[path].split():
        found = getattr(module, name)
        assert callable(found) and not isinstance(found, types.ModuleType), name


def test_every_module_is_reached_without_importing_it(tvm):
    for path in namespaces._MODULES:
        found = tvm
        for name in path.split(".")[1:]:
            found = getattr(found, name)
        assert "does not provide" not in repr(found), path


def test_the_language_is_that_of_te(tvm):
    scope = {}
    exec("from tvm.te import *\nfrom tvm.topi.nn.pad import pad", scope)
    assert scope["compute"] is tvm.compute is te.compute
    assert scope["pad"] is tvm.topi.nn.pad is topi.nn.pad
    assert tvm.TVMError is tvm.error.TVMError is te.Error


SCRIPTED = """
import tvm
from tvm.script import tir as T

@tvm.script.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer((4,), "float32"), B: T.Buffer[(4,), "int8"], n: T.int32) -> None: ...

@T.prim_func(private=True)
def f(a: T.handle("float32")): ...

@tvm.autotvm.register_topi_compute("mine")
def g(cfg): ...
"""


@pytest.mark.parametrize(
    ("imports", "use", "named"),
    [
        ("from tvm import relay", "relay.nn.conv2d(1)", "tvm.relay.nn.conv2d"),
        ("import tvm.relay.testing", "tvm.relay.testing.resnet()", "tvm.relay.testing.resnet"),
        ("from tvm import rpc", "rpc.LocalSession()", "tvm.rpc.LocalSession"),
        ("from tvm.contrib import graph_executor as g", "g.create()", "graph_executor.create"),
        ("from tvm.autotvm import RPCRunner", "RPCRunner()", "RPCRunner"),
        ("from tvm.rpc import Server\nclass S(Server): pass", "S()", "tvm.rpc.Server"),
        ("import tvm\nf = tvm.topi.vision.ssd.multibox_prior", "f(1)", "ssd.multibox_prior"),
        ("from tvm import topi\nf = topi.vision.rcnn.proposal", "f(1)", "rcnn.proposal"),
        ("import tvm\nn = 4 * tvm.tir.vscale()", "n.astype('int8')", "vscale"),
        ("import tvm\nm = tvm.script.from_source('')", "m.show()", "from_source"),
        (SCRIPTED, "tvm.build(Module)", "tvm.script.ir_module, which makes Module"),
        (SCRIPTED, "tvm.lower(Module)", "tvm.script.ir_module, which makes Module"),
        (SCRIPTED, "f(1)", "prim_func.*, which makes f"),
        (SCRIPTED, "g(1)", "register_topi_compute.*, which makes g"),
        ("import tvm", "with tvm.autotvm.apply_graph_best: pass", "tvm.autotvm.apply_graph_best"),
    ],
)
def test_what_is_not_provided_raises_when_it_is_used(tvm, imports, use, named):
    scope = {}
    exec(imports, scope)
    with pytest.raises(tvm.TVMError, match=f"te does not provide .*{named}"):
        exec(use, scope)


def test_an_unknown_name_can_be_probed(tvm):
    assert not hasattr(tvm.runtime, "tensor")
    with pytest.raises(AttributeError, match=r"te does not provide tvm\.te\.create_prim_func"):
        tvm.te.create_prim_func([])


def test_uninstall_leaves_nothing(tvm):
    classic.install()
    assert hasattr(te.Schedule, "normalize")
    classic.uninstall()
    assert not hasattr(te.Schedule, "normalize") and not hasattr(topi, "util")
    assert not any(name.startswith("tvm") for name in sys.modules)


def test_installing_fills_the_declared_hooks_and_changes_no_class(tvm):
    assert dialect.members
    assert all(isinstance(vars(owner)[name], dialect.Hook) for owner, name in dialect.members)
    A = te.placeholder((2,), "uint8")
    assert (A[0] / A[1]).b.producer is A
    classic.uninstall()
    with pytest.raises(te.DefinitionError, match="divides integers"):
        A[0] / A[1]
    with pytest.raises(AttributeError, match=r"'axis'.*classic API"):
        _ = A.axis


def test_another_tvm_is_not_replaced(monkeypatch):
    other = types.ModuleType("tvm")
    other.__file__ = "elsewhere/tvm/__init__.py"
    monkeypatch.setitem(sys.modules, "tvm", other)
    with pytest.raises(te.Error, match="Another tvm is imported already, from elsewhere"):
        classic.install()


def test_there_is_a_tvm_only_on_request():
    script = """
import importlib.util, te
te.frontend.classic
assert importlib.util.find_spec("tvm") is None
te.frontend.classic.install()
import tvm
print(tvm.__version__)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.19.0\n"
