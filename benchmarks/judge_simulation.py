"""Does the corrected score's interval hold the truth, whatever the judge? Seeded, so it repeats exactly.

python benchmarks/judge_simulation.py [TRIALS]
"""

import itertools
import sys

import numpy as np

from eval_protocol.stats import agreement, corrected_score, estimate

# How often each passes a bad answer, and fails a good one.
JUDGES = {
    "good": (0.03, 0.03),
    "lenient": (0.3, 0.02),
    "very lenient": (0.7, 0.0),
    "harsh": (0.02, 0.3),
    "random": (0.5, 0.5),
}
LABELS = (30, 100, 500)
SCORES = (0.2, 0.5, 0.9)
SHAPES = ((800, 1), (100, 8))  # Questions and repeats.


def chances(random, mean, questions):
    """Both the model's successes and the judge's errors gather in some questions."""
    return random.beta(2 * mean, 2 * (1 - mean), (questions, 1)) if mean else np.zeros((questions, 1))


def trial(random, judge, labels, score, shape, whole):
    good = random.random(shape) < chances(random, score, shape[0])
    false_pass, false_fail = (random.random(shape) < chances(random, rate, shape[0]) for rate in JUDGES[judge])
    judged = np.where(good, ~false_fail, false_pass).astype(float)
    known = np.full(good.size, None)
    drawn = random.choice(good.size, labels, replace=False)
    known[drawn] = good.ravel()[drawn].tolist()
    questions = [
        list(zip(*both, strict=True)) for both in zip(judged.tolist(), known.reshape(shape).tolist(), strict=True)
    ]
    found = corrected_score(questions)
    covered = found.ci_low <= score <= found.ci_high
    width = (found.ci_high - found.ci_low) / (found.labels_ci_high - found.labels_ci_low)
    if not whole:
        return covered, np.nan, width, np.nan
    raw, rate = estimate(judged.tolist()), agreement(questions).false_pass_rate
    rate_covered = np.nan if rate is None else rate.ci_low <= JUDGES[judge][0] <= rate.ci_high
    return covered, raw.ci_low <= score <= raw.ci_high, width, rate_covered


def measure(judge, labels, score, shape, trials):
    """The corrected and the raw interval's coverage, the width against the labels', and the false passes' coverage."""
    random = np.random.default_rng([list(JUDGES).index(judge), labels, int(score * 100), *shape])
    # The second and the last are only averaged over settings, so one trial in ten is enough for them.
    return np.nanmean([trial(random, judge, labels, score, shape, at % 10 == 0) for at in range(trials)], axis=0)


def main(trials):
    settings = list(itertools.product(JUDGES, LABELS, SCORES, SHAPES))
    results = np.array([measure(*setting, trials) for setting in settings])
    print(f"{len(settings)} settings of {trials} trials")
    for judge in JUDGES:
        own = results[[setting[0] == judge for setting in settings]]
        covered, raw, width, _ = own.mean(axis=0)
        print(
            f"{judge}: raw {raw:.1%}, corrected {covered:.1%} (worst {own[:, 0].min():.1%}), "
            f"width {width:.2f} ({own[:, 2].min():.2f} to {own[:, 2].max():.2f})"
        )
    covered, rates = results[:, 0], results[:, 3]
    print(f"Corrected: {covered.mean():.1%}, worst {covered.min():.1%} at {settings[covered.argmin()]}")
    print(f"False-pass rate: {rates.mean():.1%}")
    return covered.mean() >= 0.94 and covered.min() >= 0.9


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 250))
