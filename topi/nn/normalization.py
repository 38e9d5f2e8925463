"""Batch, layer, RMS, group, instance and local response normalization.

A variance is the mean of the squared deviations from the mean. The one-pass formula, the mean of
the squares less the square of the mean, cancels for data far from zero.
"""

from collections.abc import Sequence
from typing import Any

import te
from topi import _checks as checks
from topi._indices import compute, spliced
from topi.nn._norm_gradient import Norm
from topi.nn._precision import scalar_as, widened
from topi.nn._rows import Rows
from topi.nn.padding import pad


def layer_norm(
    data: te.Tensor,
    gamma: te.Tensor | None,
    beta: te.Tensor | None,
    axis: int | Sequence[int],
    epsilon: Any = 1e-5,
) -> te.Tensor:
    """`(data - mean) / sqrt(variance + epsilon) * gamma + beta`, with statistics over `axis`.

    `gamma` and `beta` have the sizes of those axes, and either may be None.
    """
    checks.floats("nn.layer_norm", "data", data)
    axes = _some_axes("nn.layer_norm", "axis", axis, data)
    gamma, beta = _parameters("nn.layer_norm", data, axes, gamma=gamma, beta=beta)
    return _normalize("nn.layer_norm", data, Rows(data.shape, axes), epsilon, axes, gamma, beta)


def rms_norm(
    data: te.Tensor, weight: te.Tensor | None, axis: int | Sequence[int], epsilon: Any = 1e-5
) -> te.Tensor:
    """`data / sqrt(mean(data * data) + epsilon) * weight`, with the mean over `axis`.

    `weight` has the sizes of those axes, and may be None.
    """
    checks.floats("nn.rms_norm", "data", data)
    axes = _some_axes("nn.rms_norm", "axis", axis, data)
    (weight,) = _parameters("nn.rms_norm", data, axes, weight=weight)
    rows = Rows(data.shape, axes)
    return _normalize("nn.rms_norm", data, rows, epsilon, axes, weight, None, centers=False)


def group_norm(
    data: te.Tensor,
    gamma: te.Tensor | None,
    beta: te.Tensor | None,
    num_groups: int,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    epsilon: Any = 1e-5,
) -> te.Tensor:
    """`(data - mean) / sqrt(variance + epsilon) * gamma[c] + beta[c]` for the channel `c`.

    The statistics are over `axes` and each of `num_groups` equal runs of channels. `axes`
    defaults to all but axis 0 and the channels. `gamma` and `beta` may be None.
    """
    channel, others = _channel_and_axes("nn.group_norm", data, channel_axis, axes)
    gamma, beta = _parameters("nn.group_norm", data, [channel], gamma=gamma, beta=beta)
    groups, channels = (
        checks.integer("nn.group_norm", "num_groups", num_groups, 1),
        data.shape[channel],
    )
    count = checks.fixed(channels)
    if not count or count % groups:
        message = f"num_groups is {groups}, which must divide a fixed number of channels"
        raise checks.error("nn.group_norm", f"{message}, but there are {channels}")
    size = count // groups
    rows = Rows(data.shape, others, channel if size > 1 else None, size)
    return _normalize("nn.group_norm", data, rows, epsilon, [channel], gamma, beta)


def instance_norm(
    data: te.Tensor,
    gamma: te.Tensor | None,
    beta: te.Tensor | None,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    epsilon: Any = 1e-5,
) -> te.Tensor:
    """`(data - mean) / sqrt(variance + epsilon) * gamma[c] + beta[c]` for the channel `c`.

    The statistics are over `axes`, which defaults to all but axis 0 and the channels. `gamma`
    and `beta` may be None.
    """
    channel, others = _channel_and_axes("nn.instance_norm", data, channel_axis, axes)
    if not others:
        raise checks.error(
            "nn.instance_norm", f"data of shape {data.shape} has no axes to take statistics over"
        )
    gamma, beta = _parameters("nn.instance_norm", data, [channel], gamma=gamma, beta=beta)
    rows = Rows(data.shape, others)
    return _normalize("nn.instance_norm", data, rows, epsilon, [channel], gamma, beta)


def batch_norm(
    data: te.Tensor,
    gamma: te.Tensor | None,
    beta: te.Tensor | None,
    moving_mean: te.Tensor,
    moving_var: te.Tensor,
    axis: int | None = None,
    epsilon: Any = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: Any = None,
) -> list[te.Tensor]:
    """`(data - mean[c]) / sqrt(variance[c] + epsilon) * gamma[c] + beta[c]`, with `c` on `axis`.

    The results are that, the new moving mean and the new moving variance. The statistics are the
    moving ones, which stay as they are. In `training` they are those of `data` over all other
    axes, and each moving one becomes `(1 - momentum) * old + momentum * new`.

    None stands for `axis=1`, `epsilon=1e-5`, `center=True` (add `beta`), `scale=True` (multiply
    by `gamma`), `training=False` and `momentum=0.1`.
    """
    operator = "nn.batch_norm"
    checks.floats(operator, "data", data)
    channel = checks.axis(operator, "axis", 1 if axis is None else axis, data.ndim)
    gamma = gamma if scale is None or scale else None
    beta = beta if center is None or center else None
    gamma, beta = _parameters(operator, data, [channel], gamma=gamma, beta=beta)
    moving_mean, moving_var = (
        checks.shaped(operator, name, checks.floats(operator, name, moving), [data.shape[channel]])
        for name, moving in (("moving_mean", moving_mean), ("moving_var", moving_var))
    )
    working = checks.accumulator(data.dtype)
    epsilon = scalar_as(operator, "epsilon", 1e-5 if epsilon is None else epsilon, working)
    rate = scalar_as(operator, "momentum", 0.1 if momentum is None else momentum, working)
    rows = Rows(data.shape, [other for other in range(data.ndim) if other != channel])

    mean, variance = moving_mean, moving_var
    if training:
        mean = _mean(operator, data, rows)
        variance = rows.statistic(
            "T_batch_norm_variance", lambda *at: _mean_square(data, rows, mean, *at)
        )
    factor = te.compute(
        variance.shape,
        lambda c: te.rsqrt(variance(c).astype(working) + epsilon),
        "T_batch_norm_rstd",
        tag="elemwise",
    )

    def updated(old: te.Tensor, new: te.Tensor, name: str) -> Any:
        def element(c: Any) -> Any:
            return ((1 - rate) * old(c) + rate * new(c)).astype(old.dtype) if training else old(c)

        return te.compute(old.shape, element, name, tag="elemwise")

    return [
        _rescale(operator, data, rows, mean, factor, [channel], gamma, beta),
        updated(moving_mean, mean, "T_moving_mean"),
        updated(moving_var, variance, "T_moving_var"),
    ]


def lrn(
    data: te.Tensor, size: int, axis: int = 1, alpha: Any = 0.0001, beta: Any = 0.75, bias: Any = 2
) -> te.Tensor:
    """Local response normalization: `data / (bias + alpha / size * sum(data ** 2)) ** beta`.

    The sum is over `size` neighbours along `axis`, of which `(size - 1) // 2` come before.
    """
    operator = "nn.lrn"
    axis = checks.axis(operator, "axis", axis, checks.floats(operator, "data", data).ndim)
    size, dtype = checks.integer(operator, "size", size, least=1), checks.accumulator(data.dtype)
    given = {"alpha": alpha, "beta": beta, "bias": bias}
    alpha, beta, bias = (scalar_as(operator, *item, dtype) for item in given.items())
    before, after = (spliced([0] * data.ndim, axis, n) for n in ((size - 1) // 2, size // 2))
    padded, k = pad(data, before, after), te.reduce_axis((0, size), "k")

    def element(*at: Any) -> Any:
        near = widened(padded(*spliced(at, axis, at[axis] + k)))
        scale = te.power(bias + alpha / size * te.sum(near * near, k), -beta)
        return (widened(data(*at)) * scale).astype(data.dtype)

    with te.tag_scope("lrn"):
        return compute(data.shape, element, "T_lrn")


def _channel_and_axes(
    operator: str, data: te.Tensor, channel_axis: int, axes: Sequence[int] | None
) -> tuple[int, list[int]]:
    checks.floats(operator, "data", data)
    channel = checks.axis(operator, "channel_axis", channel_axis, data.ndim)
    if axes is None:
        return channel, [axis for axis in range(1, data.ndim) if axis != channel]
    others = _some_axes(operator, "axes", axes, data)
    if channel in others:
        raise checks.error(operator, f"axes is {axes!r}, which must not hold channel_axis")
    return channel, others


def _some_axes(operator: str, argument: str, value: object, data: te.Tensor) -> list[int]:
    axes = checks.axes(operator, argument, value, data.ndim)
    if not axes:
        raise checks.error(operator, f"{argument} must name at least one axis")
    return sorted(axes)


def _parameters(
    operator: str, data: te.Tensor, axes: Sequence[int], **parameters: te.Tensor | None
) -> list[te.Tensor | None]:
    shape = [data.shape[axis] for axis in axes]
    return [
        None if parameter is None else checks.shaped(operator, name, parameter, shape)
        for name, parameter in parameters.items()
    ]


def _stage_name(operator: str) -> str:
    return operator.replace("nn.", "T_")


def _mean(operator: str, data: te.Tensor, rows: Rows) -> te.Tensor:
    return rows.statistic(
        f"{_stage_name(operator)}_mean",
        lambda _, i, k: te.sum(widened(data(*i)), axis=k) / rows.length,
    )


def _deviation(data: te.Tensor, mean: te.Tensor | None, row: Any, indices: Any) -> Any:
    value = widened(data(*indices))
    return value if mean is None else value - mean(*row).astype(value.dtype)


def _mean_square(
    data: te.Tensor, rows: Rows, mean: te.Tensor | None, row: Any, indices: Any, axes: Any
) -> Any:
    deviation = _deviation(data, mean, row, indices)
    return te.sum(deviation * deviation, axis=axes) / rows.length


def _reciprocal_deviation(
    operator: str, data: te.Tensor, rows: Rows, mean: te.Tensor | None, epsilon: Any
) -> te.Tensor:
    epsilon = scalar_as(operator, "epsilon", epsilon, checks.accumulator(data.dtype))
    return rows.statistic(
        f"{_stage_name(operator)}_rstd",
        lambda *at: te.rsqrt(_mean_square(data, rows, mean, *at) + epsilon),
    )


def _normalize(
    operator: str,
    data: te.Tensor,
    rows: Rows,
    epsilon: Any,
    parameter_axes: Sequence[int],
    gamma: te.Tensor | None,
    beta: te.Tensor | None,
    centers: bool = True,
) -> te.Tensor:
    def statistics() -> tuple[te.Tensor | None, te.Tensor]:
        mean = _mean(operator, data, rows) if centers else None
        return mean, _reciprocal_deviation(operator, data, rows, mean, epsilon)

    result = _rescale(operator, data, rows, *statistics(), parameter_axes, gamma, beta)
    # An epsilon that is read from a tensor may vary with the data, which the rule does not know.
    if not compute((), lambda: epsilon, "epsilon").op.input_tensors:
        norm = Norm(_stage_name(operator), data, rows, statistics, parameter_axes, gamma, beta)
        norm.set_gradient(result)
    return result


def _rescale(
    operator: str,
    data: te.Tensor,
    rows: Rows,
    mean: te.Tensor | None,
    factor: te.Tensor,
    parameter_axes: Sequence[int],
    gamma: te.Tensor | None,
    beta: te.Tensor | None,
) -> te.Tensor:
    def element(*indices: Any) -> Any:
        row, own = rows.row_of(indices), [indices[axis] for axis in parameter_axes]
        value, scale = _deviation(data, mean, row, indices), factor(*row)
        if gamma is not None:
            value, scale = value * scale, gamma(*own).astype(value.dtype)
        if beta is None:
            return (value * scale).astype(data.dtype)
        return te.fma(value, scale, beta(*own).astype(value.dtype)).astype(data.dtype)

    result: te.Tensor = te.compute(data.shape, element, _stage_name(operator), tag="injective")
    return result
