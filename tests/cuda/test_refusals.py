"""Binding mistakes and hardware limits, refused with their figures."""

import numpy as np
import pytest

import te
from tests.cuda import kernels
from tests.cuda.kernels import bind, product, small


def copy(*shape):
    A = te.placeholder(shape, name="A")
    C = te.compute(shape, lambda i, j: A[i, j], "C")
    return A, C, te.create_schedule(C.op)


def refused(message):
    return pytest.raises(te.ScheduleError, match=message)


def test_a_scheduled_stage_with_no_binding_gets_an_example_that_works():
    _, C, s = copy(8, 40)
    s[C].split(C.op.axis[0], 2)
    with refused("stage C has no thread binding") as error:
        te.build(s, target="cuda")
    example = [line.strip() for line in str(error.value).splitlines() if line.startswith("    ")]
    s = te.create_schedule(C.op)
    exec("\n".join(example), {"te": te, "s": s, "C": C})
    np.testing.assert_array_equal(te.build(s, target="cuda")(small(8, 40)), small(8, 40))


def test_virtual_threads_alone_are_no_binding():
    _, C, s = copy(2, 8)
    bind(s[C], v=C.op.axis[0])
    with refused("stage C has no thread binding"):
        te.build(s, target="cuda")


def test_a_local_buffer_that_a_neighbour_would_read():
    with refused(r'A.local is local, so a thread would need .* neighbours .*"shared"'):
        kernels.halo(scope="local").build()


def test_one_thread_axis_twice_in_a_stage():
    _, C, s = copy(8, 8)
    bind(s[C], tx=C.op.axis[0])
    with refused("i of C is already bound to threadIdx.x"):
        bind(s[C], tx=C.op.axis[1])


@pytest.mark.parametrize("name", ["bx", "v"])
def test_only_threads_share_a_reduction(name):
    C = product(4, 4, 4)[2]
    with refused(r"k is a reduction axis.*\nUse s.rfactor\(C, k\)"):
        bind(te.create_schedule(C.op)[C], **{name: C.op.reduce_axis[0]})


def test_a_spatial_loop_inside_a_reduction_across_threads():
    C = product(4, 4, 4)[2]
    s = te.create_schedule(C.op)
    s[C].reorder(C.op.reduce_axis[0], C.op.axis[1])
    bind(s[C], tx=C.op.reduce_axis[0])
    with refused("the spatial loop j is inside the reduction loop k"):
        te.lower(s)


def test_blocks_inside_a_kernel():
    A, C, s = copy(8, 8)
    cache = s.cache_read(A, "shared", [C])
    bind(s[C], bx=C.op.axis[0])
    s[cache].compute_at(s[C], C.op.axis[0])
    bind(s[cache], by=cache.op.axis[1])
    with refused("inside the kernel of C, whose blocks cannot wait for each other"):
        te.lower(s)


def test_joint_work_in_a_loop_that_threads_leave_at_different_times():
    A = te.placeholder((32,), name="A")

    def prefix(i):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(A[k], axis=k)

    B = te.compute((32,), prefix, "B")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, "shared", [B])
    bind(s[B], tx=B.op.axis[0])
    s[cache].compute_at(s[B], s[B].split(B.op.reduce_axis[0], 4)[0])
    with refused(r"compute A.shared together, inside the loop k.outer of B.* differs between"):
        te.lower(s)


@pytest.mark.parametrize("condition", [lambda tx, i: tx.equal(0), lambda tx, i: i < 3])
def test_a_store_predicate_that_leaves_elements_unwritten(condition):
    _, C, s = copy(8, 8)
    s[C].bind(C.op.axis[1], tx := te.thread_axis("threadIdx.x"))
    s[C].set_store_predicate(condition(tx, C.op.axis[0]))
    with refused("some elements of C would not be stored"):
        te.lower(s)


def test_a_store_predicate_that_no_thread_meets():
    case = kernels.row_sum(4, 64, 16)
    case.schedule.stages[-1].set_store_predicate(te.thread_axis("threadIdx.x").equal(16))
    with refused("some elements of B would not be stored"):
        case.build()


@pytest.mark.parametrize(
    "mistake, message",
    [
        (
            lambda x, i, j: x.bind(j, "threadIdx.y"),
            r"expected a thread axis, such as te.thread_axis",
        ),
        (lambda x, i, j: x.bind(j, i), "expected a thread axis"),
        (lambda x, i, j: x.split(i, 2), "i is bound to blockIdx.x"),
        (lambda x, i, j: x.fuse(i, j), "i is bound to blockIdx.x"),
        (lambda x, i, j: x.tile(j, i, 2, 2), "i is bound to blockIdx.x"),
        (lambda x, i, j: x.vectorize(i), "i is bound to blockIdx.x"),
        (lambda x, i, j: x.double_buffer(), "C is an output"),
        (lambda x, i, j: x.env_threads(te.thread_axis("blockIdx.x")), "C is not a scan"),
    ],
)
def test_a_mistaken_call_changes_nothing(mistake, message):
    _, C, s = copy(8, 8)
    bind(s[C], bx=C.op.axis[0])
    before = s.as_python(), str(te.lower(s))
    with refused(message):
        mistake(s[C], *C.op.axis)
    assert (s.as_python(), str(te.lower(s))) == before


def test_the_time_axis_of_a_scan():
    stage = kernels.running_sum(3, 3).schedule.stages[-1]
    with refused("in the time of S, .* another iteration of S.idx computes at the same time"):
        bind(stage, tx=stage.op.scan_axis)


@pytest.mark.parametrize(
    "arguments", [("threadIdx.w",), (), (4, "threadIdx.x"), ((0, 1, 2), "vthread")]
)
def test_a_malformed_thread_axis(arguments):
    with pytest.raises(te.DefinitionError, match=r"no thread tag|needs a range"):
        te.thread_axis(*arguments)


LIMITS = [
    ((65536, 2), ("by", "tx"), "blockIdx.y is 65536, limit 65535"),
    ((64, 32), ("ty", "tx"), "2048 threads, limit 1024"),
    ((65, 2), ("tz", "tx"), "threadIdx.z is 65, limit 64"),
]


@pytest.mark.parametrize("shape, names, message", LIMITS)
def test_a_launch_that_is_too_large_is_refused_at_build(shape, names, message):
    _, C, s = copy(*shape)
    bind(s[C], **dict(zip(names, C.op.axis, strict=True)))
    with refused(message):
        te.build(s, target="cuda")


@pytest.mark.parametrize("shape, names, message", LIMITS)
def test_symbolic_sizes_are_checked_before_anything_is_written(shape, names, message):
    _, C, s = copy(te.var("m"), te.var("n"))
    bind(s[C], **dict(zip(names, C.op.axis, strict=True)))
    kernel, out = te.build(s, target="cuda"), np.full(shape, 7, "float32")
    with refused(message):
        kernel(small(*shape), out)
    assert (out == 7).all()
    np.testing.assert_array_equal(kernel(small(3, 2)), small(3, 2))


def test_too_much_shared_memory():
    with refused(r"262144 shared bytes, limit \d+ \(A.shared has 262144\)"):
        kernels.large_shared(256).build()
    with refused("71680 shared bytes, limit 65536"):
        kernels.large_shared(70).build("cuda -arch=sm_75")


def test_more_parameters_than_a_launch_can_carry():
    inputs = [te.placeholder((1,)) for _ in range(4095)]
    C = te.compute((1,), lambda i: sum(x[i] for x in inputs), "C")
    with refused("kernel of C has 4096 parameters of 32768 bytes, limit 32764"):
        te.build(te.create_schedule(C.op), target="cuda")


def test_a_cpu_has_no_threads():
    with refused(r'bound to blockIdx.x, and the target llvm has no GPU threads.*"cuda -emulate"'):
        kernels.halo().build("llvm")


@pytest.mark.parametrize(
    "text", ["cuda -arch=80", "cuda -arch", "cuda -emulate=slow", "cuda -mcpu=x"]
)
def test_a_malformed_target(text):
    with pytest.raises(te.DefinitionError, match="Target cuda takes"):
        te.Target(text)
