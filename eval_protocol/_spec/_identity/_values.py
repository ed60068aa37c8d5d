"""Reading one value, function or class: its digest, and what else it refers to."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import os
import re
import sys
import tempfile
import typing
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel, PydanticUserError

from eval_protocol._secrets import is_credential, keys_in_environment, looks_random, slow_digest, without_keys
from eval_protocol._spec._identity import _source
from eval_protocol._spec._identity._state import Reading, Slot
from eval_protocol.actions import ActionFormat
from eval_protocol.environments import Program
from eval_protocol.models import digest

_MOST_ITEMS = 50_000
_DEEPEST = 40
_LARGEST_ARRAY = 64_000_000
_PLAIN = (Number, date, time, timedelta, range, UUID, type(None), type(...))
_SEQUENCES = (list, tuple, deque)
_ADDRESS_NAME = re.compile(r"(URL|URI|BASE|HOST|ENDPOINT|MODEL)$")
# The system hands out these ports, so a fixture's server has another in every process.
_PASSING_PORT = re.compile(r"\b(localhost|127\.0\.0\.1):(3[2-9]|[4-6]\d)\d{3}\b")
_CLASS_MACHINERY = re.compile(r"__\w+__|_abc_impl|_is_protocol|model_(computed_)?fields|pytestmark|test_\w+")


class _TooLargeError(Exception):
    pass


def is_code(value: object) -> bool:
    """Whether it is a function or a class with source of the user's."""
    if isinstance(value, FunctionType):
        return _source.is_users(value.__code__.co_filename)
    if not isinstance(value, type):
        return False
    module = sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return _source.is_users(file) if file else module is None or value.__module__ == "__main__"


def read(slot: Slot, project: Path | None) -> Reading:
    reader = _Reader(slot, project)
    try:
        content = reader.top()
    except (_TooLargeError, RecursionError):
        return Reading("large", unseen=[f"{slot.label} (too large)"], cost=_MOST_ITEMS)
    except Exception:  # noqa: BLE001 - a user's object may raise anything when it is looked at
        return Reading("unreadable", unseen=[slot.label])
    reader.reading.digest = digest(content)
    return reader.reading


class _Reader:
    def __init__(self, slot: Slot, project: Path | None) -> None:
        self.reading = Reading()
        self._slot = slot
        self._project = str(project or Path.cwd())
        self._path: list[int] = []

    @functools.cached_property
    def _keys(self) -> set[str]:
        return keys_in_environment()

    def top(self) -> object:
        label, value = self._slot.label, self._slot.value
        if self._slot.holder is value and is_code(value):
            return self._class(value) if isinstance(value, type) else self._function(self._slot.value)
        if self._slot.holder is value and isinstance(value, ModuleType):
            return self._files([Path(value.__file__ or "")])
        if _is_users_object(value):
            # One by one, so that a setting is still compared when a counter beside it has moved.
            self.reading.attributes = [
                Slot(f"{label}.{name}", item, value) for name, item in _attributes(value).items()
            ]
            return self._value(type(value), "")
        return self._value(value, label.rpartition(".")[2])

    def _unseen(self, what: str = "{}") -> None:
        if (text := what.replace("{}", self._slot.label)) not in self.reading.unseen:
            self.reading.unseen.append(text)

    def _value(self, value: Any, name: str) -> object:
        self.reading.cost += 1
        if self.reading.cost > _MOST_ITEMS or len(self._path) > _DEEPEST:
            raise _TooLargeError
        if isinstance(value, Enum):
            return [self._value(type(value), ""), value.name]
        if isinstance(value, str):
            return self._text(value, name)
        if isinstance(value, _PLAIN):
            return [repr(value)]
        if isinstance(value, (dict, set, *_SEQUENCES)) and len(value) * (1 + isinstance(value, dict)) > _MOST_ITEMS:
            raise _TooLargeError
        if id(value) in self._path:
            return ["itself"]
        self._path.append(id(value))
        try:
            return self._compound(value, name)
        finally:
            self._path.pop()

    def _compound(self, value: Any, name: str) -> object:
        if isinstance(value, _SEQUENCES):
            return ["list", *(self._value(item, name) for item in value)]
        if isinstance(value, set | frozenset):
            return ["set", *sorted((self._value(item, name) for item in value), key=repr)]
        if isinstance(value, Mapping) and value is not os.environ:
            return self._entries(value.items())
        if isinstance(value, bytes | bytearray):
            return ["bytes", hashlib.sha256(value).hexdigest()]
        if isinstance(value, re.Pattern):
            return ["pattern", repr(value.pattern), value.flags]
        if isinstance(value, PurePath):
            self._unseen("the files at {}")
            return self._text(str(value), name)
        if isinstance(value, Program):
            return self._program(value)
        if isinstance(value, functools.partial | functools.partialmethod | MethodType):
            return self._bound(value)
        if isinstance(value, type | FunctionType | ModuleType):
            return self._reference(value)
        if typing.get_origin(value) is not None:
            return ["hint", self._value([typing.get_origin(value), *typing.get_args(value)], "")]
        if inspect.isbuiltin(value) and not isinstance(value.__self__, ModuleType | type | None):
            return [value.__name__, self._value(value.__self__, "")]
        return self._object(value)

    def _bound(self, bound: Any) -> object:
        """What is bound is read apart, since it may be state that other tools share."""
        if isinstance(bound, MethodType):
            function, given = bound.__func__, {"self": bound.__self__}
        else:
            function, given = (
                bound.func,
                {f"argument {n}": item for n, item in enumerate(bound.args, 1)} | bound.keywords,
            )
        name = getattr(function, "__name__", "partial")
        self.reading.code += [Slot(f"{name}.{key}", item, bound) for key, item in given.items()]
        return ["bound", self._value(function, ""), list(given)]

    def _entries(self, entries: Iterable[tuple[Any, Any]]) -> object:
        pairs = (
            [self._value(key, ""), self._value(item, key if isinstance(key, str) else "")] for key, item in entries
        )
        return ["dict", *sorted(pairs, key=lambda pair: repr(pair[0]))]

    def _text(self, text: str, name: str) -> str:
        self.reading.cost += len(text) // 500
        if is_credential(name, text, self._keys):
            if text and not looks_random(text) and "key" not in name.lower():
                self._unseen("{} (holds what may be a secret)")
            return "a key"
        text = without_keys(text)
        if self._project not in (os.sep, tempfile.gettempdir()):
            text = text.replace(self._project, "<project>")
        if text.startswith(tempfile.gettempdir() + os.sep):
            self._unseen("the files at {}")
            return "a temporary file"
        if ":" in text and _PASSING_PORT.search(text):
            self._unseen("the server at {}")
            return _PASSING_PORT.sub(r"\1", text)
        return text

    def _object(self, value: Any) -> object:
        kind = type(value)
        for wrapper in ("__wrapped__", "fget", "func", "fn"):  # Decorators and descriptors around the user's functions.
            if not is_code(kind) and isinstance(inner := _peek(value, wrapper), FunctionType):
                return [kind.__name__, self._value(inner, "")]
        if isinstance(value, BaseModel):
            # What was not given may be a time or an id, and other defaults are part of the class.
            given = {name: item for name, item in value if name in value.model_fields_set}
            return [self._value(kind, ""), self._entries(given.items())]
        if is_code(kind) or dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace | ActionFormat):
            return [self._value(kind, ""), self._entries(_attributes(value).items())]
        if kind.__name__ == "ndarray" and not value.dtype.hasobject and value.nbytes <= _LARGEST_ARRAY:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if inspect.isroutine(value):
            return [getattr(value, "__qualname__", "")]
        # These say nothing about a result.
        if kind.__module__.partition(".")[0] not in (
            "logging",
            "_thread",
            "threading",
            "asyncio",
            "typing",
            "builtins",
        ):
            self._unseen(f"{{}} (a {kind.__name__})")
        elif isinstance(value, Iterator):
            self._unseen()
        return [kind.__name__]

    def _reference(self, value: Any) -> object:
        name = getattr(value, "__qualname__", None) or value.__name__
        if isinstance(value, ModuleType):
            name = name.rpartition(".")[2]
            if _is_users_module(value):
                self.reading.code.append(Slot(name, value, value))
            return [name]
        if is_code(value):
            own = value.__code__.co_qualname if isinstance(value, FunctionType) else name
            self.reading.code.append(Slot(own.rpartition("<locals>.")[2], value, value))
            return [name]
        if isinstance(value, FunctionType) and "__ep_params__" in vars(value):
            return self._value(vars(value)["__ep_params__"].function, "")
        # A wrapper takes the module's name from the function that it wraps.
        module = value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
        content = [(module or "").partition(".")[0], name]
        if self._slot.holder is None and content[0] not in ("eval_protocol", *sys.stdlib_module_names):
            # An installed tool or environment that is itself the setting.
            content.append(_source.own_source_digest(value))
            self._unseen(f"the rest of the package {content[0]}")
        if isinstance(value, FunctionType):
            return [content, self._entries((name, item) for name, item, _ in _closure(value))]
        return [content, _schema(value) if content[0] != "eval_protocol" else None]

    def _program(self, program: Program) -> object:
        scripts = _source.scripts_named(program.words, Path(program.folder or ""))
        if not scripts:
            self._unseen("the code behind {}")
        words = [word if word != sys.executable else "python" for word in program.words]
        flags = [
            word.partition("=") if "=" in word else (last, "", word)
            for last, word in zip(["", *words], words, strict=False)
        ]
        shown = [[flag if equals else "", self._text(text, flag.lstrip("-"))] for flag, equals, text in flags]
        # An argument may be a password that nothing marks as one.
        return [slow_digest(repr(shown)) if words[2:] else shown, self._files(scripts)]

    def _files(self, files: Iterable[Path]) -> str:
        found, whole = _source.files_digest(files)
        if not whole:
            self._unseen("the files that {} loads")
        return found

    def _function(self, function: FunctionType) -> object:
        code, label = function.__code__, self._slot.label
        definition = _source.definition_of(code)
        loaded, mentioned = _names(code)
        slots = [Slot(f"{label}.{name}", value, cell) for name, value, cell in _closure(function)]
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            slots.append(Slot(f"{label}.{name}", value, function))
        scope = function.__globals__
        for name in dict.fromkeys([*loaded, *definition.annotations]):
            if name in scope and name.isidentifier() and not name.startswith("__"):
                if isinstance(scope[name], (str, PurePath, *_PLAIN)) and _source.differs_in_each_process(code, name):
                    self._unseen(f"{name} (new in each process)")
                else:
                    slots.append(Slot(name, scope[name], scope))
        for slot in slots:
            self.reading.code += _through_modules(slot, [*mentioned, *definition.annotations], ())
        if {"globals", "eval", "import_module", "__import__"} & set(mentioned):
            self._unseen("the code that {} looks up by name")
        if {"open", "read_text", "read_bytes"} & set(mentioned):
            self._unseen("the files that {} opens")
        addresses = [name for name in definition.variables if _ADDRESS_NAME.search(name)]
        self.reading.code += [Slot(f"${name}", os.environ.get(name), os.environ) for name in addresses]
        for name in definition.variables:
            if name not in addresses and not is_credential(name, ""):
                self._unseen(f"${name}")
        hints = [hint for hint in _annotations(function) if not isinstance(hint, str)]
        for hint in hints:  # Whether they were evaluated depends on the file, so only the classes in them count.
            self._value(hint, "")
        imported = self._files(_source.imported_files(definition.imports, Path(code.co_filename)))
        return [definition.digest, function.__name__, inspect.getdoc(function), imported]

    def _class(self, kind: type) -> object:
        label = self._slot.label
        if issubclass(kind, Enum):
            members = {name: member.value for name, member in kind.__members__.items()}
            return self._entries([*members.items(), *((n, v) for n, v in vars(kind).items() if is_code(v))])
        for name, value in vars(kind).items():
            # Dataclasses and named tuples write methods of their own.
            generated = (name.startswith("__") and not is_code(value)) or _is_generated(kind, value)
            if not generated and (name.startswith("__") or not _CLASS_MACHINERY.fullmatch(name)):
                self.reading.code.append(Slot(f"{label}.{name}", value, kind))
        fields: list[Any] = [_annotations(kind), list(inspect.get_annotations(kind))]
        if dataclasses.is_dataclass(kind):
            fields += [field.default_factory for field in dataclasses.fields(kind) if callable(field.default_factory)]
        if issubclass(kind, BaseModel):
            fields += [[field.annotation, field.default_factory] for field in kind.model_fields.values()]
        documented = None if dataclasses.is_dataclass(kind) else inspect.cleandoc(kind.__doc__ or "")
        return [self._value([kind.__bases__, fields], ""), documented, _schema(kind)]


def _is_generated(kind: type, value: object) -> bool:
    if issubclass(kind, tuple) and not isinstance(value, FunctionType):
        return True
    written = isinstance(value, FunctionType) and value.__code__.co_qualname.startswith(("__create_fn__", "<lambda>"))
    return written and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple))


def _annotations(owner: Any) -> list[Any]:
    with suppress(NameError):
        return list(inspect.get_annotations(owner).values())
    return []


def _schema(kind: type) -> object:
    """As text, since the order of the fields is the order in which a model writes them."""
    if issubclass(kind, BaseModel) and kind is not BaseModel:
        with suppress(PydanticUserError):
            return repr(kind.model_json_schema())
    return None


def _peek(value: object, name: str) -> object:
    """An attribute, without running a `__getattr__`: a lazy client would connect."""
    try:
        return object.__getattribute__(value, name)
    except AttributeError:
        return None


def _is_users_object(value: object) -> bool:
    whole = (BaseModel, Enum, Mapping, str, Number, set, frozenset, type, *_SEQUENCES)
    return is_code(type(value)) and not isinstance(value, whole)


def _is_users_module(value: object) -> bool:
    if not isinstance(value, ModuleType):
        return False
    places = [vars(value).get("__file__"), *vars(value).get("__path__", ())]
    return any(place and _source.is_users(place) for place in places)


def _attributes(value: object) -> dict[str, Any]:
    slots = [name for kind in type(value).__mro__ for name, it in vars(kind).items() if inspect.ismemberdescriptor(it)]
    found = {name: _peek(value, name) for name in slots} | typing.cast(dict[str, Any], _peek(value, "__dict__") or {})
    return {name: item for name, item in found.items() if name not in ("_constructed_with", "__weakref__")}


def _closure(function: FunctionType) -> Iterator[tuple[str, Any, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents, cell


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that it loads, and every name that it mentions, attributes included."""
    loaded = {op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    mentioned = set(code.co_names).union(*(names for _, names in inner))
    return tuple(sorted(loaded.union(*(names for names, _ in inner)))), tuple(sorted(mentioned))


def _through_modules(slot: Slot, mentioned: list[str], passed: tuple[object, ...]) -> list[Slot]:
    """`helpers.parse` stands for that function, and a module that is used as a whole for its file."""
    if not _is_users_module(module := slot.value) or module in passed:
        return [slot]
    scope = vars(module)
    names = [name for name in mentioned if name in scope and not name.startswith("__")]
    inner = [Slot(f"{slot.label}.{name}", scope[name], scope) for name in names]
    found = [last for each in inner for last in _through_modules(each, mentioned, (*passed, module))]
    return found if found and "getattr" not in mentioned else [slot, *found]
