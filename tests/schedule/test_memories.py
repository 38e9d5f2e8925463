"""The memories of an accelerator. The lesson on them runs a whole machine."""

import ctypes
import pickle

import numpy as np
import pytest

import te

CHIP = te.Memory("chip", 128, alignment=64)


def transfer(source, target, name):
    a = te.placeholder(4, "int32")
    b = te.compute(4, lambda i: a[i])
    binds = {x: te.tir.decl_buffer(4, "int32", scope=y) for x, y in ((a, source), (b, target))}

    def issue(ins, outs):
        return te.tir.call_packed(name, ins[0].access_ptr("r"), outs[0].access_ptr("w"))

    return te.decl_tensor_intrin(b.op, issue, name, binds)


def round_trip(threads=1, memory=CHIP, size=16):
    a = te.placeholder(size, "int32", "A")
    b = te.compute(size, lambda i: a[i], "B")
    s = te.create_schedule(b)
    held = s.cache_read(a, memory, [b])
    tiles, inner = s[b].split(b.op.axis[0], 4)
    _, thread = s[b].split(tiles, threads)
    s[b].bind(thread, te.thread_axis("vthread"))
    s[held].compute_at(s[b], thread)
    if not memory.accessible:
        s[held].tensorize(held.op.axis[0], transfer("global", memory, "test.load"))
        s[b].tensorize(inner, transfer(memory, "global", "test.store"))
    return s, b


@pytest.mark.parametrize("target", ["llvm", "interpret"])
def test_virtual_threads_take_turns_in_aligned_buffers(target):
    chip, offsets = {}, []

    def load(address, offset):
        chip[offset] = ctypes.string_at(address, 16)
        offsets.append(offset)

    te.register_func("test.load", load, override=True)
    te.register_func("test.store", lambda x, y: ctypes.memmove(y, chip.pop(x), 16), override=True)
    x = np.arange(16, dtype="int32")
    np.testing.assert_array_equal(te.build(round_trip(2)[0], target=target)(x), x)
    assert offsets == [0, 64, 0, 64]


def test_an_accessible_memory_has_plain_loads_and_a_capacity():
    x, memory = np.arange(16, dtype="int32"), te.Memory("near", 32, accessible=True)
    np.testing.assert_array_equal(te.build(round_trip(2, memory)[0])(x), x)
    with pytest.raises(te.ScheduleError, match="near holds 32 bytes, and the schedule needs 64"):
        te.build(round_trip(4, memory)[0])


def test_virtual_threads_share_no_buffer_and_a_constant_may_be_cached():
    a, k = te.placeholder(2, "int32"), te.reduce_axis((0, 8))
    table, doubled = te.constant(np.arange(8, dtype="int32")), te.compute(2, lambda i: a[i] * 2)
    b = te.compute(2, lambda i: te.sum(doubled[i] * table[k], k))
    s = te.create_schedule(b)
    s[b].bind(b.op.axis[0], te.thread_axis("vthread"))
    held = s.cache_read(table, te.Memory("near", 64, accessible=True), [b])
    s[s.cache_read(held, "local", [b])].compute_at(s[b], k)
    s[doubled].set_scope("shared")
    s[doubled].compute_at(s[b], b.op.axis[0])
    assert te.build(s, target="interpret")(np.int32([1, 10])).tolist() == [56, 560]
    assert "near" in str(te.explain(s))


def test_refusals():
    s, b = round_trip(size=4)
    s.stages[1].compute_root()
    s[b].prefetch(s.stages[1].op.output(0), s[b].leaf_iter_vars[0], 0)
    with pytest.raises(te.ScheduleError, match="chip allows only intrinsics"):
        te.build(s)
    with pytest.raises(te.ScheduleError, match="chip holds 128 bytes, and the schedule needs 256"):
        te.build(round_trip(4)[0])
    with pytest.raises(te.ScheduleError, match="chip allows only intrinsics"):
        te.build(round_trip(size=18)[0])
    s, b = round_trip()
    s[b].parallel(s[b].leaf_iter_vars[0])
    with pytest.raises(te.ScheduleError, match="threads would share"):
        te.build(s)
    s, b = round_trip()
    s[b].tensorize(s[b].leaf_iter_vars[-1], transfer("global", "global", "test.store"))
    with pytest.raises(te.ScheduleError, match="chip, but the intrinsic needs global"):
        te.build(s)
    s, b = round_trip(memory=te.Memory("near", 64, accessible=True))
    s[b].set_scope(CHIP)
    with pytest.raises(te.ScheduleError, match="cannot lie in chip"):
        te.build(s)
    for arguments in ("a b", 1), ("a", 0), ("a", 1.5), ("a", 8, 128, True):
        with pytest.raises(te.DefinitionError):
            te.Memory(*arguments)


def test_it_prints_and_pickles_whole():
    assert "te.Memory('chip', 128, 64, False)" in round_trip()[0].as_python()
    assert repr(pickle.loads(pickle.dumps(CHIP))) == repr(CHIP)
