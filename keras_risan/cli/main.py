"""The entry point, which converts each error to one line and an exit code."""

import errno
import itertools
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from keras_risan.backend.onednn import enable_onednn
from keras_risan.cli import commands
from keras_risan.cli.imports import import_user_module, silence_keras_import
from keras_risan.cli.parser import build_parser
from keras_risan.selection.operating_point import OperatingPoint
from keras_risan.utils.allocator import tune_allocator
from keras_risan.utils.errors import GuaranteeError, RisanError, make_parameter_error
from keras_risan.utils.progress import forward_logs

_SYSTEM_ERROR, _USAGE_ERROR, _INTERRUPTED = 1, 2, 130


def _validate_operating_point(command: str, options: dict[str, Any]) -> None:
    """Report an invalid operating point before the seconds that Keras takes to import."""
    point = {f.name: options[f.name] for f in fields(OperatingPoint) if f.name in options}
    coverage = point.pop("coverage", None)
    if isinstance(coverage, list) and command != "train":
        raise make_parameter_error("coverage", f"a single number for {command}", coverage)
    coverages = coverage if isinstance(coverage, list) else [coverage]
    for d, coverage in itertools.product(point.pop("d", [None]), coverages):
        OperatingPoint(d=d, coverage=coverage, **point)


def _run_command(arguments: Sequence[str] | None) -> int:
    parsed = vars(build_parser().parse_args(arguments))
    options = {k: value for k, value in parsed.items() if value is not None and value is not False}
    command, modules = options.pop("command"), options.pop("modules", [])
    _validate_operating_point(command, options)
    tune_allocator()
    enable_onednn()
    silence_keras_import()
    if modules or ":" in str([options.get("method"), *options.get("methods", [])]):
        sys.path.append(os.getcwd())
    for module in modules:
        import_user_module(module)
    # For these commands, standard output is data.
    writes_data = command in ("predict", "evaluate")
    with forward_logs(commands.print_to_stderr if writes_data else commands.print_message):
        return int(getattr(commands, f"run_{command}")(**options) or 0)


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run_command(arguments)
    except RisanError as error:
        commands.print_to_stderr(f"risan: {' '.join(str(error).split())}")
        return commands.EXIT_CODES["broken"] if isinstance(error, GuaranteeError) else _USAGE_ERROR
    except KeyboardInterrupt as interrupt:
        commands.print_to_stderr(f"\nStopped. {interrupt}")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SYSTEM_ERROR
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = (
            "Free disk space and retry; `resume` continues a training"
            if is_full
            else "Check the path"
        )
        commands.print_to_stderr(f"risan: {error}. {remedy}.")
        return _SYSTEM_ERROR
