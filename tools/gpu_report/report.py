"""The report: each line is printed, and is in the file, as soon as it is known."""

import threading
from collections import Counter
from typing import TextIO

from tools.gpu_report.findings import Finding


class Report:
    def __init__(self, file: TextIO, is_emulated: bool) -> None:
        self._file = file
        self._label = "[emulated] " if is_emulated else ""
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self.failures: list[str] = []

    def write(self, text: str) -> None:
        labelled = "".join(f"{self._label}{line}".rstrip() + "\n" for line in text.splitlines())
        with self._lock:
            self._file.write(labelled)
            self._file.flush()
            print(labelled, end="", flush=True)

    def add(self, name: str, finding: Finding) -> None:
        with self._lock:
            self._counts[finding.status] += 1
            if finding.is_bad:
                self.failures.append(name)
        lines = finding.text.strip().splitlines()
        remark = f": {lines[0]}" if len(lines) == 1 else "".join(f"\n{'':12}{x}" for x in lines)
        self.write(f"{finding.status:8} {name}{remark}")

    def conclude(self, seconds: float) -> None:
        counts = ", ".join(f"{count} {status}" for status, count in self._counts.items())
        self.write(f"\nFinished in {seconds:.0f} s: {counts}.")
        self.write("\n".join(f"Not right: {name}" for name in self.failures))
