"""The usual shapes of GPU schedules for elementwise operators, reductions and products."""

import numpy as np
import pytest

import te
from tests.cuda.kernels import Case, bind, product, sizes, small, spread, widened_product

either_kind_of_size = pytest.mark.parametrize("symbolic", [False, True])


@either_kind_of_size
def test_a_broadcast_in_vectors_over_a_grid_of_fixed_size(symbolic):
    m, n = sizes(symbolic, 37, 29)
    A, B = te.placeholder((m, 1), "float16", "A"), te.placeholder((m, n), "float16", "B")
    C = te.compute((m, n), lambda i, j: A[i, 0] + B[i, j], "C")
    s = te.create_schedule(C.op)
    vector, lane = s[C].split(s[C].fuse(*C.op.axis), 4)
    s[C].vectorize(lane)
    turn, rest = s[C].split(vector, 3 * 32)
    block, thread = s[C].split(rest, 32)
    s[C].reorder(block, thread, turn)
    bind(s[C], bx=block, tx=thread)
    a, b = small(37, 1, dtype="float16"), small(37, 29, dtype="float16")
    Case(s, [a, b], a + b).check()


def argmax_reducer():
    def combine(x, y):
        keep = te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] < y[0]))
        return te.tir.Select(keep, x[0], y[0]), te.tir.Select(x[1] > y[1], x[1], y[1])

    return te.comm_reducer(combine, lambda a, b: (te.const(-1, a), te.min_value(b)), "argmax")


@either_kind_of_size
@pytest.mark.parametrize("whole", [False, True])
def test_an_argmax_whose_index_is_picked_by_a_later_stage(whole, symbolic):
    m, n = sizes(symbolic, 7, 101)
    A = te.placeholder((m, n), name="A")
    r, k, argmax = te.reduce_axis((0, m), "r"), te.reduce_axis((0, n), "k"), argmax_reducer()
    if whole:
        pair = te.compute((), lambda: argmax((r * n + k, A[r, k]), axis=[r, k]), "pair")
    else:
        pair = te.compute((m,), lambda i: argmax((k, A[i, k]), axis=k), "pair")
    index = te.compute(pair[0].shape, lambda *i: pair[0](*i), "index")
    s, tx = te.create_schedule(index.op), te.thread_axis("threadIdx.x")
    stage = s[pair[0]]
    _, lane = stage.split(stage.fuse(*stage.op.reduce_axis), 128 if whole else 32)
    parts = s.rfactor(pair[0], lane)[0]
    stage.bind(stage.op.reduce_axis[0], tx)
    s[parts].compute_at(stage, stage.op.reduce_axis[0])
    row = s[index].fuse(*index.op.axis)
    if whole:
        bind(s[index], bx=row)
    else:
        block, row = s[index].split(row, 4)
        bind(s[index], bx=block, ty=row)
    stage.compute_at(s[index], row)
    s[index].set_store_predicate(tx.equal(0))
    a = small(7, 101)
    Case(s, [a], np.array(a.argmax(None if whole else 1), "int32")).check()


@either_kind_of_size
@pytest.mark.parametrize("reducer", ["sum", "max", "any"])
def test_rows_reduced_through_rfactor(reducer, symbolic):
    m, n = sizes(symbolic, 37, 45)
    dtype = "bool" if reducer == "any" else "float32"
    A, k = te.placeholder((m, n), dtype, "A"), te.reduce_axis((0, n), "k")
    B = te.compute((m,), lambda i: (te.sum if reducer == "sum" else te.max)(A[i, k], axis=k), "B")
    s, tx = te.create_schedule(B.op), te.thread_axis("threadIdx.x")
    parts = s.rfactor(B, s[B].split(k, 16)[1])
    block, row = s[B].split(s[B].op.axis[0], 6)
    bind(s[B], bx=block, ty=row)
    s[B].bind(s[B].op.reduce_axis[0], tx)
    s[parts].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(tx.var.equal(0))
    a = small(37, 45)
    a = (a == 3) & (a[::-1] == 3) if reducer == "any" else a
    Case(s, [a], getattr(a, reducer)(axis=1)).check()


def softmax(m, n):
    A = te.placeholder((m, n), name="A")
    k, r = te.reduce_axis((0, n), "k"), te.reduce_axis((0, n), "r")
    peak = te.compute((m,), lambda i: te.max(A[i, k], axis=k), "peak")
    power = te.compute((m, n), lambda i, j: te.exp(A[i, j] - peak[i]), "power")
    total = te.compute((m,), lambda i: te.sum(power[i, r], axis=r), "total")
    out = te.compute((m, n), lambda i, j: power[i, j] / total[i], "out")
    return te.create_schedule(out.op), peak, power, total, out


def check_softmax(s, columns):
    a = small(3, columns)
    expected = np.exp(a) / np.exp(a).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(te.build(s, target="cuda")(a), expected, rtol=1e-5)


@pytest.mark.parametrize("columns, symbolic", [(256, False), (77, False), (10, False), (77, True)])
def test_a_softmax_with_a_warp_for_each_row(columns, symbolic):
    s, peak, power, total, out = softmax(*sizes(symbolic, 3, columns))
    tx = te.thread_axis((0, 32), "threadIdx.x")
    lanes = {}
    for tensor in out, power:
        lanes[tensor], rest = s[tensor].split(tensor.op.axis[1], nparts=32)
        s[tensor].vectorize(s[tensor].split(rest, 4)[1])
        s[tensor].bind(lanes[tensor], tx)
    bind(s[out], bx=out.op.axis[0])
    for tensor in peak, total:
        s[tensor].bind(s[tensor].split(tensor.op.reduce_axis[0], nparts=32)[0], tx)
        s[tensor].compute_at(s[out], lanes[out])
    s[power].compute_at(s[out], out.op.axis[0])
    s[power].set_scope("warp")
    s[peak].compute_at(s[power], lanes[power])
    check_softmax(s, columns)


@either_kind_of_size
def test_a_softmax_with_a_kernel_for_each_stage(symbolic):
    s, peak, power, total, out = softmax(*sizes(symbolic, 3, 77))
    tx = te.thread_axis((0, 64), "threadIdx.x")
    parts = s.rfactor(total, s[total].split(total.op.reduce_axis[0], 64)[1])
    for tensor in peak, power, total, out:
        bind(s[tensor], bx=s[tensor].op.axis[0])
    s[total].bind(s[total].op.reduce_axis[0], tx)
    s[parts].compute_at(s[total], s[total].op.reduce_axis[0])
    s[total].set_store_predicate(tx.var.equal(0))
    s[out].bind(s[out].split(out.op.axis[1], nparts=64)[0], tx)
    check_softmax(s, 77)


@either_kind_of_size
def test_a_dense_layer_with_a_block_for_each_element(symbolic):
    m, n, k = sizes(symbolic, 2, 5, 150)
    C = product(m, n, k)[2]
    bias = te.placeholder((n,), name="bias")
    out = te.compute((m, n), lambda i, j: te.max(C[i, j] + bias[j], 0.0), "out")
    s, tx = te.create_schedule(out.op), te.thread_axis("threadIdx.x")
    parts = s.rfactor(C, s[C].split(C.op.reduce_axis[0], 64)[1])
    s[C].compute_at(s[out], out.op.axis[1])
    bind(s[out], by=out.op.axis[0], bx=out.op.axis[1])
    s[C].bind(s[C].op.reduce_axis[0], tx)
    s[parts].compute_at(s[C], s[C].op.reduce_axis[0])
    for tensor in C, out:
        s[tensor].set_store_predicate(tx.var.equal(0))
    a, b, c = small(2, 150), small(150, 5), small(5)
    Case(s, [a, b, c], np.maximum(a @ b + c, 0)).check()


@pytest.mark.parametrize(
    "shape, symbolic", [((32, 64, 24), False), ((37, 41, 19), False), ((37, 44, 19), True)]
)
def test_a_product_with_virtual_threads_and_two_levels_of_caches(shape, symbolic):
    A, B, C = product(*sizes(symbolic, *shape))
    s = te.create_schedule(C.op)
    shared = [s.cache_read(operand, "shared", [C]) for operand in (A, B)]
    local = [s.cache_read(operand, "local", [C]) for operand in shared]
    sums = s.cache_write(C, "local")
    pieces = []
    for axis, name in zip(C.op.axis, "yx", strict=True):
        block, rest = s[C].split(axis, 32)
        virtual, rest = s[C].split(rest, nparts=2)
        thread, rest = s[C].split(rest, nparts=4)
        s[C].bind(block, te.thread_axis(f"blockIdx.{name}"))
        s[C].bind(virtual, te.thread_axis((0, 2), "vthread", name=f"v{name}"))
        s[C].bind(thread, te.thread_axis((0, 4), f"threadIdx.{name}"))
        pieces.append((block, virtual, thread, rest))
    s[C].reorder(*(loop for level in zip(*pieces, strict=True) for loop in level))
    s[sums].compute_at(s[C], thread)
    outer, rest = s[sums].split(s[sums].op.reduce_axis[0], 8)
    middle, inner = s[sums].split(rest, 1)
    s[sums].reorder(outer, middle, inner, *s[sums].op.axis)
    s[sums].unroll(middle)
    for cache in local:
        s[cache].compute_at(s[sums], middle)
    for cache in shared:
        s[cache].compute_at(s[sums], outer)
        ty, _ = s[cache].split(cache.op.axis[0], nparts=4)
        tx, rest = s[cache].split(s[cache].split(cache.op.axis[1], 16)[1], nparts=4)
        bind(s[cache], ty=ty, tx=tx)
        s[cache].vectorize(rest)
        s[cache].double_buffer()
    a, b = small(shape[0], shape[2]), small(shape[2], shape[1])
    Case(s, [a, b], a @ b).check()


@either_kind_of_size
def test_a_dense_layer_that_stages_its_fetch_in_registers(symbolic):
    m, n, k = sizes(symbolic, 19, 21, 35)
    A, B = te.placeholder((m, k), name="A"), te.placeholder((n, k), name="B")
    r = te.reduce_axis((0, k), "k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[j, r], axis=r), "C")
    s = te.create_schedule(C.op)
    staged = [s.cache_read(operand, "local", [C]) for operand in (A, B)]
    shared = [s.cache_read(operand, "shared", [C]) for operand in staged]
    sums = s.cache_write(C, "local")
    by, bx, rows, columns = s[C].tile(*C.op.axis, 16, 16)
    ty, tx, _, _ = s[C].tile(rows, columns, 4, 4)
    bind(s[C], by=by, bx=bx, ty=ty, tx=tx)
    s[sums].compute_at(s[C], tx)
    outer, inner = s[sums].split(r, 16)
    s[sums].reorder(outer, inner, *s[sums].op.axis)
    for first, cache in zip(staged, shared, strict=True):
        s[cache].compute_at(s[sums], outer)
        ty, tx, _, lane = s[cache].tile(*cache.op.axis, 4, 4)
        bind(s[cache], ty=ty, tx=tx)
        s[cache].vectorize(lane)
        s[cache].storage_align(cache.op.axis[0], 8, 4)
        s[cache].double_buffer()
        s[first].compute_at(s[cache], tx)
        s[first].vectorize(first.op.axis[1])
    a, b = small(19, 35), small(21, 35)
    Case(s, [a, b], a @ b.T).check()


def test_a_batch_norm_with_a_block_for_each_channel():
    X = te.placeholder((5, 7, 9), name="X")

    def over_pixels(term, name):
        y, x = te.reduce_axis((0, 7), "y"), te.reduce_axis((0, 9), "x")
        return te.compute((5, 1, 1), lambda c, i, j: te.sum(term[c, y, x], axis=[y, x]), name)

    total = over_pixels(X, "total")
    centered = X - total / 63
    squares = over_pixels(centered * centered, "squares")
    Y = te.compute(X.shape, lambda c, i, j: centered[c, i, j] * te.rsqrt(squares[c, 0, 0] / 63))
    s = te.create_schedule(Y.op)
    for stage in s.stages:
        if isinstance(stage.op, te.ComputeOp) and not (stage.op.reduce_axis or stage.is_output):
            stage.compute_inline()
    bind(s[Y], bx=Y.op.axis[0], ty=Y.op.axis[1], tx=Y.op.axis[2])
    for tensor in total, squares:
        s[tensor].compute_at(s[Y], Y.op.axis[0])
        bind(s[tensor], ty=tensor.op.reduce_axis[0], tx=tensor.op.reduce_axis[1])
    x = small(5, 7, 9)
    expected = (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True)
    np.testing.assert_allclose(te.build(s, target="cuda")(x), expected, atol=1e-5)


def test_a_scan_with_two_stages_in_its_cell():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n), name="state")
    init = te.compute((1, n), lambda _, i: X[0, i], "init")
    doubled = te.compute((m, n), lambda t, i: state[t - 1, i] * 2, "doubled")
    update = te.compute((m, n), lambda t, i: doubled[t, i] + X[t, i], "update")
    s = te.create_schedule(te.scan(init, update, state, inputs=[X]).op)
    spread(s[init], init.op.axis[1], 32)
    s[doubled].compute_at(s[update], spread(s[update], update.op.axis[1], 32)[0])
    expected = (x := small(6, 45)).copy()
    for t in range(1, 6):
        expected[t] += 2 * expected[t - 1]
    Case(s, [x], expected).check()


@pytest.mark.parametrize("hidden", [24, 21])
def test_a_persistent_recurrent_cell_whose_threads_share_each_sum(hidden):
    shape = (te.var("steps"), 2, hidden)
    X, W = te.placeholder(shape, name="X"), te.placeholder((hidden, hidden), name="W")
    state, k = te.placeholder(shape, name="state"), te.reduce_axis((0, hidden), "k")
    init = te.compute((1, 2, hidden), lambda _, b, i: X[0, b, i], "init")
    update = te.compute(shape, lambda t, b, i: te.sum(state[t - 1, b, k] * W[k, i], k), "update")
    S = te.scan(init, update, state, name="S")
    s = te.create_schedule(S.op)
    last = s.cache_read(state, "shared", [update])
    mine, weights = s.cache_read(last, "local", [update]), s.cache_read(W, "local", [update])
    parts = s.rfactor(update, s[update].split(k, nparts=4)[0])
    bx, ty, tx = map(te.thread_axis, ["blockIdx.x", "threadIdx.y", "threadIdx.x"])
    s[S].env_threads([bx, ty, tx])
    for stage in s[init], s[update]:
        block, thread = stage.split(stage.op.axis[2], nparts=3)
        stage.bind(block, bx)
        stage.bind(stage.split(thread, nparts=8)[0], tx)
    s[update].bind(s[update].op.reduce_axis[0], ty)
    s[parts].compute_at(s[update], s[update].op.reduce_axis[0])
    s[update].set_store_predicate(ty.equal(0))
    s[weights].compute_at(s[S], tx)
    s[weights].unroll(weights.op.axis[0])
    outer, _ = s[parts].split(s[parts].op.reduce_axis[0], 2)
    s[mine].compute_at(s[parts], outer)
    s[last].compute_at(s[update], s[update].op.reduce_axis[0])
    row, lane = s[last].split(last.op.axis[2], 8)
    s[last].bind(s[last].split(row, 4)[1], ty)
    s[last].bind(lane, tx)
    x, w = small(4, 2, hidden), small(hidden, hidden)
    Case(s, [x, w], np.stack([x[0] @ np.linalg.matrix_power(w, t) for t in range(4)])).check()


@either_kind_of_size
def test_a_gated_cell_of_two_states_whose_gates_are_attached_at_the_scan(symbolic):
    steps, n = sizes(symbolic, 4, 21)
    X, W = te.placeholder((steps, n), name="X"), te.placeholder((2, n, n), name="W")
    h, c = te.placeholder((steps, n), name="h"), te.placeholder((steps, n), name="c")
    inits = [te.compute((1, n), lambda _, i: X[0, i], name) for name in ("h0", "c0")]
    k = te.reduce_axis((0, n), "k")
    gates = te.compute((steps, 2, n), lambda t, g, i: te.sum(h[t - 1, k] * W[g, i, k], k), "gates")
    cell = te.compute((steps, n), lambda t, i: c[t - 1, i] + gates[t, 0, i] + X[t, i], "cell")
    new_h = te.compute((steps, n), lambda t, i: cell[t, i] - gates[t, 1, i], "new_h")
    new_c = te.compute((steps, n), lambda t, i: cell[t, i], "new_c")
    H, _ = te.scan(inits, [new_h, new_c], [h, c], inputs=[X])
    s = te.create_schedule(H.op)
    s[cell].compute_inline()
    last = s.cache_read(h, "shared", [gates])
    bx, ty, tx = map(te.thread_axis, ["blockIdx.x", "threadIdx.y", "threadIdx.x"])
    s[H].env_threads([bx, ty, tx])
    parts = s.rfactor(gates, s[gates].split(k, nparts=4)[0])
    s[gates].bind(s[gates].op.reduce_axis[0], ty)
    s[parts].compute_at(s[gates], s[gates].op.reduce_axis[0])
    s[gates].compute_at(s[H], H.op.scan_axis)
    s[gates].set_scope("local")
    s[last].compute_at(s[H], H.op.scan_axis)
    s[last].bind(s[last].split(last.op.axis[1], 8)[1], tx)
    for tensor in *inits, new_h, new_c:
        block, thread = s[tensor].split(tensor.op.axis[1], 8)
        s[tensor].bind(block, bx)
        s[tensor].bind(thread, tx)
        s[tensor].set_store_predicate(ty.equal(0))
    x, w = small(4, 21), small(2, 21, 21)
    hs, cs = [x[0]], [x[0]]
    for t in range(1, 4):
        cs.append(cs[-1] + w[0] @ hs[-1] + x[t])
        hs.append(cs[-1] - w[1] @ hs[-1])
    np.testing.assert_array_equal(te.build(s, target="cuda")(x, w), [hs, cs])


@pytest.mark.parametrize(
    "dtype, result, tile",
    [("float16", "float32", (32, 8, 16)), ("int8", "int32", (16, 16, 16))],
)
def test_a_dense_layer_on_tensor_cores_with_padded_shared_tiles(dtype, result, tile):
    A, B, C = widened_product((64, 32, 64), dtype, result, transpose_b=True)
    wmma, (m, n, k) = te.wmma_intrinsics(dtype, shape=tile, transpose_b=True), tile
    s = te.create_schedule(C.op)
    AS, BS = (s.cache_read(operand, "shared", [C]) for operand in (A, B))
    AF, BF = s.cache_read(AS, "wmma.matrix_a", [C]), s.cache_read(BS, "wmma.matrix_b", [C])
    sums = s.cache_write(C, "wmma.accumulator")
    CS = s.cache_read(sums, "shared", [C])

    def by_all_threads(stage, *loops):
        rest, lane = stage.split(stage.fuse(*loops), 4)
        rest, tx = stage.split(rest, 32)
        bind(stage, tx=tx, ty=stage.split(rest, 2)[1])
        stage.vectorize(lane)

    bx, by, *inside = s[C].tile(*C.op.axis, 2 * m, 2 * n)
    bind(s[C], bx=bx, by=by)
    by_all_threads(s[C], *inside)
    s[CS].compute_at(s[C], by)
    _, warp, rows, _ = s[CS].tile(*CS.op.axis, 2 * m, n)
    bind(s[CS], ty=warp)
    s[CS].tensorize(s[CS].split(rows, m)[1], wmma.store)
    s[sums].compute_at(s[CS], warp)
    tiles = s[sums].tile(*sums.op.axis, m, n)
    rest, inner = s[sums].split(s[sums].op.reduce_axis[0], k)
    outer, step = s[sums].split(rest, 2)
    s[sums].reorder(outer, step, *tiles, inner)
    s[sums].tensorize(tiles[2], wmma.mma)
    for cache, fragment, height, load in (AS, AF, m, wmma.load_a), (BS, BF, n, wmma.load_b):
        s[fragment].compute_at(s[sums], step)
        s[fragment].tensorize(s[fragment].tile(*fragment.op.axis, height, k)[2], load)
        s[cache].compute_at(s[sums], outer)
        by_all_threads(s[cache], *cache.op.axis)
    for cache in AS, BS, CS:
        s[cache].storage_align(cache.op.axis[0], 47, 48)
    a, b = small(64, 64, dtype=dtype), small(32, 64, dtype=dtype)
    Case(s, [a, b], a.astype(result) @ b.astype(result).T).check()
