"""Short names that tell runs apart."""

import json
from collections.abc import Sequence

from eval_protocol._secrets import is_secret_name
from eval_protocol.models import Experiment

_LONGEST_SETTING = 24
_NOT_IN_A_NAME = ("model", "base_url", "api_base", "headers", "extra_headers")
_OF_THE_CASE = ("variant", "_dataset", "evaluation_test_kwargs")


def names_of(runs: Sequence[Experiment]) -> list[str]:
    """A run's label or its model; for twins also the settings in which they differ, and failing that their ids."""
    names = [str(run.fingerprint.get("_label") or run.model or run.name) for run in runs]
    longer = []
    for run, name in zip(runs, names, strict=True):
        twins = [_traits(twin) for twin, its_name in zip(runs, names, strict=True) if its_name == name]
        own = [text for key, text in _traits(run).items() if any(twin.get(key) != text for twin in twins)]
        longer.append(f"{name} ({', '.join(own)})" if own else name)
    return [
        name if longer.count(name) == 1 else f"{name} {run.experiment_id}"
        for run, name in zip(runs, longer, strict=True)
    ]


def _traits(run: Experiment) -> dict[str, str]:
    traits = {
        "eval": run.name,
        **{key: run.fingerprint[key] for key in _OF_THE_CASE if run.fingerprint.get(key, "") not in ("", "{}")},
    }
    for key, value in run.completion_params.items():
        text = value if isinstance(value, str) else json.dumps(value, default=repr)
        if key not in _NOT_IN_A_NAME and not is_secret_name(key) and len(text) <= _LONGEST_SETTING:
            traits[key] = f"{key}={text}"
    return traits
