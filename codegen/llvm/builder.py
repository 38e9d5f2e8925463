"""Writes LLVM IR as text, which is several times faster than building llvmlite's objects."""

import re
import struct
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Type(NamedTuple):
    element: str  # "i1", "i32", "float", "ptr", ...
    lanes: int = 1  # 1 is a scalar

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    def of(self, element: str) -> "Type":
        return Type(element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as overloaded intrinsics spell it, such as v8f32."""
        names = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}
        name = names.get(self.element, self.element)
        return name if self.lanes == 1 else f"v{self.lanes}{name}"


class Value(NamedTuple):
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


VOID, I1, I32, I64, POINTER = Type("void"), Type("i1"), Type("i32"), Type("i64"), Type("ptr")


def constant(type_: Type, number: float) -> Value:
    """`number` in every lane. A float is rounded to the element type."""
    if type_.element in ("float", "double"):
        if type_.element == "float":
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = "0x" + struct.pack(">d", number).hex().upper()
    else:
        text = str(int(number))
    return Value(type_, text if type_.lanes == 1 else f"splat ({type_.element} {text})")


def sequence(element: str, numbers: Sequence[int]) -> Value:
    """A constant vector of integers."""
    items = ", ".join(f"{element} {number}" for number in numbers)
    return Value(Type(element, len(numbers)), f"<{items}>")


class Module:
    def __init__(self, has_fma: bool) -> None:
        self.has_fma = has_fma
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.globals: list[str] = []

    def define(
        self,
        name: str,
        result: Type,
        parameters: Sequence[Type],
        *,
        linkage: str = "internal",
        attributes: str = "",
        noalias: Container[int] = (),
    ) -> "Function":
        function = Function(self, name, result, parameters, linkage, attributes, noalias)
        self.functions[name] = function
        return function

    def text(self, attributes: str = "") -> str:
        """The module, with `attributes` added to every function."""
        declarations = [v for k, v in self.declarations.items() if k not in self.functions]
        functions = [function.text() for function in self.functions.values()]
        common = f"attributes #0 = {{ nounwind {attributes} }}"
        return "\n".join([*self.globals, *functions, *declarations, common, ""])


class Function:
    """One function, written from top to bottom."""

    def __init__(
        self,
        module: Module,
        name: str,
        result: Type,
        parameters: Sequence[Type],
        linkage: str,
        attributes: str,
        noalias: Container[int],
    ) -> None:
        self.module = module
        self.name = name
        self.parameters = [Value(type_, f"%arg{n}") for n, type_ in enumerate(parameters)]
        listed = ", ".join(
            f"ptr noalias {p.text}" if n in noalias and p.type == POINTER else str(p)
            for n, p in enumerate(self.parameters)
        )
        self._header = f'define {linkage} {result} @"{name}"({listed}) {attributes} #0 {{'
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._scratch_bytes: int | None = None
        self.block = "entry"

    def text(self) -> str:
        allocas = self._allocas
        if self._scratch_bytes is not None:
            allocas = [*allocas, f"  %scratch = alloca [{self._scratch_bytes} x i8], align 8"]
        return "\n".join([self._header, "entry:", *allocas, *self._lines, "}", ""])

    def fresh(self, hint: str = "t") -> str:
        self._count += 1
        if hint != "t":
            hint = re.sub(r"[^A-Za-z0-9_.]|^[0-9]", "_", hint[:40])
        return f"{hint}.{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def emit(self, type_: Type, instruction: str, hint: str = "t") -> Value:
        name = "%" + self.fresh(hint)
        self._lines.append(f"  {name} = {instruction}")
        return Value(type_, name)

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def alloca(self, size: int, hint: str = "t", align: int = 8) -> Value:
        """Stack bytes, reserved at function entry however deep the loop that asks."""
        name = "%" + self.fresh(hint)
        self._allocas.append(f"  {name} = alloca [{size} x i8], align {align}")
        return Value(POINTER, name)

    def scratch(self, size: int) -> Value:
        """Stack bytes that all who ask share, so that the stack does not grow with their number."""
        self._scratch_bytes = max(self._scratch_bytes or 0, size)
        return Value(POINTER, "%scratch")

    def variable(self, initial: Value, hint: str) -> Value:
        """A word of the stack that holds a constant at function entry."""
        pointer = self.alloca(8, hint)
        self._allocas.append(f"  store {initial}, {pointer}")
        return pointer

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else constant(a.type, b)
        return self.emit(a.type, f"{opcode} {a}, {b.text}")

    def compare(self, predicate: str, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else constant(a.type, b)
        opcode = "fcmp" if a.type.element in ("float", "double") else "icmp"
        return self.emit(a.type.of("i1"), f"{opcode} {predicate} {a}, {b.text}")

    def select(self, condition: Value, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else constant(a.type, b)
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        type_ = value.type.of(element)
        return self.emit(type_, f"{opcode} {value} to {type_}")

    def call(self, result: Type, name: str, *arguments: Value) -> Value:
        """Calls a function, declaring it if the module does not define it."""
        if name not in self.module.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[name] = f'declare {result} @"{name}"({types})'
        return self.call_pointer(result, f'@"{name}"', *arguments)

    def call_pointer(self, result: Type, callee: str, *arguments: Value) -> Value:
        instruction = f"call {result} {callee}({', '.join(map(str, arguments))})"
        if result == VOID:
            self.do(instruction)
            return Value(VOID, "")
        return self.emit(result, instruction)

    def intrinsic(self, name: str, first: Value, *rest: Value) -> Value:
        """An intrinsic that is overloaded on, and returns, the type of its first operand."""
        return self.call(first.type, f"llvm.{name}.{first.type.suffix}", first, *rest)

    def load(self, type_: Type, pointer: Value, align: int = 8, hint: str = "t") -> Value:
        return self.emit(type_, f"load {type_}, {pointer}, align {align}", hint)

    def store(self, value: Value, pointer: Value, align: int = 8) -> None:
        self.do(f"store {value}, {pointer}, align {align}")

    def offset(self, pointer: Value, index: Value | int, element: str = "i8") -> Value:
        """`pointer + index`. It may leave the array, as the first lane of a masked load does."""
        index = index if isinstance(index, Value) else constant(I64, index)
        if index.text == "0":
            return pointer
        type_ = Type("ptr", max(pointer.type.lanes, index.type.lanes))
        return self.emit(type_, f"getelementptr {element}, {pointer}, {index}")

    def extract(self, vector: Value, lane: Value | int) -> Value:
        if vector.type.lanes == 1:
            return vector
        lane = lane if isinstance(lane, Value) else constant(I32, lane)
        return self.emit(Type(vector.type.element), f"extractelement {vector}, {lane}")

    def pack(self, scalars: Sequence[Value]) -> Value:
        """The vector of these lanes."""
        if len(scalars) == 1:
            return scalars[0]
        vector = Value(Type(scalars[0].type.element, len(scalars)), "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.emit(vector.type, f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def shuffle(self, vector: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
        """Picks lanes of `vector`, which those of `second` follow."""
        other = f"{vector.type} poison" if second is None else second
        return self.emit(
            Type(vector.type.element, len(lanes)),
            f"shufflevector {vector}, {other}, {sequence('i32', lanes)}",
        )

    def broadcast(self, value: Value, lanes: int) -> Value:
        if value.type.lanes == lanes:
            return value
        type_ = Type(value.type.element, lanes)
        if not value.text.startswith("%"):
            return Value(type_, f"splat ({value})")
        first = self.emit(type_, f"insertelement {type_} poison, {value}, i32 0")
        zeros = f"{type_.of('i32')} zeroinitializer"
        return self.emit(type_, f"shufflevector {first}, {type_} poison, {zeros}")

    def any(self, mask: Value) -> Value:
        if mask.type.lanes == 1:
            return mask
        return self.call(I1, f"llvm.vector.reduce.or.{mask.type.suffix}", mask)

    def phi(self, *incoming: tuple[Value, str]) -> Value:
        type_ = incoming[0][0].type
        edges = ", ".join(f"[{value.text}, %{block}]" for value, block in incoming)
        return self.emit(type_, f"phi {type_} {edges}")

    def ret(self, value: Value) -> None:
        """Returns. What is written next goes to a block that nothing reaches."""
        self.do(f"ret {value}")
        self.start(self.fresh("unreached"))

    def finish(self, value: Value | None = None) -> None:
        """Ends the function."""
        self.do("ret void" if value is None else f"ret {value}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is written inside runs only if `condition` holds."""
        then, after = self.fresh("then"), self.fresh("after")
        self.do(f"br {condition}, label %{then}, label %{after}")
        self.start(then)
        yield
        self.do(f"br label %{after}")
        self.start(after)

    @contextmanager
    def loop(self, begin: Value, end: Value, hint: str = "i") -> Iterator[Value]:
        """What is written inside runs for each value in [begin, end), which it receives."""
        name = self.fresh(hint)
        before, counter = self.block, Value(begin.type, f"%{name}")
        self.do(f"br {self.compare('slt', begin, end)}, label %{name}.body, label %{name}.done")
        self.start(f"{name}.body")
        edges = f"[{begin.text}, %{before}], [%{name}.next, %{name}.latch]"
        self.do(f"{counter.text} = phi {begin.type} {edges}")
        yield counter
        self.do(f"br label %{name}.latch")
        self.start(f"{name}.latch")
        self.do(f"%{name}.next = add nsw {counter}, 1")
        again = self.compare("slt", Value(begin.type, f"%{name}.next"), end)
        self.do(f"br {again}, label %{name}.body, label %{name}.done")
        self.start(f"{name}.done")
