"""Floor division and remainder of forms, folded as far as the facts allow.

Splitting and fusing loops makes indices such as `(i * 4 + j) // 4` and `f // 6 * 6 + f % 6`.
These rules turn them back into `i` and `f`.
"""

import math

from te.arith.facts import DEEPEST_ATOM, Facts, exact_quotient
from te.arith.form import Form, atom_form, factors, form_of, monomial
from te.ir import make
from te.ir.expr import Expr, integer

_LARGEST_GROWTH = 1 << 16


def _multiples(form: Form, divisor: int) -> tuple[Form, Form]:
    """`quotient, rest` with `form == quotient * divisor + rest`."""
    quotient = {a: c // divisor for a, c in form.terms.items() if c % divisor == 0}
    rest = {a: c for a, c in form.terms.items() if c % divisor}
    return Form(quotient, form.constant // divisor), Form(rest, form.constant % divisor)


def _exact_split(form: Form, divisor: int, facts: Facts) -> tuple[Form, Form] | None:
    """`form // divisor, form % divisor`, if neither needs a division."""
    quotient, rest = _multiples(form, divisor)
    low, high = facts.limits(rest)
    if math.isinf(low) or math.isinf(high) or low // divisor != high // divisor:
        return None
    carry = int(low) // divisor
    return quotient + carry, rest - carry * divisor


def _coarser(form: Form, divisor: int, facts: Facts) -> tuple[int, Form, Form] | None:
    """A factor of `divisor` by which `form` splits exactly, with the two parts."""
    for factor in sorted({math.gcd(c, divisor) for c in form.terms.values()}, reverse=True):
        if 1 < factor < divisor and (parts := _exact_split(form, factor, facts)):
            return factor, *parts
    return None


def _by_constant(atom: Expr, op: str) -> int | None:
    """The divisor, if `atom` is `op` by a positive constant."""
    divisor = integer(atom.args[1]) if atom.op == op and atom.height <= DEEPEST_ATOM else None
    return divisor if divisor is not None and divisor > 0 else None


def _stays_small(new: Form, old: Form) -> bool:
    """Merging two divisions multiplies coefficients, which along a chain would pass 64 bits."""
    sizes = [max(map(abs, form.terms.values()), default=0) for form in (new, old)]
    return sizes[0] <= max(sizes[1], _LARGEST_GROWTH)


def floordiv(form: Form, divisor: Form | int, facts: Facts) -> Form:
    if isinstance(divisor, Form):
        if divisor.terms:
            quotient, rest, small = _symbolic_split(form, divisor, facts)
            if small:
                return quotient
            return quotient + form_of(make.floordiv(rest.expr(), divisor.expr()))
        divisor = divisor.constant
    if divisor <= 0:
        return floordiv(-form, -divisor, facts) if divisor else Form()
    if parts := _exact_split(form, divisor, facts):
        return parts[0]
    quotient, rest = _multiples(form, divisor)
    if coarser := _coarser(rest, divisor, facts):
        return quotient + floordiv(coarser[1], divisor // coarser[0], facts)
    for atom, coefficient in rest.terms.items():
        if coefficient == 1 and (inner := _by_constant(atom, "floordiv")):
            numerator = form_of(atom.args[0]) + rest.without(atom) * inner
            if _stays_small(numerator, rest):
                return quotient + floordiv(numerator, inner * divisor, facts)
        modulus = _by_constant(atom, "floormod")
        alone = coefficient == 1 and rest.without(atom).value == 0
        if modulus and alone and modulus % divisor == 0:
            digits = floordiv(form_of(atom.args[0]), divisor, facts)
            return quotient + floormod(digits, modulus // divisor, facts)
    return quotient + atom_form(make.floordiv(rest.expr(), divisor))


def floormod(form: Form, divisor: Form | int, facts: Facts) -> Form:
    if isinstance(divisor, Form):
        if divisor.terms:
            _, rest, small = _symbolic_split(form, divisor, facts)
            return rest if small else form_of(make.floormod(rest.expr(), divisor.expr()))
        divisor = divisor.constant
    if divisor <= 0:
        return -floormod(-form, -divisor, facts) if divisor else Form()
    if parts := _exact_split(form, divisor, facts):
        return parts[1]
    _, rest = _multiples(form, divisor)
    for atom, coefficient in rest.terms.items():
        modulus = _by_constant(atom, "floormod")
        if modulus and modulus * coefficient % divisor == 0:
            whole = rest.without(atom) + form_of(atom.args[0]) * coefficient
            if _stays_small(whole, rest):
                return floormod(whole, divisor, facts)
    if coarser := _coarser(rest, divisor, facts):
        factor, high, low = coarser
        return floormod(high, divisor // factor, facts) * factor + low
    return atom_form(make.floormod(rest.expr(), divisor))


def _symbolic_split(form: Form, divisor: Form, facts: Facts) -> tuple[Form, Form, bool]:
    """`quotient, rest` as in `_multiples`, and whether `rest` is the remainder."""
    quotient = exact_quotient(form, divisor)
    if quotient is None or not facts.nonnegative(divisor - 1):
        quotient = Form()
    rest = form - quotient * divisor
    if len(rest.terms) > len(form.terms):
        quotient, rest = Form(), form
    small = rest.value == 0 or (facts.nonnegative(rest) and facts.nonnegative(divisor - 1 - rest))
    return quotient, rest, small


def recombine(form: Form, facts: Facts) -> Form:
    """Replaces `x // d * d + x % d` by `x`, also inside products."""
    changed = len(form.terms) > 1
    while changed:
        changed = False
        for atom, coefficient in form.terms.items():
            joined = _joined(form, atom, coefficient, facts)
            if joined is not None:
                form, changed = joined, True
                break
    return form


def _joined(form: Form, atom: Expr, coefficient: int, facts: Facts) -> Form | None:
    if not atom.args:
        return None
    parts = factors(atom)
    for position, part in enumerate(parts):
        if part.op != "floormod" or part.height > DEEPEST_ATOM:
            continue
        numerator, divisor = form_of(part.args[0]), form_of(part.args[1])
        others = parts[:position] + parts[position + 1 :]
        scale = (form_of(monomial(others)) if others else Form(None, 1)) * coefficient
        carried = floordiv(numerator, divisor, facts) * divisor * scale
        cancels = all(form.terms.get(a) == c for a, c in carried.terms.items())
        if carried.terms and cancels and facts.nonnegative(divisor - 1):
            return form.without(atom) - carried + numerator * scale
    # A remainder may have lost multiples of the divisor that its quotient still has.
    if (step := _by_constant(atom, "floordiv")) is None:
        return None
    for other, times in form.terms.items():
        modulus = _by_constant(other, "floormod")
        if modulus and step % modulus == 0 and coefficient == times * modulus:
            whole = floordiv(form_of(atom.args[0]), step // modulus, facts)
            rest = floormod(whole, modulus, facts) * times
            if rest.terms and all(form.terms.get(a) == c for a, c in rest.terms.items()):
                return form.without(atom) - rest + whole * times
    return None
