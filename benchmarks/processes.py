"""Time a whole process, and find its peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time


def timed(command, limit=None, **environment):
    """Seconds, peak resident gigabytes, and the JSON object that ends the output, if any."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        settings = os.environ | {"XDG_CACHE_HOME": cache} | environment  # nothing is compiled yet
        child = subprocess.Popen([str(word) for word in command], stdout=output, env=settings)
        timer = threading.Timer(limit or 1e6, child.kill)
        timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        timer.cancel()
        row = {"seconds": time.perf_counter() - start, "gigabytes": usage.ru_maxrss * 1024 / 1e9}
        if status and limit:
            return row | {"gave_out": True}
        if status:
            raise RuntimeError(f"{command} failed")
        output.seek(0)
        printed = "\n" + output.read()
        return row | (json.loads(printed[printed.rindex("\n{") :]) if "\n{" in printed else {})


def deconfound(*arguments):
    return [sys.executable, "-m", "deconfound", *arguments]
