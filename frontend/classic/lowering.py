"""`tvm.lower`, and the buffers and contexts that it takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import te
from te.errors import ArgumentError
from te.frontend.classic.missing import Missing
from te.frontend.classic.tir import passes, statements
from te.ir import stmt as ir
from te.tir import Buffer
from te.tir.statement import Stmt


class BroadcastBuffer(Buffer):
    """A buffer whose argument may have sizes of 1 where the output has more."""


def decl_buffer(*positional: Any, buffer_type: str = "", span: None = None, **named: Any) -> Buffer:
    if buffer_type != "auto_broadcast":
        return te.tir.decl_buffer(*positional, buffer_type=buffer_type, **named)  # type: ignore[misc]
    buffer = te.tir.decl_buffer(*positional, **named)
    buffer.__class__ = BroadcastBuffer
    return buffer


@dataclass(frozen=True, repr=False)
class Lowered:
    """A loop nest. It stands for both the classic module and its one function."""

    function: ir.Function
    count: int  # of the arguments that were listed; lowering appends those that are lacking
    broadcast: tuple[int, ...]  # the positions of the inputs that may have sizes of 1
    unwritten: tuple[str, ...]  # the names of the listed computes that have no buffer

    def __repr__(self) -> str:
        return repr(self.function)

    def script(self, *positional: Any, **options: Any) -> str:
        return repr(self)

    astext = script

    def show(self, *positional: Any, **options: Any) -> None:
        print(self)

    def __getitem__(self, name: str) -> Self:
        if name != self.function.name:
            raise ArgumentError(f"There is no function {name!r}, only {self.function.name!r}.")
        return self

    @property
    def params(self) -> list[Any]:
        return list(self.function.args[: self.count])

    @property
    def body(self) -> Stmt:
        return statements.view(self.function.body)

    @property
    def buffer_map(self) -> dict[Any, Any]:
        pairs = zip(self.params, self.function.parameters, strict=False)
        return {arg: x.target for arg, x in pairs if isinstance(x.target, ir.Buffer)}

    def with_body(self, new_body: Any, span: None = None) -> Self:
        return replace(self, function=self.function.with_body(statements.body_of(new_body)))


def lower(
    inp: Any, args: Any = None, name: str = "main", binds: Any = None, simple_mode: bool = False
) -> Lowered:
    lowered = inp if isinstance(inp, Lowered) else _lower(inp, args, name, binds)
    added = passes.lower_passes(PassContext.current().config.get("tir.add_lower_pass", ()))
    return added(lowered)  # type: ignore[no-any-return]


def _lower(inp: Any, args: Any, name: str, binds: Any) -> Lowered:
    if isinstance(inp, Missing):
        inp.refuse()
    unwritten: list[te.Tensor] = []
    if isinstance(inp, te.Schedule) and isinstance(args, Iterable):
        # Such a tensor keeps its place among the arguments, as an input that nothing reads.
        args = list(args)
        unwritten = [x for x in args if _has_no_buffer(x, inp)]
        unused = {id(x): te.placeholder(x.shape, x.dtype, x.name) for x in unwritten}
        args = [unused.get(id(x), x) for x in args]
    function = te.lower(inp, args, name, binds)
    stretches = {t for t, buffer in (binds or {}).items() if isinstance(buffer, BroadcastBuffer)}
    inputs = [(n, x) for n, x in enumerate(function.args) if function.parameters[n].role == "input"]
    broadcast = tuple(n for n, tensor in inputs if tensor in stretches)
    count = len(function.args if args is None else args)
    return Lowered(function, count, broadcast, tuple(tensor.name for tensor in unwritten))


def _has_no_buffer(arg: object, schedule: te.Schedule) -> bool:
    if not isinstance(arg, te.Tensor) or isinstance(arg.op, te.PlaceholderOp):
        return False
    stage = schedule.stage_by_op.get(arg.op)
    return stage is None or stage.is_inlined


@dataclass(eq=False)
class PassContext:
    """Options of TVM's passes. te's have none, so only `tir.add_lower_pass` has an effect."""

    opt_level: int = 2
    required_pass: Sequence[str] | None = None
    disabled_pass: Sequence[str] | None = None
    instruments: Sequence[Any] | None = None
    config: Mapping[str, Any] = field(default_factory=dict)

    _entered: ClassVar[list["PassContext"]] = []

    def __post_init__(self) -> None:
        self.config = dict(self.config or {})

    def __enter__(self) -> Self:
        self._entered.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop()

    @classmethod
    def current(cls) -> "PassContext":
        return cls._entered[-1] if cls._entered else cls()


def build_config(**options: Any) -> PassContext:
    """The context's spelling before 0.7."""
    return PassContext(config={f"tir.{key}": value for key, value in options.items()})
