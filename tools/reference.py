"""Writes docs/reference.md from the signatures and docstrings of the public names."""

import enum
import functools
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

PATH = Path(__file__).parents[1] / "docs" / "reference.md"
# The names in their `__all__` are public, and so are those of the modules among them.
ROOTS = "te", "te.graph", "te.frontend.onnx", "te.frontend.torch", "te.frontend.classic", "topi"
# These repeat operators of other modules, where they are described.
_LAST = "topi.transform", "topi.generic", "topi.x86", "topi.cuda", "topi.gpu"
# Members that te's own layers share, and that users may not rely on.
_INTERNAL = {
    "Buffer": {"match", "element", "size", "offset", "origin"},
    "Device": {"target"},
    "Expr": {"weakly_typed", "as_expr"},
    "Graph": {"of", "use_counts", "with_outputs"},
    "Kernel": {"prepare", "measure"},
    "Node": {"dimensions"},
    "Stage": {"order", "position_of"},
    "Target": {"gpu", "emulation", "capability", "gpu_arch"},
}
# Classes whose objects te makes, so that their constructors are not public.
_RESULTS = {
    *("Address", "Buffer", "Call", "Composition", "ComputeOp", "Const", "Device", "Expr"),
    *("ExternOp", "Function", "Graph", "Kernel", "Load", "Model", "NDArray", "Node", "Operation"),
    *("PlaceholderOp", "Quantization", "Result", "ScanOp", "Schedule", "Stage", "Tensor", "Trial"),
    *("Knobs", "Value", "Var"),
}
_OPENING = """\
# Reference

Every public name, with the first paragraph of its docstring. `help(name)` has the rest, and the
[other pages](../README.md#documentation) have the rules and examples. Any other name may change.
`make docs` generates this page.
"""


def public_modules() -> dict[str, ModuleType]:
    """Each by the shortest name that leads to it."""
    found: dict[str, ModuleType] = {}
    for root in ROOTS:
        pending = [(root, importlib.import_module(root))]
        for name, module in pending:
            if module not in found.values() and hasattr(module, "__all__"):
                found[name] = module
                members = ((f"{name}.{x}", getattr(module, x)) for x in sorted(module.__all__))
                pending += [member for member in members if inspect.ismodule(member[1])]
    return dict(sorted(found.items(), key=lambda item: item[0] in _LAST))


def _summary(name: str, thing: object) -> str:
    if isinstance(thing, str):
        return f'`"{thing}"`'
    text = thing.__doc__ or ""
    # A dataclass or a named tuple makes up one from its fields.
    if not text or text.startswith(f"{getattr(thing, '__name__', name)}("):
        raise ValueError(f"The public name {name} needs a docstring.")
    return " ".join(inspect.cleandoc(text).split("\n\n")[0].split()).replace("|", r"\|")


class _Omitted:
    def __repr__(self) -> str:
        return "..."


def _parameters(thing: object) -> str:
    """The signature without annotations, or nothing for what users do not call."""
    if not callable(thing) or isinstance(thing, enum.EnumType):
        return ""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return ""
    signature = inspect.signature(thing)
    shown = [
        each.replace(
            annotation=each.empty, default=_Omitted() if _is_opaque(each) else each.default
        )
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    text = str(signature.replace(parameters=shown, return_annotation=signature.empty))
    return text.replace("'", '"')


def _is_opaque(parameter: inspect.Parameter) -> bool:
    text = repr(parameter.default)
    return parameter.default is not parameter.empty and ("<" in text or len(text) > 40)


def _members(name: str, kind: type) -> Iterator[tuple[str, object]]:
    """The methods and properties that have docstrings."""
    for key, value in vars(kind).items():
        member = value.__func__ if isinstance(value, staticmethod) else value
        has_code = inspect.isfunction(member) or isinstance(
            member, property | functools.cached_property
        )
        if has_code and member.__doc__ and key[0] != "_" and key not in _INTERNAL.get(name, ()):
            yield f"{name}.{key}", member


def _section(title: str, module: ModuleType, homes: dict[tuple[str, int], str]) -> list[str]:
    """`homes` has the section of each name and object so far, which is not described again."""
    rows: dict[tuple[str, str], list[str]] = {}
    repeated: dict[str, list[str]] = {}
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        thing = getattr(module, name)
        if inspect.ismodule(thing) and hasattr(thing, "__all__"):
            continue
        home = homes.setdefault((name, id(thing)), title)
        if home != title:
            repeated.setdefault(home, []).append(f"`{name}`")
            continue
        for label, each in [
            (name, thing),
            *(_members(name, thing) if inspect.isclass(thing) else ()),
        ]:
            is_made_by_te = inspect.isclass(each) and each.__name__ in _RESULTS
            key = "" if is_made_by_te else _parameters(each), _summary(f"{title}.{label}", each)
            rows.setdefault(key, []).append(label)
    lines = [f"## `{title}`", "", _summary(title, module), ""]
    if rows:
        lines += ["| Name | Meaning |", "|---|---|"]
        for (parameters, summary), names in rows.items():
            between = "` `" if parameters and len(names) > 1 else ""
            lines.append(f"| `{'`, `'.join(names)}{between}{parameters}` | {summary} |")
        lines.append("")
    for home, names in repeated.items():
        lines += [f"As in {_link(home)}: {', '.join(names)}.", ""]
    return lines


def _link(title: str) -> str:
    return f"[`{title}`](#{title.replace('.', '')})"


def generate() -> str:
    modules, homes = public_modules(), {}
    lines = [_OPENING, ", ".join(map(_link, modules)), ""]
    for title, module in modules.items():
        lines += _section(title, module, homes)
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(generate())
