"""Evaluates expressions lazily, as closures over the current variables and memories."""

import ctypes
import ctypes.util
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from te import dtypes
from te.arith.form import form_of
from te.codegen.interpreter.memory import Memory
from te.errors import Error
from te.ir import semantics, walk
from te.ir.expr import Address, Call, Const, Expr, Fail, Load, Var
from te.ir.stmt import Buffer

Thunk = Callable[[], Any]
# Closures nest no deeper than this, which keeps a long chain within Python's recursion limit.
_SEGMENT = 40


class _Needs(Exception):
    """A deep operand has to be evaluated first, and then its user again."""

    def __init__(self, serial: int, thunk: Thunk) -> None:
        self.serial, self.thunk = serial, thunk


@functools.cache
def _c_function(name: str) -> Any:
    for library in (None, ctypes.util.find_library("m")):
        if hasattr(ctypes.CDLL(library), name):
            return getattr(ctypes.CDLL(library), name)
    raise Error(f"The interpreter finds no C function {name}. It does not run imported LLVM code.")


def _c_type(dtype: str) -> Any:
    if dtype == dtypes.HANDLE:
        return ctypes.c_void_p
    return (
        ctypes.c_float
        if "16" in dtype and dtypes.is_float(dtype)
        else np.ctypeslib.as_ctypes_type(dtypes.to_numpy(dtype))
    )


class Evaluator:
    def __init__(self) -> None:
        self.variables: dict[Var, Any] = {}
        self.memories: dict[Buffer, Memory] = {}

    def compile(self, root: Expr) -> Thunk:
        nodes = walk.postorder([root])
        uses = Counter(arg.serial for expr in nodes for arg in expr.args)
        memo: dict[int, Any] = {}
        thunks: dict[int, Thunk] = {}
        depths: dict[int, int] = {}
        plain = True
        for expr in nodes:
            thunk = self._thunk(expr, [thunks[arg.serial] for arg in expr.args])
            depths[expr.serial] = 1 + max((depths[arg.serial] for arg in expr.args), default=0)
            deep = depths[expr.serial] >= _SEGMENT
            if deep or (uses[expr.serial] > 1 and expr.args and self._linear(expr) is None):
                thunk, plain = _remembered(expr.serial, thunk, memo, deep), False
                depths[expr.serial] *= not deep
            thunks[expr.serial] = thunk
        return (
            thunks[root.serial] if plain else functools.partial(_drive, thunks[root.serial], memo)
        )

    def _linear(self, expr: Expr) -> Thunk | None:
        if expr.type != dtypes.INDEX or expr.reads_memory:
            return None
        form, variables = form_of(expr), self.variables
        terms = [(atom, c) for atom, c in form.terms.items() if isinstance(atom, Var)]
        if len(terms) < len(form.terms):
            return None

        def linear() -> int:
            total = form.constant
            for var, coefficient in terms:
                total += variables[var] * coefficient
            return total

        return linear

    def _thunk(self, expr: Expr, args: list[Thunk]) -> Thunk:
        variables, memories, op, type_ = self.variables, self.memories, expr.op, expr.type
        if isinstance(expr, Const):
            return lambda: expr.value
        if isinstance(expr, Var):
            return lambda: variables[expr]
        if isinstance(expr, Load):
            return lambda: memories[expr.buffer].load([arg() for arg in args])
        if isinstance(expr, Address):
            return lambda: _address(memories[expr.buffer], [arg() for arg in args])
        if isinstance(expr, Fail):

            def fail() -> None:
                raise expr.failure.error(*[arg() for arg in args])

            return fail
        if isinstance(expr, Call):
            prototype = ctypes.CFUNCTYPE(_c_type(type_), *(_c_type(arg.type) for arg in expr.args))
            function = ctypes.cast(_c_function(expr.callee.name), prototype)
            return lambda: semantics.convert(function(*[arg() for arg in args]), type_)
        if op == "select":
            return lambda: args[1]() if args[0]() else args[2]()
        if op == "and":
            return lambda: args[0]() and args[1]()
        if op == "or":
            return lambda: args[0]() or args[1]()
        return self._linear(expr) or (
            lambda: semantics.evaluate(op, type_, [arg() for arg in args])
        )


def _address(memory: Memory, indices: list[int]) -> int:
    position = indices[0] if len(indices) == 1 else memory.position(indices, "takes the address of")
    return int(memory.lend().ctypes.data + position * memory.data.itemsize)


def _remembered(serial: int, thunk: Thunk, memo: dict[int, Any], deep: bool) -> Thunk:
    def remembered() -> Any:
        if serial not in memo:
            if deep:
                raise _Needs(serial, thunk)
            memo[serial] = thunk()
        return memo[serial]

    return remembered


def _drive(root: Thunk, memo: dict[int, Any]) -> Any:
    memo.clear()
    pending = [(-1, root)]
    while pending:
        serial, thunk = pending[-1]
        try:
            memo[serial] = thunk()
            pending.pop()
        except _Needs as needs:
            pending.append((needs.serial, needs.thunk))
    return memo[-1]
