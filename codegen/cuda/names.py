"""C++ identifiers that look like the user's names, and clash with nothing."""

import re
import unicodedata
from collections.abc import Hashable, Iterable

from te.ir import semantics

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq
"""
# What the generated code refers to.
_USED = """
    blockDim blockIdx gridDim threadIdx warpSize half nvcuda wmma float2 float4 double2 uint2 uint4
    min max pow powf fabs fabsf rint rintf atomicCAS unroll
"""
# Macros of the headers that nvcc includes, besides those that the pattern finds.
_MACROS = """
    BUFSIZ CUDARTAPI EOF INFINITY L_ctermid L_cuserid L_tmpnam MAXFLOAT NAN NFDBITS NULL NZERO
    P_tmpdir WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED errno i386 linux math_errhandling
    stderr stdin stdout unix
"""
_MACRO_PATTERN = re.compile(
    r"[A-Z][A-Z0-9]+_[A-Z0-9_]*[A-Z0-9]a?|M_[A-Z0-9_]+(f\d*x?|l)?|SNAN\w*|cuda[A-Z]\w*"
)
_RESERVED = frozenset(
    [
        *(_KEYWORDS + _USED + _MACROS).split(),
        *(x + suffix for x in (*semantics.MATH, "fma", "signbit") for suffix in ("", "f")),
    ]
)
_LONGEST = 100


def identifier(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name)
    # Names with a leading underscore, or with two in a row, belong to the compiler.
    text = re.sub(r"[\W_]+", "_", plain, flags=re.ASCII)[:_LONGEST].strip("_")
    if not text or text[0].isdigit() or text.startswith("te_"):
        text = f"v_{text}".rstrip("_")
    return f"{text}_v" if text in _RESERVED or _MACRO_PATTERN.fullmatch(text) else text


class Names:
    """Gives each object a name that no other one in scope has."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._names: dict[Hashable, str] = {}
        self._taken = set(reserved)
        self._scopes: list[list[tuple[Hashable, str, str | None]]] = [[]]
        self._repeats: dict[str, int] = {}

    def __getitem__(self, thing: Hashable) -> str:
        return self._names[thing]

    def declare(self, thing: Hashable, name: str) -> str:
        text = stem = identifier(name)
        count = self._repeats.get(stem, 0)
        while text in self._taken:
            count += 1
            text = f"{stem}_{count}"
            text = f"{text}v" if _MACRO_PATTERN.fullmatch(text) else text
        self._repeats[stem] = count
        self._taken.add(text)
        self._scopes[-1].append((thing, text, self._names.get(thing)))
        self._names[thing] = text
        return text

    def open(self) -> None:
        self._scopes.append([])

    def close(self) -> None:
        for thing, text, hidden in reversed(self._scopes.pop()):
            self._taken.discard(text)
            del self._names[thing]
            if hidden is not None:
                self._names[thing] = hidden
        self._repeats.clear()
