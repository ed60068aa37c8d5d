"""What tests ask of an answer, and which of a reply's code blocks give it."""

import ast
import builtins
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

_BUILTINS = frozenset(vars(builtins))
_ALIASES = {"np": "numpy", "pd": "pandas"}
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


@dataclass(frozen=True)
class Wanted:
    subjects: list[str] = field(default_factory=list)
    """What the answer is to define."""
    protected: list[str] = field(default_factory=list)
    """The setup's helpers, which like the builtins stay as they are for the tests."""
    modules: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    """Names that the tests use like modules without importing them: the module, and the attributes used."""


def wanted_by(tests: str, setup: str, entry_point: str | None, answer: str) -> Wanted:
    tree, before = ast.parse(tests), _parsed(setup)
    open_to_change = {node.name for node in before.body if isinstance(node, _Definition) and _is_outline(node)}
    helpers = {name for name, rank in _top_level(before).items() if rank != _ASSIGNED} - open_to_change
    free = _free(tree)
    modules = _used_as_modules(tree, free - _top_level(before).keys())
    subjects = free - _BUILTINS - helpers - modules.keys()
    subjects |= {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module == "solution"
        for alias in node.names
        if alias.name != "*"
    }
    subjects |= set(re.findall(r"^\w+", entry_point or ""))
    imports_it = any(isinstance(node, ast.alias) and node.name == "solution" for node in ast.walk(tree))
    written = set(re.findall(r"^ *(?:(?:async )?def |class |(?=\w+ *=))(\w+)", answer, re.MULTILINE))
    classes = {node.name for node in before.body if isinstance(node, ast.ClassDef)} - written
    if not imports_it and not subjects - classes:
        # Nothing else is tested, so the task is to write `sum`, or to mend a function of the setup's.
        subjects |= _innermost_calls(tree, free & (_BUILTINS & written | helpers))
    return Wanted(sorted(subjects), sorted(helpers), modules)


def _is_outline(node: _Definition) -> bool:
    """A class, which answers often repeat, or a function that is left to be written."""
    return isinstance(node, ast.ClassDef) or all(
        isinstance(line, ast.Pass | ast.Raise) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in node.body
    )


def _used_as_modules(tree: ast.AST, names: set[str]) -> dict[str, tuple[str, list[str]]]:
    uses: dict[str, tuple[str, list[str]]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and (name := node.value.id) in names:  # noqa: SIM102
            if name in _ALIASES or name in _ALIASES.values() or name == "pytest" or name in sys.stdlib_module_names:
                uses.setdefault(name, (_ALIASES.get(name, name), []))[1].append(node.attr)
    return uses


def _innermost_calls(tree: ast.AST, names: set[str]) -> set[str]:
    """`pow` in `abs(pow(2, 0.5) - 1.41)`."""

    def called(nodes: Iterable[ast.AST]) -> list[tuple[str, ast.Call]]:
        calls = (node for root in nodes for node in ast.walk(root) if isinstance(node, ast.Call))
        return [(call.func.id, call) for call in calls if isinstance(call.func, ast.Name) and call.func.id in names]

    return {name for name, call in called([tree]) if not called(call.args)}


_IMPORTED, _ASSIGNED, _DEFINED = 1, 2, 3


def _top_level(tree: ast.AST) -> dict[str, int]:
    """The names that it binds, and how."""
    names: dict[str, int] = {}
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if name := _bound_by(node):
            rank = (
                _DEFINED if isinstance(node, _Definition) else _IMPORTED if isinstance(node, ast.alias) else _ASSIGNED
            )
            names[name] = max(rank, names.get(name, 0))
        if not isinstance(node, _Definition | ast.Lambda | ast.comprehension):
            waiting += ast.iter_child_nodes(node)
    return names


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)


def _free(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    return {node.id for node in nodes if isinstance(node, ast.Name)} - set(map(_bound_by, nodes))


def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except _UNREADABLE:
        return ast.Module([], [])


class _Block:
    def __init__(self, source: str) -> None:
        self.source, self.tree = source, _parsed(source)
        # By its text too, so that a last attempt with a syntax error is not passed over for an earlier one.
        written = re.findall(r"^(?:async def|def|class) (\w+)", source, re.MULTILINE)
        self.gives = _top_level(self.tree) | dict.fromkeys(written, _DEFINED)
        self.needs = _free(self.tree)


def blocks_for(wanted: Sequence[str] | None, sources: Sequence[str]) -> list[str]:
    """The last block that defines each wanted name, with those that they need. None wants a whole program.

    Replies often hold a first attempt, or end with an example of use.
    """
    if len(sources) < 2:
        return list(sources)
    blocks = [_Block(source) for source in sources]
    if wanted is None:
        chosen = [block for block in blocks if re.search(r"\w\(", block.source)][-1:]
    else:
        chosen = [block for name in wanted if name not in _BUILTINS and (block := _giver(name, blocks))]
    chosen = chosen or [block for block in blocks if _DEFINED in block.gives.values()][-1:] or blocks[-1:]
    unexplained = False
    for block in chosen:  # It grows.
        for name in sorted(block.needs - _BUILTINS):
            if (giver := _giver(name, blocks)) and giver not in chosen:
                chosen.append(giver)
            unexplained |= giver is None
    if unexplained:
        chosen += [block for block in blocks if block.gives.get("*") and "solution" not in block.source]
    return [block.source for block in blocks if block in chosen]


def _giver(name: str, blocks: list[_Block]) -> _Block | None:
    best = max(reversed(blocks), key=lambda block: block.gives.get(name, 0))
    return best if name in best.gives else None
