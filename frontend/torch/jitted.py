"""A function under `te.jit` in the graphs of `torch.compile` and `torch.export`.

For `torch.compile` it is one node, which calls the function itself. So that sees a changed global
as it does elsewhere. Other tracers get the operator of one variant, which can be saved.
"""

# mypy: disable-error-code="untyped-decorator"
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import te
from te.frontend.jit import places, structures
from te.frontend.jit.captured import Snapshot
from te.frontend.jit.structures import Structure
from te.frontend.jit.tracing import evaluate
from te.frontend.jit.variants import Slot, Variant, slots_of
from te.frontend.torch import sizes, torch_calls
from te.frontend.torch.autograd import untraced
from te.ir.expr import Expr

_KEPT_VARIANTS = 256
_TENSOR, _NUMBER = "tensor", "number"
_OPERANDS = "int site, Tensor[] tensors, Scalar[] numbers"
_serials = itertools.count()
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
    traced: list[Variant] = field(default_factory=list)  # which told PyTorch the shapes
    _variants: dict[int, Variant] = field(default_factory=dict)  # that forward passes have run
    _latest: tuple[Any, Any, int] = None, None, 0

    def leaves(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        sources = {_TENSOR: iter(tensors), _NUMBER: iter(numbers)}
        return [x[0] if isinstance(x, tuple) else next(sources[x]) for x in self.kinds]

    def outputs(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        args, keywords = structures.rebuild(self.structure, iter(self.leaves(tensors, numbers)))
        results: list[Any] = []
        structures.flatten(self.function(*args, **keywords), results)
        return [x for x in results if isinstance(x, torch.Tensor)]

    def run(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> tuple[list[Any], int]:
        """The outputs, and the number by which the backward pass finds what computed them."""
        key = *[x.shape for x in tensors], repr(numbers)
        known, snapshot, serial = self._latest
        if key != known or not snapshot.is_current() or serial not in self._variants:
            snapshot, serial = self._resolve(self.leaves(tensors, numbers))
            self._latest = key, snapshot, serial
        return self.outputs(tensors, numbers), serial

    def _resolve(self, leaves: list[Any]) -> tuple[Snapshot, int]:
        described = [places.describe(x, None) if places.is_array(x) else x for x in leaves]
        call, slots = self.function.resolve(self.structure, leaves, described), slots_of(described)
        expected = [x for variant in self.traced if (x := _signature(variant, slots))]
        if expected and _signature(call.variant, slots) not in expected:
            raise te.ArgumentError(
                f"{self.function!r} returns other shapes, dtypes or numbers than when PyTorch "
                "compiled it, since something that it reads has changed. Pass that as an argument."
            )
        serial = next((n for n, x in self._variants.items() if x is call.variant), next(_serials))
        self._variants[serial] = self._variants.pop(serial, call.variant)
        if len(self._variants) > _KEPT_VARIANTS:
            del self._variants[next(iter(self._variants))]
        return call.snapshots[0], serial

    def gradients(self, serial: int, leaves: list[Any], heads: Any, wanted: Any) -> list[Any]:
        """Of the function as it was in the forward pass. A global may have changed since."""
        if (variant := self._variants.get(serial)) is None:
            raise te.Error(f"{self.function!r} has changed too often since this forward pass.")
        inputs = [leaves[n] for n in variant.picked]
        tensors = [n for n, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
        asked = tuple(itertools.compress(tensors, wanted))
        given = [x for x in heads if x.is_floating_point()]
        device = heads[0].device
        made = [torch.empty_like(inputs[n], memory_format=torch.contiguous_format) for n in asked]
        target = variant.program.options.target or places.Place("torch", device).target
        variant.program.gradient(asked).kernel(target)(*inputs, *given, *made)
        return made


def _signature(variant: Variant, slots: dict[Slot, Any]) -> object:
    """What a graph assumes of a call's results, or None if the variant does not serve the call."""
    if (values := variant.bind(slots)) is None:
        return None
    arrays = [(sizes.evaluate(x.shape, values), x.dtype) for x in variant.program.outputs]
    others = [evaluate(x, values) if isinstance(x, Expr) else x for x in variant.results]
    return variant.structure, arrays, repr(others)


_sites: dict[int, _Site] = {}


@torch.library.custom_op("te::jit", mutates_args=(), schema=f"({_OPERANDS}) -> Tensor[]")
@untraced
def _forward(site: int, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    with torch.no_grad():
        outputs, serial = _sites[site].run(tensors, numbers)
    return [*outputs, torch.full((), serial, dtype=torch.int64, device="cpu")]


@torch.library.custom_op(
    "te::jit_backward",
    mutates_args=(),
    schema=f"({_OPERANDS}, Tensor serial, Tensor[] heads, bool[] wanted) -> Tensor[]",
)
@untraced
def _backward(site: int, tensors: Any, numbers: Any, serial: Any, heads: Any, wanted: Any) -> Any:
    own = _sites[site]
    with torch.no_grad():
        return own.gradients(int(serial), own.leaves(tensors, numbers), heads, wanted)


@_forward.register_fake
def _pretend(site: int, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    own = _sites[site]
    variant, values = _variant(own.function, own.structure, own.leaves(tensors, numbers))
    own.traced.append(variant)
    own.result = (
        variant.structure,
        tuple(_TENSOR if x is te.Tensor else (x,) for x in variant.results),
    )
    device = places.leading(places.Place("torch", x.device) for x in tensors).device
    outputs = [
        torch.empty(sizes.evaluate(x.shape, values), dtype=getattr(torch, x.dtype), device=device)
        for x in variant.program.outputs
    ]
    return [*outputs, torch.empty((), dtype=torch.int64, device="cpu")]


@_backward.register_fake
def _pretend_back(
    site: int, tensors: Any, numbers: Any, serial: Any, heads: Any, wanted: Any
) -> list[Any]:
    return [x.new_empty(x.shape) for x, y in zip(tensors, wanted, strict=True) if y]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.site, tensors, ctx.numbers = inputs
    ctx.wanted = [x.requires_grad for x in tensors]
    ctx.save_for_backward(*tensors, output[-1])


def _differentiate(ctx: Any, heads: Sequence[Any]) -> Any:
    *tensors, serial = ctx.saved_tensors
    found = iter(_backward(ctx.site, tensors, ctx.numbers, serial, heads[:-1], ctx.wanted))
    return None, [next(found) if x else None for x in ctx.wanted], None if ctx.numbers else []


_forward.register_autograd(_differentiate, setup_context=_save)


@torch.compiler.assume_constant_result
def _site_of(token: str, structure: Structure, kinds: tuple[Any, ...]) -> int | None:
    function = torch_calls.functions[int(token)]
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
