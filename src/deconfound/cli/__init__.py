"""The command line. Heavy libraries load only inside a command, so that --help is instant."""

import atexit
import gc

from deconfound.cli.commands import app
from deconfound.cli.terminal import guarded


def main() -> None:
    # Importing JAX and SciPy makes a great many objects and no garbage. Scanning them would cost a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with guarded():
        app(prog_name="deconfound", windows_expand_args=False)  # * stands for columns here, not for files
