"""Matches the arguments of a call to a signature, checks them together, and words the errors."""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from te.errors import ArgumentError, InternalError
from te.ir.expr import Expr, integer
from te.runtime import signature as abi
from te.runtime.arrays.memory import Array
from te.runtime.calls import layouts, values

_OMITTED = object()
_LISTED_NAMES = 12


class Call(NamedTuple):
    """Checked arguments. Three lists have an entry for each parameter but the constants."""

    given: list[Any]  # as the user passed them
    values: list[Any]  # arrays of the storage dtypes, and Python numbers
    sizes: list[Any]  # what the signature's expressions are evaluated on
    allocated: list[object]  # the outputs that were left out
    options: dict[str, Any]  # those that were given and are not None, such as "workspace"


def as_result(allocated: Sequence[object]) -> Any:
    """What a call returns: None, one array or a tuple."""
    return allocated[0] if len(allocated) == 1 else tuple(allocated) or None


class Binder:
    """Checks the calls of one signature. It writes to no argument."""

    def __init__(self, signature: abi.Signature, options: Sequence[str] = ()) -> None:
        self.signature = signature
        self.parameters = [each for each in signature.parameters if each.role != "constant"]
        self.outputs = [i for i, each in enumerate(self.parameters) if each.role == "output"]
        self.arrays = [i for i, each in enumerate(self.parameters) if each.role != "scalar"]
        self._name_counts = Counter(each.name for each in self.parameters)
        self._positions = {each.name: i for i, each in enumerate(self.parameters)}
        # The keyword of an option gives way to the names of the parameters.
        self.keywords: dict[str, str] = {}
        for option in (*options, *["workspace"] * bool(signature.steps)):
            spellings = (option + "_" * count for count in itertools.count())
            self.keywords[option] = next(x for x in spellings if x not in self._positions)
        shapes = (size for each in self.parameters for size in each.shape)
        costs = (each for cost in signature.steps for each in cost)
        used = abi.sizes_in([*shapes, *costs, signature.flops, *signature.workspace])
        self._sizing = {size.position for size in used}
        results = abi.sizes_in(size for i in self.outputs for size in self.parameters[i].shape)
        self._shaping_scalars = {size.position for size in results if size.axis is None}
        # The sizes of the last call and the shapes that follow from them. Calls tend to repeat.
        self._last_shapes: tuple[list[Any] | None, dict[int, tuple[int, ...]]] = (None, {})

    _read_array: Callable[..., Any] = staticmethod(values.read_array)  # a GPU's binder has its own

    def bind(self, positional: Sequence[object], keywords: Mapping[str, object]) -> Call:
        call, omitted = self.check(positional, keywords)
        if omitted:
            for position, array in zip(omitted, self.allocate(call.given, omitted), strict=True):
                self.add_output(call, position, array)
        return call

    def check(
        self, positional: Sequence[object], keywords: Mapping[str, object]
    ) -> tuple[Call, dict[int, tuple[int, ...]]]:
        """The call without the outputs that were left out, and the shapes of those."""
        keywords, options = dict(keywords), {}
        for option, keyword in self.keywords.items():
            if (value := keywords.pop(keyword, None)) is not None:
                options[option] = value
        given = self._arrange(positional, keywords)
        checked, sizes = self._read(given)
        last_sizes, omitted = self._last_shapes
        if sizes != last_sizes:
            omitted = self.check_shapes(sizes)
            self._last_shapes = (sizes.copy(), omitted)
        self._check_outputs(checked)
        return Call(given, checked, sizes, [], options), omitted

    def in_order(
        self, positional: Sequence[object], keywords: Mapping[str, object]
    ) -> Sequence[object] | None:
        """The arguments by position, if the keywords only name the next ones."""
        try:
            names = [each.name for each in self.parameters[len(positional) :][: len(keywords)]]
            if len(names) == len(keywords) and all(self._name_counts[x] == 1 for x in names):
                return [*positional, *map(keywords.__getitem__, names)]
        except KeyError:
            pass
        return None

    def add_output(self, call: Call, position: int, array: object) -> None:
        call.values[position] = checked = self._read_array(self.parameters[position], array)
        call.given[position], call.sizes[position] = array, checked.shape
        call.allocated.append(array)

    def omitted_as_before(self, positional: Sequence[object]) -> dict[int, tuple[int, ...]] | None:
        """The shapes of the trailing outputs, if the last call had such sizes and left them out.

        This is a guess that skips the checks, for a kernel that checks its arguments itself.
        """
        sizes, omitted = self._last_shapes
        if not sizes or not omitted:
            return None
        if list(omitted) != list(range(len(positional), len(self.parameters))):
            return None
        for position in self.arrays[: -len(omitted)]:
            if getattr(positional[position], "shape", None) != sizes[position]:
                return None
        for position in self._shaping_scalars:
            value = positional[position]
            if not isinstance(value, int | np.integer) or value != sizes[position]:
                return None
        return omitted

    def allocate(
        self, given: Sequence[object], omitted: dict[int, tuple[int, ...]]
    ) -> list[object]:
        like = None
        for position in self.arrays:
            if position not in omitted:
                like = given[position]
                break
        return [
            values.allocate(shape, self.parameters[position].dtype, like)
            for position, shape in omitted.items()
        ]

    def error(self, position: int, complaint: str) -> ArgumentError:
        return ArgumentError(
            f"{self.signature.name}: argument {self._label(position)} {complaint}."
        )

    def option_error(self, option: str, complaint: str) -> ArgumentError:
        return ArgumentError(f"{self.signature.name}: {self.keywords[option]} {complaint}.")

    def status_error(self, status: int, details: Sequence[int]) -> Exception:
        """The error for what machine code has returned."""
        name, failures = self.signature.name, self.signature.failures
        if status == abi.WRONG_SHAPE:
            position, axis, expected, _ = details
            return self.error(position, f"has the wrong size on axis {axis}, expected {expected}")
        if status == abi.NEEDS_WORKSPACE:
            size = details[0] if details[0] > 0 else f"more than {sys.maxsize}"
            return MemoryError(f"{name}: cannot allocate {size} bytes of workspace.")
        if not 0 <= status - abi.FIRST_FAILURE < len(failures):
            return InternalError(f"{name} returned the unknown status {status}.")
        return failures[status - abi.FIRST_FAILURE].error(*details)

    def _label(self, position: int) -> str:
        name = self.parameters[position].name
        return name if self._name_counts[name] == 1 else f"{name} (number {position + 1})"

    def _usage(self) -> str:
        names = [each.name for each in self.parameters]
        if len(names) > _LISTED_NAMES:
            names[_LISTED_NAMES - 2 : -1] = ["..."]
        return f"{self.signature.name}({', '.join(names)})"

    def _arrange(self, positional: Sequence[object], keywords: Mapping[str, object]) -> list[Any]:
        count = len(self.parameters)
        if len(positional) > count:
            raise ArgumentError(f"{self._usage()} takes {count} arguments, got {len(positional)}.")
        given = [*positional, *[_OMITTED] * (count - len(positional))]
        for name, value in keywords.items():
            if name not in self._positions:
                raise ArgumentError(f"{self._usage()} has no argument named {name}.")
            if self._name_counts[name] > 1:
                raise ArgumentError(
                    f"{self._usage()} has several arguments named {name}. Pass them by position."
                )
            if given[self._positions[name]] is not _OMITTED:
                raise self.error(self._positions[name], "is given twice")
            given[self._positions[name]] = value
        for position in range(len(positional), count):
            if given[position] is _OMITTED and self.parameters[position].role != "output":
                got = len(positional) + len(keywords)
                raise ArgumentError(
                    f"{self._usage()} takes {count} arguments, got {got}: "
                    f"{self._label(position)} is missing. Only trailing outputs may be left out."
                )
        return given

    def _read(self, given: list[Any]) -> tuple[list[Any], list[Any]]:
        """The arguments as arrays and numbers, and their sizes. Both are None if omitted."""
        checked: list[Any] = [None] * len(given)
        sizes: list[Any] = [None] * len(given)
        for position, parameter in enumerate(self.parameters):
            value = given[position]
            try:
                if parameter.role == "scalar":
                    checked[position] = number = values.read_scalar(parameter, value)
                    sizes[position] = number if position in self._sizing else 0
                elif value is not _OMITTED:
                    checked[position] = array = self._read_array(parameter, value)
                    sizes[position] = array.shape
            except values.Refusal as refusal:
                raise self.error(position, str(refusal)) from None
        return checked, sizes

    def check_shapes(self, sizes: list[Any]) -> dict[int, tuple[int, ...]]:
        """Checks the shapes of the given arrays, and returns those of the omitted outputs."""
        # Ranks come first, because a formula may read any axis of any argument.
        for position in self.arrays:
            shape, rank = sizes[position], len(self.parameters[position].shape)
            if shape is not None and len(shape) != rank:
                raise self.error(
                    position,
                    f"has rank {len(shape)} and shape {shape}, "
                    f"expected rank {rank} and shape {self._declared(position)}",
                )
        omitted = {}
        evaluated: dict[tuple[Expr, ...], tuple[int, ...]] = {}  # many arrays share a shape
        for position in sorted(self.arrays, key=lambda position: sizes[position] is None):
            declared = self.parameters[position].shape
            if (expected := evaluated.get(declared)) is None:
                expected = evaluated[declared] = self._evaluate(declared, sizes)
            if sizes[position] is None:
                if any(size < 0 for size in expected):
                    origin = self._origin(position, sizes)
                    raise self.error(position, f"would have a negative size: {expected}{origin}")
                omitted[position] = expected
            elif sizes[position] != expected:
                origin = self._origin(position, sizes)
                raise self.error(
                    position, f"has shape {sizes[position]}, expected {expected}{origin}"
                )
        return omitted

    def _evaluate(self, shape: tuple[Expr, ...], sizes: list[Any]) -> tuple[int, ...]:
        for source in sorted(size.position for size in abi.sizes_in(shape)):
            if sizes[source] is None:
                raise self.error(
                    source,
                    "cannot be left out: the other arguments do not determine "
                    f"its shape {self._declared(source)}",
                )
        return tuple([abi.evaluate(size, sizes) for size in shape])

    def _declared(self, position: int) -> str:
        parameter = self.parameters[position]
        sizes = parameter.shape_text or [
            "?" if integer(size) is None else str(size) for size in parameter.shape
        ]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

    def _origin(self, position: int, sizes: list[Any]) -> str:
        """Where a symbolic shape comes from."""
        sources = sorted({size.position for size in abi.sizes_in(self.parameters[position].shape)})
        if not sources:
            return ""
        facts = [
            f"{self._label(source)} is {sizes[source]}"
            if self.parameters[source].role == "scalar"
            else f"{self._label(source)} {self._declared(source)} has shape {sizes[source]}"
            for source in sources
            if source != position
        ]
        return " and ".join([f". It is declared as {self._declared(position)},", *facts]).rstrip(
            ","
        )

    def _check_outputs(self, checked: list[Any]) -> None:
        """No result could say what an element holds that is written twice."""
        given = [position for position in self.outputs if checked[position] is not None]
        for number, position in enumerate(given):
            array = self._addresses(checked[position])
            if not array.flags.c_contiguous and not layouts.has_distinct_elements(array):
                raise self.error(
                    position,
                    f"has elements that may share memory (shape {array.shape}, byte strides "
                    f"{array.strides}). An output needs a place for each",
                )
            for other in given[:number]:
                is_alike = type(checked[other]) is type(checked[position])
                if is_alike and layouts.overlaps(array, self._addresses(checked[other])):
                    raise self.error(
                        other,
                        f"overlaps argument {self._label(position)} in memory. "
                        "Two outputs cannot share memory",
                    )

    def _addresses(self, value: Any) -> Array:
        """A NumPy array that lies where the value does."""
        array: Array = value
        return array
