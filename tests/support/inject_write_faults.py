"""Calibrate copies of a run, with a failure or a kill injected at each write in turn.

Usage: `python -m support.inject_write_faults RUN fail|kill`. The copies are `RUN-<mode>-<index>`.
"""

import errno
import itertools
import os
import shutil
import signal
import sys

from support.score_tables import replace_slow_writers

import keras_risan as kr

WRITE_EVENTS = {"os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir", "os.chmod"}
COMPLETED, FAILED, RECOVERED = 0, 10, 11


def calibrate_with_fault(directory, mode, fault_index):
    """Return the exit code of one calibration. Audit hooks are permanent, so this runs forked."""
    write_count = 0

    def inject_fault(event, arguments):
        nonlocal write_count
        if event in WRITE_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            write_count += 1
            if write_count == fault_index and mode == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if write_count == fault_index:
                raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(inject_fault)
    try:
        kr.calibrate(directory, coverage=0.5)
    except OSError:
        return FAILED
    return RECOVERED if write_count >= fault_index else COMPLETED


def main(run, mode):
    sys.dont_write_bytecode = True
    replace_slow_writers(setattr)
    kr.calibrate(run, coverage=0.5, dry_run=True)  # Import everything once, before forking.
    for index in itertools.count(1):
        directory = shutil.copytree(run, f"{run}-{mode}-{index}")
        if not (process_id := os.fork()):
            os._exit(calibrate_with_fault(directory, mode, index))
        code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        print(directory, code, flush=True)
        if code not in (FAILED, RECOVERED, -signal.SIGKILL):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
