"""The emulator's instructions and their PTX, against CuTe and Triton."""

import functools
import re

import numpy as np
import pytest

from te.codegen.cuda.support import preamble
from te.runtime.gpu import nvcc
from tests.emulator.launching import Kernels, aligned, compiled, source_of, zeros
from tests.emulator.test_ampere import OPERANDS
from tests.emulator.test_hopper import load_box
from tests.oracles import tables

pytestmark = pytest.mark.long
SPANS = [32, 64, 128]


@pytest.fixture(params=["cute", "triton"])
def oracle(request):
    return getattr(tables, request.param)()


@functools.cache
def wgmma_kernels():
    code = (tables.FOLDER / "wgmma.cu").read_text()
    return Kernels(preamble(code) + code)


def dealt(matrix, layout):
    return aligned(matrix.ravel("F")[layout])


@pytest.mark.parametrize("types", range(len(OPERANDS)))
def test_the_fragments_of_mma(oracle, types):
    size, rng = np.dtype(OPERANDS[types][0]).itemsize, np.random.default_rng(0)
    a, b = (
        rng.integers(-99, 99, (rows, 32 // size)).astype(dtype)
        for rows, dtype in zip((16, 8), OPERANDS[types], strict=True)
    )
    c = rng.integers(-99, 99, (16, 8)).astype("int32" if size == 1 else "float32")
    registers = [
        dealt(x, oracle[f"mma.{size}.{name}"]) for x, name in ((a, "a"), (b, "b"), (c, "c"))
    ]
    compiled("ampere").products(1, 32, *registers, types)
    expected = c + a.astype("float64") @ b.astype("float64").T
    np.testing.assert_array_equal(registers[2], dealt(expected, oracle[f"mma.{size}.c"]))


@pytest.mark.parametrize(("size", "type_"), [(2, "half"), (1, "signed char")])
def test_the_smaller_instructions_of_sm_75_add_up_to_the_same_product(size, type_):
    cute, rng = tables.cute(), np.random.default_rng(0)
    a, b = rng.integers(-99, 99, (16, 32 // size)), rng.integers(-99, 99, (8, 32 // size))
    registers = {"c0": np.zeros((32, 2)), "c1": np.zeros((32, 2))}
    for name, matrix in ("a", a), ("b", b):
        words = dealt(matrix, cute[f"mma.{size}.{name}"]).reshape(32, -1, 4 // size)
        registers |= {f"{name}{i}": words[:, i] for i in range(words.shape[1])}
    older = preamble(f"{type_} x; te_mma(").partition("#else")[2]
    for text in older.split("asm volatile")[1:]:
        names = {x: dict.fromkeys(re.findall(rf"\(({x}\d)[\[)]", text)) for x in "abc"}
        pieces = []
        for x in "ab":
            layout = cute[f"turing.{size}.{x}"]
            pieces.append(np.zeros(layout.size))
            pieces[-1][layout] = np.hstack([registers[name] for name in names[x]])
        left, right = (piece.reshape(16 // size, -1).T for piece in pieces)
        sums = dealt(left @ right.T, cute[f"turing.{size}.c"])
        for i, name in enumerate(names["c"]):
            registers[name] += sums[:, 2 * i : 2 * i + 2]
    result = np.hstack([registers["c0"], registers["c1"]])
    np.testing.assert_array_equal(result, dealt(a @ b.T, cute[f"mma.{size}.c"]))


@pytest.mark.parametrize("transposed", [0, 1])
def test_ldmatrix(transposed):
    source, result = (tables.cute()[f"ldmatrix.{transposed}.{x}"] for x in ("source", "result"))
    loaded = zeros((32, 8), "uint16")
    compiled("ampere").matrices(1, 32, aligned(source.astype("uint16")), loaded, transposed)
    np.testing.assert_array_equal(loaded, result)


@pytest.mark.parametrize("span", SPANS)
@pytest.mark.parametrize("form", range(4))
def test_wgmma_decodes_the_descriptors_of_cute(oracle, form, span):
    in_registers, transposed = divmod(form, 2)
    a, b = np.random.default_rng(0).integers(-99, 99, (2, 128, 64)).astype("float16")
    tiles, sums = zeros((2, 8192), "float16"), zeros((128, 64))
    tiles[:, oracle[f"shared.{transposed}.{span}"]] = a, b
    descriptors = tables.cute()[f"descriptors.{transposed}.{span}"].tolist()
    for half, step in np.ndindex(2, 4):
        left, right = a[64 * half : 64 * half + 64], b
        left, right = (x[:, 16 * step : 16 * step + 16] for x in (left, right))
        operands = 0 if in_registers else descriptors[half][step], descriptors[2][step]
        registers = dealt(left, oracle["wgmma.a"])
        wgmma_kernels().product(1, 128, tiles, registers, sums, *operands, form)
        expected = left.astype("float64") @ right.astype("float64").T
        np.testing.assert_array_equal(sums, dealt(expected, oracle["wgmma.c"]))


@pytest.mark.parametrize("span", SPANS)
@pytest.mark.parametrize("transposed", [0, 1])
def test_te_descriptor_gives_the_bits_of_cute(transposed, span):
    """A tile is stored as [column block][row][span], and the rows of a transposed one are k."""
    width, rows, found = span // 2, 64 if transposed else 128, zeros(1, "uint64")
    expected = tables.cute()[f"descriptors.{transposed}.{span}"].tolist()
    for part, step in np.ndindex(3, 4):
        row, column = (64 * (part % 2), 16 * step)[:: -1 if transposed else 1]
        corner = (column // width * rows + row) * width + column % width
        leading = rows * span if transposed else 16
        if transposed and span == 128 and part < 2:
            leading = 0  # A has one block of columns, so CuTe leaves the field empty
        wgmma_kernels().describe(1, 1, found, corner, leading, 8 * span, span)
        assert hex(found[0]) == hex(expected[part][step])


@pytest.mark.parametrize("span", SPANS)
def test_the_swizzle_of_a_tile_load(oracle, span):
    x = aligned(np.arange(32 * span // 2, dtype="float16").reshape(32, -1))
    offsets = oracle[f"shared.0.{span}"][:32, : span // 2]
    np.testing.assert_array_equal(load_box(x, x.shape, swizzle=span).ravel()[offsets], x)


@pytest.mark.skipif(nvcc.find() is None, reason="nvcc is not installed")
def test_tensor_maps_are_built_and_used_with_the_instructions_of_triton():
    def forms(ptx):
        """With their constant operands, but for the type of the elements, which only has a size."""
        stems = r"tensormap|fence\.proxy|cp\.async\.bulk|mbarrier\.(?:init|try|arrive\.expect)"
        found = set()
        for name, operands in re.findall(rf"\s((?:{stems})\S*?)(\s[^;]*)?;", ptx):
            constants = re.findall(r", (0x\w+|\d+)", operands) if "tensormap" in name else []
            name = name.replace("shared::cluster", "shared::cta")
            found.add((name, *(int(x, 0) for x in constants if "elemtype" not in name)))
        return found

    code = source_of("hopper")
    ours = nvcc.compile_source("hopper", code, "sm_90a", "ptx").data.decode()
    producer = ours.partition(".entry specialized")[2].partition(".entry")[0]
    theirs = forms(tables.triton()["ptx"])
    assert len(theirs) > 15
    assert theirs <= forms(producer)
