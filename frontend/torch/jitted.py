"""A function under `te.jit` in the graphs of `torch.compile` and `torch.export`.

For `torch.compile` it is one node, which calls the function itself. So that sees a changed global
as it does elsewhere. Other tracers get the operator of one variant, which can be saved.
"""

# mypy: disable-error-code="untyped-decorator"
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import te
from te.frontend.jit import places, structures
from te.frontend.jit.structures import Structure
from te.frontend.torch import sizes, torch_calls
from te.frontend.torch.autograd import untraced

_TENSOR, _NUMBER = "tensor", "number"
_OPERANDS = "int site, Tensor[] tensors, Scalar[] numbers"
_SYMBOLS = torch.SymInt, torch.SymFloat


def _variant(function: Any, structure: Structure, leaves: Sequence[Any]) -> tuple[Any, Any]:
    """The variant for tensors that have no values, and what its variables stand for."""
    described, symbols, given = list(leaves), set(), {}

    def hinted(slot: tuple[int, ...], number: Any) -> Any:
        given[slot] = number
        if not isinstance(number, _SYMBOLS):
            return number
        symbols.add(slot)
        return 2 if number.node.hint is None else number.node.hint  # only the data will tell

    for n, leaf in enumerate(leaves):
        if places.is_array(leaf):
            found = places.describe(leaf, None)
            shape = tuple(hinted((n, axis), size) for axis, size in enumerate(found.shape))
            described[n] = found._replace(shape=shape)
        elif type(leaf) in (int, float, *_SYMBOLS):
            described[n] = hinted((n,), leaf)
    variant = function.resolve(structure, leaves, described, symbols).variant
    if variant.numbers:  # a graph takes the numbers among the results for constants
        variant = function.resolve(structure, leaves, described, set()).variant
    # PyTorch guards on each comparison of its symbols.
    values = variant.bind(given, lambda condition, known: sizes.evaluate([condition], known)[0])
    assert values is not None
    return variant, values


def call_on_stand_ins(function: Any, structure: Structure, leaves: Sequence[Any]) -> Any:
    variant, _ = _variant(function, structure, leaves)
    inputs = [*(leaves[n] for n in variant.picked), *variant.learned]
    device = next(x.device for x in leaves if isinstance(x, torch.Tensor))
    return variant.result(torch_calls.through_operator(variant.program.operator, inputs, device))


@dataclass(eq=False)
class _Site:
    """A call in a graph. `kinds` has a marker for each tensor and number, and the other leaves."""

    function: Any
    structure: Structure
    kinds: tuple[Any, ...]
    result: Any = None  # the structure and the other leaves of what it returns

    def leaves(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        sources = {_TENSOR: iter(tensors), _NUMBER: iter(numbers)}
        return [x[0] if isinstance(x, tuple) else next(sources[x]) for x in self.kinds]

    def outputs(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        args, keywords = structures.rebuild(self.structure, iter(self.leaves(tensors, numbers)))
        results: list[Any] = []
        structures.flatten(self.function(*args, **keywords), results)
        return [x for x in results if isinstance(x, torch.Tensor | te.Tensor)]

    @functools.cached_property
    def gradients(self) -> Any:
        def backward(tensors: Any, numbers: Any, heads: Any, wanted: Any) -> Any:
            pairs = zip(self.outputs(tensors, numbers), heads, strict=True)
            outputs, given = zip(*[pair for pair in pairs if "float" in pair[0].dtype], strict=True)
            root = te.compute((), lambda: 0.0, "root")
            te.set_gradient(root, outputs, lambda _: given)
            return te.gradient(root, [x for x, y in zip(tensors, wanted, strict=True) if y], root)

        # The last argument is there so that a change to what the function reads is noticed.
        traced = te.jit(lambda *args: backward(*args[:-1]))
        return lambda *args: traced(*args, self.function)


_sites: dict[int, _Site] = {}


@torch.library.custom_op("te::jit", mutates_args=(), schema=f"({_OPERANDS}) -> Tensor[]")
@untraced
def _forward(site: int, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    with torch.no_grad():
        return _sites[site].outputs(tensors, numbers)


@torch.library.custom_op(
    "te::jit_backward",
    mutates_args=(),
    schema=f"({_OPERANDS}, Tensor[] heads, bool[] wanted) -> Tensor[]",
)
@untraced
def _backward(site: int, tensors: Any, numbers: Any, heads: Any, wanted: Any) -> Any:
    with torch.no_grad():
        return _sites[site].gradients(tensors, numbers, heads, wanted)


@_forward.register_fake
def _pretend(site: int, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    own = _sites[site]
    variant, values = _variant(own.function, own.structure, own.leaves(tensors, numbers))
    own.result = (
        variant.structure,
        tuple(_TENSOR if x is te.Tensor else (x,) for x in variant.results),
    )
    device = places.leading(places.Place("torch", x.device) for x in tensors).device
    return [
        torch.empty(sizes.evaluate(x.shape, values), dtype=getattr(torch, x.dtype), device=device)
        for x in variant.program.outputs
    ]


@_backward.register_fake
def _pretend_back(site: int, tensors: Any, numbers: Any, heads: Any, wanted: Any) -> list[Any]:
    return [x.new_empty(x.shape) for x, y in zip(tensors, wanted, strict=True) if y]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.site, tensors, ctx.numbers = inputs
    ctx.wanted = [x.requires_grad for x in tensors]
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, heads: Sequence[Any]) -> Any:
    found = iter(_backward(ctx.site, list(ctx.saved_tensors), ctx.numbers, heads, ctx.wanted))
    return None, [next(found) if x else None for x in ctx.wanted], None if ctx.numbers else []


_forward.register_autograd(_differentiate, setup_context=_save)


@torch.compiler.assume_constant_result
def _site_of(token: int, structure: Structure, kinds: tuple[Any, ...]) -> int | None:
    function = torch_calls.functions[token]
    if function.has_learned_tensors():  # the graph would not know of them
        return None
    site = _Site(function, structure, kinds)
    _sites[number := torch_calls.register(site)] = site
    return number


@torch.compiler.assume_constant_result
def _result_of(site: int) -> Any:
    return _sites[site].result


@torch.compiler.disable
def _outside_the_graph(function: Any, args: Any, keywords: Any) -> Any:
    return function(*args, **keywords)


def call_in_graph(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Dynamo traces this."""
    leaves: list[Any] = []
    structure = structures.flatten((args, keywords), leaves)
    tensors, numbers = [], []
    kinds: list[Any] = []
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            tensors.append(leaf)
            kinds.append(_TENSOR)
        elif leaf is None or isinstance(leaf, (bool, str, torch.dtype)):
            kinds.append((leaf,))
        elif isinstance(leaf, (int, float)):
            numbers.append(leaf)
            kinds.append(_NUMBER)
        else:
            return _outside_the_graph(function, args, keywords)
    site = _site_of(function.token, structure, tuple(kinds)) if tensors else None
    if site is None:
        return _outside_the_graph(function, args, keywords)
    outputs = iter(_forward(site, tensors, numbers))
    result, parts = _result_of(site)
    return structures.rebuild(
        result, iter([next(outputs) if x == _TENSOR else x[0] for x in parts])
    )
