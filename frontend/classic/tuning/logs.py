"""AutoTVM's logs: JSON lines with the classic keys."""

import codecs
import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from te.autotune import records
from te.frontend.classic.targets import Target
from te.frontend.classic.tuning.configs import ConfigEntity
from te.frontend.classic.tuning.contexts import ApplyHistoryBest
from te.frontend.classic.tuning.measurements import MeasureInput, Measurement, MeasureResult
from te.frontend.classic.tuning.templates import Task
from te.frontend.classic.version import VERSION as TVM_VERSION

VERSION = 0.2
_FAILED = 1e9  # the cost of a candidate that has none
_SHOWN_LINES = 8


def encode(inp: MeasureInput, result: MeasureResult) -> str:
    target = Target(inp.target)
    options = (f"-{name}={value}" if value else f"-{name}" for name, value in target.attrs.items())
    costs = [_FAILED] if result.error_no else list(map(float, result.costs))
    fields = {
        "input": [" ".join([target.kind.name, *options]), inp.task.name, inp.task.args, {}],
        "config": inp.config.to_json_dict(),
        "result": [costs, int(result.error_no), result.all_cost, result.timestamp],
        "version": VERSION,
        "tvm_version": TVM_VERSION,
    }
    return json.dumps(fields)


def decode(row: str) -> Measurement | None:
    found = _parse(row)
    return None if isinstance(found, str) else found


def _parse(line: str) -> Measurement | str:
    """The measurement, or what is wrong with it."""
    try:
        fields = json.loads(line)
        if fields.get("format") == records.FORMAT:
            return "a record of te.tune or the auto-scheduler, not of AutoTVM"
        if (version := fields.get("version") or fields["v"]) != VERSION:
            return f"format version {version} is not {VERSION}"
        target, name, args, _ = fields["input"]
        costs, error_no, all_cost, timestamp = fields["result"]
        task = Task(name, args)
        task.target = Target(target)
        config = ConfigEntity.from_json_dict(fields["config"])
        if type(error_no) is int and costs and all(0 < cost < math.inf for cost in costs):
            result = MeasureResult(tuple(costs), error_no, all_cost, timestamp)
            return MeasureInput(task.target, task, config), result
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return "cut or damaged"


def load_from_file(filepath: Any) -> Iterator[Measurement]:
    """Takes a path or an open file."""
    is_open = hasattr(filepath, "read")
    text = filepath.read() if is_open else Path(_path(filepath)).read_bytes()
    if isinstance(text, bytes):
        is_wide = text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = text.decode("utf-16" if is_wide else "utf-8", errors="replace")
    found, skipped = [], dict[str, list[int]]()
    for number, line in enumerate(text.replace("\ufeff", "").splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            if isinstance(parsed := _parse(line), str):
                skipped.setdefault(parsed, []).append(number)
            else:
                found.append(parsed)
    name = getattr(filepath, "name", "the log") if is_open else _path(filepath)
    for reason, numbers in skipped.items():
        listed = ", ".join(map(str, numbers[:_SHOWN_LINES]))
        more = f" and {len(numbers) - _SHOWN_LINES} more" * (len(numbers) > _SHOWN_LINES)
        records.warn(f"Skipped line{'s' * (len(numbers) > 1)} {listed}{more} of {name}: {reason}.")
    return iter(found)


def _path(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(os.fsdecode(path)))


def _text(pairs: Iterable[Measurement]) -> str:
    return "".join(encode(*pair) + "\n" for pair in pairs)


def append(file: Any, pairs: Iterable[Measurement]) -> None:
    if hasattr(file, "write"):
        file.write(_text(pairs))
    else:
        records.append_text(_path(file), _text(pairs))


def pick_best(in_file: Any, out_file: Any) -> None:
    """Leaves in `out_file` the best of both files, for each workload and target."""
    best = ApplyHistoryBest(in_file)
    if hasattr(out_file, "write"):
        append(out_file, best.winners())
        return
    path = Path(_path(out_file)).resolve()
    if path.exists():
        best.load(path)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        append(partial, best.winners())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
