"""pytest in a process of its own, forked from one that has done the imports, which are most of a short run."""

import atexit
import multiprocessing
import os
import sys

import pytest

_FORKS = multiprocessing.get_context("forkserver")
_OURS = ["pytest._closing", "pytest._running", "policies._openai", "rollouts._custom", "runner._run"]
_FORKS.set_forkserver_preload(["pytest", "pdb", "unittest", "aiohttp", *(f"eval_protocol.{name}" for name in _OURS)])


def _main(arguments, folder, variables):
    os.chdir(folder)
    os.environ.update(variables)
    with open("output.txt", "wb") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    status = pytest.main(arguments)
    atexit._run_exitfuncs()  # multiprocessing would leave without them.
    sys.exit(int(status))


class ForkedPytest:
    """Has as much of Popen as the tests use."""

    def __init__(self, arguments, folder, variables):
        self._output = folder / "output.txt"
        self._output.write_text("")
        self._process = _FORKS.Process(target=_main, args=(arguments, folder, variables))
        self._process.start()
        self.kill = self._process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def communicate(self, timeout):
        self._process.join(timeout)
        return self._output.read_text(), None
