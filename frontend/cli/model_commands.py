"""python -m te compile | run | bench"""

import argparse
import io
import sys
import warnings
import zipfile
from os.path import exists, expanduser, realpath
from pathlib import Path
from typing import IO, Any

import numpy as np

import te
from te.graph.ir import Array
from te.graph.sizes import is_symbolic
from te.runtime import files
from te.runtime.export.writing import as_path

_LIBRARIES = (".so", ".tar")
_NPY_MAGIC, _ZIP_MAGIC = np.lib.format.MAGIC_PREFIX, b"PK"


def compile_model(options: argparse.Namespace) -> None:
    output = as_path(options.output or as_path(options.model).with_suffix(".so"))
    suffixes = (*_LIBRARIES, ".onnx") if options.quantize else _LIBRARIES
    if output.suffix not in suffixes or realpath(output) == realpath(options.model):
        raise te.ArgumentError(f"The output must be a new {' or '.join(suffixes)}, got {output}.")
    if output.suffix == ".onnx":
        content = _quantized(options, options.model).SerializeToString()
        with files.replacing(output) as stream:
            stream.write(content)
        print(f"Wrote {output}.")
        return
    from te.frontend.onnx.model import name_from

    name = name_from(options.model) or name_from(output) if options.name is None else options.name
    model = _compiled(options, options.model, name)
    _tune(options, model)
    if options.graph:
        print(model.graph)
    model.export_library(output)
    print(f"Wrote {output}, which is {model.kernel!r}.")


def run_model(options: argparse.Namespace) -> None:
    arrays = _read_inputs(options.input)
    if Path(options.model).suffix in _LIBRARIES:
        named = _run_library(_loaded(options, arrays), arrays)
    else:
        model = _compiled(options, options.model)
        results = model.run(arrays)
        if options.tune:
            _tune(options, model)
            results = model.run(arrays)
        named = {}
        for name, x in zip(model.output_names, results, strict=True):
            if isinstance(x, list):
                named |= {f"{name}#{n}": item for n, item in enumerate(x)}
            elif x is not None:
                named[name] = x
    named = {name: np.asarray(array) for name, array in named.items()}
    if options.output:  # first, so that a reader who has left does not lose it
        _write(options.output, named)
    for name, array in named.items():
        some = np.array2string(array.ravel(), threshold=6, edgeitems=3, precision=5)
        print(f"{name}: {array.dtype}{list(array.shape)} = {some}")


def bench_model(options: argparse.Namespace) -> None:
    arrays = _read_inputs(options.input)
    if Path(options.model).suffix not in _LIBRARIES:
        model, arrays = _compiled_with_inputs(options, arrays)
        _tune(options, model)
        if options.profile:
            print(model.profile(arrays))
        print(model.benchmark(arrays))
        return
    kernel = _loaded(options, arrays)
    # A library does not say which arguments are outputs, so those of fixed shapes get an array too.
    # One may have an input's name, and must not get its array.
    left, given = dict(arrays), []
    for x in kernel.args:
        if x.name not in left and (not isinstance(x, te.Tensor) or is_symbolic(x.shape)):
            break
        given.append(left.pop(x.name) if x.name in left else _made_up(x))
    if options.profile:
        for number, timing in enumerate(kernel.profile(*given)):
            print(f"step {number}: {timing}")
    print(kernel.benchmark(*given))


def _loaded(options: argparse.Namespace, arrays: dict[str, Array]) -> Any:
    given = options.shape, options.target, options.disable, options.log, options.tune
    if any(given) or options.quantize:
        raise te.ArgumentError(f"{options.model} is compiled already, and takes no such options.")
    kernel = te.load_module(options.model)
    if unknown := arrays.keys() - {arg.name for arg in kernel.args}:
        raise te.ArgumentError(f"The model has no input {min(unknown)!r}. It is {kernel!r}.")
    return kernel


def _run_library(kernel: Any, arrays: dict[str, Array]) -> dict[str, Array]:
    """By position, since an output may have an input's name."""
    names = [arg.name for arg in kernel.args]
    inputs, outputs = names[: len(arrays)], names[len(arrays) :]
    if not outputs or set(inputs) != arrays.keys():
        raise te.ArgumentError(f"The inputs {list(arrays)} are not those of {kernel!r}.")
    found = kernel(*(arrays[name] for name in inputs))
    return dict(zip(outputs, found if isinstance(found, tuple) else [found], strict=True))


def _compiled(options: argparse.Namespace, source: Any, name: str | None = None) -> Any:
    from te.frontend.onnx import compile

    if options.tune and not options.log:
        raise te.ArgumentError("--tune needs --log, for its records.")
    if options.log:
        _check_log(options.log, is_written=bool(options.tune))
    shapes = dict(map(_shape, options.shape))
    source = _quantized(options, source) if options.quantize else source
    return compile(
        source, options.target, shapes, name=name, disable=options.disable, log=options.log
    )


def _quantized(options: argparse.Namespace, source: Any) -> Any:
    """A file is one sample, or many if its arrays have one more axis than the inputs."""
    from te.frontend.onnx import quantize
    from te.frontend.onnx.importer import declared_inputs
    from te.frontend.onnx.loading import load

    proto, samples = load(source), list[dict[str, Array]]()
    inputs = [each for each in declared_inputs(proto) if not each.has_default]
    ranks = {each.name: len(each.shape) for each in inputs if each.shape is not None}
    for path in options.quantize:
        arrays = _read(path)
        if not isinstance(arrays, dict):
            if len(inputs) != 1:
                raise te.ArgumentError(f"{path} is one array. Give an .npz file with all inputs.")
            arrays = {inputs[0].name: arrays}
        if not all(x.ndim - 1 == ranks.get(name) for name, x in arrays.items()):
            samples.append(arrays)
        elif len(counts := set(map(len, arrays.values()))) > 1:
            raise te.ArgumentError(f"The arrays in {path} have {sorted(counts)} samples.")
        else:
            rows = zip(*arrays.values(), strict=True)
            samples += (dict(zip(arrays, row, strict=True)) for row in rows)
    found = quantize(proto, samples)
    print(found, file=sys.stderr)
    return found.proto


def _check_log(path: str, is_written: bool) -> None:
    """Bad lines among good ones are skipped. With no good one, it is likely the wrong file."""
    from te.autotune.records import Log

    if not is_written and not exists(expanduser(path)):
        raise te.ArgumentError(f"There is no log {path}. --tune TRIALS writes one.")
    with warnings.catch_warnings(record=True, action="always") as skipped:
        log = Log(path)
    if skipped and not log.entries:
        raise te.ArgumentError(f"{path} holds no tuning record. {skipped[0].message}")
    if is_written:
        log.check_writable()


def _compiled_with_inputs(
    options: argparse.Namespace, arrays: dict[str, Array]
) -> tuple[Any, dict[str, Array]]:
    """A model that has run, and its inputs. Those that were not given are made up."""
    from te.frontend.onnx import feeds

    model = _compiled(options, options.model)
    feeds.check_names([each.name for each in model.declared], arrays)
    declared = feeds.narrowed(model.declared, {name: x.shape for name, x in arrays.items()})
    missing = [each for each in declared if each.name not in arrays and not each.has_default]
    feeds.require_shapes(missing)
    arrays = arrays | {each.name: _made_up(each) for each in missing}
    model.run(arrays)
    passed = {each.name for each in model.graph.inputs} - model.graph.decisive
    if fixed := [each.name for each in missing if each.name not in passed]:
        raise te.ArgumentError(f"The values of {fixed} decide shapes. Give them with -i.")
    return model, arrays


def _tune(options: argparse.Namespace, model: Any) -> None:
    if options.tune:
        print(model.tune(options.log, options.tune), file=sys.stderr)


def _shape(text: str) -> tuple[str, int | tuple[int, ...]]:
    """NAME=1x3x224x224 is an input's shape, as is NAME=8x. NAME=8 is a dimension's size."""
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace(",", "x").removesuffix("x").split("x")
    if not name or not all(part.isdecimal() for part in parts):
        raise te.ArgumentError(f"--shape takes input=1x3x224x224 or batch=8, got {text!r}.")
    return name, int(sizes) if sizes.isdecimal() else tuple(map(int, parts))


def _read_inputs(listed: list[str]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for text in listed:
        name, path = ("", text) if exists(text) or "=" not in text else text.split("=", 1)
        found = _read(path)
        is_one = not isinstance(found, dict)
        named = found if isinstance(found, dict) else {name or Path(path).stem: found}
        if name and not is_one:
            raise te.ArgumentError(f"{path} names its own arrays, so leave out {name}=.")
        if twice := arrays.keys() & named:
            raise te.ArgumentError(f"The input {min(twice)!r} is given twice.")
        arrays |= named
    return arrays


def _read(path: str) -> Array | dict[str, Array]:
    problem = f"{path} cannot be read as .npy or .npz"
    try:
        with open(path, "rb") as file:
            start = file.read(len(_NPY_MAGIC))
            file.seek(0)
            if start == _NPY_MAGIC:
                return _read_array(file)
            if not start.startswith(_ZIP_MAGIC):
                raise ValueError("it is neither" if start else "it is empty")
            with zipfile.ZipFile(file) as archive:
                names = archive.namelist()
                return {x.removesuffix(".npy"): _read_array(archive.open(x)) for x in names}
    # Each layer has errors of its own: zipfile, three decompressors, and the header's tokenizer.
    except Exception as error:
        reason = str(getattr(error, "strerror", None) or error) or "it is cut short"
        raise te.ArgumentError(f"{problem}: {reason.splitlines()[0].rstrip('.')}.") from None


def _read_array(stream: IO[bytes]) -> Array:
    array = np.lib.format.read_array(stream, allow_pickle=False)
    if stream.read(1):  # at the end of a member, zipfile also compares its checksum
        raise ValueError("it holds more data than its header describes")
    return array


def _write(path: str, arrays: dict[str, Array]) -> None:
    """`np.savez` would take an output called "file" for its own argument."""
    content = io.BytesIO()  # zipfile seeks, which a device or a pipe does not follow
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            # NumPy would read a bfloat16 back as two raw bytes.
            plain = array.astype("float32") if array.dtype.name == "bfloat16" else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, plain)
    with files.replacing(as_path(path)) as stream:
        stream.write(content.getbuffer())


def _made_up(tensor: Any) -> Array:
    """Integers are zeros, which are in range for any table."""
    shape = tuple(map(int, tensor.shape))
    if "float" not in tensor.dtype:
        return np.zeros(shape, tensor.dtype)
    return np.asarray(np.random.default_rng(0).standard_normal(shape)).astype(tensor.dtype)


COMMANDS = {"compile": compile_model, "run": run_model, "bench": bench_model}
