"""The C++ file that surrounds a CUDA source, which it includes unchanged.

It gives `__shared__` its meaning, and adds an entry point for each kernel. On the line of

    __shared__ __align__(16) float tile[64];

the keyword becomes a reference to memory of the emulator's, and the rest of the line dead code:

    auto& tile = *(float (*)[64]) te_emulator_shared(...); if (false) __align__(16) float tile[64];
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from te.errors import DeviceError
from te.runtime.gpu import functions as program

SOURCE_NAME = "kernel.cu"


_ALIGNMENT = re.compile(r"\b(?:__align__|alignas)\(((?:[^()]|\([^()]*\))*)\)")
_DECLARATION = re.compile(
    r"(?P<before>.*?)\b__shared__\b(?P<type>[^;,\[]*?)\b(?P<symbol>\w+)\s*"
    r"(?P<extents>(?:\[[^\]]*\])*)\s*;(?!.*\b__shared__\b)"
)


class Declaration(NamedTuple):
    """A line that declares shared memory."""

    line: int
    symbol: str
    type: str
    extents: str
    alignment: str
    is_dynamic: bool


def without_comments(source: str) -> str:
    """The source with blanks for its comments, so that all else keeps its line and column."""
    comment = r"//[^\n]*|/\*.*?\*/"
    return re.sub(comment, lambda found: re.sub(r"[^\n]", " ", found[0]), source, flags=re.S)


def declarations(source: str) -> list[Declaration]:
    found = []
    for line, text in enumerate(without_comments(source).split("\n"), 1):
        if not re.search(r"\b__shared__\b", text):
            continue
        parts = _DECLARATION.match(_ALIGNMENT.sub("", text))
        if not parts:
            raise DeviceError(
                f"The CUDA emulator needs each __shared__ variable to be declared on a line of its "
                f"own, unlike line {line} of the source: {text.strip()}"
            )
        element = parts["type"].strip()
        stated = _ALIGNMENT.search(text)
        alignment = stated[1] if stated else f"alignof({element})"
        is_dynamic = parts["before"].split()[-1:] == ["extern"]
        found.append(
            Declaration(line, parts["symbol"], element, parts["extents"], alignment, is_dynamic)
        )
    return found


def launch_bounds(source: str) -> dict[str, int]:
    """The most threads in a block, for each kernel that states a number."""
    pattern = r"__launch_bounds__\(\s*(\d+)\s*(?:,[^)]*)?\)\s*(?:void\s+)?(\w+)\s*\("
    return {name: int(most) for most, name in re.findall(pattern, without_comments(source))}


def entry_name(position: int) -> str:
    return f"te_emulator_entry_{position}"


def wrap(shared: Sequence[Declaration], functions: Sequence[program.Function]) -> str:
    lines = ['#include "te_emulator_cuda.h"']
    lines += [_shared_macro(number, declaration) for number, declaration in enumerate(shared)]
    lines += [
        f'#include "{SOURCE_NAME}"',
        '#define __te_export extern "C" __attribute__((visibility("default")))',
        'extern "C" __attribute__((visibility("hidden"))) char __te_begin asm("__ehdr_start"),',
        '    __te_end asm("_end");',
        "__te_export const char* const te_emulator_image[] = {&__te_begin, &__te_end};",
    ]
    lines += [_entry(position, function) for position, function in enumerate(functions)]
    return "\n".join(lines) + "\n"


def _shared_macro(number: int, declaration: Declaration) -> str:
    line, symbol, element, extents, alignment, is_dynamic = declaration
    if is_dynamic:
        # The first words use up the `extern` that precedes the keyword.
        meaning = (
            f"int te_emulator_unused; auto* const {symbol} = "
            f"({element}*) te_emulator::te_emulator_dynamic_shared({alignment}); "
            "if (false) typedef"
        )
    else:
        meaning = (
            f"auto& {symbol} = *({element} (*){extents}) te_emulator::te_emulator_shared("
            f"{number}, sizeof({element}{extents}), {alignment}, sizeof({element})); if (false)"
        )
    return f"#define __te_shared_on_{line} {meaning}"


def _entry(position: int, function: program.Function) -> str:
    arguments = [f"::{function.symbol}", "te_emulator_words"]
    for place, argument in enumerate(function.arguments):
        arguments.append(f"te_emulator::Argument<{place}, {argument.bytes}>()")
    return (
        f"__te_export void {entry_name(position)}(const te_emulator::Word* te_emulator_words) "
        f"{{ te_emulator::call({', '.join(arguments)}); }}"
    )
