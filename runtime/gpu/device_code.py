"""The modules in which the classic API finds the device's code."""

import os

from te.errors import ArgumentError, DeviceError, Error
from te.runtime.export import writing
from te.runtime.gpu import discovery
from te.runtime.gpu.code import Code
from te.targets import gpus

_FORMS = {"ptx": "ptx", "cubin": "cubin", "cu": "cu", "cuda": "cu"}


class DeviceCode:
    """The device code of a kernel."""

    def __init__(self, code: Code) -> None:
        self._code = code

    @property
    def arch(self) -> str:
        """The target's, or else that for the first GPU, that of stored code, or the default."""
        code = self._code
        if code.target.gpu_arch:
            return code.target.gpu_arch
        try:
            gpu = discovery.find(0, code.emulation is not None)
        except DeviceError:
            return next((arch for arch, _ in code.compiled_forms), f"sm_{gpus.DEFAULT_ARCH}")
        return code.arch_for(gpu.properties(None), gpu.label)

    def get_source(self, fmt: str = "") -> str:
        if fmt not in ("", "cuda", "cu", "ptx"):
            raise ArgumentError(
                f'A CUDA kernel has the sources "cuda", "ptx" and "host", not {fmt!r}.'
            )
        return self.emit("ptx").decode() if fmt == "ptx" else self._code.source

    def save(self, path: str | os.PathLike[str], fmt: str = "") -> None:
        """Writes "ptx", "cubin" or "cu". The format defaults to the path's suffix."""
        writing.save(path, fmt, _FORMS, self.emit)

    def emit(self, form: str) -> bytes:
        if form == "cu":
            return self._code.source.encode()
        return self._code.compiled(self.arch, "ptx" if form == "ptx" else "cubin").data

    def require_same(self, other: object) -> None:
        """The steps of a call fit one kernel's code only, so no other can take its place."""
        if isinstance(other, DeviceCode):
            origin, form, data = f"That of {other._code.name}", "cu", other.emit("cu")
        elif isinstance(other, SavedDeviceCode):
            origin, form, data = other.origin, other.form, other.data
        else:
            raise ArgumentError(
                f'import_module takes device code, such as load_module("name.ptx"), not {other!r}.'
            )
        carried = [each.data for each in self._code.compiled_forms.values()]
        if data not in carried and data != self.emit(form):
            raise Error(
                f"{origin} is not the device code that was saved from {self._code.name}. "
                "A kernel carries its own, and cannot run any other."
            )


class SavedDeviceCode:
    """Device code from a file, which has no steps to launch it by."""

    def __init__(self, origin: str, form: str, data: bytes) -> None:
        self.origin, self.form, self.data = origin, form, data
        is_plausible = {
            "cubin": data.startswith(b"\x7fELF"),
            "ptx": b".version" in data,
            "cu": b"\0" not in data and bool(data),
        }
        if not is_plausible[form]:
            raise Error(f"{origin} is not a .{form} file that imported_modules[0].save wrote.")

    def get_source(self, fmt: str = "") -> str:
        if self.form == "cubin" or (fmt and _FORMS.get(fmt) != self.form):
            raise ArgumentError(f"{self.origin} holds only the .{self.form} form of the code.")
        return self.data.decode(errors="replace")

    def __call__(self, *positional: object, **keywords: object) -> None:
        raise Error(f"{self.origin} holds device code only. Load the kernel's library to call it.")
