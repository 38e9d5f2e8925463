"""`tvm.contrib`: temporary folders, archives, and the compilers that scripts run."""

import os
import shutil
import subprocess
import tarfile
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import te
from te.errors import ArgumentError, DeviceError, Error
from te.frontend.classic.targets import Target
from te.runtime.gpu import nvcc
from te.targets import gpus


class TempDirectory:
    """A folder that is removed with this object."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = str(custom_path or tempfile.mkdtemp())
        self.path = Path(self.temp_dir)
        if not keep_for_debug:
            weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        shutil.rmtree(self.temp_dir, ignore_errors=True)


def _listed(value: Any) -> list[str]:
    return [str(x) for x in (value if isinstance(value, list | tuple) else [value]) if x]


def _run(command: Sequence[str], source: str = "") -> bytes:
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True)
    except OSError as error:
        raise Error(f"Cannot run {command[0]}: {error}") from None
    if done.returncode:
        raise Error(f"{' '.join(command)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def tar(output: Any, files: Any) -> None:
    """Archives files under their base names. It can be the `fcompile` of `export_library`."""
    paths = {os.path.basename(path): path for path in _listed(files)}
    if len(paths) != len(_listed(files)):
        raise ArgumentError(f"tar needs files with different base names, got {files}.")
    try:
        with tarfile.open(output, "w", dereference=True) as archive:
            for name, path in paths.items():
                archive.add(path, name)
    except OSError as error:
        raise Error(f"Cannot write {output}: {error}") from None


vars(tar)["output_format"] = "tar"


def untar(tar_file: Any, directory: Any) -> None:
    """Unpacks an archive. No member may lead out of `directory`."""
    try:
        with tarfile.open(tar_file) as archive:
            archive.extractall(directory, filter="data")
    except (OSError, tarfile.TarError) as error:
        raise Error(f"Cannot unpack {tar_file}: {error}") from None


def get_cc() -> str | None:
    names = (os.environ.get("CXX"), os.environ.get("CC"), "g++", "gcc", "clang++", "clang", "cc")
    return next(filter(None, map(shutil.which, filter(None, names))), None)


def create_shared(output: Any, objects: Any, options: Any = None, cc: str | None = None) -> None:
    """Links object files or sources into a shared library."""
    compiler = cc or get_cc() or "cc"
    _run([compiler, "-shared", "-fPIC", "-o", str(output), *_listed(objects), *_listed(options)])


def find_clang(required: bool = True) -> list[str]:
    names = ["clang", *(f"clang-{version}" for version in range(22, 9, -1))]
    found = list(filter(None, map(shutil.which, names)))
    if required and not found:
        raise Error("Compiling C to LLVM IR needs clang, which is not on the PATH.")
    return found


def create_llvm(inputs: Any, output: Any = None, options: Any = None, cc: str | None = None) -> str:
    """The LLVM IR of C++ sources, each a path or the text itself."""
    folder = TempDirectory()
    lines = []
    for number, source in enumerate(_listed(inputs)):
        if not os.path.isfile(source):
            (folder / f"input{number}.cc").write_text(source)
            source = folder.relpath(f"input{number}.cc")
        lines.append(f'#include "{os.path.abspath(source)}"\n')
    language = "c" if all(line.endswith('.c"\n') for line in lines) else "c++"
    flags = ["-O2", *_listed(options), "-S", "-emit-llvm", "-x", language, "-", "-o", "-"]
    text = _run([cc or find_clang()[0], *flags], "".join(lines)).decode()
    if output:
        Path(output).write_text(text)
    return text


def _nvcc() -> str:
    if (found := nvcc.find()) is None:
        raise DeviceError("nvcc is not on the PATH, nor under CUDA_HOME. Install the CUDA toolkit.")
    return found


def find_cuda_path() -> str:
    return str(Path(_nvcc()).resolve().parents[1])


def compile_cuda(
    code: str,
    target_format: str | None = None,
    arch: Any = None,
    options: Any = None,
    path_target: Any = None,
    *,
    target: str = "ptx",  # the format's name before 0.9
) -> bytearray:
    """Compiles CUDA source to "ptx", "cubin" or "fatbin"."""
    form = target_format or target
    if form not in ("ptx", "cubin", "fatbin"):
        raise ArgumentError(f'The format must be "ptx", "cubin" or "fatbin", not {form!r}.')
    arch = arch or f"sm_{get_target_compute_version().replace('.', '')}"
    folder = TempDirectory()
    (folder / "kernel.cu").write_text(code)
    output = str(path_target or folder / f"kernel.{form}")
    flags = [*(["-arch", arch] if isinstance(arch, str) else arch), *_listed(options)]
    _run([_nvcc(), f"--{form}", "-O3", *flags, "-o", output, folder.relpath("kernel.cu")])
    return bytearray(Path(output).read_bytes())


def get_target_compute_version(target: Any = None) -> str:
    """That of the target, or else of the first GPU, or else the default."""
    capability = Target(target or te.Target.current() or "cuda").capability
    if capability is None and te.cuda().exist:
        return str(te.cuda().compute_version)
    return "{}.{}".format(*divmod(capability or gpus.DEFAULT_ARCH, 10))


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor = compute_version.split(".")[:2]
    return int(major), int(minor)


def have_tensorcore(compute_version: str | None = None, target: Any = None) -> bool:
    if compute_version is None and target is None and not te.cuda().exist:
        return False
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)


def have_fp16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (6, 1)


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)


def memoize(key: str, save_at_exit: bool = False) -> Any:
    """The decorator that kept a test's reference data on disk. Here it is computed each time."""
    return lambda function: function
