"""The command line. Heavy libraries load only inside a command, so that --help is instant."""

import atexit
import gc

from deconfound.cli.commands import app
from deconfound.cli.terminal import guarded
from deconfound.garbage import seldom_collected


def main() -> None:
    atexit.register(gc.freeze)  # or the exit would scan every object of JAX and SciPy
    with seldom_collected(), guarded():
        app(prog_name="deconfound", windows_expand_args=False)  # * stands for columns here, not for files
