"""Which rows a request means: a run, a search, quick filters, and the `filterConfig` of eval-protocol 0.3's links."""

import math
import re
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError

from eval_protocol.dataset_logger.queries._fields import NUMERIC, Bindings, canonical, field_sql, is_scored
from eval_protocol.dataset_logger.queries._functions import digest
from eval_protocol.exceptions import InvalidArgumentError
from eval_protocol.models import Outcome

_Value = str | bool | int | FiniteFloat | None
_Operator = Literal["==", "===", "!=", ">", ">=", "<", "<=", "between", "contains", "!contains"]

_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_NEARLY_A_NUMBER = re.compile(r"[-+\u2212$]?[\d.,_ ]*\d[\d.,_ ]*%?")
_LONGEST_NUMBER = 40
_LONGEST_IN_A_LINK = 200
EXACT_IN_JAVASCRIPT = 2**53
_CHOICES = {"outcome": get_args(Outcome), "kind": ("eval", "training")}
_EXAMPLE = '[{"logic": "AND", "filters": [{"field": "score", "operator": "<", "value": 1}]}]'
_SHOWN = {
    "unscored": "r.outcome != 'scored' AND r.outcome != 'running'",
    "running": "r.outcome != 'scored' AND r.outcome = 'running'",  # The first half selects a partial index.
    "truncated": "r.truncated",
    "failing": "r.score < 1",
}


class Filter(BaseModel):
    field: str = Field(max_length=500)
    operator: _Operator
    value: _Value = None
    value2: _Value = None


class _FilterGroup(BaseModel):
    logic: Literal["AND", "OR"] = "AND"
    filters: list[Filter] = Field(max_length=50)


_GROUPS: TypeAdapter[list[_FilterGroup]] = TypeAdapter(Annotated[list[_FilterGroup], Field(max_length=20)])


class Selection(BaseModel):
    # A misspelt filter that was ignored would pass for a result.
    model_config = ConfigDict(frozen=True, extra="forbid")

    run: str | None = Field(default=None, description="An experiment id.")
    q: str = Field(default="", max_length=500, description='Words that a row must all have. "A phrase"; a prefix*.')
    show: Literal["failing", "unscored", "truncated", "running"] | None = None
    cause: str | None = Field(default=None, description="Why a row is unscored, as the run's breakdown gives it.")
    min_score: FiniteFloat | None = None
    max_score: FiniteFloat | None = None
    filterConfig: str | None = Field(default=None, description=f"Groups of filters that must all hold: {_EXAMPLE}")

    def conditions(self, values: Bindings) -> list[str]:
        """Everything but the search, as SQL."""
        simple = {
            "r.experiment_id = {}": self.run,
            "r.outcome != 'scored' AND cause_kind(r.cause) = cause_kind({})": self.cause,
            "r.score >= {}": self.min_score,
            "r.score <= {}": self.max_score,
        }
        found = [sql.format(values.bind(value)) for sql, value in simple.items() if value is not None]
        found += [_SHOWN[self.show]] if self.show else []
        for group in self._groups():
            found.append("(" + f" {group.logic} ".join(_condition(item, values) for item in group.filters) + ")")
        return found

    def fields(self) -> list[str]:
        """Those that its filters expect some row to have."""
        return [item.field for group in self._groups() for item in group.filters if item.value is not None]

    def names_runs(self) -> bool:
        """Whether the rows are those of a run or an invocation that is named."""
        required = [group.filters for group in self._groups() if group.logic == "AND" or len(group.filters) == 1]
        named = {canonical(item.field) for filters in required for item in filters if item.operator in ("==", "===")}
        return self.run is not None or not named.isdisjoint({"experiment_id", "invocation_id"})

    def topic(self) -> str:
        return "rows" if self.run is None else f"run:{self.run}"

    def _groups(self) -> list[_FilterGroup]:
        try:
            groups = _GROUPS.validate_json(self.filterConfig or "[]")
        except ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"[{part!r}]" for part in first["loc"][:4])
            raise InvalidArgumentError(f"filterConfig{place}: {first['msg']}. An example: {_EXAMPLE}") from error
        return [group for group in groups if group.filters]


def exactly(field: str, key: str | float | None) -> Filter:
    """The filter that finds a value and no other. One that a link would spoil is named by its digest."""
    if isinstance(key, str) and not (len(key) <= _LONGEST_IN_A_LINK and key.isprintable()):
        raw = key.encode(errors="surrogateescape")
        return Filter(
            field=field, operator="===", value=f"{raw.decode(errors='replace')[:60]}…", value2=digest("text", raw)
        )
    if isinstance(key, int) and abs(key) >= EXACT_IN_JAVASCRIPT:
        return Filter(field=field, operator="===", value=str(key), value2=digest("integer", str(key).encode()))
    return Filter(field=field, operator="===", value=key)


def _identical(field: str, item: Filter, values: Bindings) -> str:
    if item.value2 is not None:
        return f"digest(typeof({field}), CAST({field} AS BLOB)) = {values.bind(str(item.value2))}"
    # JavaScript writes a large float as it would an integer.
    is_large = isinstance(item.value, int) and abs(item.value) >= EXACT_IN_JAVASCRIPT
    return f"{field} IS {values.bind(float(str(item.value)) if is_large else item.value)}"


def _understood(item: Filter, value: _Value) -> _Value:
    """The value as it is meant. One that no row could answer to is refused."""
    name, compares = canonical(item.field), item.operator not in ("contains", "!contains")
    if not isinstance(value, str):
        return value
    if not value and item.operator not in ("==", "!="):
        return None
    if compares and name in _CHOICES:
        if value.strip().lower() not in _CHOICES[name]:
            raise InvalidArgumentError(f"No {name} is {value[:80]!r}. Use one of: {', '.join(_CHOICES[name])}.")
        return value.strip().lower()
    orders = compares and item.operator not in ("==", "!=")
    needs_number = name in NUMERIC or is_scored(name) or (orders and _NEARLY_A_NUMBER.fullmatch(value))
    if compares and needs_number and _number(value) is None:
        raise InvalidArgumentError(
            f"The filter {item.field!r} {item.operator} needs a number such as 0.9, and {value[:80]!r} is not one."
        )
    return value


def _condition(item: Filter, values: Bindings) -> str:
    field, operator = field_sql(item.field, values), item.operator
    if operator == "===":
        return _identical(field, item, values)
    value, value2 = _understood(item, item.value), _understood(item, item.value2) if operator == "between" else None
    if operator == "==":
        narrowing = _runs_of_invocation(value, values) if canonical(item.field) == "invocation_id" else ""
        return f"({narrowing}{_equals(field, value, values)})"
    if operator == "!=":
        return f"NOT coalesce({_equals(field, value, values)}, 0)"
    if value is None or (operator == "between" and value2 is None):
        needs = "a value and a value2" if operator == "between" else "a value"
        raise InvalidArgumentError(f"The filter {item.field!r} {operator} needs {needs}.")
    if operator == "between":
        return f"({_ordered(field, '>=', value, values)} AND {_ordered(field, '<=', value2, values)})"
    if operator in ("contains", "!contains"):
        position = f"coalesce(instr(lower({field}), lower({values.bind(str(value))})), 0)"
        return f"{position} > 0" if operator == "contains" else f"{position} = 0"
    return _ordered(field, operator, value, values)


def _runs_of_invocation(value: _Value, values: Bindings) -> str:
    """Rows have no index on their invocation, and its runs are quickly found."""
    name = values.bind(str(value))
    return f"""r.experiment_id IN (SELECT experiment_id FROM experiments WHERE implicit OR invocation_id = {name}
        OR NOT EXISTS (SELECT 1 FROM experiments WHERE invocation_id = {name})) AND """


def _equals(field: str, value: _Value, values: Bindings) -> str:
    if value is None:
        return f"{field} IS NULL"
    if value == "":
        return f"coalesce({field}, '') = ''"
    # A form sends every value as text, so "1" and "true" also match what they spell.
    same_text = f"{field} = {values.bind(str(value))}"
    number = _number(value)
    return same_text if number is None else f"({same_text} OR +{field} = {values.bind(number)})"


def _ordered(field: str, operator: str, value: _Value, values: Bindings) -> str:
    if (number := _number(value)) is not None:
        # The first test holds for numbers, and for text that is nothing but a number.
        return f"({field} = CAST({field} AS NUMERIC) AND CAST({field} AS REAL) {operator} {values.bind(number)})"
    return f"(typeof({field}) = 'text' AND {field} {operator} {values.bind(str(value))})"


def _number(value: _Value) -> float | None:
    text = str(value).strip().lower()
    text = {"true": "1", "false": "0"}.get(text, text)
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        return None
    return int(text) if text.lstrip("-").isdigit() and abs(number) < 2**62 else number
