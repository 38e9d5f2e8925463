"""The schemas of operators that ONNX Runtime defines, and the `onnx` package does not.

They are not registered with `onnx`, whose registry is shared by the whole process.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx import defs, helper

_Type = defs.OpSchema.AttrType
_INT, _INTS, _FLOAT, _FLOATS, _STRING = (
    _Type.INT, _Type.INTS, _Type.FLOAT, _Type.FLOATS, _Type.STRING,
)  # fmt: skip
_REAL = [f"tensor({x})" for x in ("float16", "bfloat16", "float", "double")]
_WHOLE = ["tensor(int32)", "tensor(int64)"]
_TYPES = {"T": _REAL, "V": _REAL, "I": _WHOLE, "J": _WHOLE, "A": [*_REAL, *_WHOLE, "tensor(bool)"]}
_TYPES |= {x: [f"tensor({u}int{n})" for u in ("", "u") for n in (4, 8, 16, 32)] for x in "QRS"}


class _Signature(NamedTuple):
    # Each is a name, then `:` and a key of `_TYPES` unless that is T, `?` if optional, `*` if many.
    inputs: str
    outputs: int
    attributes: Mapping[str, Any] = {}  # the default of each, or its type where it has none
    required: tuple[str, ...] = ()  # more attributes, which are integers


_NORM = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
_MASKED = {"scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
_WINDOW = {"auto_pad": "NOTSET", "kernel_shape": _INTS, "pads": _INTS, "strides": _INTS}
_UNARY = "X:Q X_scale X_zero_point:Q? Y_scale Y_zero_point:Q?"
_BINARY = "A:Q A_scale A_zero_point:Q? B:Q B_scale B_zero_point:Q? C_scale C_zero_point:Q?"
_SIGNATURES = {
    # Its optimizer writes these two into the default domain.
    "LayerNormalization": _Signature("X Scale:V B:V?", 3, _NORM),
    "SimplifiedLayerNormalization": _Signature("X scale:V", 2, _NORM),
    # ONNX had these as experiments until opset 10, and converters of that time wrote them.
    "Affine": _Signature("X", 1, {"alpha": 1.0, "beta": 0.0}),
    "ConstantFill": _Signature(
        "input:A?",
        1,
        {"dtype": 1, "value": 0.0, "shape": _INTS, "extra_shape": _INTS, "input_as_shape": 0},
    ),
    "DynamicSlice": _Signature("data:A starts:I ends:I axes:I?", 1),
    "ImageScaler": _Signature("input", 1, {"bias": _FLOATS, "scale": 1.0}),
    "ParametricSoftplus": _Signature("X", 1, {"alpha": _FLOAT, "beta": _FLOAT}),
    "ScaledTanh": _Signature("input", 1, {"alpha": _FLOAT, "beta": _FLOAT}),
    "ThresholdedRelu": _Signature("X", 1, {"alpha": 1.0}),
    "com.microsoft.Attention": _Signature(
        "input weights bias? mask_index:I? past? attention_bias? past_sequence_length:I?",
        2,
        _MASKED
        | {"qkv_hidden_sizes": _INTS, "past_present_share_buffer": 0}
        | {"do_rotary": 0, "rotary_embedding_dim": 0},
        ("num_heads",),
    ),
    "com.microsoft.MultiHeadAttention": _Signature(
        "query key? value? bias? key_padding_mask:I? attention_bias? past_key? past_value? "
        "past_sequence_length:I? cache_indirection:I?",
        4,
        _MASKED,
        ("num_heads",),
    ),
    "com.microsoft.GroupQueryAttention": _Signature(
        "query key? value? past_key? past_value? seqlens_k:I total_sequence_length:I cos_cache? "
        "sin_cache? position_ids:J? attention_bias? head_sink? k_scale:V? v_scale:V? "
        "q_norm_weight? k_norm_weight? query_seqlens:I?",
        4,
        {"scale": 0.0, "softcap": 0.0, "causal": 1, "local_window_size": -1}
        | {"do_rotary": 0, "rotary_interleaved": 0, "smooth_softmax": -1, "qk_output": 0}
        | {"sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE"},
        ("num_heads", "kv_num_heads"),
    ),
    "com.microsoft.RotaryEmbedding": _Signature(
        "input position_ids:I cos_cache sin_cache",
        1,
        {"num_heads": 0, "rotary_embedding_dim": 0, "interleaved": 0}
        | {"is_packed_batching": 0, "scale": 1.0},
    ),
    "com.microsoft.SkipLayerNormalization": _Signature(
        "input skip gamma beta? bias?", 4, {"epsilon": 1e-12}
    ),
    "com.microsoft.SkipSimplifiedLayerNormalization": _Signature(
        "input skip gamma bias?", 4, {"epsilon": 1e-12}
    ),
    "com.microsoft.EmbedLayerNormalization": _Signature(
        "input_ids:I segment_ids:I? word_embedding position_embedding segment_embedding? gamma "
        "beta mask:I? position_ids:I?",
        3,
        {"epsilon": 1e-12, "mask_index_type": _INT},
    ),
    "com.microsoft.Gelu": _Signature("X", 1),
    "com.microsoft.BiasGelu": _Signature("A B", 1),
    "com.microsoft.FastGelu": _Signature("X bias?", 1),
    "com.microsoft.QuickGelu": _Signature("X", 1, {"alpha": 1.702}),
    "com.microsoft.FusedMatMul": _Signature(
        "A B", 1, {"alpha": 1.0, "transA": 0, "transB": 0, "transBatchA": 0, "transBatchB": 0}
    ),
    "com.microsoft.FusedGemm": _Signature(
        "A B C?",
        1,
        {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0, "activation": _STRING}
        | {"activation_alpha": _FLOAT, "activation_beta": _FLOAT, "activation_gamma": _FLOAT},
    ),
    "com.microsoft.FusedConv": _Signature(
        "X W B? Z?",
        1,
        _WINDOW
        | {"dilations": _INTS, "group": 1, "activation": _STRING, "activation_params": _FLOATS},
    ),
    "com.microsoft.QuantizeLinear": _Signature("x y_scale y_zero_point:Q?", 1, {"axis": 1}),
    "com.microsoft.DequantizeLinear": _Signature("x:Q x_scale x_zero_point:Q?", 1, {"axis": 1}),
    "com.microsoft.QLinearAdd": _Signature(_BINARY, 1),
    "com.microsoft.QLinearMul": _Signature(_BINARY, 1),
    "com.microsoft.QLinearSigmoid": _Signature(_UNARY, 1),
    "com.microsoft.QLinearLeakyRelu": _Signature(_UNARY, 1, {"alpha": 0.01}),
    "com.microsoft.QLinearSoftmax": _Signature(_UNARY, 1, {"axis": -1}, ("opset",)),
    "com.microsoft.QLinearReduceMean": _Signature(_UNARY, 1, {"axes": _INTS}, ("keepdims",)),
    "com.microsoft.QLinearGlobalAveragePool": _Signature(_UNARY, 1, {"channels_last": 0}),
    "com.microsoft.QLinearAveragePool": _Signature(
        _UNARY, 1, _WINDOW | {"ceil_mode": 0, "count_include_pad": 0, "channels_last": 0}
    ),
    "com.microsoft.NhwcMaxPool": _Signature(
        "x:Q", 1, _WINDOW | {"dilations": _INTS, "ceil_mode": 0}
    ),
    "com.microsoft.QLinearConcat": _Signature("Y_scale Y_zero_point:Q inputs:A*", 1, {}, ("axis",)),
    "com.microsoft.QLinearWhere": _Signature(
        "condition:A X:Q x_scale x_zero_point:Q Y:Q y_scale y_zero_point:Q z_scale z_zero_point:Q",
        1,
    ),
    "com.microsoft.QLinearConv": _Signature(
        "x:Q x_scale x_zero_point:Q w:R w_scale w_zero_point:R y_scale y_zero_point:S B:I?",
        1,
        _WINDOW | {"dilations": _INTS, "group": 1, "channels_last": 0},
    ),
    "com.microsoft.QGemm": _Signature(
        "A:Q a_scale a_zero_point:Q? B:R b_scale b_zero_point:R? C:I? y_scale? y_zero_point:S?",
        1,
        {"alpha": 1.0, "transA": 0, "transB": 0},
    ),
    "com.microsoft.MatMulIntegerToFloat": _Signature(
        "A:Q B:R a_scale b_scale a_zero_point:Q? b_zero_point:R? bias?", 1
    ),
    "com.microsoft.DynamicQuantizeMatMul": _Signature("A B:Q b_scale b_zero_point:Q? bias?", 1),
    "com.microsoft.QAttention": _Signature(
        "input:Q weight:R bias input_scale weight_scale mask_index:I? input_zero_point:Q? "
        "weight_zero_point:R? past?",
        2,
        _MASKED | {"past_present_share_buffer": 0, "do_rotary": 0},
        ("num_heads",),
    ),
    "com.microsoft.QEmbedLayerNormalization": _Signature(
        "input_ids:I segment_ids:I? word:Q position:Q segment:Q? gamma:Q beta:Q mask:I? "
        "word_scale position_scale segment_scale? gamma_scale beta_scale word_zero_point:Q "
        "position_zero_point:Q segment_zero_point:Q? gamma_zero_point:Q beta_zero_point:Q",
        2,
        {"epsilon": 1e-12},
    ),
    "com.microsoft.MatMulNBits": _Signature(
        "A B:Q scales zero_points:A? g_idx:I? bias?",
        1,
        {"bits": 4, "accuracy_level": 0, "weight_prepacked": 0},
        ("K", "N", "block_size"),
    ),
    "com.microsoft.GatherBlockQuantized": _Signature(
        "data:Q indices:I scales zero_points:Q?",
        1,
        {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    ),
}


def _parameter(text: str) -> Any:
    name, _, variable = text.rstrip("?*").partition(":")
    options = defs.OpSchema.FormalParameterOption
    option = {"?": options.Optional, "*": options.Variadic}.get(text[-1], options.Single)
    return defs.OpSchema.FormalParameter(
        name, variable or "T", param_option=option, is_homogeneous=text[-1] != "*"
    )


def _attribute(name: str, default: Any) -> Any:
    if isinstance(default, _Type):
        return defs.OpSchema.Attribute(name, default, required=False)
    return defs.OpSchema.Attribute(name, helper.make_attribute(name, default))


def runtime_schema(qualified_name: str) -> defs.OpSchema | None:
    signature = _SIGNATURES.get(qualified_name)
    if signature is None:
        return None
    domain, _, name = qualified_name.rpartition(".")
    attributes = [_attribute(*item) for item in signature.attributes.items()]
    attributes += [defs.OpSchema.Attribute(x, _INT, required=True) for x in signature.required]
    return defs.OpSchema(
        name,
        domain,
        1,
        inputs=list(map(_parameter, signature.inputs.split())),
        outputs=[_parameter(f"output{n}" + "?" * (n > 0)) for n in range(signature.outputs)],
        type_constraints=[(variable, types, "") for variable, types in _TYPES.items()],
        attributes=attributes,
    )
