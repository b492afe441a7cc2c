"""Ends a server that a test has left running."""

import os
import subprocess
from contextlib import suppress


def shut_down(server):
    if getattr(server, "http", None):
        server.http.close()
    if server.process is None or server.process.poll() is not None:
        return
    if "COVERAGE_RUN" in os.environ:  # a process that is killed saves none of its measurements
        server.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(30)
    server.kill()
