"""What te does not provide. It can be imported and named, and raises when it is used."""

import inspect
import re
from types import ModuleType
from typing import Any, NoReturn

from te.errors import Error

_ADVICE = {
    "autotvm": "It has templates, tuners and logs, for kernels that run on this machine.",
    "auto_scheduler": "It has SearchTask; te.autotune.Tuner tunes several tasks or on a cluster.",
    "meta_schedule": "te.tune searches for a schedule, and te.auto_schedule needs no search.",
    "rpc": "Kernels run in this process, on tvm.cpu() or tvm.cuda().",
}
_SCOPE = "It has TVM's tensor expressions, schedules, topi and runtime, for CPUs and CUDA."
# Calling these only declares something: a decorator, an annotation or an option.
_DECLARING = re.compile(
    r"[\w.]*\.(script\.[\w.]*|register_\w+|\w+_pass|\w*generic_func|vscale|Runtime)"
)


class NotProvidedError(Error, NotImplementedError):
    """A script uses a part of TVM that te lacks."""


def explanation(name: str) -> str:
    advice = next((_ADVICE[part] for part in name.split(".") if part in _ADVICE), _SCOPE)
    return f"te does not provide {name}. {advice}"


class Missing(ModuleType):
    """Stands for a module, a class or a function, and for all that is in it."""

    def __getattr__(self, name: str) -> "Missing":
        if name.startswith("__"):
            raise AttributeError(explanation(f"{self.__name__}.{name}"))
        return Missing(f"{self.__name__}.{name}")

    def __call__(self, *arguments: Any, **keywords: Any) -> "Missing":
        """As a decorator it gives a stand-in, which raises when that is used."""
        decorates = len(arguments) == 1 and not keywords and _is_definition(arguments[0])
        if decorates:
            return Missing(f"{self.__name__}, which makes {arguments[0].__name__}")
        return self._declared()

    def _declared(self, *operands: Any) -> "Missing":
        if not _DECLARING.fullmatch(self.__name__):
            self.refuse()
        return Missing(f"{self.__name__}(...)")

    def __mul__(self, factor: Any) -> "Missing":
        return self  # lists of parameters hold multiples of vscale()

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotProvidedError(explanation(self.__name__))

    __getitem__, __rmul__ = _declared, __mul__
    __enter__ = __exit__ = __iter__ = __instancecheck__ = refuse

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        """A subclass can be defined, and has no instances."""
        return (type("Missing", (), {"__new__": self.refuse}),)

    def __repr__(self) -> str:
        return f"<{self.__name__}, which te does not provide>"


def _is_definition(value: object) -> bool:
    return inspect.isclass(value) or (inspect.isfunction(value) and value.__name__ != "<lambda>")
