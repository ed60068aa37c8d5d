"""What a worker gets: the eval without its data, and as much of the driver's surroundings as it needs.

The eval's file and conftest.py travel by value, as a script's own code does under Ray. What they import is imported
again on the worker, which refuses a copy that differs from the driver's.
"""

import dataclasses
import hashlib
import importlib
import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from eval_protocol._optional import require
from eval_protocol._secrets import redact, scrub
from eval_protocol._spec import Evaluation, override
from eval_protocol._user_code import is_user_code
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow
from eval_protocol.policies import ADDRESS_VARIABLES, PROVIDERS
from eval_protocol.rollouts import NoOpRolloutProcessor

# Ray sets these for each worker.
_RAYS_OWN = ("RAY_", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")


@dataclass(frozen=True, repr=False)
class Work:
    evaluation: Evaluation
    members: Sequence[CompletionParams]
    arguments: Mapping[str, Any]

    def parts(self) -> Iterator[tuple[str, Any]]:
        """What the user gave, under the names that they know it by, the smallest first."""
        evaluation = self.evaluation
        yield from ((f"the fixture or argument {name!r}", value) for name, value in self.arguments.items())
        for params in self.members:
            yield from ((f"completion_params[{name!r}]", value) for name, value in params.items())
        for name in ("rollout_processor", "rollout_processor_kwargs", "exception_handler_config"):
            yield name, getattr(evaluation, name)
        yield f"something that {evaluation.name} uses", evaluation.function


def work_for_ray(
    evaluation: Evaluation, members: Sequence[CompletionParams], arguments: Mapping[str, Any] | None
) -> Work:
    """No `members` leaves the rollouts out, and no `arguments` the scorer."""
    unused: dict[str, Any] = dict.fromkeys(
        ("completion_params", "evaluation_test_kwargs", "dataset_adapter", "preprocess_fn", "logger", "must_pass")
    )
    if not members:
        unused.update(rollout_processor=NoOpRolloutProcessor(), rollout_processor_kwargs=None)
    if arguments is None:
        unused.update(function=_scored_on_the_driver, mode="pointwise")
    return Work(override(evaluation, input_dataset="on the driver", **unused), members, arguments or {})


def _scored_on_the_driver(row: EvaluationRow) -> EvaluationRow:
    return row


def _cloudpickle() -> Any:
    return require("ray.cloudpickle", purpose="--ep-ray", install="ray")


def dumps(value: Any, what: str = "a row") -> bytes:
    try:
        return bytes(_cloudpickle().dumps(value))
    except Exception as error:  # noqa: BLE001 - pickling runs the user's __reduce__ and __getstate__
        raise _refusal(what, error) from None


def _refusal(what: str, error: Exception) -> ConfigurationError:
    return ConfigurationError(
        f"--ep-ray cannot send {what} between processes: {scrub(str(error))}. Make such an object at the top level "
        "of a module, or inside the function that uses it, or run without --ep-ray."
    )


@contextmanager
def by_value(function: Any) -> Iterator[list[ModuleType]]:
    """Within this, the function's module and any conftest.py are pickled as code, not as names."""
    names = [name for name in sys.modules if name == function.__module__ or name.rpartition(".")[2] == "conftest"]
    modules = [sys.modules[name] for name in names]
    cloudpickle = _cloudpickle()
    with ExitStack() as undo:
        for module in modules:
            if module.__name__ not in {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield modules


def pack(work: Work, modules: Sequence[ModuleType]) -> bytes:
    try:
        return _dumps_or_imports(work, modules)
    except Exception as error:  # noqa: BLE001 - as in `dumps`
        for what, part in work.parts():
            try:
                _dumps_or_imports(part, modules)
            except Exception as cause:  # noqa: BLE001
                raise _refusal(what, cause) from None
        raise _refusal(work.evaluation.name, error) from None


def _dumps_or_imports(value: Any, modules: Sequence[ModuleType]) -> bytes:
    """A client or a lock at the top level of the eval's file cannot be pickled, so the worker makes its own."""
    top_level = {
        id(item): (module.__name__, name)
        for module in modules
        for name, item in vars(module).items()
        if module.__name__ != "__main__" and not isinstance(item, FunctionType | ModuleType | type)
    }

    class Pickler(_cloudpickle().CloudPickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if id(item) in top_level:
                try:
                    dumps(item)
                except ConfigurationError:
                    return _imported, top_level[id(item)]
            return super().reducer_override(item)

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


@dataclass(frozen=True, repr=False)
class Surroundings:
    """It goes in a call's arguments. Ray writes a runtime_env to its logs and its dashboard, and these hold keys."""

    variables: Mapping[str, str]
    folder: str | None
    import_paths: Sequence[str]
    """Relative to the working directory where they are inside it, since a worker may have a copy elsewhere."""
    digests: Mapping[str, str | None]
    """Of the user's modules, by name."""

    @classmethod
    def here(cls, members: Sequence[CompletionParams], *, same_machine: bool) -> "Surroundings":
        folder = Path.cwd()
        paths = [Path(path).absolute() for path in sys.path if is_user_code(os.path.join(os.path.abspath(path), "_"))]
        return cls(
            variables={name: os.environ[name] for name in _variables_to_send(members, same_machine)},
            folder=str(folder),
            import_paths=[str(path.relative_to(folder) if path.is_relative_to(folder) else path) for path in paths],
            digests=_digests(),
        )

    def without_folder(self) -> "Surroundings":
        return dataclasses.replace(self, folder=None)

    def adopt(self) -> None:
        redact(self.variables)  # Called for its effect: keys among the values are remembered.
        # Only the driver writes to the store.
        os.environ.update(self.variables, DISABLE_EP_SQLITE_LOG="1")
        if self.folder:
            with suppress(OSError):
                os.chdir(self.folder)
        sys.path[:0] = map(os.path.abspath, self.import_paths)

    def check_modules(self) -> None:
        if stale := [name for name, digest in _digests().items() if self.digests.get(name, digest) != digest]:
            raise ConfigurationError(f"its copy of the module {', '.join(stale)} differs from the driver's")


def _variables_to_send(members: Sequence[CompletionParams], same_machine: bool) -> list[str]:
    """Another machine gets the addresses, without which it would call a different model, and these models' keys."""
    if same_machine:
        return [name for name in os.environ if not name.startswith(_RAYS_OWN)]
    wanted = set(ADDRESS_VARIABLES)
    for model in (str(params["model"]) for params in members if params.get("model")):
        provider = PROVIDERS.get(model.partition("/")[0] if "/" in model else "openai")
        wanted.update([*provider.key_variables, *provider.header_variables.values()] if provider else ())
    return [name for name in os.environ if name in wanted or name.startswith("EP_")]


def _digests() -> dict[str, str | None]:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: hashlib.sha256(Path(file).read_bytes()).hexdigest()
        for name, file in files.items()
        if not name.startswith("__") and isinstance(file, str) and _is_users_source(file)
    }


def _is_users_source(file: str) -> bool:
    return file.endswith(".py") and is_user_code(file) and "site-packages" not in file and os.path.isfile(file)
