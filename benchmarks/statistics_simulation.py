"""Do the intervals cover, and how often does the regression gate fail by chance? Seeded, so it repeats exactly.

python benchmarks/statistics_simulation.py [coverage] [alarms] [large] [power]
"""

import itertools
import sys
from dataclasses import dataclass, replace

import numpy as np

from eval_protocol.stats import estimate, paired_difference

RUNS = (1, 2, 4, 8)
SCORES = (0.05, 0.2, 0.5, 0.8, 0.95)
# Each question's chance of being solved is drawn from a beta distribution with this a + b.
DIFFICULTIES = {"equal": None, "unequal": 2.0, "nearly all-or-nothing": 0.2}


@dataclass(frozen=True)
class Setting:
    questions: int
    runs: int
    score: float
    difficulty: str
    baseline_runs: int | None = None

    def random(self):
        kind = list(DIFFICULTIES).index(self.difficulty)
        return np.random.default_rng([self.questions, self.runs, int(self.score * 100), kind, self.baseline_runs or 0])

    def chances(self, random):
        total = DIFFICULTIES[self.difficulty]
        if total is None:
            return np.full(self.questions, self.score)
        return random.beta(self.score * total, (1 - self.score) * total, self.questions)


def play(random, chances, runs):
    return (random.random((len(chances), runs)) < chances[:, None]).astype(float).tolist()


def coverage(setting, trials):
    """The share of 95% intervals that hold the true score."""
    random = setting.random()
    estimates = (estimate(play(random, setting.chances(random), setting.runs)) for _ in range(trials))
    return sum(found.ci_low <= setting.score <= found.ci_high for found in estimates) / trials


def comparisons(setting, trials, drop=0.0):
    """Two runs on the same questions. In the second, every chance shrinks so that the mean is `drop` less."""
    random = setting.random()
    for _ in range(trials):
        chances = setting.chances(random)
        before = play(random, chances, setting.baseline_runs or setting.runs)
        after = play(random, chances * (1 - drop / setting.score), setting.runs)
        yield paired_difference(dict(enumerate(before)), dict(enumerate(after)))


def gate_failures(setting, trials, drop=0.0):
    return sum(found.verdict == "worse" for found in comparisons(setting, trials, drop)) / trials


def difference_coverage(setting, trials, drop=0.04):
    return sum(found.ci_low <= -drop <= found.ci_high for found in comparisons(setting, trials, drop)) / trials


def power_at_detectable(setting, trials):
    """How often the gate catches a drop of the size that an unchanged comparison calls detectable."""
    drop = np.median([found.detectable for found in comparisons(setting, 50)])
    return gate_failures(setting, trials, drop)


def measure(title, function, settings, trials):
    rates = {setting: function(setting, trials) for setting in settings}
    least, most, mean = min(rates, key=rates.get), max(rates, key=rates.get), np.mean(list(rates.values()))
    print(f"{title}, {len(rates)} settings x {trials} trials: mean {mean:.1%}")
    print(f"  least {rates[least]:.1%} at {least}\n  most  {rates[most]:.1%} at {most}", flush=True)
    return mean, rates[least], rates[most]


def grid(questions, runs=RUNS, scores=SCORES):
    return [Setting(*values) for values in itertools.product(questions, runs, scores, DIFFICULTIES)]


def check_coverage():
    mean, least, _ = measure("Coverage of the score", coverage, grid((20, 50, 200, 1000)), 1000)
    return mean >= 0.94 and least >= 0.90


def check_false_alarms():
    uneven = [replace(setting, baseline_runs=9 - setting.runs) for setting in grid((20, 100), (1, 8))]
    *_, most = measure("False alarms", gate_failures, grid((20, 50, 100)), 3000)
    *_, most_uneven = measure("False alarms, 1 run against 8", gate_failures, uneven, 3000)
    return max(most, most_uneven) <= 0.06


def check_large_false_alarms():
    """Apart from the rest, on fewer settings, because it is the slowest."""
    return (
        measure("False alarms, 1,000 questions", gate_failures, grid([1000], (1, 8), (0.05, 0.5, 0.95)), 3000)[2]
        <= 0.06
    )


def check_power():
    mean, least, _ = measure("Coverage of a drop of 0.04", difference_coverage, grid((20, 50, 200)), 1000)
    measure("Power at `detectable`", power_at_detectable, grid((20, 50, 200), scores=(0.5, 0.8)), 400)
    print("Power from a score of 0.8, unequal difficulty, for drops of 0.02, 0.05, 0.1 and 0.2; 500 trials")
    for questions, runs in itertools.product((20, 50, 200, 1000), (1, 4)):
        setting = Setting(questions, runs, 0.8, "unequal")
        powers = [gate_failures(setting, 500, drop) for drop in (0.02, 0.05, 0.1, 0.2)]
        print(f"  {questions:4} questions x {runs}: " + "  ".join(f"{power:4.0%}" for power in powers), flush=True)
    return mean >= 0.94 and least >= 0.90


PARTS = {
    "coverage": check_coverage,
    "alarms": check_false_alarms,
    "large": check_large_false_alarms,
    "power": check_power,
}

if __name__ == "__main__":
    if missed := [name for name in sys.argv[1:] or PARTS if not PARTS[name]()]:
        sys.exit(f"Missed in {missed}: coverage of 94% on average and 90% everywhere, false alarms at most 6%.")
