"""Runs a command, and leaves none of its processes behind: python _supervisor.py FD COMMAND...

It ends them when the command exits, or when the pipe FD closes, which it also does if the eval is killed. Agents start
their tools in sessions of their own, out of reach of a signal to their group, so on Linux it adopts every orphan.
It starts for each episode, and so imports as little as it can.
"""

import _thread
import contextlib
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main(pipe: int, words: list[str]) -> int:
    os.set_inheritable(pipe, False)
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        command = os.posix_spawnp(words[0], words, os.environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        print(f"{words[0]} cannot be run: {error.strerror}", file=sys.stderr)
        return 127
    _thread.start_new_thread(_end_with_pipe, (pipe, command))
    while (ended := os.wait())[0] != command:
        pass
    _kill(-command)
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for child in _children():
                    _kill(child)
                os.wait()
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def _end_with_pipe(pipe: int, command: int) -> None:
    os.read(pipe, 1)
    _kill(-command)
    _kill(command)  # It may have left its group.


def _kill(target: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(target, signal.SIGKILL)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
