"""Loads and stores of scalars and vectors. A lane that is masked off never touches memory."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from te.codegen.llvm.builder import I32, VOID, Function, Type, Value, constant, sequence
from te.ir.stmt import WIDEST_VECTOR

# Up to this stride, one wide load and a shuffle beat a gather.
WIDEST_STRIDE = 4


class Place(NamedTuple):
    """Lane `n` is at `pointer + n * stride`. With no stride, `pointer` is a vector."""

    pointer: Value
    type: Type  # of what is moved
    stride: int | None
    align: int


class Memory:
    def __init__(self, function: Function, masks_are_cheap: bool, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        self.function, self.masks_are_cheap = function, masks_are_cheap

    def load_whole(self, place: Place, mask: Value | None) -> Value:
        """As `load`, but an odd number of lanes is one masked load and not several pieces."""
        f, lanes = self.function, place.type.lanes
        if lanes < 3 or lanes % 4 == 0 or place.stride != 1 or not self._masks(place):
            return self.load(place, mask)
        wide = place._replace(type=Type(place.type.element, -(-lanes // 4) * 4))
        spread = self._spread(mask, lanes, 1, wide.type.lanes)
        return f.shuffle(self.load(wide, spread), range(lanes))

    def load_picks(self, place: Place, picks: Sequence[int], mask: Value | None) -> Value:
        """Lane `n` gets the element `picks[n]` of the run that starts at `place`."""
        f, span, needed = self.function, max(*picks, 1) + 1, None
        users = [[lane for lane, pick in enumerate(picks) if pick == n] for n in range(span)]
        if mask is not None or not users[-1]:
            mask = mask or constant(Type("i1", len(picks)), 1)
            for turn in itertools.zip_longest(*users, fillvalue=len(picks)):
                each = f.shuffle(mask, turn, constant(mask.type, 0))
                needed = each if needed is None else f.binary("or", needed, each)
        run = self.load(place._replace(type=Type(place.type.element, span)), needed)
        return f.shuffle(run, picks)

    def spared(self, place: Place, test: Value) -> Place | None:
        """Where all lanes share a test, they read spare zeros if it fails, and need no mask."""
        if place.stride is None or not 0 <= place.stride <= WIDEST_STRIDE:
            return None
        return place._replace(pointer=self.function.select(test, place.pointer, self.spare()))

    def _masks(self, place: Place) -> bool:
        return self.masks_are_cheap and place.align >= 4

    def _spread(self, mask: Value | None, lanes: int, stride: int, span: int) -> Value:
        """The mask of `span` elements that has that of lane `n` at `n * stride`."""
        mask = mask or constant(Type("i1", lanes), 1)
        picks = [
            n // stride if n % stride == 0 and n < lanes * stride else lanes for n in range(span)
        ]
        return self.function.shuffle(mask, picks, constant(mask.type, 0))

    def load(self, place: Place, mask: Value | None) -> Value:
        f, (pointer, type_, stride, align) = self.function, place
        if type_.lanes == 1:
            if mask is not None:  # reading a spare word needs no branch
                pointer = f.select(mask, pointer, self.spare())
            return f.load(type_, pointer, align)
        if stride == -1:
            return self._reversed(self.load(self._forward(place), mask and self._reversed(mask)))
        if stride == 1 and mask is None:
            return f.load(type_, pointer, align)
        if stride is not None and 1 < stride <= WIDEST_STRIDE:
            picks = range(0, type_.lanes * stride, stride)
            if self._masks(place):
                wide = Place(pointer, Type(type_.element, -(-picks.stop // 4) * 4), 1, align)
                # Without a mask, what lies between the lanes is in the buffer too.
                used = (type_.lanes, stride) if mask is not None else (picks[-1] + 1, 1)
                return f.shuffle(self.load(wide, self._spread(mask, *used, wide.type.lanes)), picks)
            if mask is None:
                return f.shuffle(f.load(Type(type_.element, picks[-1] + 1), pointer, align), picks)
        if mask is not None and (halves := self._halves(place, mask)):
            low, high = (self.load(*half) for half in halves)
            return f.shuffle(low, range(type_.lanes), self._resized(high, low.type.lanes))
        whole, mask = self._whole_registers(place, mask)
        name = "load" if stride == 1 else "gather"
        intrinsic = f"llvm.masked.{name}.{whole.type.suffix}.{whole.pointer.type.suffix}"
        # LLVM 20 takes the alignment as an operand. LLVM 22 makes an attribute of it as it parses.
        operands = whole.pointer, constant(I32, align), mask, constant(whole.type, 0)
        return self._resized(f.call(whole.type, intrinsic, *operands), type_.lanes)

    def _halves(self, place: Place, mask: Value) -> list[tuple[Place, Value]]:
        """Cuts a masked access of several registers in two, of which the first is no shorter.

        LLVM would do that itself, but may drop the mask of a register whose lanes are all off.
        """
        f, lanes, element = self.function, place.type.lanes, place.type.element
        if place.stride != 1 or not self._masks(place) or lanes * place.align <= self.vector_bytes:
            return []
        cut = 1 << (lanes - 1).bit_length() - 1
        if lanes == cut + 1:  # a lone lane would be a scalar, so it gets another that is off
            return self._halves(
                place._replace(type=Type(element, lanes + 1)),
                self._spread(mask, lanes, 1, lanes + 1),
            )
        return [
            (
                Place(
                    f.offset(place.pointer, part.start, element),
                    Type(element, len(part)),
                    1,
                    place.align,
                ),
                f.shuffle(mask, part),
            )
            for part in (range(cut), range(cut, lanes))
        ]

    def _whole_registers(self, place: Place, mask: Value | None) -> tuple[Place, Value]:
        """The operands of a masked access, with lanes that are off up to a power of two.

        LLVM would add those itself, but may leave their mask undefined and so touch their memory.
        """
        lanes, span = place.type.lanes, 1 << (place.type.lanes - 1).bit_length()
        pointer = place.pointer if place.stride == 1 else self._resized(self.pointers(place), span)
        whole = place._replace(pointer=pointer, type=Type(place.type.element, span))
        return whole, mask if mask and span == lanes else self._spread(mask, lanes, 1, span)

    def _resized(self, vector: Value, lanes: int) -> Value:
        last = vector.type.lanes - 1
        picks = [min(lane, last) for lane in range(lanes)]
        return vector if lanes == last + 1 else self.function.shuffle(vector, picks)

    def store(self, place: Place, value: Value, mask: Value | None) -> None:
        f, (pointer, type_, stride, align) = self.function, place
        if type_.lanes == 1 or (stride == 1 and mask is None):
            f.store(value, pointer, align)
        elif stride == -1:
            self.store(self._forward(place), self._reversed(value), mask and self._reversed(mask))
        elif mask is not None and (halves := self._halves(place, mask)):
            value, start = self._resized(value, sum(x.type.lanes for x, _ in halves)), 0
            for half, own in halves:
                self.store(half, f.shuffle(value, range(start, start + half.type.lanes)), own)
                start += half.type.lanes
        else:
            whole, mask = self._whole_registers(place, mask)
            name, value = (
                "store" if stride == 1 else "scatter",
                self._resized(value, whole.type.lanes),
            )
            intrinsic = f"llvm.masked.{name}.{whole.type.suffix}.{whole.pointer.type.suffix}"
            f.call(VOID, intrinsic, value, whole.pointer, constant(I32, align), mask)

    def spare(self) -> Value:
        definition = (
            f"@te.spare = private constant [{WIDEST_STRIDE * WIDEST_VECTOR} x i64] zeroinitializer"
        )
        if definition not in self.function.module.globals:
            self.function.module.globals.append(definition)
        return Value(Type("ptr"), "@te.spare")

    def _reversed(self, vector: Value) -> Value:
        return self.function.shuffle(vector, range(vector.type.lanes - 1, -1, -1))

    def _forward(self, place: Place) -> Place:
        last = self.function.offset(place.pointer, 1 - place.type.lanes, place.type.element)
        return place._replace(pointer=last, stride=1)

    def pointers(self, place: Place) -> Value:
        if place.stride is None:
            return place.pointer
        steps = sequence("i64", [lane * place.stride for lane in range(place.type.lanes)])
        return self.function.offset(place.pointer, steps, place.type.element)
