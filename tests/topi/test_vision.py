"""Operators of images, regions and boxes, and the rarer ones of networks."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import te
import topi
from tests.topi.running import TARGETS, Batch, normal, run, signed
from topi import image, nn, testing, vision

on_each_target = pytest.mark.parametrize("target", TARGETS)
n, m = te.var("n"), te.var("m")


@on_each_target
def test_moves_between_space_depth_and_batch(target):
    batch, x = Batch(target), normal(2, 4, 2, 4)
    X, Last = batch.input(x, (n, 4, 2, m)), batch.input(x.transpose(0, 2, 3, 1).copy())
    for mode in "DCR", "CRD":
        Deep, wide = nn.space_to_depth(X, 2, mode=mode), testing.depth_to_space_python(x, 2, mode)
        batch.expect(Deep, testing.space_to_depth_python(x, 2, mode))
        batch.expect(nn.depth_to_space(Deep, 2, mode=mode), x)
        batch.expect(nn.depth_to_space(Last, 2, "NHWC", mode), wide.transpose(0, 2, 3, 1))
    margins = [3, 2], [1, 0], [1, 2]
    Spread, spread = (
        nn.space_to_batch_nd(X, *margins, 7),
        testing.space_to_batch_nd_python(x, *margins, 7),
    )
    batch.expect(Spread, spread)
    batch.expect(nn.batch_to_space_nd(Spread, *margins), x)
    assert spread[2, 0, 0, 0] == 7 and (spread[4:6, 0, 0] == x[:, 0, 0]).all()
    assert (testing.batch_to_space_nd_python(spread, *margins) == x).all()
    batch.check()


@on_each_target
def test_named_convolutions(target):
    batch, x, w = Batch(target), signed(1, 4, 5), signed(4, 2, 2)
    X, W, Whole = batch.input(x, (1, 4, n)), batch.input(w), batch.input(w.reshape(2, 4, 2))
    Last, Filters = topi.transpose(X, (0, 2, 1)), topi.transpose(W)
    plain = testing.conv1d_ncw_python(x, w.reshape(2, 4, 2), 2, "SAME", 2)
    grouped = testing.group_conv1d_ncw_python(x, w, 1, (0, 1), 1, 2)
    batch.expect(nn.conv1d_ncw(X, Whole, 2, "SAME", 2), plain)
    batch.expect(nn.conv1d_nwc(Last, topi.transpose(Whole), 2, "SAME", 2), plain.swapaxes(1, 2))
    batch.expect(nn.group_conv1d_ncw(X, W, 1, (0, 1), 1, 2), grouped)
    batch.expect(nn.group_conv1d_nwc(Last, Filters, 1, (0, 1), 1, 2), grouped.swapaxes(1, 2))
    batch.expect(
        topi.x86.dense_dynamic(topi.squeeze(X, 0), topi.squeeze(X, 0), None, "float32"),
        x[0] @ x[0].T,
    )
    for groups, operator in (1, nn.conv1d_transpose_ncw), (2, nn.group_conv1d_transpose_ncw):
        expected = testing.conv1d_transpose_ncw_python(x, w, 2, (1, 0), (1,), groups)
        batch.expect(operator(X, W, 2, (1, 0), "float32", (1,), *[groups][: groups - 1]), expected)
    y, v, options = signed(1, 2, 2, 1, 2), signed(2, 1, 2, 2, 3), ((2, 1, 2), (0, 0, 1))
    Out = nn.conv3d_transpose_ncdhw(batch.input(y), batch.input(v), *options, "float32", (1, 0, 0))
    batch.expect(Out, testing.conv3d_transpose_ncdhw_python(y, v, *options, (1, 0, 0)))
    batch.check()


@on_each_target
def test_deformable_convolution(target):
    batch, options = Batch(target), ((1, 2), (0, 1), (2, 1), 2, 2)
    arrays = x, moves, w = normal(1, 2, 3, 3), normal(1, 8, 1, 3), normal(2, 1, 2, 1)
    inputs = [batch.input(x, (n, 2, 3, 3)), batch.input(moves, (n, 8, 1, 3)), batch.input(w)]

    def reference(*arrays):
        return testing.deformable_conv2d_nchw_python(*arrays, *options)

    Out = nn.deformable_conv2d_nchw(*inputs, *options, "float32")
    batch.expect(Out, reference(*arrays), 1e-5)
    batch.expect_gradients(Out, inputs, reference)
    last = [
        np.moveaxis(x, 1, 3).copy(),
        np.moveaxis(moves, 1, 3).copy(),
        w.transpose(2, 3, 1, 0).copy(),
    ]
    Out = nn.deformable_conv2d_nhwc(*map(batch.input, last), *options)
    batch.expect(Out, testing.deformable_conv2d_nhwc_python(*last, *options), 1e-5)
    batch.check()


@on_each_target
def test_pool_grad_gives_a_tie_to_the_first_maximum(target):
    batch, x = Batch(target), signed(1, 1, 4, 5) // 5
    x[..., 0, :2] = x[..., 1, :2] = -np.inf
    X, window = batch.input(x, (1, 1, n, 5)), ((3, 2), (2, 2), (1, 0, 1, 0))
    for kind, is_ceiled, counts_padding in (
        ("max", True, True),
        ("avg", True, True),
        ("avg", False, False),
    ):
        shape = nn.pool(X, *window, kind, is_ceiled).shape
        head = normal(*(te.tir.substitute(size, {n: 4}) for size in shape))
        Gradient = nn.pool_grad(batch.input(head), X, *window, kind, is_ceiled, counts_padding)
        batch.expect(
            Gradient,
            testing.pool_grad_nchw(x, head, *window, kind, is_ceiled, counts_padding),
            1e-6,
        )
    batch.check()


@on_each_target
def test_norms_and_adaptive_pools_agree_with_their_references(target):
    batch, x, gamma = Batch(target), normal(1, 5, 3), normal(3)
    X = batch.input(x, (1, n, 3))
    for size, axis in (3, 1), (2, -1):
        Out = nn.lrn(X, size, axis, 0.5, 0.75, 2)
        batch.expect(Out, testing.lrn_python(x, size, axis, 2, 0.5, 0.75), 1e-5)
    batch.expect_gradients(Out, [X], lambda x: testing.lrn_python(x, 2, -1, 2, 0.5, 0.75))
    batch.expect(
        nn.layer_norm(X, batch.input(gamma), None, [2]),
        testing.layer_norm_python(x, gamma, None, [2]),
        1e-5,
    )
    for kind in "max", "avg":
        batch.expect(
            nn.adaptive_pool1d(X, 3, kind, "NWC"), testing.adaptive_pool(x, (3,), kind, "NWC"), 1e-6
        )
    batch.check()


@on_each_target
@pytest.mark.parametrize("block", [None, (2, 3)])
def test_sparse_dense(target, block):
    batch, x = Batch(target), signed(3, 6)
    matrix = signed(6, 6) * np.kron([[1, 1], [0, 0], [0, 1]], np.ones((2, 3), "int8")).astype(
        "float32"
    )
    sparse = (
        scipy.sparse.bsr_array(matrix, blocksize=block) if block else scipy.sparse.csr_array(matrix)
    )
    X, Data = batch.input(x, (n, 6)), batch.input(sparse.data, (m, *(block or ())))
    structure = batch.input(sparse.indices, (m,)), batch.input(sparse.indptr)
    Out = nn.sparse_dense(X, Data, *structure)
    batch.expect(Out, x @ matrix.T)
    batch.expect(nn.sparse_dense(X, Data, *structure, sparse_lhs=True), matrix @ x.T)

    def product(x, data):
        return x @ type(sparse)((data, sparse.indices, sparse.indptr), matrix.shape).toarray().T

    batch.expect_gradients(Out, [X, Data], product)
    batch.check()
    Indices, Pointers = structure
    for bad in {Indices: sparse.indices + 1}, {Pointers: sparse.indptr[::-1].copy()}:
        with pytest.raises(te.BoundsError):
            run(Out, target, batch.values | bad)


@on_each_target
def test_grid_sample(target):
    batch, x, grid = Batch(target), normal(1, 2, 3, 2), normal(1, 2, 1, 4)
    X, Grid = batch.input(x, (1, 2, n, m)), batch.input(grid)
    paddings = "zeros", "border", "reflection"
    cases = list(
        itertools.product(["nearest", "bicubic", "bilinear"], ["NCHW"], paddings, [True, False])
    )
    for options in cases[::5] if target == "interpret" else cases:
        Out = image.grid_sample(X, Grid, *options)
        batch.expect(Out, testing.grid_sample_python(x, grid, *options), 1e-5)
    batch.expect_gradients(Out, [X, Grid], lambda *xs: testing.grid_sample_python(*xs, *options))
    y, theta = normal(1, 2, 1, 3, 2), normal(1, 3, 4) / 2
    Volume = image.grid_sample(
        batch.input(y), image.affine_grid(batch.input(theta), (2, 1, 2)), layout="NDHWC"
    )
    batch.expect(
        Volume,
        testing.grid_sample_python(y, testing.affine_grid_python(theta, (2, 1, 2)), layout="NDHWC"),
        1e-5,
    )
    batch.check()


@on_each_target
def test_grid_sample_of_integers_and_at_nan(target):
    batch = Batch(target)

    def check(pixels, x, expected, *options):
        grid = batch.input(np.float32([x, 0]).reshape(1, 2, 1, 1))
        found = image.grid_sample(batch.input(pixels.reshape(1, 1, 1, -1)), grid, *options)
        batch.expect(found, np.full((1, 1, 1, 1), expected, pixels.dtype))

    check(np.uint8([0, 255, 255, 0]), 0, 255, "bicubic", "NCHW", "border")
    check(np.uint8([255, 0, 0, 255]), 0, 0, "bicubic", "NCHW", "border")
    check(np.int32([2**24 + 1, 3]), -1, 2**24 + 1)
    check(np.float32([1, 2]), np.nan, 0, "nearest")
    batch.check()


@on_each_target
def test_resize_under_its_classic_names(target):
    batch, x = Batch(target), normal(1, 3, 4, 1)
    X = batch.input(x)
    for options in (
        ("nearest_neighbor", "half_pixel"),
        ("nearest_neighbor", "align_corners"),
        ("linear", "asymmetric"),
        ("cubic", "half_pixel"),
    ):
        batch.expect(
            image.resize2d(X, [0.0] * 4, (5, 3), "NHWC", *options),
            testing.resize2d_python(x, (5 / 3, 3 / 4), "NHWC", *options),
            1e-5,
        )
    batch.check()


@on_each_target
def test_regions(target):
    batch, x = Batch(target), normal(2, 1, 4, 5)
    rois = np.float32([[1, 0.7, 1.1, 8.4, 5.3], [0, -5.2, 3.3, 2.1, 12.4], [0, 4.2, 4.2, 3.1, 4.3]])
    X, Rois = batch.input(x, (2, 1, n, 5)), batch.input(rois, (m, 5))
    for mode, samples, is_aligned in (b"max", 2, False), ("avg", -1, True), (0, -1, None):
        Out = vision.roi_align_nchw(X, Rois, (2, 1), 0.5, mode, samples, is_aligned)
        batch.expect(
            Out,
            testing.roi_align_nchw_python(x, rois, (2, 1), 0.5, samples, mode, bool(is_aligned)),
            1e-5,
        )
    batch.expect_gradients(
        Out, [X], lambda x: testing.roi_align_nchw_python(x, rois, (2, 1), 0.5, -1)
    )
    last = np.moveaxis(x, 1, 3).copy()
    batch.expect(
        vision.roi_align_nhwc(batch.input(last), Rois, 2, 0.5, "avg", 1),
        testing.roi_align_nhwc_python(last, rois, 2, 0.5, 1),
        1e-5,
    )
    Pooled = vision.roi_pool_nchw(X, Rois, 2, 0.5)
    batch.expect(Pooled, testing.roi_pool_nchw_python(x, rois, 2, 0.5))
    batch.expect_gradients(Pooled, [X], lambda x: testing.roi_pool_nchw_python(x, rois, 2, 0.5))
    batch.check()
    with pytest.raises(te.BoundsError):
        run(Out, target, batch.values | {Rois: rois * 2})


@on_each_target
@pytest.mark.parametrize("operator", [vision.roi_align_nchw, vision.roi_pool_nchw])
def test_the_image_of_a_region_must_exist(target, operator):
    X, Rois = te.placeholder((1, 1, 2, 2)), te.placeholder((1, 5))
    Out = operator(X, Rois, 1, 1.0)
    kernel = te.build(te.auto_schedule(Out, target), [X, Rois, Out], target)
    for region in [np.nan, 0, 0, 1, 1], [-0.5, 0, 0, 1, 1], [1, 9, 9, 9, 9]:
        with pytest.raises(te.BoundsError, match="there are 1 images"):
            kernel(normal(1, 1, 2, 2), np.float32([region]))


def detections(images, count):
    """Rows of class, score and two corners, in any order."""
    random = np.random.default_rng(count)
    rows = random.integers(0, 4, (images, count, 6)) + random.uniform(0, 0.5, (images, count, 6))
    rows[..., 0], rows[..., 1] = random.integers(-1, 2, (images, count)), rows[..., 1] // 0.5 / 8
    return rows.astype("float32")


@on_each_target
@pytest.mark.parametrize(
    "options",
    [
        {"iou_threshold": 0.1},
        {"iou_threshold": 0.1, "force_suppress": True, "top_k": 6, "return_indices": False},
        pytest.param(
            {"max_output_size": 3, "return_indices": False, "invalid_to_bottom": True},
            marks=pytest.mark.long,
        ),
        pytest.param({"iou_threshold": 0, "max_output_size": 1}, marks=pytest.mark.long),
    ],
)
def test_valid_counts_and_suppression(target, options):
    batch, data = Batch(target), detections(2, 16)
    Counts, Rows, Origins = filtered = vision.get_valid_counts(batch.input(data, (n, m, 6)), 0.125)
    counts, rows, origins = expected = testing.get_valid_counts_python(data, 0.125)
    Kept = vision.non_max_suppression(Rows, Counts, Origins, **options)
    kept = testing.non_max_suppression_python(rows, counts, origins, **options)
    if not options.get("return_indices", True):
        Kept, kept = [Kept], [kept]
    for pair in zip([*filtered, *Kept], [*expected, *kept], strict=True):
        batch.expect(*pair)
    batch.check()


@on_each_target
def test_suppression_in_each_class(target):
    batch = Batch(target)
    boxes = np.float32([[[0, 0, 2, 2], [2, 1, 0, 0], [0, 0, 2, 1.5], [5, 5, 6, 6]]] * 2)
    scores = np.float32([[[9, 8, 7, 1], [1, 2, 3, 4]], [[0, 0, 0, 0], [5, 1, 1, 1]]])
    inputs = batch.input(boxes, (n, m, 4)), batch.input(scores, (n, 2, m))
    limits = batch.input(np.int32(2)), 0.5, batch.input(np.float32([1]))
    Rows, Count = vision.all_class_non_max_suppression(*inputs, *limits)
    rows = [[0, 0, 0], [0, 0, 1], [0, 1, 3], [0, 1, 2], [1, 1, 0]]  # an overlap of 0.5 is allowed
    batch.expect(Rows, np.int64(rows + [[0, 0, 0]] * 11))
    batch.expect(Count, np.int64([5]))
    Rows, Scores, Counts = vision.all_class_non_max_suppression(*inputs, *limits, "tensorflow")
    batch.expect(
        Rows, np.int64([[x[1:] for x in rows[:4]] + [[0, 0]] * 4, [[1, 0]] + [[0, 0]] * 7])
    )
    batch.expect(Scores, np.float32([[9, 8, 4, 3, 0, 0, 0, 0], [5] + [0] * 7]))
    batch.expect(Counts, np.int64([4, 1]))
    batch.check()


def test_bad_arguments_are_named():
    X, Boxes, Ids = (
        te.placeholder((1, 6, 4, 5)),
        te.placeholder((1, 9, 5)),
        te.placeholder((3,), "int32"),
    )
    Blocks = te.placeholder((3, 1, 0))
    for define, message in [
        (lambda: nn.space_to_depth(X, 2), "size 5, which is no multiple of 2"),
        (lambda: nn.depth_to_space(X, 2, mode="RCD"), "mode must be one of"),
        (lambda: nn.batch_to_space_nd(X, [1], [4], [4]), "exceed the result"),
        (lambda: nn.lrn(X, 0), "size must be at least 1"),
        (lambda: nn.pool_grad(X, X, 2, 2, 0, "max"), "grads must have shape"),
        (lambda: nn.conv1d_transpose_ncw(X, X, 1, 0), "data must have rank 3"),
        (lambda: nn.deformable_conv2d_nchw(X, X, X, 1, 0, 1, 1, 1), "offset must have shape"),
        (lambda: nn.deformable_conv2d_nchw(X, X, X, 1, 0, 1, 4, 1), "must divide 6 channels"),
        (lambda: nn.sparse_dense(topi.sum(Boxes, 0), X, Ids, Ids), "rank 1 or 3"),
        (lambda: nn.sparse_dense(topi.sum(Boxes, 0), Blocks, Ids, Ids), "blocks of 0"),
        (lambda: image.grid_sample(X, X), "grid must have shape"),
        (lambda: image.grid_sample(X, X, "linear"), "method must be one of"),
        (lambda: vision.roi_align_nchw(X, Boxes, 2, 1.0), "rois must have rank 2"),
        (lambda: vision.roi_align_nchw(X, topi.sum(Boxes, 0), 2, 1.0, "sum"), "mode must be"),
        (lambda: vision.get_valid_counts(Boxes, score_index=5), "a row of data has 5"),
        (lambda: vision.all_class_non_max_suppression(Boxes, Boxes, 1, 0.5, 0), "boxes must have"),
    ]:
        with pytest.raises(te.DefinitionError, match=message):
            define()


@pytest.mark.long
def test_the_references_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    functional, x, w = (
        torch.nn.functional,
        normal(2, 4, 6, 8, dtype="float64"),
        normal(4, 2, 3, 2, dtype="float64"),
    )
    t, weights, grid = (
        torch.tensor(x, requires_grad=True),
        torch.tensor(w),
        2 * normal(2, 2, 3, 4, dtype="float64"),
    )
    theta, (last, indices) = (
        w.reshape(-1, 2, 3),
        (torch.tensor(grid).movedim(1, 3), np.int64([[[[3, 0]]]])),
    )
    pairs = [
        (
            testing.conv2d_transpose_nchw_python(x, w, (2, 3), 1, (1, 0), 2),
            functional.conv_transpose2d(t, weights, None, (2, 3), 1, (1, 0), 2),
        ),
        (
            testing.group_conv1d_ncw_python(x[..., 0], w[..., 0], 2, 1, 2, 2),
            functional.conv1d(t[..., 0], weights[..., 0], None, 2, 1, 2, 2),
        ),
        (
            testing.deformable_conv2d_nchw_python(
                x, np.tile([1.0, 0], 6)[:, None, None] * np.ones((2, 1, 4, 7)), w, 1, 0, 1, 1, 2
            )[:, :, :3],
            functional.conv2d(t[:, :, 1:], weights, groups=2),
        ),
        (
            testing.lrn_python(x, 3, 1, 2, 0.5, 0.75),
            functional.local_response_norm(t, 3, 0.5, 0.75, 2),
        ),
        (
            testing.adaptive_pool(x, (4, 3), "avg", "NCHW"),
            functional.adaptive_avg_pool2d(t, (4, 3)),
        ),
        (testing.depth_to_space_python(x, 2, "CRD"), functional.pixel_shuffle(t, 2)),
        (testing.gather_python(x, 1, indices), torch.gather(t, 1, torch.tensor(indices))),
        (
            testing.affine_grid_python(theta, (3, 5)),
            functional.affine_grid(torch.tensor(theta), (8, 1, 3, 5), True).movedim(3, 1),
        ),
    ]
    paddings = "zeros", "border", "reflection"
    for method, *options in itertools.product(
        ["nearest", "bilinear", "bicubic"], paddings, [True, False]
    ):
        pairs.append(
            (
                testing.grid_sample_python(x, grid, method, "NCHW", *options),
                functional.grid_sample(t, last, method, *options),
            )
        )
    for kind, pool in ("max", functional.max_pool2d), ("avg", functional.avg_pool2d):
        pooled = pool(t, 3, 2, 1, ceil_mode=True)
        head = normal(*pooled.shape, dtype="float64")
        pairs.append(
            (
                testing.pool_grad_nchw(x, head, (3, 3), (2, 2), 1, kind, True),
                *torch.autograd.grad(pooled, t, torch.tensor(head)),
            )
        )
    for number, (ours, theirs) in enumerate(pairs):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-9, err_msg=f"pair {number}")
