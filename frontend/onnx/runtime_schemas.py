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


class _Signature(NamedTuple):
    inputs: str  # each is a name, then `:` and a key of `_TYPES` unless that is T, `?` if optional
    outputs: int
    attributes: Mapping[str, Any] = {}  # the default of each, or its type where it has none
    required: tuple[str, ...] = ()  # more attributes, which are integers


_NORM = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
_MASKED = {"scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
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
        {"auto_pad": "NOTSET", "group": 1, "activation": _STRING, "activation_params": _FLOATS}
        | {"kernel_shape": _INTS, "pads": _INTS, "strides": _INTS, "dilations": _INTS},
    ),
}


def _parameter(text: str) -> Any:
    name, _, variable = text.removesuffix("?").partition(":")
    options = defs.OpSchema.FormalParameterOption
    option = options.Optional if text.endswith("?") else options.Single
    return defs.OpSchema.FormalParameter(name, variable or "T", param_option=option)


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
