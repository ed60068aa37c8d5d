"""Tool calls and reasoning, against the published chat templates that TRL ships."""

import importlib.util
from pathlib import Path

import pytest

from eval_protocol.exceptions import ConfigurationError, InvalidArgumentError
from eval_protocol.models import Message, ToolCall
from eval_protocol.policies._local.template import ChatTemplate
from tests.policies.asking import ADD_TOOL, user
from tests.support.tiny_model import TOOL_TEMPLATE, tiny_tokenizer

PUBLISHED = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
MARKUP_CALL = "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>\n</function>"
JSON_CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": "2"}}\n</tool_call>'
ARGUMENTS = '{"a": 1, "b": "2"}'


def tokenizer_of(name):
    tokenizer = tiny_tokenizer(chat_template=(PUBLISHED / f"{name}.jinja").read_text())
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>", "<|eot_id|>"], special_tokens=True)
    return tokenizer


def read(tokenizer, reply, tools=(ADD_TOOL,), **options):
    template = ChatTemplate(tokenizer)
    message = template.decode(template.encode(user("Add."), tools), tokenizer.encode(reply), tools, **options)
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
    return message.reasoning_content, message.content, calls


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        ("qwen2_5", f"Sure.\n{JSON_CALL}\n{JSON_CALL}<|im_end|>", (None, "Sure.", [("add", ARGUMENTS)] * 2)),
        (
            "qwen3",
            f"<think>\n{JSON_CALL}?\n</think>\n\n3<|im_end|>",
            (None, f"<think>\n{JSON_CALL}?\n</think>\n\n3", []),
        ),
        ("qwen3", "<think>\nIt may be 3", (None, "<think>\nIt may be 3", [])),
        ("qwen3_5_think", f"hm\n</think>\n\n{MARKUP_CALL}\n</tool_call>", ("hm", "", [("add", ARGUMENTS)])),
        ("qwen3_5_nothink", "3<|im_end|>", (None, "3", [])),
        ("qwen3_coder", MARKUP_CALL[:30], (None, "", [("add", MARKUP_CALL[12:30])])),
        ("qwen3", JSON_CALL[:45], (None, "", [("add", JSON_CALL[12:45])])),
        ("llama3_1", f'{{"name": "add", "parameters": {ARGUMENTS}}}<|eot_id|>', (None, "", [("add", ARGUMENTS)])),
        ("llama3_2", '{"name": "Ada", "age": 3}', (None, '{"name": "Ada", "age": 3}', [])),
    ],
)
def test_replies_are_read_in_the_models_own_syntax(name, reply, expected):
    assert read(tokenizer_of(name), reply) == expected


def test_text_stays_text_without_tools_under_a_constraint_and_after_a_stop_string():
    tokenizer = tokenizer_of("qwen3")
    assert read(tokenizer, JSON_CALL, tools=None) == (None, JSON_CALL, [])
    assert read(tokenizer, "<think>a", constrained=True) == (None, "<think>a", [])
    assert read(tokenizer, f"one two{JSON_CALL}", stop=["two", "ne"]) == (None, "o", [])


def test_a_tokenizers_response_template_reads_any_other_syntax():
    from trl.chat_template_utils import glm4moe_template

    tokenizer = tokenizer_of("glm4moe")
    with pytest.raises(ConfigurationError, match="tools cannot be used"):
        read(tokenizer, "")
    tokenizer.response_template = glm4moe_template
    call = "<tool_call>add\n<arg_key>a</arg_key>\n<arg_value>1</arg_value>\n</tool_call>"
    assert read(tokenizer, f"\n<think>hm</think>\n{call}") == (None, "\n<think>hm</think>\n", [("add", '{"a": 1}')])
    assert read(tokenizer, "one two", stop=[" two"]) == (None, "one", [])


def test_a_broken_history_can_be_encoded():
    broken = ToolCall(function={"name": "add", "arguments": '{"a": '})
    history = [*user("half \ud83d\x00"), Message(role="assistant", content=None, tool_calls=[broken])]
    tokenizer = tiny_tokenizer(chat_template=TOOL_TEMPLATE)
    text = tokenizer.decode(ChatTemplate(tokenizer).encode(history, [ADD_TOOL]))
    assert "half \ufffd\x00" in text
    assert '<tool_call>{"name": "add", "arguments": {}}</tool_call>' in text


def test_options_reach_the_template_or_are_refused():
    assert ChatTemplate(tokenizer_of("qwen3"), {"enable_thinking": False}).render(user("a")).endswith("</think>\n\n")
    with pytest.raises(ConfigurationError, match="does not use enable_thinking"):
        ChatTemplate(tokenizer_of("smollm2"), {"enable_thinking": False})
    with pytest.raises(ConfigurationError, match="no chat template"):
        ChatTemplate(tiny_tokenizer(chat_template=None))


def test_a_templates_own_refusal_is_passed_on():
    with pytest.raises(InvalidArgumentError, match="System role not supported"):
        ChatTemplate(tokenizer_of("gemma")).render([Message(role="system", content="a"), *user("b")])


@pytest.mark.parametrize("kind", ["input_audio", "file", "thinking", "hologram"])
def test_a_part_that_a_template_has_no_place_for_is_refused_by_name(kind):
    with pytest.raises(ConfigurationError, match=kind):
        ChatTemplate(tokenizer_of("smollm2")).render(user([{"text": "a"}, {"type": kind, "text": "b"}]))


def test_a_reasoning_marker_that_is_a_special_token_still_sets_the_reasoning_apart():
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["[THINK]", "[/THINK]"]})
    ids = tokenizer.encode("[THINK]maybe 7[/THINK]8", add_special_tokens=False)
    assert ChatTemplate(tokenizer).decode([5], ids, None).answer == "8"
