"""Tensors, and the operations that produce them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from te import dtypes, operators
from te.displayed import ShownAsLatex
from te.errors import DefinitionError
from te.ir import arrays, make, walk
from te.ir import stmt as ir
from te.ir.dialect import Hook, overridable
from te.ir.expr import ZERO, Expr, Failure, IterVar, Range, Read, Var, read
from te.ir.operand import Indexable, Operand, is_element, is_tracing
from te.reduction import Reduction

Shape = tuple[Expr, ...]

_serials = itertools.count()
_SPANS = (0, 15), (-8, 8), (-64, 64), (0, 127)


def _is_array(value: object) -> bool:
    """Of NumPy or another library, or a list of numbers."""
    return isinstance(value, list | tuple) or hasattr(value, "__dlpack__")


def tensor_operator(op: str, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        from te.broadcast import elementwise

        is_foreign = not (isinstance(other, Tensor) or operators.is_scalar(other))
        if is_foreign and not _is_array(other):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        if all(map(operators.is_scalar, operands)) or is_element(other):
            return operators.apply(op, *operands)
        is_classic = op in ("add", "sub", "mul", "div", "true_divide") or (
            op in ("floordiv", "floormod") and not any(map(_is_float, operands))
        )
        if is_foreign or not is_classic or (arrays.active.trace and op != "div"):
            return arrays.library().apply_operator(op, *operands)
        return elementwise(op, lambda a, b: operators.apply(op, a, b), *operands)

    return method


def _is_float(value: Any) -> bool:
    return dtypes.is_float((value if isinstance(value, Tensor) else operators.as_expr(value)).dtype)


def _equality(op: str) -> Any:
    def method(self: Tensor, other: Any) -> Any:
        if is_tracing() or is_element(other):
            forgot_index = not isinstance(other, Tensor)
            if operators.is_scalar(other) and (forgot_index or operators.is_scalar(self)):
                return operators.apply(op, self, other)
        if isinstance(other, Tensor) or operators.is_scalar(other) or _is_array(other):
            return _Equality(op, self, other)
        return NotImplemented

    return method


class Tensor(Indexable, arrays.ArrayMethods, ShownAsLatex):
    """An output of an operation. Index it to get an element: `A[i, j]`, `A[i][j]`, `A(i, j)`.

    As a whole, it has the operators, the indexing and the methods of a NumPy array.
    """

    # For `A[0]`, which is a tensor: `A[0][j]` is still the element of `A` itself.
    row_of: TensorSlice | None = None

    def __init__(self, op: Operation, value_index: int, shape: Shape, dtype: str) -> None:
        self.op = op
        self.value_index = value_index
        self._shape = shape
        self._dtype = dtype

    @property
    def shape(self) -> Shape:
        if arrays.active.trace is None or is_tracing() or not arrays.is_users_call():
            return self._shape
        return tuple(map(arrays.active.trace.number, self._shape))

    @property
    def dtype(self) -> str:
        if arrays.active.trace is None or self._dtype == "bfloat16" or not arrays.is_users_call():
            return self._dtype
        return arrays.DtypeName(self._dtype)

    @property
    def name(self) -> str:
        return self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}"

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def __repr__(self) -> str:
        return f"Tensor({self.name}, shape={self.shape}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation.output, (self.op, self.value_index)

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) != self.ndim:
            raise DefinitionError(
                f"{self.name} has {self.ndim} dimensions but is read with {len(indices)} indices."
            )
        if any(isinstance(index, slice) or index is ... for index in indices):
            raise DefinitionError(
                f"{self.name} cannot be sliced where one element of it is read. "
                "Slice it first, or give an index for each dimension."
            )
        if trace := arrays.active.trace:
            trace.check_current(self)
        return read(self, [operators.as_index(x, f"An index of {self.name}") for x in indices])

    def __getitem__(self, key: Any) -> Any:
        indices = tuple(key) if isinstance(key, tuple | list) else (key,)
        is_read = any(is_element(x) or isinstance(x, str) for x in indices)
        if not is_read:
            are_scalars = all(map(operators.is_scalar, indices))
            is_numpys = (arrays.active.trace or type(key) is list) and arrays.is_users_call()
            is_read = are_scalars and (
                is_tracing() or (len(indices) >= self.ndim and not is_numpys)
            )
        if not is_read:
            return arrays.library().getitem(self, key)
        if self.row_of is not None:
            return self.row_of[indices]
        if len(indices) < self.ndim:
            return TensorSlice(self, indices)
        sizes = itertools.chain(self.shape, itertools.repeat(ZERO))
        return self(*map(_from_the_front, indices, sizes))

    def __len__(self) -> int:
        if not self.ndim:
            raise DefinitionError(f"{self.name} has rank 0, and so no length.")
        if (
            (trace := arrays.active.trace)
            and self.shape[0].variables
            and trace.knows(self.shape[0])
        ):
            trace.fix(self.shape[0])
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if arrays.active.trace is None:
            raise DefinitionError(f"{self.name} is one tensor, and cannot be iterated or unpacked.")
        return (arrays.library().getitem(self, n) for n in range(len(self)))

    def same_as(self, other: object) -> bool:
        return self is other

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """This tensor converted to `dtype`."""
        return self._unary("cast", lambda x: operators.cast(x, dtype))

    def __neg__(self) -> Any:
        return self._unary("neg", lambda x: -x)

    def _unary(self, name: str, function: Callable[[Expr], Expr]) -> Tensor | Expr:
        from te.broadcast import elementwise

        scalar = self.ndim == 0 and is_tracing()
        return function(self()) if scalar else elementwise(name, function, self)

    axis = Hook()

    __add__, __radd__ = tensor_operator("add"), tensor_operator("add", True)
    __sub__, __rsub__ = tensor_operator("sub"), tensor_operator("sub", True)
    __mul__, __rmul__ = tensor_operator("mul"), tensor_operator("mul", True)
    __truediv__ = overridable(tensor_operator("true_divide"))
    __rtruediv__ = overridable(tensor_operator("true_divide", True))
    __floordiv__, __rfloordiv__ = tensor_operator("floordiv"), tensor_operator("floordiv", True)
    __mod__, __rmod__ = tensor_operator("floormod"), tensor_operator("floormod", True)
    __lt__, __gt__ = tensor_operator("lt"), tensor_operator("lt", True)
    __le__, __ge__ = tensor_operator("le"), tensor_operator("le", True)
    __eq__, __ne__ = _equality("eq"), _equality("ne")
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        """True, so that `if bias:` tells a tensor from None, unless its value must be meant."""
        if operators.is_scalar(self):
            return bool(self())
        is_condition = isinstance(self.op, ComputeOp) and (self.dtype == "bool" or not self.ndim)
        if (is_condition or arrays.active.trace) and arrays.is_users_call():
            raise arrays.branch_error(repr(self))
        return True


def _from_the_front(index: Any, size: Expr) -> Any:
    return size + index if isinstance(index, int | np.integer) and index < 0 else index


class _Equality(Tensor):
    """`a == b` or `a != b`. Its truth is that of identity, so lists of tensors can be searched.

    Its stage is declared only when it is used as a tensor, as the shapes need not broadcast.
    """

    def __init__(self, op: str, a: Tensor, b: Any) -> None:
        self._parts = op, a, b

    def __getattr__(self, name: str) -> Any:
        if name not in ("op", "value_index", "_shape", "_dtype"):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        vars(self).update(vars(arrays.library().apply_operator(*self._parts)))
        self.op.output_tensors = (self,)
        return vars(self)[name]

    def __bool__(self) -> bool:
        op, a, b = self._parts
        if arrays.active.trace and arrays.is_users_call():
            raise arrays.branch_error(f"a comparison with {a!r}")
        return (a is b) == (op == "eq")


class TensorSlice(Operand):
    """A tensor with its first indices given, as `A[i]` in `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor = tensor
        self.indices = indices

    def __getitem__(self, indices: Any) -> Any:
        return self.tensor[self.indices + (indices if isinstance(indices, tuple) else (indices,))]

    def __iter__(self) -> NoReturn:
        raise DefinitionError(f"{self.tensor.name} is one tensor, and cannot be iterated.")

    def as_expr(self) -> Expr:
        return self.tensor(*self.indices)


@dataclass(frozen=True)
class Requirement:
    """A condition on symbolic sizes that is checked before a kernel starts."""

    condition: Expr
    failure: Failure
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class GradientRule:
    """See `te.set_gradient`."""

    inputs: tuple[Tensor, ...]
    function: Callable[..., Any]


class Operation:
    """A node of the graph. It is immutable, and has one or more output tensors."""

    def __init__(
        self, name: str, tag: str, attrs: Any, outputs: Iterable[tuple[Shape, str]]
    ) -> None:
        self.name = str(name)
        self.tag = tag
        if not (attrs is None or isinstance(attrs, Mapping)):
            raise DefinitionError(f"The attrs of {name} must be a dict, got {attrs!r}.")
        self.attrs = dict(attrs or {})
        self.serial = next(_serials)
        self.output_tensors = tuple(Tensor(self, n, *output) for n, output in enumerate(outputs))
        self.requirements: tuple[Requirement, ...] = ()
        self.gradient_rule: GradientRule | None = None

    @property
    def num_outputs(self) -> int:
        return len(self.output_tensors)

    def output(self, index: int) -> Tensor:
        """The tensor that it computes at this position."""
        if not -self.num_outputs <= index < self.num_outputs:
            raise DefinitionError(f"{self.name} has {self.num_outputs} outputs, and none {index}.")
        return self.output_tensors[index]

    @property
    def input_tensors(self) -> list[Tensor]:
        """The tensors that this operation reads, in order of first use."""
        return []

    @property
    def conditions(self) -> list[Expr]:
        """What it requires of symbolic sizes."""
        return [requirement.condition for requirement in self.requirements]

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    def __deepcopy__(self, memo: object) -> Operation:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        outputs = [(tensor.shape, tensor.dtype) for tensor in self.output_tensors]
        state = {name: x for name, x in vars(self).items() if not name.endswith("_tensors")}
        return _operation, (type(self), outputs, self.serial), state


def _operation(kind: type[Operation], outputs: Any, serial: int) -> Operation:
    """An unpickled one keeps its serial, which orders a kernel's inputs. Later ones follow it."""
    global _serials
    made = object.__new__(kind)
    Operation.__init__(made, "", "", None, outputs)
    if made.serial < serial:
        _serials = itertools.count(serial + 1)
    return made


class PlaceholderOp(Operation):
    """An input."""

    @property
    def shape(self) -> Shape:
        return self.output_tensors[0].shape

    @property
    def dtype(self) -> str:
        return self.output_tensors[0].dtype


class ConstantOp(Operation):
    """A tensor whose value is known."""

    def __init__(self, name: str, shape: Shape, dtype: str, value: npt.NDArray[Any]) -> None:
        super().__init__(name, "", None, [(shape, dtype)])
        self.value = value
        # Coarse, so that weights which the same instructions suit still share their kernels.
        self.span: tuple[int, int] | None = None
        if dtype in ("int8", "uint8") and value.size:
            self.span = _coarse(int(value.min()), int(value.max()))

    def admit(self, other: ConstantOp) -> bool:
        """Widens the span to hold that of `other` too. Returns whether it had to."""
        old = self.span
        if old is not None:
            self.span = other.span and _coarse(
                min(old[0], other.span[0]), max(old[1], other.span[1])
            )
        return self.span != old


def _coarse(low: int, high: int) -> tuple[int, int] | None:
    return next((x for x in _SPANS if x[0] <= low and high <= x[1]), None)


@dataclass(frozen=True, eq=False)
class Formula:
    """The elements of a compute: `values`, in which `results` stand for those of `reduction`."""

    values: tuple[Expr, ...]
    reduction: Reduction | None = None
    results: tuple[Var, ...] = ()

    @staticmethod
    def reducing(reduction: Reduction) -> Formula:
        results = tuple(Var("result", source.type) for source in reduction.sources)
        for result in results:  # to bounds analysis, it is as unknown as a loaded value
            result.reads_memory = True
        return Formula(results, reduction, results)

    @property
    def has_epilogue(self) -> bool:
        """Whether there is a reduction whose results are not stored as they are."""
        serials = [[expr.serial for expr in exprs] for exprs in (self.values, self.results)]
        return self.reduction is not None and serials[0] != serials[1]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.reduction.operands if self.reduction else ()) + self.values

    def map(self, change: Callable[[Expr], Expr]) -> Formula:
        reduction = self.reduction.map(change) if self.reduction else None
        return Formula(tuple(map(change, self.values)), reduction, self.results)

    def widened(self) -> Formula:
        """The same elements, with sums of 16-bit floats taken in float32 and rounded once."""
        old = self.reduction
        if old is None or (combiner := old.combiner.widened) is old.combiner:
            return self

        def wide(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
            return tuple(make.cast(x, y.type) for x, y in zip(exprs, combiner.values, strict=True))

        plain = Formula.reducing(
            replace(old, combiner=combiner, sources=wide(old.sources), initial=wide(old.initial))
        )
        rounded = [make.cast(x, y.type) for x, y in zip(plain.results, self.results, strict=True)]
        return replace(plain, values=self.finish(rounded))

    def finish(self, results: Sequence[Expr]) -> tuple[Expr, ...]:
        """The values, given the reduction's results."""
        given = dict(zip(self.results, results, strict=True))
        return tuple(walk.substitute(value, given) for value in self.values)


class ComputeOp(Operation):
    """Tensors that are defined element by element."""

    def __init__(
        self, name: str, axes: Sequence[IterVar], formula: Formula, tag: str = "", attrs: Any = None
    ) -> None:
        shape = tuple(axis.bounds.extent for axis in axes)
        super().__init__(name, tag, attrs, [(shape, value.type) for value in formula.values])
        self._axes = tuple(axes)
        self.formula = formula

    @property
    def axis(self) -> list[IterVar]:
        return list(self._axes)

    @property
    def reduce_axis(self) -> list[IterVar]:
        return list(self.formula.reduction.axes) if self.formula.reduction else []

    @property
    def body(self) -> list[Expr]:
        reduction = self.formula.reduction
        return list(self.formula.finish(reduction.components() if reduction else ()))

    @cached_property
    def read_tensors(self) -> dict[Tensor, None]:
        nodes = walk.memory_nodes(self.formula.operands)
        return {expr.tensor: None for expr in nodes if isinstance(expr, Read)}

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(self.read_tensors)


class ScanOp(Operation):
    """A recurrence along dimension 0. Reads of `state_placeholder` see its earlier steps."""

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Any,
        scan_axis: IterVar,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        state_placeholder: Sequence[Tensor],
    ) -> None:
        super().__init__(name, tag, attrs, [(s.shape, s.dtype) for s in state_placeholder])
        self.scan_axis = scan_axis
        self.init = tuple(init)
        self.update = tuple(update)
        self.state_placeholder = tuple(state_placeholder)
        sizes = zip(*(state.shape[1:] for state in state_placeholder), strict=False)
        common = itertools.takewhile(lambda each: all(x is each[0] for x in each), sizes)
        names = [x.name for x in getattr(update[0].op, "axis", ())[1:]]
        self._axes = tuple(
            IterVar(names[n] if n < len(names) else f"ax{n}", Range(ZERO, size), IterVar.DataPar)
            for n, (size, *_) in enumerate(common)
        )

    @property
    def axis(self) -> list[IterVar]:
        """The dimensions after time, as far as all the states have the same."""
        return list(self._axes)

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(self.init + self.update))


class ExternOp(Operation):
    """Tensors that the user's own statements write."""

    def __init__(
        self,
        name: str,
        tag: str,
        attrs: Any,
        inputs: Sequence[Tensor],
        outputs: Iterable[tuple[Shape, str]],
        buffers: Sequence[Any],
        body: ir.Body,
    ) -> None:
        super().__init__(name, tag, attrs, outputs)
        self.inputs = tuple(inputs)
        self.buffers = tuple(buffers)  # a `te.tir.Buffer` for each input, then each output
        self.body = body

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(self.inputs))


def producers_first(outputs: Iterable[Operation]) -> list[Operation]:
    """Every operation that `outputs` depend on, and themselves."""
    return topological(outputs, lambda op: [tensor.op for tensor in op.input_tensors])


def topological(roots: Iterable[Any], needs: Callable[[Any], Sequence[Any]]) -> list[Any]:
    """The nodes of an acyclic graph, each after those that it needs."""
    order, seen = [], set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        item, finished = pending.pop()
        if finished:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            pending.append((item, True))
            pending += [(needed, False) for needed in reversed(needs(item))]
    return order
