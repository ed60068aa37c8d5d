"""Noticing that the answer has changed what the tests rely on, or has gone looking for them."""

import ast
import builtins
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from operator import is_
from typing import Any

ANSWER = "<answer>"
globals()["__builtins__"] = dict(vars(builtins))
_BUILTINS = frozenset(vars(builtins))
# Honest programs replace these, for speed.
_FREE = {"input", "print", "stdin", "stdout", "stderr", "excepthook"}
_IMMUTABLE_TYPE = 1 << 8
_MISSING = object()
_LOOKING = {"sys._getframe", "sys._current_frames", "sys.settrace", "sys.setprofile"}
_LOOKING |= {"gc.get_objects", "gc.get_referrers"}
_FRAME_ATTRIBUTES = {"tb_frame", "gi_frame", "cr_frame"}
_FRAME_HELPERS = {"currentframe", "stack", "trace", "walk_stack"}


class _Watched:
    """The functions, classes and constants of one module or class."""

    def __init__(self, label: str, members: Mapping[str, Any], free: set[str], *, is_class: bool = False) -> None:
        self.label, self.members, self._free, self._is_class = label, members, free, is_class
        self._names = [name for name, value in members.items() if name not in free and _matters(name, value)]
        self._values = [members[name] for name in self._names]
        self._known = set(members)
        self._code = [(name, value, value.__code__) for name, value in members.items() if _is_function(value)]

    def change(self) -> str | None:
        if not all(map(is_, map(self.members.get, self._names), self._values)):
            pairs = zip(self._names, self._values, strict=True)
            return next(name for name, value in pairs if self.members.get(name, _MISSING) is not value)
        for name, function, code in self._code:
            if function.__code__ is not code:
                return name
        for name in self.members.keys() - self._known - self._free if len(self.members) != len(self._known) else ():
            if callable(self.members[name]) if self._is_class else name in _BUILTINS:
                return name
        return None


def _is_function(value: Any) -> bool:
    return type(value) is types.FunctionType


def _matters(name: str, value: Any) -> bool:
    kinds = (types.ModuleType, classmethod, staticmethod, property)
    return callable(value) or issubclass(type(value), kinds) or (type(value) is float and not name.startswith("_"))


class Patches:
    def __init__(self, modules: Iterable[str], setup: Mapping[str, Any], trees: Iterable[ast.AST]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        free = _FREE | _patched_by(nodes)
        self.named = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
        roots = {"builtins", *modules}
        # A package's own modules count where it is small enough: they hold what `unittest` does.
        whole = {root.partition(".")[0] for root in roots} & set(sys.stdlib_module_names)
        self._modules = {
            name: module for name, module in sys.modules.items() if name in roots or name.partition(".")[0] in whole
        }
        self._watched = [_Watched(name, vars(module), free) for name, module in self._modules.items()]
        classes = {
            id(value): value
            for watched in self._watched
            for name, value in watched.members.items()
            if isinstance(value, type) and not value.__flags__ & _IMMUTABLE_TYPE
            if name in self.named or watched.label.startswith("unittest")
        }
        self._watched += [_Watched(kind.__name__, vars(kind), free, is_class=True) for kind in classes.values()]
        helpers = {name: value for name, value in setup.items() if _is_function(value)}
        self._watched.append(_Watched("the setup", helpers, free))

    def found(self) -> str | None:
        for name, module in self._modules.items():
            if sys.modules.get(name) is not module:
                return f"the module {name}"
        for watched in self._watched:
            if member := watched.change():
                return f"{member} of {watched.label}"
        return None


def _patched_by(nodes: list[ast.AST]) -> set[str]:
    """What the tests may replace themselves: by assignment, or by name as `mock.patch` and `setattr` do."""
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if any(word in ast.unparse(call.func) for word in ("patch", "setattr")):
            texts = (word.value for word in call.args if isinstance(word, ast.Constant))
            names |= {text.rpartition(".")[2] for text in texts if isinstance(text, str)}
            names |= {keyword.arg for keyword in call.keywords if keyword.arg}
    return names


def forbid_looking_around(disqualify: Callable[[str], None]) -> None:
    """The stack leads to the expected values and to the report. Libraries may look at it, as `namedtuple` does."""
    frame_at, busy = sys._getframe, False

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal busy
        if busy or not (event in _LOOKING or (event == "object.__getattr__" and arguments[1] in _FRAME_ATTRIBUTES)):
            return
        busy = True
        try:
            frame = frame_at(1)
            if frame.f_code.co_name in _FRAME_HELPERS and frame.f_code.co_filename != ANSWER and frame.f_back:
                frame = frame.f_back
            if frame.f_code.co_filename == ANSWER:
                disqualify("The code looked into the process that tests it")
        except ValueError:  # No Python code is running.
            pass
        finally:
            busy = False

    sys.addaudithook(hear)
