"""What a sandboxed episode costs beside the back end's bare commands: python -m benchmarks.sandboxes

Needs what the sandboxes' tests need. The exit status is 1 when a target is missed.
"""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from eval_protocol import AgentRolloutProcessor
from eval_protocol.sandboxes import Sandbox
from tests.environments.support import make_config, make_row
from tests.sandboxes.conftest import doing
from tests.sandboxes.images import IMAGE, own_podman, podman
from tests.support.evals import question, run_one, stored_rows
from tests.support.model_server import ModelServer

COMMANDS = ["echo 1 >a", "cat a", "ls", "echo 2 >>a", "wc -l <a"]
AT_ONCE = 200


def bare_bubblewrap():
    """One bwrap for each command, around a folder that they share."""
    system = [word for path in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", path, path)]
    with tempfile.TemporaryDirectory() as folder:
        words = ["bwrap", "--unshare-all", "--die-with-parent", *system, "--proc", "/proc", "--dev", "/dev"]
        # Without --as-pid-1, bwrap leaves before its child, whose CPU time is then counted nowhere.
        words += ["--as-pid-1", "--tmpfs", "/tmp", "--bind", folder, "/work", "--chdir", "/work", "bash", "-c"]
        return [subprocess.check_output([*words, command], text=True) for command in COMMANDS][-1]


def bare_podman():
    name = podman("run", "--detach", "--network", "none", "--workdir", "/tmp", IMAGE, "sleep", 60).strip()
    printed = [podman("exec", name, "bash", "-c", command) for command in COMMANDS]
    podman("rm", "--force", "--time", 0, name)
    return printed[-1]


def clocks():
    """Elapsed time, and the CPU time of this process and of the children that it has waited for."""
    used = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in used)


async def side_by_side(server, sandbox, bare, pairs):
    """Ours is a whole episode, with its six requests to a scripted model in this process."""
    processor, config = AgentRolloutProcessor(sandbox=sandbox), make_config(server.params(), steps=9)
    ours, theirs = [], []
    for _ in range(pairs + 1):
        start = clocks()
        row = await processor.rollout(make_row(task="Go"), config)
        middle = clocks()
        assert row.get_answer() == bare().strip() == "2"
        ours.append([after - before for before, after in zip(start, middle, strict=True)])
        theirs.append([after - before for before, after in zip(middle, clocks(), strict=True)])
    return [[statistics.median(column) for column in zip(*costs[1:], strict=True)] for costs in (ours, theirs)]


def many_at_once(server):
    """No episode begins until every one has its sandbox."""
    everyone, started = asyncio.Barrier(AT_ONCE), time.perf_counter()

    class Together(Sandbox):
        async def _set_up(self):
            await everyone.wait()

    result = run_one(
        lambda row: row.get_answer() == "2",
        [question("Go", row_id=str(number)) for number in range(AT_ONCE)],
        server,
        rollout_processor=AgentRolloutProcessor(sandbox=Together()),
        max_concurrent_rollouts=AT_ONCE,
    )
    return sum(row.get_score() == 1 for row in stored_rows(result)), time.perf_counter() - started


def main(backends):
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start")
    met = True

    def compare(sandbox, bare, pairs):
        (ours, our_cpu), (theirs, their_cpu) = asyncio.run(side_by_side(server, sandbox, bare, pairs))
        print(f"{sandbox.backend}, five commands: {ours * 1000:.0f} ms, bare {theirs * 1000:.0f} ms: ", end="")
        print(f"{ours / theirs:.2f}x (at most 2x); CPU {our_cpu * 1000:.0f} and {their_cpu * 1000:.0f} ms")
        return ours <= 2 * theirs

    with ModelServer(doing(*COMMANDS)) as server, tempfile.TemporaryDirectory() as folder:
        os.environ.update(EP_DB_PATH=f"{folder}/rollouts.db", EP_OUTPUT_DIR=folder)
        if "podman" in backends:
            with own_podman():
                met &= compare(Sandbox("podman", image=IMAGE), bare_podman, 5)
        if "bubblewrap" in backends:
            met &= compare(Sandbox(), bare_bubblewrap, 30)
            right, seconds = many_at_once(server)
            print(f"{AT_ONCE} bubblewrap episodes at once: {right} right in {seconds:.1f} s")
            met &= right == AT_ONCE
    return int(not met)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["bubblewrap", "podman"]))
