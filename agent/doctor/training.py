"""Tries the libraries that the trainer needs, in a process of their own: a wrong one can crash it."""

import signal
import subprocess
import sys

from agent.doctor.finding import Examination, Finding, failed, ok


def self_test(exam: Examination) -> Finding:
    private = exam.settings.privacy.epsilon is not None
    options = ["--privacy"] if private else []
    # Not in the caller's folder, from which `-m` would import too.
    command = [sys.executable, "-m", "fleetlearn.self_test", *options]
    tried = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd="/")
    what = "a private round with Opacus" if private else "a round"
    if tried.returncode == 0:
        return ok(f"{what} trains and exports")
    if tried.returncode < 0:
        cause = signal.strsignal(-tried.returncode)
    else:
        cause = tried.stderr.strip().rpartition("\n")[2]
    return failed(
        f"{what} fails: {cause}",
        f"Run {' '.join(['install.sh', *options])} again, which picks versions that fit this board. "
        f"For the whole error, run: {' '.join(command)}",
    )
