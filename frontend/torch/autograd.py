"""Records a pass of an operator in PyTorch's autograd graph."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from te.errors import Error
from te.frontend.torch.computation import Computation, Places
from te.tensor import PlaceholderOp

_Function = TypeVar("_Function", bound=Callable[..., Any])


def untraced(function: _Function) -> _Function:
    """Keeps torch.compile out of a function that PyTorch calls, and so out of te's compiler."""
    try:
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except AttributeError:  # the public way costs microseconds a call, and seconds to import
        function = torch.compiler.disable(function)
    return function


class Pass(NamedTuple):
    computation: Computation
    values: tuple[Any, ...]  # of the interface's variables
    # Runs a backward pass of the same operator, on the operands that it reads.
    dispatch: Callable[[Computation, list[Any], tuple[Any, ...]], Sequence[Any]]


class Recorded(torch.autograd.Function):  # type: ignore[misc]
    """`apply(pass, run, *operands)`, where `run()` computes the outputs."""

    @staticmethod
    @untraced
    def forward(ctx: Any, own: Pass, run: Callable[[], Sequence[Any]], *operands: Any) -> Any:
        outputs = tuple(run())
        computation, known = own.computation, operands + outputs
        ctx.own = own
        ctx.wanted = tuple([n for n, needed in enumerate(ctx.needs_input_grad[2:]) if needed])
        ctx.kept = computation.derivative(computation.float_outputs, ctx.wanted).sources
        ctx.save_for_backward(*[known[n] for n in ctx.kept])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    @untraced
    def backward(ctx: Any, *heads: Any) -> Any:
        computation, values, dispatch = ctx.own
        results = [None] * (2 + len(computation.operands))
        present = tuple([n for n in computation.float_outputs if heads[n] is not None])
        wanted = _asked_for(ctx) if len(ctx.wanted) > 1 else ctx.wanted
        if not present or not wanted:
            return tuple(results)
        derivative = computation.derivative(present, wanted, ctx.kept)
        saved = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        operands = [_dense(heads[n]) for n in present] + [saved[n] for n in derivative.sources]

        def run() -> Any:
            return dispatch(derivative, [operands[n] for n in derivative.read], values)

        if torch.is_grad_enabled():
            linked = [
                tensor if isinstance(declared.op, PlaceholderOp) else tensor.detach()
                for declared, tensor in zip(derivative.operands, operands, strict=True)
            ]
            gradients = record(Pass(derivative, values, dispatch), run, linked)
        else:
            gradients = run()
        for n, gradient in zip(wanted, gradients, strict=True):
            results[2 + n] = gradient
        return tuple(results)


def record(own: Pass, run: Callable[[], Sequence[Any]], operands: Sequence[Any]) -> Any:
    if not any(x.requires_grad for x in operands):
        return run()
    if torch._C._are_functorch_transforms_active():
        raise Error(
            "The transforms of torch.func cannot differentiate te's operators. "
            "Use torch.autograd.grad or torch.autograd.functional."
        )
    return Recorded.apply(own, run, *operands)


def _dense(head: Any) -> Any:
    """The gradient from a consumer such as `embedding(..., sparse=True)` is sparse."""
    return head if head.layout is torch.strided else head.to_dense()


def _asked_for(ctx: Any) -> Places:
    """`torch.autograd.grad` may want fewer gradients than the operands that require one."""
    edges = getattr(ctx, "next_functions", None)
    if edges is None:  # compiled autograd has a stand-in for the node
        return tuple(ctx.wanted)
    return tuple([n for n in ctx.wanted if _will_run(edges[n][0])])


def _will_run(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # its answer for a leaf whose gradient is to be returned
        return True
