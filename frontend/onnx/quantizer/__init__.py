"""`quantize`: from a float model to one in ONNX's QDQ form, which compiles to integer kernels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import onnx

import te
from te.frontend.onnx import feeds
from te.frontend.onnx.importer import declared_inputs
from te.frontend.onnx.loading import load
from te.frontend.onnx.quantizer import layers
from te.frontend.onnx.quantizer.calibration import Errors, Runner, calibrate
from te.frontend.onnx.quantizer.writing import Writer, with_outputs

_CALIBRATIONS = "range", "mse"


class LayerError(NamedTuple):
    name: str  # of the node
    operator: str
    error: float  # of its result if it alone is quantized, over that result, as root mean squares
    is_quantized: bool


@dataclass(frozen=True, repr=False)
class Quantization:
    """What `quantize` returns. It prints as a table."""

    proto: onnx.ModelProto
    layers: Sequence[LayerError]
    errors: Mapping[str, float]  # of the whole model's float outputs, by name

    def __repr__(self) -> str:
        width = max(len(x.name) for x in self.layers)
        lines = [f"{'error':>8}  {'operator':8}  node"]
        for name, operator, error, is_quantized in self.layers:
            note = "" if is_quantized else "kept in float32"
            lines.append(f"{error:8.2%}  {operator:8}  {name:{width}}  {note}".rstrip())
        count = sum(x.is_quantized for x in self.layers)
        lines.append(f"{count} of {len(self.layers)} layers are quantized.")
        lines += (f"The output {name} has an error of {x:.2%}." for name, x in self.errors.items())
        return "\n".join(lines)


def quantize(
    model: Any,
    samples: Iterable[Any],
    *,
    calibration: str = "range",
    weight_bits: int = 8,
    tolerance: float | None = None,
    exclude: Collection[str] = (),
    **options: Any,
) -> Quantization:
    """Rounds the weights and the inputs of a model's products and convolutions to 8 bits.

    Each of `samples` is what `Model.run` takes. The nodes that `exclude` names, and those whose
    error is above `tolerance`, stay as they are. `options` are those of `compile`, for the runs.
    """
    if calibration not in _CALIBRATIONS:
        raise te.ArgumentError(f'calibration must be "mse" or "range", got {calibration!r}.')
    if type(weight_bits) is not int or not 2 <= weight_bits <= 8:
        raise te.ArgumentError(f"weight_bits must be from 2 to 8, got {weight_bits!r}.")
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise te.ArgumentError(f"tolerance must be a share such as 0.02, got {tolerance!r}.")
    if "shapes" in options:
        raise te.ArgumentError("quantize takes the shapes from the samples. Pass them to compile.")
    proto = layers.upgraded(load(model))
    inputs = _checked_samples(proto, samples)
    found = layers.find(proto, options)
    excluded = [exclude] if isinstance(exclude, str) else list(exclude)
    if unknown := [name for name in excluded if name not in {x.name for x in found}]:
        raise te.ArgumentError(
            f"exclude has {unknown[0]!r}, which is no layer. They are {[x.name for x in found]}."
        )
    return _quantized(
        proto, found, inputs, calibration == "mse", weight_bits, tolerance, excluded, options
    )


def _checked_samples(proto: onnx.ModelProto, samples: Any) -> list[dict[str, Any]]:
    if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
        raise te.ArgumentError(
            f"samples must be a list of inputs, each as for run. It is a {type(samples).__name__}."
        )
    declared, found = declared_inputs(proto), list[dict[str, Any]]()
    names = [each.name for each in declared if not each.has_default]
    for number, sample in enumerate(samples):
        try:
            feeds.checked_arrays(declared, sample)
        except te.ArgumentError as error:
            raise te.ArgumentError(f"Sample {number} does not fit. {error}") from None
        listed = sample if isinstance(sample, list | tuple) else [sample]
        given = sample if isinstance(sample, Mapping) else dict(zip(names, listed, strict=False))
        # A loader may fill one buffer again and again.
        found.append(
            {x: feeds.on_host(y).copy() if hasattr(y, "dtype") else y for x, y in given.items()}
        )
    if not found:
        raise te.ArgumentError("Quantizing needs at least one sample of the inputs.")
    return found


def _quantized(
    proto: onnx.ModelProto,
    found: Sequence[layers.Layer],
    samples: Sequence[dict[str, Any]],
    clips: bool,
    bits: int,
    tolerance: float | None,
    excluded: Collection[str],
    options: Mapping[str, Any],
) -> Quantization:
    outputs = [x.name for x in proto.graph.output]
    operands = [name for x in found for name in x.operands]
    taps = with_outputs(proto, [*outputs, *operands, *(x.result for x in found)])
    floats = Runner(taps, options, samples)
    ranges, types = calibrate(floats, operands, clips)

    # Each layer by itself, on the inputs that it has in the float model.
    alone, own = Runner(Writer(proto, ranges, bits).apart(found, types), options), Errors()
    for values in floats:
        results = alone.run({name: values[name] for name in types}).values()
        own.add({x.result: y for x, y in zip(found, results, strict=True)}, values)
    limit = float("inf") if tolerance is None else tolerance
    chosen = [x for x in found if x.name not in excluded and own[x.result] <= limit]

    written = Writer(proto, ranges, bits).whole(chosen)
    whole, total = Runner(written, options, samples), Errors()
    for quantized, values in zip(whole, floats, strict=True):
        total.add(quantized, values)
    report = [LayerError(x.name, x.node.op_type, own[x.result], x in chosen) for x in found]
    return Quantization(written, report, {name: total[name] for name in total.names})
