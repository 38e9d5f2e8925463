"""Runs the checks of one part that it is asked for, until the connection closes."""

import faulthandler
import importlib
import sys
import traceback
from multiprocessing.connection import Connection

from tools.gpu_report.findings import Check, Finding, Skipped


def carry_out(check: Check) -> Finding:
    try:
        return Finding("ok", check() or "")
    except Skipped as reason:
        return Finding("skipped", str(reason))
    except Exception:
        return Finding("FAILED", traceback.format_exc())


def serve(module: str, connection: Connection) -> None:
    faulthandler.enable()
    checks = importlib.import_module(module).CHECKS
    connection.send(list(checks))
    while True:
        try:
            name, seconds = connection.recv()
        except EOFError:
            return
        # This shows where a check hangs, and ends it even if the report has been killed.
        faulthandler.dump_traceback_later(seconds, exit=True)
        finding = carry_out(checks[name])
        faulthandler.cancel_dump_traceback_later()
        connection.send(finding)


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
