"""Scorers of an answer's form."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._reading import answer_of, fenced_blocks, right, strict_json, wrong

_TAGS = ["<think>", "</think>", "<answer>", "</answer>"]


def think_answer(row: EvaluationRow) -> EvaluateResult:
    """1 when the reply is <think>...</think><answer>...</answer>, with something in both and nothing outside."""
    message = row.last_assistant_message()
    text = message.text if message else ""
    if message and message.reasoning_content:
        # The server has taken the think block out of the reply.
        text = f"<think>{message.reasoning_content}</think>{text}"
    pieces = re.split(f"({'|'.join(_TAGS)})", text)
    if (tags := pieces[1::2]) != _TAGS:
        return wrong(f"Expected the tags {' '.join(_TAGS)}, found {' '.join(tags[:8]) or 'none'}")
    before, thought, between, answer, after = (piece.strip() for piece in pieces[::2])
    if before or between or after:
        return wrong("There is text outside the tags")
    if not (thought and answer):
        return wrong(f"The {'answer' if thought else 'think'} block is empty")
    return right("One think block, then one answer block")


def json_schema(row: EvaluationRow, schema: Mapping[str, Any] | type[BaseModel]) -> EvaluateResult:
    """1 when the answer, or its only code block, is JSON that fits a JSON Schema or a pydantic model."""
    validator = None if isinstance(schema, type) else _validator(schema)
    text = answer_of(row)
    if len(blocks := fenced_blocks(text)) == 1:
        text = blocks[0][1]
    try:
        value = strict_json(text)
    except ValueError as error:
        return wrong(f"The answer is not JSON: {error}")
    problem = _model_problem(schema, text) if isinstance(schema, type) else _schema_problem(validator, value)
    return wrong(f"The JSON does not fit at {problem[:300]}") if problem else right("The JSON fits the schema")


def _validator(schema: Mapping[str, Any]) -> Any:
    import jsonschema
    from referencing import Registry

    if not isinstance(schema, Mapping):
        raise ConfigurationError(f"The schema must be a dict or a pydantic model, not a {type(schema).__name__}.")
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise ConfigurationError(f"The schema is invalid at {error.json_path}: {error.message}.") from None
    # Without a registry of our own, a $ref to a URL would be fetched.
    return kind(dict(schema), registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def _schema_problem(validator: Any, value: Any) -> str | None:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        problem = best_match(validator.iter_errors(value))
    except Unresolvable as error:
        raise ConfigurationError(f"The schema's $ref {error.ref!r} is not in it. Put its target in $defs.") from None
    return f"{problem.json_path}: {problem.message}" if problem else None


def _model_problem(model: type[BaseModel], text: str) -> str | None:
    try:
        model.model_validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, ['$', *first['loc']]))}: {first['msg']}"
    return None
