"""The fused operators of ONNX Runtime's optimizer, against ONNX Runtime."""

import numpy as np
import pytest

import te
from te.frontend.onnx.errors import Unsupported
from tests.onnx.small_models import (
    assert_agrees_with_onnxruntime,
    one_node,
    random,
    run,
    run_in_onnxruntime,
)

# Two batch entries of three tokens, with two heads of 16 elements.
X, KEY, VALUE = random(3, 2, 3, 32)
WEIGHTS, BIAS, (GAMMA, BETA, SHIFT) = random(32, 96) / 6, random(96), random(3, 32)
PAST, EMPTY = random(2, 2, 2, 4, 16), random(2, 2, 2, 0, 16)
COS, SIN = np.cos(random(12, 8)), np.sin(random(12, 8))
FLAGS = np.int32([[1, 1, 0, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1, 0]])
IDS, TABLES = np.int32([[4, 0, 2], [1, 1, 3]]), random(3, 5, 32)
IMAGE, FILTERS = random(1, 2, 5, 6), random(3, 2, 3, 3)
QUERIES = random(2, 3, 64)  # four heads


def node(name, *inputs, **attributes):
    return one_node(f"com.microsoft.{name}", 17, inputs, **attributes)


def case(name, *inputs, is_quick=False, dtype="float32", **attributes):
    inputs = [x.astype(dtype) if getattr(x, "dtype", "") == "float32" else x for x in inputs]
    marks = [] if is_quick else [pytest.mark.long]
    return pytest.param(name, inputs, attributes, id=f"{name}-{dtype}", marks=marks)


def attention(*inputs, **options):
    return case("Attention", X, WEIGHTS, BIAS, *inputs, num_heads=2, **options)


def multi_head(*inputs, **options):
    return case("MultiHeadAttention", X, *inputs, num_heads=2, **options)


def lengths(*ends):
    return np.int32(ends) - 1, np.array(max(ends), "int32")


def grouped(*inputs, **options):
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | options
    return case("GroupQueryAttention", *inputs, **options)


PROMPT, STEP = (QUERIES, KEY, VALUE), (QUERIES[:, :1], KEY[:, :1], VALUE[:, :1])
CHUNK = QUERIES[:1], KEY[:1], VALUE[:1], *PAST[:, :1], *lengths(7)
CASES = [
    attention(),
    attention(np.int32([2, 3]), scale=0.3, is_quick=True),
    attention(np.int32([2, 0]), mask_filter_value=-3.0),
    attention(np.int32([3, 2, 1, 0])),
    attention(FLAGS[:, :3].copy(), None, random(1, 2, 3, 3), dtype="float16"),
    attention((random(2, 3, 3) > 0).astype("int32"), mask_filter_value=-2.0, unidirectional=1),
    attention(FLAGS, PAST, unidirectional=1, outputs=2, is_quick=True),
    attention(FLAGS[:, :3].copy(), mask_filter_value=-3.4028234e38, unidirectional=1),
    attention(None, EMPTY, unidirectional=1, outputs=2),
    attention(qkv_hidden_sizes=[24, 24, 48]),
    multi_head(random(2, 7, 32), random(2, 7, 8), None, FLAGS),
    multi_head(KEY, VALUE, BIAS, np.int32([1, 3]), random(2, 1, 3, 3)),
    multi_head(KEY, VALUE, BIAS, FLAGS, None, *PAST, unidirectional=1, outputs=3, is_quick=True),
    multi_head(KEY, VALUE, None, None, None, *EMPTY, unidirectional=1, outputs=3),
    multi_head(KEY, VALUE, BIAS, FLAGS, None, *PAST, outputs=3, dtype="float16"),
    multi_head(*PAST, BIAS),
    grouped(*PROMPT, None, None, *lengths(3, 3), softcap=1.5, scale=0.4),
    grouped(*PROMPT, *EMPTY, *lengths(3, 3), COS, SIN, do_rotary=1),
    grouped(*PROMPT, *EMPTY, *lengths(3, 3), causal=0),
    grouped(*STEP, *PAST, *lengths(5, 3), COS, SIN, do_rotary=1, is_quick=True),
    grouped(*STEP, *PAST, *lengths(2, 3)),  # a cache with room to spare
    grouped(*STEP, *PAST, *lengths(5, 3), causal=0),
    grouped(*STEP, *PAST, *lengths(5, 5), COS, SIN, do_rotary=1, dtype="float16"),
    grouped(*CHUNK, COS, SIN, do_rotary=1, rotary_interleaved=1, local_window_size=2),
    grouped(*CHUNK, None, None, None, random(1, 4, 3, 7), softcap=2.0),
    grouped(random(2, 3, 96), None, None, *EMPTY, *lengths(3, 3), num_heads=2),
    case("RotaryEmbedding", X, IDS.astype("int64"), COS, SIN),
    case("RotaryEmbedding", PAST[0], np.int64([5]), COS, SIN, interleaved=1, dtype="float16"),
    case(
        "RotaryEmbedding",
        *(X, np.int64([2]), COS[:, :3].copy(), SIN[:, :3].copy()),
        num_heads=2,
        rotary_embedding_dim=6,
        is_quick=True,
    ),
    case("SkipLayerNormalization", X, KEY, GAMMA, BETA, SHIFT, is_quick=True),
    case("SkipLayerNormalization", X, KEY[0], GAMMA, epsilon=0.1, dtype="float16"),
    case("SkipSimplifiedLayerNormalization", X, KEY[:1], GAMMA, SHIFT, epsilon=0.1),
    case(
        "EmbedLayerNormalization",
        *(IDS, IDS % 2, *TABLES, GAMMA, BETA, np.int32([[1, 1, 0], [1, 0, 0]])),
        outputs=3,
        is_quick=True,
    ),
    case(
        "EmbedLayerNormalization",
        *(IDS, None, *TABLES[:2], None, GAMMA, BETA, None, IDS[:1]),
        outputs=2,
    ),
    case("EmbedLayerNormalization", IDS, IDS, *TABLES, GAMMA, BETA, outputs=2, dtype="float16"),
    case("Gelu", X),
    case("BiasGelu", X, BETA, is_quick=True),
    case("FastGelu", X, BETA),
    case("FastGelu", X, dtype="float16"),
    case("QuickGelu", X),
    case("FusedMatMul", X, KEY, transB=1, alpha=0.5),
    case(
        "FusedMatMul",
        random(4, 2, 3),
        random(5, 2, 4),
        transA=1,
        transB=1,
        transBatchA=1,
        transBatchB=1,
        is_quick=True,
    ),
    case("FusedMatMul", GAMMA, WEIGHTS, transA=1),
    case("FusedGemm", X[0], KEY[0], BETA[:3], transB=1, beta=2.0, activation="Tanh"),
    case(
        "FusedGemm",
        X[0],
        WEIGHTS,
        activation="HardSigmoid",
        activation_alpha=0.3,
        activation_beta=0.4,
        is_quick=True,
    ),
    case("FusedGemm", X[0], WEIGHTS, activation="Selu", activation_alpha=0.3, activation_gamma=2.0),
    case(
        "FusedConv",
        IMAGE,
        FILTERS,
        BETA[:3],
        random(1, 3, 3, 4),
        activation="Clip",
        activation_params=[-1.0, 2.0],
        is_quick=True,
    ),
    case(
        "FusedConv",
        IMAGE,
        FILTERS,
        pads=[1] * 4,
        strides=[2, 1],
        activation="HardSigmoid",
        activation_params=[0.1, 0.6],
    ),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), CASES)
def test_it_agrees_with_onnxruntime(name, inputs, attributes):
    assert_agrees_with_onnxruntime(*node(name, *inputs, **attributes))


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [("LayerNormalization", [X, GAMMA, BETA], 3), ("SimplifiedLayerNormalization", [X, GAMMA], 2)],
)
def test_the_norms_that_the_optimizer_writes_into_the_default_domain(name, inputs, outputs):
    assert_agrees_with_onnxruntime(*one_node(name, 12, inputs, outputs))


@pytest.mark.long
@pytest.mark.parametrize("name", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_skip_norm_also_gives_its_sum(name):
    model, feeds = node(name, X, KEY, GAMMA, BETA, outputs=4)
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    assert_agrees_with_onnxruntime(model, feeds)


@pytest.mark.long
def test_packed_operands_are_the_same_as_separate_ones():
    """ONNX Runtime takes them only on a GPU."""
    (expected,) = run_in_onnxruntime(*node("MultiHeadAttention", X, KEY, VALUE, num_heads=2))
    packed = np.stack([x.reshape(2, 3, 2, 16) for x in (X, KEY, VALUE)], axis=3)
    for inputs in [packed], [X, packed[:, :, :, 1:].copy()]:
        (found,) = run(*node("MultiHeadAttention", *inputs, num_heads=2))
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.long
def test_a_prompt_may_be_padded_at_its_end():
    inputs = *PROMPT, *EMPTY, *lengths(2, 3), COS, SIN
    model = node(
        "GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3
    )
    found, expected = run(*model)[0], run_in_onnxruntime(*model)[0]
    is_token = np.arange(3) < [[2], [3]]
    np.testing.assert_allclose(found[is_token], expected[is_token], rtol=1e-4, atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(("last", "total"), [(5, 5), (-1, 5), (6, 7)])
def test_a_length_that_the_cache_cannot_have_is_an_error(last, total):
    inputs = *STEP, *PAST, np.int32([4, last]), np.array(total, "int32")
    with pytest.raises(te.BoundsError):
        run(*node("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2))


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "problem"),
    [
        ("Attention", [X, WEIGHTS], {"do_rotary": 1}, "do_rotary=1"),
        ("Attention", [X, WEIGHTS, None, np.ones((2, 1, 3, 3), "int32")], {}, "a mask of"),
        ("Attention", [X, WEIGHTS], {"window": 2}, "attribute window"),
        ("MultiHeadAttention", [X, X, X, *[None] * 3, *PAST, np.int32([1])], {}, "input 8"),
        ("MultiHeadAttention", [X, X, X], {"outputs": 4}, "output 3"),
        (
            "GroupQueryAttention",
            [X, X, X, *EMPTY, *lengths(3, 3), *[None] * 4, BETA[:2]],
            {"kv_num_heads": 2},
            "input 11",
        ),
        ("PackedAttention", [X], {}, "PackedAttention of the domain com.microsoft"),
    ],
)
def test_what_is_not_handled_is_refused(name, inputs, attributes, problem):
    with pytest.raises(Unsupported, match=problem):
        run(*node(name, *inputs, num_heads=2, **attributes))
