"""The small, lopsided corner of benchmarks/statistics_simulation.py, where intervals and tests go wrong first."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/statistics_simulation.py")))
SMALL = simulation.grid([20], runs=(1, 8), scores=(0.05, 0.5, 0.95))


def test_intervals_cover():
    rates = [simulation.coverage(setting, 600) for setting in SMALL]
    assert sum(rates) / len(rates) >= 0.94
    assert min(rates) >= 0.90


def test_the_gate_rarely_fails_an_unchanged_model():
    uneven = [replace(setting, baseline_runs=9 - setting.runs) for setting in SMALL if setting.score != 0.5]
    assert max(simulation.gate_failures(setting, 600) for setting in SMALL + uneven) <= 0.06


def test_the_gate_catches_a_detectable_drop_about_four_times_in_five():
    assert 0.65 < simulation.power_at_detectable(simulation.Setting(100, 2, 0.5, "unequal"), 300) < 0.9
