"""wgmma, mbarriers and tile loads."""

import ml_dtypes
import numpy as np
import pytest

import te
from tests.emulator.launching import aligned, compiled, raises, zeros


def run_copied(name, omitted=0, checked=True):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-9, 9, (64, 96)), rng.integers(-9, 9, (96, 64)), zeros((64, 64))
    operands = (aligned(matrix.astype("float16")) for matrix in (a, b))
    getattr(compiled("hopper", checked), name)(1, 128, *operands, c, 96, omitted, dynamic=3 * 4096)
    return c, a @ b


def run_specialized(omitted=0, checked=True, rows=150, depth=328):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (rows, depth)), rng.integers(-9, 9, (depth, 256))
    operands = (aligned(matrix.astype(ml_dtypes.bfloat16)) for matrix in (a, b))
    blocks, c = -(-rows // 128), zeros((rows, 256))
    maps = zeros(256 * blocks, "uint8")
    kernel = compiled("hopper", checked).specialized
    kernel(blocks, 288, *operands, c, maps, rows, depth, omitted, dynamic=2 * 49152)
    return c, a @ b


def run_handed(omitted=0, checked=True):
    x, sums = np.arange(5 * 32, dtype="float32").reshape(5, 32), zeros((2, 32))
    compiled("hopper", checked).handed(1, 96, x, sums, 5, omitted)
    return sums, [x.sum(axis=0)] * 2


def load_box(x, box, corner=(0, 0), swizzle=0, shape=None, stride=None):
    tile, (rows, columns) = zeros(box, "float16"), shape or x.shape
    sizes = columns, rows, stride or x.strides[0], *box[::-1], *corner[::-1]
    compiled("hopper").box(1, 32, x, tile, zeros(128, "uint8"), swizzle, *sizes)
    return tile


@pytest.mark.parametrize("name", ["from_shared", "from_registers"])
def test_a_product_fed_by_copies(checked, name):
    np.testing.assert_array_equal(*run_copied(name, checked=checked))


@pytest.mark.parametrize(
    ("name", "omitted", "message"),
    [
        ("from_shared", 1, "(by cp.async) still writes it"),
        ("from_shared", 2, "wrote it with no te_fence_proxy between the write and the next barr"),
        ("from_shared", 3, "wrote it with no te_fence_proxy"),
        ("from_shared", 4, "(by wgmma) reads"),
        ("from_shared", 5, "must start in the first of the 8 rows of a swizzle pattern"),
        ("from_registers", 6, "One of its registers was accessed after the last te_wgmma_fence"),
        ("from_shared", 7, "Each group of products must start with te_wgmma_fence"),
        ("from_shared", 8, "All 4 warps of a warpgroup must make the same calls"),
        ("from_shared", 9, "while a wgmma still reads it"),
        ("from_registers", 9, "writes a register that a wgmma still uses"),
        ("from_registers", 10, "writes a register that a wgmma still uses"),
        ("from_shared", 11, "while a wgmma still reads it"),
        ("from_shared", 12, "reads a register that a wgmma still uses"),
    ],
)
def test_a_mistake_around_wgmma(name, omitted, message):
    with raises(te.DeviceError, message):
        run_copied(name, omitted)


def test_a_product_with_a_producer_warp_and_partial_tiles(checked):
    np.testing.assert_array_equal(*run_specialized(checked=checked))


@pytest.mark.parametrize(
    ("omitted", "message"),
    [
        (1, "full[0] in shared memory, but thread 0 of block 0 wrote it with no te_fence_proxy"),
        (2, "data race on full[0]"),
        (3, "The block has not published this map"),
        (4, "No thread has waited for the phase before"),
        (5, "deadlock: thread 0 of block 0 waits at the mbarrier full[0], whose phase lacks 1 arr"),
        (6, "(by TMA) still writes it"),
        (7, "whose phase lacks 0 arrivals and 16 bytes"),
        (8, "which no thread of the block has written"),
        (9, "warp 7 of block 0 (by wgmma) reads"),
        (10, "(by TMA) writes"),
        (11, "there is a deadlock"),
    ],
)
def test_a_mistake_between_producer_and_consumers(omitted, message):
    with raises(te.DeviceError, message):
        run_specialized(omitted)


def test_a_consumer_may_also_be_the_producer(checked):
    a, c = np.random.default_rng(0).integers(-9, 9, (64, 64)), zeros((64, 8))
    halves, scratch = aligned(a.astype("float16")), zeros(128, "uint8")
    compiled("hopper", checked).unspecialized(1, 128, halves, c, scratch)
    np.testing.assert_array_equal(c, a @ a[:8].T)


def test_a_deadlock_is_reported_without_the_checks_too():
    with raises(te.DeviceError, "there is a deadlock"):
        run_specialized(11, checked=False)


def test_mbarriers_order_plain_accesses(checked):
    np.testing.assert_array_equal(*run_handed(checked=checked))


@pytest.mark.parametrize("omitted", [1, 2, 3])
def test_an_arrival_orders_only_what_is_before_it(omitted):
    with raises(te.DeviceError, "there is a data race on row["):
        run_handed(omitted)


@pytest.mark.parametrize("corner", [(0, 0), (-3, -8), (7, 16), (12, 0), (0, 40)])
def test_a_box_has_zeros_outside_the_tensor(corner):
    x = aligned(np.arange(1, 241, dtype="float16").reshape(10, 24))
    padded = np.pad(x[:, :21], 64)[64 + corner[0] :, 64 + corner[1] :]
    np.testing.assert_array_equal(load_box(x, (5, 16), corner, shape=(10, 21)), padded[:5, :16])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"box": (257, 8)}, "from 1 to 256 elements"),
        ({"box": (2, 4)}, "The rows of a box must be a multiple of 16 bytes"),
        ({"swizzle": 32}, "as long as the swizzle's span"),
        ({"stride": 72}, "A stride must be a multiple of 16 bytes"),
        ({"shape": (0, 32)}, "An extent must be at least 1"),
        ({"corner": (0, 4)}, "A tile must start at a multiple of 16 bytes"),
        ({"corner": (1000, 0)}, "The block ends before any thread has waited for the tile"),
        ({"x": aligned(np.zeros((8, 32), "float16"), 8)}, "te_map_start at X[0], which is misal"),
        ({"shape": (9, 32), "corner": (1, 0)}, "reads X[256:288], but X has 256 elements"),
        ({"box": (65, 32)}, "(by TMA) writes tile[2048:2056], but tile has 2048 elements"),
    ],
)
def test_the_limits_of_a_tile_load(arguments, message):
    with raises(te.Error, message):
        load_box(**{"x": zeros((8, 32), "float16"), "box": (8, 32), **arguments})
