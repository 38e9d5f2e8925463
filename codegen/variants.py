"""Compiles a function again for arrays that are strided views, or both an input and an output."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from te.arith.simplify_body import function_facts
from te.codegen import in_place
from te.ir import make, walk
from te.ir import stmt as ir
from te.ir.expr import Access, Address, Expr
from te.ir.rebind import Move, rebind
from te.ir.verify import verify
from te.runtime.arrays.memory import Array
from te.runtime.program import Layout, Program


class FunctionVariants:
    def __init__(
        self,
        lower: Callable[[], tuple[ir.Function, Sequence[Array]]],
        compile_: Callable[[ir.Function, Sequence[Array]], Program],
    ) -> None:
        """`lower` gives the function and its constants, and is not called until they are needed."""
        self._lower, self._compile = functools.cache(lower), compile_
        self._programs: dict[Layout, Program] = {}
        self._is_safe: dict[tuple[int, int], bool] = {}

    @property
    def function(self) -> ir.Function:
        return self._lower()[0]

    def takes_strides(self, position: int) -> bool:
        return self._buffer(position) not in self._opaque

    def runs_in_place(self, source: int, result: int) -> bool:
        if (source, result) not in self._is_safe:
            function, pair = self.function, (self._buffer(source), self._buffer(result))
            self._is_safe[source, result] = self._opaque.isdisjoint(pair) and in_place.is_safe(
                in_place.loads_first(function), *pair, function_facts(function)
            )
        return self._is_safe[source, result]

    def compile(self, layout: Layout) -> Program:
        if layout not in self._programs:
            self._programs[layout] = self._variant(layout)
        return self._programs[layout]

    def _variant(self, layout: Layout) -> Program:
        function, constants = self._lower()
        parameters = list(function.parameters)
        moves: dict[ir.Buffer, Move] = {}
        for position in sorted(layout.strided):
            buffer = self._buffer(position)
            view = replace(buffer, view=ir.View.of(buffer.name, len(buffer.shape)))
            moves[buffer] = view, functools.partial(_indices_in, view)
            parameters[position] = replace(parameters[position], target=view)
        # As one buffer, the two are ordered by every pass and by the compilers that follow.
        for source, result in layout.in_place:
            parameters[source] = replace(parameters[source], alias=result)
            output = self._buffer(result)
            moves[self._buffer(source)] = moves.get(output, (output, list))
        body = in_place.loads_first(function) if layout.in_place else function.body
        body = in_place.without_self_copies(rebind(body, {}, moves))
        function = replace(function, parameters=tuple(parameters), body=body)
        verify("variants", function, function.body)
        return self._compile(function, constants)

    def _buffer(self, position: int) -> ir.Buffer:
        buffer = self.function.parameters[position].target
        assert isinstance(buffer, ir.Buffer)
        return buffer

    @functools.cached_property
    def _opaque(self) -> set[ir.Buffer]:
        """The buffers that external code or an intrinsic reaches by address or by position."""
        statements = (
            x for x in ir.statements(self.function.body) if not isinstance(x, ir.Prefetch)
        )
        nodes = walk.memory_nodes(expr for stmt in statements for expr in ir.expressions(stmt))
        return {
            x.buffer
            for x in nodes
            if isinstance(x, Access)
            and (isinstance(x, Address) or len(x.args) != len(x.buffer.shape))
        }


def _indices_in(view: ir.Buffer, indices: tuple[Expr, ...]) -> list[Expr]:
    """A lone index is a position, so it does not count from the view's origin by itself."""
    return [make.add(view.origin, indices[0])] if len(indices) == 1 else list(indices)
