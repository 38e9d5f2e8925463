"""Runs a static Linux program on another CPU: x86-64 in Bochs, and AArch64 in qemu-user.

The program maps its standard input, and leaves its results there.
"""

import math
import re
import shutil
import struct
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

PAGE = 4096
_SECONDS = 300  # after which a program counts as hung


class Erratum(NamedTuple):
    pattern: str  # of the instruction in objdump's listing
    fixed_in: float  # the first version that is known to be right
    mistake: str


_UPPER = r"%.mm(1[6-9]|[23]\d)"
_BOCHS_ERRATA = [
    Erratum("vcvtps2ph", 3, "vcvtps2ph rounds ties away from zero"),
    Erratum("vcvtt[sp]d2u", 3, "vcvttsd2usi and vcvttpd2uqq overflow at 2^63"),
    Erratum(r"\t62 .*vpextrw .*\(", 3, "vpextrw with an EVEX prefix halves its displacement"),
    Erratum(
        rf"gather.*,{_UPPER},\d\),{_UPPER}", math.inf, "a gather between upper registers faults"
    ),
    Erratum("vpsravq", math.inf, "vpsravq takes a shift by 64 for one by 0"),
]


class Qemu:
    architecture = "aarch64"
    packages = "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
    errata = ()

    @staticmethod
    def is_installed():
        return shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")

    def __init__(self, model, folder):
        self._model, self._file = model, folder / "job"

    def run(self, program, job):
        """The exit status, which is minus the number of a signal, and what became of `job`."""
        self._file.write_bytes(job)
        command = 'ulimit -c 0; exec qemu-aarch64 -cpu "$0" "$1"'
        with self._file.open("r+b") as file:
            status = subprocess.call(
                ["sh", "-c", command, self._model, program], stdin=file, timeout=_SECONDS
            )
        return status, self._file.read_bytes()

    def close(self):
        pass


class Bochs:
    """One boot serves all programs. `rom.s` reads each from the disk, at the debugger's command."""

    architecture = "x86_64"
    packages = "bochs bochs-term vgabios gcc libc6-dev"
    _VGA_ROM = Path("/usr/share/vgabios/vgabios.bin")
    _MEMORY, _PROGRAM = 128 << 20, 0x400000  # as in rom.s
    _SECTOR, _HEAP_BYTES = 512, 4 * PAGE

    @classmethod
    def is_installed(cls):
        tools = "bochs-bin", "x86_64-linux-gnu-gcc"
        has_display = any(Path("/usr/lib").glob("*/bochs/plugins/libbx_term*"))
        return all(map(shutil.which, tools)) and cls._VGA_ROM.exists() and has_display

    def __init__(self, model, folder):
        self._folder = folder
        banner = subprocess.run(["bochs-bin", "--help"], capture_output=True, text=True)
        version = float(re.search(r"Emulator (\d+\.\d)", banner.stdout + banner.stderr)[1])
        self.errata = [each for each in _BOCHS_ERRATA if version < each.fixed_in]
        source = Path(__file__).with_name("rom.s")
        for tool, *arguments in ("as", source, "-o", "rom"), ("objcopy", "-O", "binary", "rom"):
            subprocess.run([f"x86_64-linux-gnu-{tool}", *arguments], cwd=folder, check=True)
        with (folder / "disk").open("wb") as disk:
            disk.truncate(self._MEMORY)
        settings = [
            f"megs: {self._MEMORY >> 20}",
            f"cpu: model={model}, reset_on_triple_fault=0",
            "romimage: file=rom",
            f"vgaromimage: file={self._VGA_ROM}",
            "ata0-master: type=disk, mode=flat, path=disk",
            "display_library: term",
            "magic_break: enabled=1",
            "speaker: enabled=0",
            "sound: driver=dummy",
            "log: log",
            "panic: action=fatal",
        ]
        (folder / "settings").write_text("\n".join(settings) + "\n")
        self._process = subprocess.Popen(
            [shutil.which("bochs-bin"), "-q", "-f", "settings", *["-debugger"] * (version >= 3)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env={"TERM": "vt100"},
        )
        self._resume()

    def run(self, program, job):
        """As `Qemu.run`."""
        entry, image = self._loaded(program.read_bytes())
        heap = self._PROGRAM + len(image)
        start, image = heap + self._HEAP_BYTES, image + bytes(self._HEAP_BYTES) + job
        assert start + len(job) <= self._MEMORY, "The arrays do not fit in Bochs's memory."
        header = struct.pack("<4q", entry, heap, start, 1 + len(image) // self._SECTOR)
        with (self._folder / "disk").open("r+b") as disk:
            disk.write(header.ljust(self._SECTOR, b"\0") + image)
        self._resume(f'writemem "result" {start - 8:#x} {len(job) + 8}')
        result = (self._folder / "result").read_bytes()
        return int.from_bytes(result[:8], "little", signed=True), result[8:]

    def _loaded(self, elf):
        """The entry point of an executable, and its pages."""
        entry, headers, count = struct.unpack_from("<24x2q16xH", elf)
        image = b""
        for place in range(headers, headers + 56 * count, 56):
            kind, offset, address, stored, size = struct.unpack_from("<I4x2q8x2q", elf, place)
            if kind == 1:  # PT_LOAD
                image = image.ljust(address - self._PROGRAM, b"\0")
                image += elf[offset : offset + stored].ljust(size, b"\0")
        return entry, image + bytes(-len(image) % PAGE)

    def _resume(self, *commands):
        """Lets the ROM run to its next stop, and then has the debugger carry out the commands."""
        watchdog, said = threading.Timer(_SECONDS, self._process.kill), b""
        watchdog.start()
        try:
            self._process.stdin.write("\n".join(["c", *commands, "? 0x600d + 1", ""]).encode())
            self._process.stdin.flush()
            while (line := self._process.stdout.readline()) and b"0x600e " not in line:
                said += line
        finally:
            watchdog.cancel()
        assert line and b"Magic breakpoint" in said, f"Bochs stopped: {said[-2000:]}"

    def close(self):
        self._process.kill()
        self._process.communicate()
