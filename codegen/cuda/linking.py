"""Joins the CUDA sources of a composition's steps, so that nvcc runs once for all."""

import re
from collections.abc import Sequence

from te.runtime.gpu.code import Code
from te.runtime.gpu.functions import Function
from te.runtime.program import Program

_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include\b.*\n", re.MULTILINE)
# A namespace would not keep two copies of an imported function with C linkage apart.
_C_DEFINITION = re.compile(r'extern\s+"C"\s+(?=[^;{]*\b__device__\b[^;{]*\{)')


def link_device_code(name: str, steps: Sequence[Program]) -> Code:
    """Each step lists its functions anew, but equal sources are there once."""
    namespaces: dict[str, str] = {}
    texts, ends = [], []
    functions: list[Function] = []
    first_failure = 0
    for step in steps:
        code = step.device_code
        if code.source not in namespaces:
            namespaces[code.source] = f"te_part{len(namespaces)}"
            texts.append(_enclosed(code, namespaces[code.source]))
        functions += [
            each._replace(
                symbol=f"{namespaces[code.source]}_{each.symbol}",
                first_failure=first_failure + each.first_failure,
            )
            for each in code.functions
        ]
        ends.append(len(functions))
        first_failure += len(step.signature.failures)
    includes = dict.fromkeys(x for source in namespaces for x in _INCLUDE.findall(source))
    return Code(
        name,
        "\n".join(["".join(includes), *texts]).lstrip(),
        tuple(functions),
        code.target,
        code.emulation,
        least_arch=max(step.device_code.least_arch for step in steps),
        step_ends=tuple(ends),
    )


def _enclosed(code: Code, namespace: str) -> str:
    """A source in a namespace, less its includes. Its kernels have C linkage, so are renamed."""
    text = _C_DEFINITION.sub("", _INCLUDE.sub("", code.source)).strip()
    lines = []
    for function in code.distinct_functions:
        symbol = f"{namespace}_{function.symbol}"
        text = re.sub(rf"\b{function.symbol}\b", symbol, text)
        lines.append(f"using {namespace}::{symbol};\n")
    return f"namespace {namespace} {{\n\n{text}\n\n}}\n{''.join(lines)}"
