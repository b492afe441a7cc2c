"""Starts `tailrace` as a fork of a process that has done its imports, which take seconds."""

import multiprocessing
import os
import subprocess

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "tailrace.cli.server",
        "tailrace.models.anthropic",
        "tailrace.models.groq",
        "tailrace.models.openai",
        "tailrace.db.postgres",
        "langchain.agents",
        "mcp",
        __name__,
    ]
)


class Forked:
    """A real process of its own, with as much of `Popen` as the tests use."""

    def __init__(self, args, *, cwd, env, stdout, stderr):
        self._process = _context.Process(target=_main, args=(args, cwd, env, stdout, stderr))
        self._process.start()
        self.args, self.pid = args, self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _main(args, cwd, env, stdout, stderr):
    from tailrace.cli import app

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in (1, stdout), (2, stderr):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    app(args, prog_name="tailrace")
