"""A program on one GPU: its device code and its constants, joined to its host program."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from te.errors import InternalError
from te.runtime import signature as abi
from te.runtime.calls.binding import Binder
from te.runtime.gpu import driver, records
from te.runtime.gpu.code import Code
from te.runtime.gpu.device import Gpu, Module
from te.runtime.gpu.memory.arrays import DeviceArray
from te.runtime.gpu.memory.pool import POISON
from te.runtime.native import packing
from te.runtime.native.compiler import LinkedCode
from te.runtime.native.linkage import Arrays, Linkage, entry_for
from te.runtime.program import Program


class Loaded:
    """Its two functions are called with the GPU's lock held and its record set.

    Each returns None once the work is queued. Otherwise nothing has been: the result is the bytes
    of workspace that are needed, or `CANNOT_CAPTURE`, or from `attempt` anything else.
    """

    def __init__(self, program: Program, gpu: Gpu, linked: LinkedCode | None) -> None:
        code, signature = program.device_code, program.signature
        module, library = gpu.load(code), None
        if linked is None:
            from te.runtime.native import loader, support  # these import llvmlite

            library = loader.load(signature.name, program.host.object_code)
            host = library.addresses[program.host.symbol]
            linked = LinkedCode(host, support.address_of("te_run_on_gpu"))
        with gpu:
            copies = list(map(gpu.constant, program.constants))
        firsts, limit = code.status_firsts, gpu.properties(code.target.capability).shared_bytes
        rows = [
            records.FunctionRecord(module.handle(each), *each.native_fields(firsts))
            for each in code.functions
        ]
        functions = (records.FunctionRecord * len(rows))(*rows)
        record = records.ProgramRecord(
            host=linked.kernel,
            gpu=ctypes.addressof(gpu.record),
            functions=ctypes.addressof(functions),
            shared_limit=limit,
            hook=records.Hook(functools.partial(_hook, gpu, code, module, functions, limit)),
        )
        binder = Binder(signature)
        linkage = Linkage(
            signature,
            linked.driver,
            [
                packing.of_array(array, address=copy.address)
                for array, copy in zip(program.constants, copies, strict=True)
            ],
            Arrays(gpu.device_type, gpu.number, DeviceArray, "record"),
            pool=ctypes.addressof(record),
            on_failure=functools.partial(_on_failure, gpu, binder),
            owner=(library, record, program.constants, copies),
        )
        entry = entry_for(linkage)
        self.attempt, self.call_packed = entry.builtin(None), entry.call_packed
        self.parameters, self.code, self.failures = binder.parameters, code, signature.failures


def _hook(
    gpu: Gpu,
    code: Code,
    module: Module,
    functions: Any,
    shared_limit: int,
    index: int,
    words: Any,
    is_refused: int,
    is_done: Any,
) -> None:
    """See %Program in launch.ll."""
    try:
        if index == abi.READ_ELEMENT:
            ctypes.memmove(ctypes.addressof(words.contents) + 16, words[0], words[1])
        elif index == abi.FRESH_MEMORY:
            if code.emulation == "checked":
                gpu.fill(words[0], POISON, words[1], gpu.record.stream)
        else:
            function = code.functions[index]
            status = gpu.record.statuses + functions[index].status_offset
            launch = function.read_launch(words, status)
            if is_refused:
                function.check(launch, shared_limit)
                raise InternalError(f"A launch of {function.stage} was refused for no reason.")
            module.launch(function, launch, gpu.record.stream)
        is_done[0] = 1
    except BaseException as exception:
        gpu.raised = exception


def _on_failure(gpu: Gpu, binder: Binder, status: int, details: Sequence[int], _: object) -> int:
    if status in (abi.CALLBACK_FAILED, records.LAUNCH_TOO_LARGE):
        # Only Ctrl-C can end the hook before it has a chance to keep the exception.
        raised, gpu.raised = gpu.raised or KeyboardInterrupt(), None
        raise raised
    if status == records.DRIVER_ERROR:
        raise driver.error(details[0], f"launch {binder.signature.name} on {gpu.label}")
    if status == records.CANNOT_CAPTURE:
        return status
    if status == abi.NEEDS_WORKSPACE and details[0] > 0:
        return details[0]
    raise binder.status_error(status, details)
