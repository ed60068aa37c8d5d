"""What is public is promised. Add to the list with `python -m tests.test_public_api`; never change or remove a line."""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pydantic

import eval_protocol
from eval_protocol.cli import main
from eval_protocol.pytest._flags import _FLAGS
from eval_protocol.server._app import create_app

PINNED = Path(__file__).with_name("public_api.txt")


def public_modules():
    names = [module.name for module in pkgutil.walk_packages(eval_protocol.__path__, "eval_protocol.")]
    return [importlib.import_module(name) for name in ["eval_protocol", *names] if "._" not in name]


def default_text(value):
    plain = value is None or isinstance(value, str | int | float | tuple)
    return re.sub(r" at 0x\w+", "", repr(value)) if plain else "..."


def parameter_lines(name, function):
    """One line for each parameter, so that adding an optional one adds a line and changes none."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, p in enumerate(parameters):
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        place = f"{position}: " if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) else ""
        default = "" if p.default is p.empty else f"={default_text(p.default)}"
        if not p.name.startswith("_"):
            yield f"{name}({place}{stars}{p.name}{default})"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("eval_protocol")


def class_lines(name, cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in cls)
        return
    if issubclass(cls, pydantic.BaseModel):
        yield from (f"{name}.{field}{'' if info.is_required() else '?'}" for field, info in cls.model_fields.items())
    elif "__init__" in vars(cls) and is_ours(cls.__init__):
        yield from parameter_lines(name, cls.__init__)
    # What a public base class has is listed under that class.
    owners = [base for base in cls.__mro__ if base is cls or (is_ours(base) and base not in PUBLIC)]
    for attribute in {attribute for owner in owners for attribute in vars(owner)}:
        if not attribute.startswith(("_", "model_")):
            value = getattr(cls, attribute)
            yield f"{name}.{attribute}{' async' * inspect.iscoroutinefunction(value)}"
            if inspect.isroutine(value):
                yield from parameter_lines(f"{name}.{attribute}", value)


EXPORTS = [
    (f"{module.__name__}.{name}", getattr(module, name)) for module in public_modules() for name in module.__all__
]
PUBLIC = [value for _, value in EXPORTS if inspect.isclass(value)]


def python_lines():
    for name, value in EXPORTS:
        yield f"{name}{' async' * inspect.iscoroutinefunction(value)}"
        # Under the short name, so that what several modules export is described once.
        if is_ours(value) and inspect.isclass(value):
            yield from class_lines(value.__name__, value)
        elif is_ours(value) and inspect.isfunction(value):
            yield from parameter_lines(value.__name__, value)


def command_lines():
    yield from (f"pytest --ep-{name}" for name, _, _ in _FLAGS)
    for name in main.list_commands(None):
        yield f"ep {name}"
        for parameter in main.get_command(None, name).params:
            yield from (f"ep {name} {option}" for option in parameter.opts)


def route_lines(db_path):
    for path, methods in create_app(db_path).openapi()["paths"].items():
        for method, operation in methods.items():
            if "internal" in operation.get("tags", ()):  # Only the page uses it, and the two change together.
                continue
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path} {parameter['name']}" for parameter in operation.get("parameters", ()))


def surface(db_path):
    return {*python_lines(), *command_lines(), *route_lines(db_path)}


def test_the_public_surface_is_the_pinned_one(db_path):
    pinned, current = set(PINNED.read_text().splitlines()), surface(db_path)
    assert sorted(pinned - current) == [], "These were promised, and are gone or changed."
    assert sorted(current - pinned) == [], "These are new. Make them private, or promise them."


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        promised = PINNED.read_text().splitlines() if PINNED.exists() else []
        PINNED.write_text("".join(f"{line}\n" for line in sorted({*promised, *surface(Path(folder) / "store.db")})))
