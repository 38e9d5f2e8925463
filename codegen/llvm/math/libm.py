"""Calls the C math library one lane at a time, using only what glibc and macOS both have."""

from te.codegen.llvm.builder import I32, Function, Type, Value, constant
from te.codegen.llvm.math.lanes import Lanes

_LARGEST_ELEMENT_BYTES = 8


def each_lane(name: str, *operands: Lanes) -> Lanes:
    """The C function `name`, or its float variant, of each lane."""
    function, type_ = operands[0].function, operands[0].value.type
    symbol = name + "f" if type_.element == "float" else name
    values = [operand.value for operand in operands]
    if type_.lanes == 1:
        return Lanes(function, _call(function, symbol, values))
    looping = f"te.libm.{symbol}.{type_.suffix}"
    if looping not in function.module.functions:
        types = [value.type for value in values]
        _loop(function.module.define(looping, type_, types, attributes="noinline"), symbol)
    return Lanes(function, function.call(type_, looping, *values))


def beyond(limit: float, result: Lanes, name: str, x: Lanes) -> Lanes:
    """`result`, with the C function's answer where |x| exceeds `limit`. Cheap if none does."""
    return result.where_any(abs(x).compare("ogt", limit), lambda: each_lane(name, x))


def _call(function: Function, symbol: str, scalars: list[Value]) -> Value:
    # Without nobuiltin LLVM rewrites the calls whose operands it can see, such as pow(10, x), and
    # a scalar would then differ from a vector. Nothing reads errno, so the call counts as pure.
    result, types = scalars[0].type, ", ".join(str(scalar.type) for scalar in scalars)
    function.module.declarations[symbol] = (
        f'declare {result} @"{symbol}"({types}) nobuiltin nounwind willreturn memory(none)'
    )
    return function.call(result, symbol, *scalars)


def _loop(function: Function, symbol: str) -> None:
    """Fills in a function that goes through memory, so its size does not grow with the lanes."""
    type_ = function.parameters[0].type
    size = type_.lanes * _LARGEST_ELEMENT_BYTES
    results = function.alloca(size)
    arrays = [(function.alloca(size), vector) for vector in function.parameters]
    for array, vector in arrays:
        function.store(vector, array)
    with function.loop(constant(I32, 0), constant(I32, type_.lanes), "lane") as lane:
        scalars = []
        for array, vector in arrays:
            element = vector.type.element
            scalars.append(function.load(Type(element), function.offset(array, lane, element), 4))
        result = _call(function, symbol, scalars)
        function.store(result, function.offset(results, lane, type_.element), 4)
    function.finish(function.load(type_, results))
