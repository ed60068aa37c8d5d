"""The 2,000-row run, on the working tree and on a commit, side by side: `python -m benchmarks.against_commit [COMMIT]`.

Each is installed as a user has it, in a scratch environment. The exit status is 1 when the tree is over 10% slower.
"""

import argparse
import os
import statistics
import subprocess
import sys

from benchmarks import harness
from tests.support.loopback import loopback_only

ROOT = harness.HERE.parent
RELEASED = "3285ea7"
ROWS = 2000
MOST_SLOWER = 0.10


def export(commit, folder):
    archive = subprocess.run(["git", "archive", "--end-of-options", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"git cannot export {commit!r}: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def install(source, environment):
    """Both get today's pins, so that a dependency's new version is not mistaken for a change of ours."""
    python = environment / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pins = ["--constraint", ROOT / "requirements" / "constraints.txt"]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *pins, source], check=True)
    return str(python)


def compare(commit, theirs, ours, repeats):
    """Judged on the ratio within each pair of runs, in which the two take turns to go first."""
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start, medians of {repeats} pairs\n")
    costs = {theirs: [], ours: []}
    with harness.scripted_server() as server:
        for python in costs:
            harness.run(server, python, "sums.py", 1, stores=True)
        for repeat in range(repeats):
            for python in (ours, theirs) if repeat % 2 else (theirs, ours):
                costs[python].append(harness.run(server, python, "sums.py", ROWS, stores=True))
    print(f"| {ROWS:,} one-turn rows | {commit} | Working tree | Change (range) | Target | Met |\n{'|---' * 6}|")
    missed = False
    for name, field in (("Elapsed", "seconds"), ("CPU", "cpu")):
        before, after = ([getattr(cost, field) for cost in costs[python]] for python in (theirs, ours))
        changes = [new / old - 1 for old, new in zip(before, after, strict=True)]
        change = statistics.median(changes)
        missed |= change > MOST_SLOWER
        print(
            f"| {name} | {statistics.median(before):.2f} s | {statistics.median(after):.2f} s "
            f"| {change:+.1%} ({min(changes):+.0%} to {max(changes):+.0%}) "
            f"| at most {MOST_SLOWER:+.0%} | {'no' if change > MOST_SLOWER else 'yes'} |"
        )
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=RELEASED)
    parser.add_argument("--repeats", type=int, default=10)
    given = parser.parse_args()
    if given.repeats < 1:
        parser.error(f"--repeats is {given.repeats}; give 1 or more.")
    with harness.scratch() as folder:
        theirs = install(export(given.commit, folder / "source"), folder / "before")
        ours = install(ROOT, folder / "after")
        arguments = (given.commit, theirs, ours, given.repeats)
        timing = f"from benchmarks.against_commit import compare; raise SystemExit(compare{arguments})"
        return subprocess.call(loopback_only([sys.executable, "-c", timing]), cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
