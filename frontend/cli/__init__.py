"""The command line: python -m te COMMAND"""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import te
from te.frontend.cli import demo


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _add_model_commands(commands: Any) -> None:
    compile = commands.add_parser("compile", help="compile an ONNX model to a shared library")
    run = commands.add_parser("run", help="run an ONNX model, or a compiled one")
    bench = commands.add_parser("bench", help="time an ONNX model, or a compiled one")
    compile.add_argument("model", help="an .onnx file")
    compile.add_argument("-o", "--output", help="a .so or .tar; by default the model's name in .so")
    compile.add_argument("--name", help="as in te_NAME_run; by default the name of the file")
    compile.add_argument("--graph", action="store_true", help="print the graph after the passes")
    run.add_argument("-o", "--output", help="an .npz file for the outputs")
    bench.add_argument("--profile", action="store_true", help="also time each kernel")
    many: dict[str, Any] = {"action": "append", "default": []}
    for each in run, bench:
        each.add_argument("model", help="an .onnx file, or what compile wrote")
        each.add_argument("-i", "--input", **many, help="NAME=FILE.npy, or an .npz file")
    for each in compile, run, bench:
        each.add_argument("--target", help='as for te.build; by default "llvm"')
        each.add_argument("--shape", **many, help="as in input=1x3x224x224, or batch=8")
        each.add_argument("--disable", **many, metavar="PASS", help="switch a pass off")
        each.add_argument(
            "--quantize", **many, metavar="SAMPLES", help="to 8 bits, with inputs from an .npz file"
        )
        each.add_argument("--log", help="a file of tuning records")
        each.add_argument("--tune", type=_positive, metavar="TRIALS", help="tune first, into --log")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m te", description="te, a tensor compiler.")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("demo", help="schedule a matmul step by step, beside NumPy")
    command.add_argument("--size", type=_positive, default=512, help="of the square matrices")
    command = commands.add_parser("classic", help="run a script that was written for TVM")
    command.add_argument("script", help="a Python file that imports tvm")
    rest = command.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")
    rest.required = False  # or argparse would list it as lacking
    commands.add_parser("info", help="report the CPU, LLVM, CUDA tools, devices and the cache")
    _add_model_commands(commands)
    options = parser.parse_args(arguments)
    if options.command == "classic":
        from te.frontend.classic import script

        return script.run(options.script, options.arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _run(options)
        print(end="", flush=True)
        return status
    except (te.Error, MemoryError) as error:
        print(f"{type(error).__name__.lstrip('_')}: {error}", file=sys.stderr)
    except OSError as error:  # te reports its own files, which leaves the standard output
        if not isinstance(error, BrokenPipeError):  # as after `| head`, which needs no comment
            subject = error.filename or "A write failed"
            print(f"Error: {subject}: {error.strerror or error}.", file=sys.stderr)
        with contextlib.suppress(OSError):
            sys.stdout.close()  # or Python would try again at exit
    return 1


def _run(options: argparse.Namespace) -> int:
    if options.command == "info":
        from te.frontend.cli import info

        return info.run()
    if options.command == "demo":
        return demo.run(options.size)
    from te.frontend.cli import model_commands

    model_commands.COMMANDS[options.command](options)
    return 0


def _show_warning(message: object, category: type[Warning], *_: Any, **__: Any) -> None:
    """Without the line of source, which is none of the user's."""
    print(f"{category.__name__}: {message}", file=sys.stderr)
