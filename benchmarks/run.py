"""The benchmarks, as a Markdown table: `make benchmark`, or `make benchmark PARTS="peers ray"`. Needs Linux.

The table's parts run in a network namespace with nothing but loopback. The exit status is 1 when a target is missed.
"""

import os
import statistics
import subprocess
import sys
from functools import partial
from itertools import combinations

from benchmarks import harness
from benchmarks.harness import median, python_of
from tests.support.loopback import loopback_only

OURS = python_of("ours")
PEERS = {
    "eval-protocol 0.3.33": (python_of("upstream"), "sums.py"),
    "Inspect 0.3.298": (python_of("inspect"), "sums_inspect.py"),
    "pydantic-evals 2.82": (python_of("pydantic-evals"), "sums_pydantic_evals.py"),
    "bare aiohttp": (OURS, "bare.py"),
}
# These print reports of their own, and run only when they are named.
SCRIPTS = ("against_commit", "store", "viewer", "model_clients", "grpo_rollouts", "sandboxes", "statistics_simulation")


def ours(server, workload, rows, **options):
    return harness.run(server, OURS, workload, rows, stores=True, **options)


def _against_peers(server, work, rows, targets, repeats):
    """Ours runs before and after each peer, so that a change in the machine's load falls on both.

    A target is the least that the peer takes, as a multiple of ours.
    """
    own, others = [ours(server, "sums.py", rows)], {}
    for name, (python, workload) in PEERS.items():
        others[name] = median([harness.run(server, python, workload, rows) for _ in range(repeats.get(name, 3))])
        own.append(ours(server, "sums.py", rows))
    cost = median(own)
    yield work, f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB", "", None
    for name, other in others.items():
        ratio, least = other.seconds / cost.seconds, targets.get(name)
        verdict = f"{ratio:.1f}x ours" if ratio > 1 else f"ours takes {1 / ratio:.1f}x"
        figures = f"{other.seconds:.2f} s, {other.megabytes:.0f} MB: {verdict}"
        target = "" if not least else f"{least}x" if least > 1 else f"ours at most {1 / least:g}x"
        yield f"... {name}", figures, target, ratio >= least if least else None


def peers(server):
    targets = {"eval-protocol 0.3.33": 15, "Inspect 0.3.298": 15, "pydantic-evals 2.82": 2, "bare aiohttp": 1 / 3}
    once = {"eval-protocol 0.3.33": 1, "Inspect 0.3.298": 1}
    yield from _against_peers(server, "2,000 one-turn rows, 64 at once", 2000, targets, once)


def startup(server):
    yield from _against_peers(server, "One row", 1, {"eval-protocol 0.3.33": 8}, {"Inspect 0.3.298": 1})


def one_row(server):
    """Judged on the ratio within each pair of runs."""
    pairs = [(ours(server, "sums.py", 1).seconds, _empty_pytest_run()) for _ in range(11)]
    own, empty = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(one / none for one, none in pairs)
    figures = f"{own:.2f} s against {empty:.2f} s: {ratio:.2f}x"
    yield "One row, and a pytest run with no evals", figures, "at most 2x", ratio <= 2


def _empty_pytest_run(*flags):
    with harness.scratch() as folder:
        (folder / "test_plain.py").write_text("def test_plain():\n    pass\n")
        return harness.measure([OURS, "-m", "pytest", "-q", "-p", "no:cacheprovider", *flags], folder).seconds


def plugin(server):
    """The quickest of many runs each way, since the noise is larger than the difference."""
    pairs = [(_empty_pytest_run(), _empty_pytest_run("-p", "no:eval_protocol")) for _ in range(20)]
    with_it, without = map(min, zip(*pairs, strict=True))
    figures = f"adds {(with_it - without) * 1000:.0f} ms to {without * 1000:.0f} ms"
    yield "The plugin, in a pytest run with no evals", figures, "under 30 ms", with_it - without < 0.03


def latency(server):
    cost = ours(server, "sums.py", 20_000, at_once=512, latency=0.5)
    share = 20_000 / 512 * 0.5 / cost.seconds
    figures = f"{cost.seconds:.1f} s: {share:.0%} of the ideal throughput"
    yield "20,000 rows, 512 at once, 0.5 s a reply", figures, "85%", share >= 0.85


def scale(server):
    """Start-up is taken off, since it would flatter the larger run."""
    start, small, large = (ours(server, "sums.py", rows) for rows in (1, 10_000, 100_000))
    each_small, each_large = (small.seconds - start.seconds) / 10, (large.seconds - start.seconds) / 100
    change = each_large / each_small - 1
    yield "10,000 rows from a JSONL file", f"{each_small:.2f} ms a row, {small.megabytes:.0f} MB", "", None
    figures = f"{each_large:.2f} ms a row ({change:+.0%}), {large.megabytes:.0f} MB"
    yield "100,000 rows", figures, "within 20%, under 300 MB", change <= 0.2 and large.megabytes < 300


def episodes(server):
    """A reply takes longer than the store gathers writes, so every turn is committed."""
    start, written = ours(server, "episodes.py", 1), []
    for turns in (10, 100):
        cost = ours(server, "episodes.py", 6400 // turns, turns=turns, latency=0.05)
        written.append((cost.bytes_written - start.bytes_written) / 6400)
        figures = f"{(cost.cpu - start.cpu) / 6.4:.2f} ms of CPU and {written[-1] / 1000:.1f} kB written a turn"
        target = ("", None) if turns == 10 else ("bytes a turn do not grow", written[1] <= 1.2 * written[0])
        yield f"Episodes of {turns} turns", figures, *target


def agents(server):
    """The agent is a service in a process of its own, whose CPU is not ours. The two kinds of run take turns."""
    with harness.serving("bare_agent.py") as url:
        own = partial(ours, server, "episodes.py", turns=10, at_once=256)
        outside = partial(ours, server, "outside_agent.py", turns=10, at_once=256, AGENT_URL=url)
        rounds = [[play(rows) for play in (own, outside) for rows in (1, 1000)] for _ in range(3)]
        own_start, own_whole, start, whole = map(median, zip(*rounds, strict=True))
        longer = outside(4000)
    turn, call = (own_whole.cpu - own_start.cpu) / 9.99, (whole.cpu - start.cpu) / 9.99
    figures = f"{call:.2f} ms of CPU a call, {call / turn:.1f}x the {turn:.2f} ms of our own turn"
    yield "An outside agent: 1,000 episodes of ten calls, 256 at once", figures, "at most 2.5x", call <= 2.5 * turn
    figures = f"{longer.megabytes:.0f} MB, against {whole.megabytes:.0f} MB"
    yield "... 4,000 episodes", figures, "at most 5% more", longer.megabytes <= 1.05 * whole.megabytes


def stored_bytes(server):
    """In the development environment, since bytes do not depend on how the package was installed."""
    kinds = {
        "a built-in episode": {},
        "a custom processor with two conversations": {"speakers": 2, "CUSTOM": 1},
        "a built-in episode with token ids": {"PROVIDER": "vllm"},
        "two conversations with token ids": {"speakers": 2, "CUSTOM": 1, "PROVIDER": "vllm"},
    }
    for kind, options in kinds.items():
        play = partial(harness.run, server, sys.executable, "conversations.py", stores=True, **options)
        empty = play(1).bytes_stored
        each = [(play(2000 // turns, turns=turns).bytes_stored - empty) / 2000 for turns in (10, 100, 1000)]
        figures = ", ".join(f"{size:,.0f}" for size in each)
        flat = all(longer <= 1.1 * shorter for shorter, longer in combinations(each, 2))
        yield f"Bytes stored a turn at 10, 100 and 1,000 turns: {kind}", figures, "at most 10% more", flat


def echo(server):
    from tests.support.openenv_server import serve_command

    app = "from tests.support.openenv_server import echo_app; app = echo_app(sessions=64)"
    serving = f"{app}; import uvicorn; uvicorn.run(app, port={{port}}, log_level='error')"
    with serve_command([sys.executable, "-c", serving]) as url:
        plays = [
            partial(harness.run, server, OURS, "bare.py", ECHO_URL=url),
            partial(ours, server, "episodes.py", ECHO_URL=url),
            partial(ours, server, "episodes.py", ECHO_URL=url, PARSER=1),
        ]
        rounds = [[_per_step(play) for play in plays] for _ in range(3)]
    bare, own, parsed = map(median, zip(*rounds, strict=True))

    def figures(step):
        return (
            f"{step.seconds:.2f} ms ({step.seconds / bare.seconds:.1f}x), "
            f"{step.cpu:.2f} ms of the client's CPU ({step.cpu / bare.cpu:.1f}x)"
        )

    yield "A step of OpenEnv Echo, 16 episodes at once", figures(own), "at most 2x", own.seconds <= 2 * bare.seconds
    yield "... with a synchronous action_parser, which gets a thread", figures(parsed), "", None
    yield "... a bare WebSocket and HTTP loop", figures(bare), "", None


def _per_step(play):
    """In milliseconds, without start-up."""
    start, whole = play(1), play(200, turns=20, at_once=16)
    return harness.Cost(*((total - fixed) / 4 for total, fixed in zip(whole, start, strict=True)))


def ray(server):
    """In the development environment, which has Ray. Starting the cluster is part of the time."""
    flags = ["--ep-ray", "local", "--ep-ray-workers"]
    one, two = (harness.run(server, sys.executable, "cpu_bound.py", 240, flags=[*flags, n], stores=True) for n in "12")
    ratio = one.seconds / two.seconds
    figures = f"{one.seconds:.1f} s on one worker, {two.seconds:.1f} s on two: {ratio:.2f}x"
    yield "240 rows with a CPU-bound scorer, on Ray", figures, "1.6x", ratio >= 1.6


PARTS = {
    part.__name__: part
    for part in (peers, startup, one_row, plugin, latency, scale, episodes, agents, stored_bytes, echo, ray)
}


def print_table(names):
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, load {os.getloadavg()[0]:.1f} at the start\n")
    print("| Work | Result | Target | Met |\n|---|---|---|---|", flush=True)
    missed = False
    with harness.scripted_server() as server:
        for name in names:
            for work, figures, target, met in PARTS[name](server):
                print(
                    f"| {work} | {figures} | {target} | {'' if met is None else 'yes' if met else 'no'} |", flush=True
                )
                missed |= met is False
    return missed


def main(names):
    if unknown := [name for name in names if name not in (*PARTS, *SCRIPTS)]:
        sys.exit(f"There is no part named {unknown[0]}. The parts are: {', '.join([*PARTS, *SCRIPTS])}.")
    failed = 0
    if parts := [name for name in names or PARTS if name in PARTS]:
        table = f"from benchmarks.run import print_table; raise SystemExit(print_table({parts}))"
        failed = subprocess.call(loopback_only([sys.executable, "-c", table]))
    for name in filter(SCRIPTS.__contains__, names):
        failed |= subprocess.call([sys.executable, "-m", f"benchmarks.{name}"])
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
