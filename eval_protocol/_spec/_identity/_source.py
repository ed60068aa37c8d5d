"""Digests of code, from its syntax, so that comments, layout and the version of Python change nothing."""

import ast
import functools
import importlib.util
import inspect
import linecache
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from eval_protocol._secrets import without_keys
from eval_protocol._user_code import is_user_code
from eval_protocol.models import digest

_PROJECT_MARKERS = (".git", "pyproject.toml", "pytest.ini", "setup.py", "setup.cfg", "tox.ini")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".pl", ".lua", ".go", ".jar")
_MOST_FILES = 200
_LARGEST_FILE = 2_000_000
_DIFFERS_EACH_TIME = {"uuid1", "uuid4", "time", "time_ns", "monotonic", "perf_counter", "utcnow", "getpid"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class Definition:
    """A function's source, and what it says that the function rests on."""

    digest: str
    imports: tuple[_Import, ...] = ()
    variables: tuple[str, ...] = ()
    """The environment variables that it reads."""
    annotations: tuple[str, ...] = ()
    """The names in its signature, which may never have been evaluated."""


class _File:
    def __init__(self, text: str) -> None:
        self.functions: dict[tuple[int, str], list[_Function]] = {}
        self.definitions: dict[tuple[int, str], Definition] = {}
        try:
            self.tree: ast.Module | None = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            self.tree = None
        for node in ast.walk(self.tree) if self.tree else ():
            if isinstance(node, _Function):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
                self.functions.setdefault((first, getattr(node, "name", "<lambda>")), []).append(node)

    @functools.cached_property
    def passing_names(self) -> set[str]:
        """Globals that are set from a clock or a fresh id, or from another such global."""
        found: set[str] = set()
        for node in self.tree.body if self.tree else ():
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and not isinstance(node.value, ast.Lambda):
                parts = list(ast.walk(node.value))
                if any(_is_fresh(part) or (isinstance(part, ast.Name) and part.id in found) for part in parts):
                    names = (it for it in ast.walk(node) if isinstance(it, ast.Name))
                    found |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return found


def _is_fresh(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = getattr(node.func, "attr", getattr(node.func, "id", ""))
    return name == "now" or (name in _DIFFERS_EACH_TIME and not node.args)  # `time(9, 30)` is a time of day.


_parsed = functools.lru_cache(maxsize=64)(_File)


def _file_of(code: CodeType) -> _File:
    linecache.checkcache(code.co_filename)
    return _parsed("".join(linecache.getlines(code.co_filename)))


def definition_of(code: CodeType) -> Definition:
    """Decorators are left out: an eval's arguments are compared one by one, and a wrapper is a function of its own."""
    file, place = _file_of(code), (code.co_firstlineno, code.co_name)
    if place not in file.functions:
        return Definition(digest(_bytecode(code)))
    if place not in file.definitions:
        file.definitions[place] = _define(file.functions[place])
    return file.definitions[place]


def _define(functions: list[_Function]) -> Definition:
    parts = [part for node in functions for part in [node.args, *_as_list(node.body)]]
    nodes = [node for part in parts for node in ast.walk(part)]
    text = "\n".join(map(ast.unparse, parts))
    hints = [ast.unparse(node.annotation) for node in nodes if isinstance(node, ast.arg) and node.annotation]
    return Definition(
        digest(without_keys(text)),
        tuple(node for node in nodes if isinstance(node, _Import)),
        tuple(re.findall(r"\b(?:environ\[|environ\.get\(|getenv\()['\"](\w+)", text)),
        tuple(re.findall(r"\w+", " ".join(hints))),
    )


def _as_list(body: list[ast.stmt] | ast.expr) -> list[Any]:
    return body if isinstance(body, list) else [body]


def _bytecode(value: object) -> object:
    """For code that was typed at a prompt, or made by `exec`."""
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, value.co_varnames, list(map(_bytecode, value.co_consts))]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else without_keys(repr(value))


def differs_in_each_process(code: CodeType, name: str) -> bool:
    """Whether the function's file sets this global from a clock or a fresh id."""
    return name in _file_of(code).passing_names


def own_source_digest(function: Callable[..., Any]) -> str:
    """Of a function's or a class's own text, and of nothing that it refers to."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return "unknown"
    parts = (
        [definition.args, *definition.body] if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) else []
    )
    return digest([ast.unparse(part) for part in parts or [definition]])[:12]


def is_users(file: str) -> bool:
    """Code that has no file was typed by the user, unless it is part of Python."""
    if file.startswith("<"):
        return not file.startswith("<frozen")
    return is_user_code(file) and "site-packages" not in file and "dist-packages" not in file


def source_file(function: Callable[..., Any]) -> Path:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Path(code.co_filename if code else "unknown")


def project_of(file: Path) -> Path | None:
    folders = file.resolve().parents
    return next((folder for folder in folders if any((folder / name).exists() for name in _PROJECT_MARKERS)), None)


def scripts_named(words: Iterable[str], folder: Path) -> list[Path]:
    """The user's files that a command runs: `server.py`, `./serve`, `-m package.module` or `module:app`."""
    found: list[Path] = []
    previous = ""
    for word in words:
        name = word.rpartition(":")[0] if re.fullmatch(r".+:[A-Za-z_]\w*", word) else word
        file = folder / name
        with suppress(OSError, ValueError):
            if file.is_file():
                found += [file] if file.suffix in _SCRIPTS or _has_shebang(file) else []
            elif (previous == "-m" or name != word) and re.fullmatch(r"\w+(\.\w+)*", name):
                found += _module_files(f"{name}.__main__", [folder])
        previous = word
    return [file for file in found if is_users(str(file.absolute()))]


def _has_shebang(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(2) == b"#!"


def imported_files(imports: Iterable[_Import], importer: Path) -> Iterator[Path]:
    """The user's files that these statements would load. Nothing is imported."""
    for node in imports:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
        level = getattr(node, "level", 0)
        for alias in node.names:
            folders = importer.absolute().parents[max(level - 1, 0) :][:1]
            yield from _module_files(prefix + alias.name, folders, on_path=not level)


def _module_files(name: str, folders: Iterable[Path], *, on_path: bool = True) -> list[Path]:
    parts, roots = name.split("."), list(folders)
    with suppress(ImportError, ValueError):
        if on_path and (spec := importlib.util.find_spec(parts[0])):
            roots += [Path(place).parent for place in spec.submodule_search_locations or [spec.origin or "<"]]
    for root in roots:
        stems = [root.joinpath(*parts[: length + 1]) for length in range(len(parts))]
        files = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]
        if files:
            return [file for file in files if is_users(str(file.absolute()))]
    return []


def files_digest(files: Iterable[Path]) -> tuple[str, bool]:
    """Of these files and of the user's modules that they import, and whether that is known to be all of their code."""
    queue, digests, whole = list(dict.fromkeys(file.resolve() for file in files)), [], True
    for file in queue:
        try:
            with file.open("rb") as stream:
                content = stream.read(_LARGEST_FILE + 1)
        except OSError:
            whole = False
            continue
        text, imports = _outline(content) if file.suffix == ".py" else (digest(content), None)
        digests.append(text)
        whole &= imports is not None and len(content) <= _LARGEST_FILE
        queue += [
            new for new in dict.fromkeys(map(Path.resolve, imported_files(imports or (), file))) if new not in queue
        ]
        if len(digests) == _MOST_FILES:
            break
    return digest(digests), whole and len(digests) == len(queue)


@functools.lru_cache(maxsize=_MOST_FILES)
def _outline(content: bytes) -> tuple[str, tuple[_Import, ...] | None]:
    try:
        tree = ast.parse(content)
        return digest(without_keys(ast.unparse(tree))), tuple(n for n in ast.walk(tree) if isinstance(n, _Import))
    except (SyntaxError, ValueError, RecursionError):
        return digest(content), None
