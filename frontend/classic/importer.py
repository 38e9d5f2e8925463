"""The import hook that answers for `tvm` and the modules under it."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from te.errors import Error
from te.frontend.classic.missing import Missing, explanation

# Modules of the old top-level `topi` that ours does not have.
_OLD_TOPI = ("topi.util", "topi.nn.util")


class Namespace(ModuleType):
    """A module of the layer. Those under it are imported when they are first named."""

    __fallback__: Callable[[str], Any] | None = None  # answers for names beyond its own

    def __getattr__(self, name: str) -> Any:
        from te.frontend.classic import namespaces

        full = f"{self.__name__}.{name}"
        if not name.startswith("__"):
            if namespaces.is_known(full):
                return importlib.import_module(full)
            if self.__fallback__ and (found := self.__fallback__(name)) is not None:
                return found
        raise AttributeError(explanation(full))

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing from the module tvm.topi.nn.pad must leave the function of that name alone.
        if not (isinstance(value, ModuleType) and name in vars(self)):
            super().__setattr__(name, value)


def _is_ours(name: str) -> bool:
    return name.partition(".")[0] == "tvm" or name in _OLD_TOPI


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _is_ours(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        from te.frontend.classic import namespaces

        name = f"tvm.{spec.name}" if spec.name in _OLD_TOPI else spec.name
        contents = namespaces.contents(name)
        if contents is None:
            return Missing(name)
        module = Namespace(name)
        vars(module).update(contents, __all__=[x for x in contents if not x.startswith("_")])
        return module

    def exec_module(self, module: ModuleType) -> None:
        """`create_module` has filled it."""


_finder = _Finder()


def install() -> None:
    """Makes `import tvm` give the classic API, in this process. A second call does nothing."""
    if _finder in sys.meta_path:
        return
    if (other := sys.modules.get("tvm")) is not None:
        raise Error(
            f"Another tvm is imported already, from {getattr(other, '__file__', None) or other}. "
            "Call te.frontend.classic.install() before `import tvm`; in a notebook, restart first."
        )
    from te.frontend.classic import extensions
    from te.frontend.classic.contrib import blas

    sys.meta_path.insert(0, _finder)
    extensions.add()
    blas.register()


def uninstall() -> None:
    """Takes back `install`."""
    if _finder in sys.meta_path:
        from te.frontend.classic import extensions

        sys.meta_path.remove(_finder)
        extensions.remove()
        for name in list(filter(_is_ours, sys.modules)):
            del sys.modules[name]
