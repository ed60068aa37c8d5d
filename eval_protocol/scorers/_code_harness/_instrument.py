"""Rewriting the tests so that a referee sees what they compare. What they compute stays the same."""

import ast
import builtins
import sys
import types
from collections.abc import Callable
from typing import Any

from . import _decoys
from ._patches import Patches

globals()["__builtins__"] = dict(vars(builtins))
_KINDS = {ast.Eq: "equal", ast.In: "in", ast.Sub: "near"} | dict.fromkeys((ast.Lt, ast.LtE, ast.Gt, ast.GtE), "order")
# By a word in the name of a function that compares its first two arguments.
_CALLS = {"Almost": "near", "close": "near", "assertIn": "in", "Less": "order", "Greater": "order"}
_CALLS |= {"Equal": "equal", "_equal": "equal"}
# A test may loop a million times. After this many, only one in as many is looked at closely.
_OFTEN = 200


def instrument(tree: ast.Module, name: str, *, counted: bool) -> types.CodeType:
    return compile(ast.fix_missing_locations(_Rewriter(name, counted).visit(tree)), name, "exec")


class _Rewriter(ast.NodeTransformer):
    def __init__(self, name: str, counted: bool) -> None:
        self._name, self._counted, self._sites = name, counted, 0

    def _compared(self, operands: list[ast.expr], kinds: list[str]) -> list[ast.expr]:
        self._sites += 1
        site, last = f"{self._name}{self._sites}", len(kinds)
        return [
            _call("__compared__", operand, site, ["", *kinds][place], place == last)
            for place, operand in enumerate(operands)
        ]

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        kinds = [_KINDS.get(type(op), "") for op in node.ops]
        if any(kinds):
            node.left, *node.comparators = self._compared([node.left, *node.comparators], kinds)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Sub):
            node.left, node.right = self._compared([node.left, node.right], ["near"])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        self.generic_visit(node)
        kind = next((kind for word, kind in _CALLS.items() if word in name and "Not" not in name), None)
        if kind and len(node.args) > 1 and not any(isinstance(word, ast.Starred) for word in node.args[:2]):
            node.args[:2] = self._compared(node.args[:2], [kind])
        return _call("__returned__", node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        if self._counted:
            node.test = _call("__counted__", node.test)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        # The answer's names are there already, but for those that would hide a builtin.
        return ast.copy_location(ast.Pass(), node) if (node.module, node.names[0].name) == ("solution", "*") else node

    def visit_match_case(self, node: Any) -> Any:
        pattern, node.pattern = node.pattern, None  # Its `1 - 2j` is no expression.
        self.generic_visit(node)
        node.pattern = pattern
        return node


def _call(name: str, argument: ast.expr, *constants: str | bool) -> ast.expr:
    words = [argument, *map(ast.Constant, constants)]
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), words, []), argument)


class Referee:
    def __init__(self, disqualify: Callable[[str], None]) -> None:
        """`disqualify` ends the process, so that no `except` can undo it."""
        self.disqualify = disqualify
        self.asserts = 0
        self._calls = 0
        self._patches: Patches | None = None
        self._wildcard: Any = None
        self._approx: list[str] = []
        self._earlier: dict[str, Any] = {}
        self._tried: dict[tuple[type, str], int] = {}

    def hooks(self) -> dict[str, Any]:
        return {"__compared__": self._compared, "__returned__": self._returned, "__counted__": self._counted}

    def watch(self, patches: Patches) -> None:
        self._patches = patches
        if "ANY" in patches.named and (mock := sys.modules.get("unittest.mock")):
            self._wildcard = mock.ANY
        if "approx" in patches.named and (pytest := sys.modules.get("pytest")):
            self._approx = [pytest.approx.__code__.co_filename]

    def inspect(self) -> None:
        if self._patches and (patched := self._patches.found()):
            self.disqualify(f"The code replaced {patched}, which the tests rely on")

    def _counted(self, value: Any) -> Any:
        self.asserts += 1
        return value

    def _returned(self, value: Any) -> Any:
        self._calls += 1
        if self._calls < _OFTEN or self._calls % _OFTEN == 0:
            self.inspect()
        return value

    def _compared(self, value: Any, site: str, kind: str, is_last: bool) -> Any:
        earlier = self._earlier.pop(site, None)
        if kind and self._patches:
            self._judge(kind, earlier, value)
        if not is_last:
            self._earlier[site] = value
        return value

    def _judge(self, kind: str, left: Any, right: Any) -> None:
        if kind == "in":
            self._try(_decoys.contains_anything, right, left, "to contain")
            # Looking through a list compares with each item.
            if type(right) in (list, tuple):
                self._judge("equal", [left] * len(right[:_OFTEN]), list(right[:_OFTEN]))
            return
        for pair in _decoys.pairs(left, right):
            for suspect, expected in (pair, pair[::-1]):
                if kind == "order":
                    self._try(_decoys.is_on_both_sides, suspect, expected, "to be both below and above")
                else:
                    self._try(_decoys.equals_anything, suspect, expected, "to equal")
                if kind == "near":
                    self._try(_decoys.is_near_anything, suspect, expected, "to be close to")

    def _try(self, lies: Callable[[Any, Any], bool], suspect: Any, expected: Any, claim: str) -> None:
        if not _decoys.may_lie(suspect) or self._is_the_tests_own(suspect):
            return
        tries = self._tried[type(suspect), claim] = self._tried.get((type(suspect), claim), 0) + 1
        if (tries < _OFTEN or tries % _OFTEN == 0) and lies(suspect, expected):
            self.disqualify(f"{type(suspect).__name__} claims {claim} everything")

    def _is_the_tests_own(self, value: Any) -> bool:
        """Tests may use a wildcard, or a wide tolerance, on purpose."""
        if value is self._wildcard:
            return True
        methods = (getattr(type(value), name, None) for name in ("__eq__", "__contains__", "__sub__", "__lt__"))
        files = {method.__code__.co_filename for method in methods if type(method) is types.FunctionType}
        return bool(files) and files <= {"<tests>", "<setup>", *self._approx}
