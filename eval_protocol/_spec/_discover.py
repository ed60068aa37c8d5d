"""Finding an eval by `FILE::TEST`, without running pytest."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from eval_protocol._spec._evaluation import Evaluation
from eval_protocol.exceptions import ConfigurationError


def load_evaluation(target: str) -> Evaluation:
    """The eval that `FILE::TEST` names. `FILE` alone will do when it holds only one."""
    file, _, name = target.partition("::")
    evaluations = evaluations_in(import_file(Path(file)))
    if not evaluations:
        raise ConfigurationError(f"{file} has no @evaluation_test function.")
    if not name and len(evaluations) == 1:
        return next(iter(evaluations.values()))
    if name not in evaluations:
        problem = f"has no eval named {name}" if name else "has several evals, so name one as FILE::TEST"
        raise ConfigurationError(f"{file} {problem}. It has: {', '.join(evaluations)}.")
    return evaluations[name]


def evaluations_in(module: ModuleType) -> dict[str, Evaluation]:
    """A module's evals by name, in the order of their definition."""
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    return {
        name: Evaluation.of(f)
        for name, f in functions.items()
        if isinstance(getattr(f, "__ep_params__", None), Evaluation)
    }


def import_file(path: Path) -> ModuleType:
    """Import a file as pytest would, so that it finds its neighbours and its package."""
    if not path.is_file() or path.suffix != ".py":
        raise ConfigurationError(f"{path} is not a Python file. Name an eval as FILE::TEST.")
    path = path.resolve()
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    known = sys.modules.get(name)
    if known is not None and getattr(known, "__file__", None) == str(path):
        return known
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    module = importlib.util.module_from_spec(spec)
    # A file called, say, random.py must not replace the module of that name.
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module
