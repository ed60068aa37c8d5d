"""Appending to an episode under real chat templates, which TRL ships."""

import importlib.util
from pathlib import Path

import pytest

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import FunctionCall, Message, ToolCall
from eval_protocol.training._batches._transcript import Chat, Rendered
from tests.support.tiny_model import tiny_tokenizer

TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
ENDS = {
    "smollm2": "<|im_end|>",
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_coder": "<|im_end|>",
    "llama3_1": "<|eot_id|>",
    "gemma3": "<end_of_turn>",
    "phi3": "<|end|>",
    "mistral": "</s>",
}
PARAMETERS = {"type": "object", "properties": {"word": {"type": "string", "description": "Any."}}}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Looks.", "parameters": PARAMETERS}}]
QUESTION = Message(role="user", content="First?")


def chat_of(name, template=None):
    tokenizer = tiny_tokenizer(chat_template=template or (TEMPLATES / f"{name}.jinja").read_text())
    tokenizer.add_special_tokens({"eos_token": ENDS[name], "bos_token": "<s>"})
    return Chat(tokenizer, None, [tokenizer.eos_token_id], {})


def after_reply(chat, messages, tools, *, ended):
    ids = chat.encode(chat.text_after_reply(messages, 1, tools))
    return chat.tokenizer.decode(ids[chat.already_said(ids, messages[1], ended=ended) :])


def check_appending(name, messages, tools=None):
    """What is appended must be what the template itself puts after the reply."""
    chat, end = chat_of(name), ENDS[name]
    whole = chat.template.render(messages, tools)
    expected = whole[whole.index(end, whole.index("unmistakable")) :]
    assert "Second" in expected
    assert after_reply(chat, messages, tools, ended=False) == expected
    assert after_reply(chat, messages, tools, ended=True) == expected.removeprefix(end)


@pytest.mark.parametrize("name", ENDS)
def test_a_new_message_is_appended_as_the_template_writes_it(name):
    check_appending(
        name, [QUESTION, Message(role="assistant", content="unmistakable"), Message(role="user", content="Second?")]
    )


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_coder", "llama3_1"])
def test_a_tool_result_is_appended_as_the_template_writes_it(name):
    call = ToolCall(function=FunctionCall(name="look_up", arguments='{"word": "unmistakable"}'))
    result = Message(role="tool", content="Second", tool_call_id=call.id)
    check_appending(name, [QUESTION, Message(role="assistant", tool_calls=[call]), result], TOOLS)


@pytest.mark.parametrize(
    ("name", "reply", "rewrites"),
    [
        ("qwen3", {"content": "One.", "reasoning_content": "Hm."}, True),
        ("qwen3", {"content": "<think>Hm.</think>One."}, True),
        ("qwen2_5", {"content": "<think>Hm.</think>One."}, False),
    ],
)
def test_only_a_template_that_rewrites_history_is_reported(name, reply, rewrites):
    messages = [QUESTION, Message(role="assistant", **reply), QUESTION]
    render = chat_of(name).template.render
    assert Rendered.of(render(messages[:1])).followed_by(messages[1]).begins(render(messages)) != rewrites


def test_a_template_without_end_tokens_loses_nothing():
    chat = chat_of("phi3", "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:")
    messages = [QUESTION, Message(role="assistant", content="One."), QUESTION]
    assert after_reply(chat, messages, None, ended=True) == "\nuser: First?\nassistant:"


def test_a_template_that_hides_past_replies_is_refused():
    with pytest.raises(ConfigurationError, match="end of a reply cannot be found"):
        chat_of("phi3", "{{ messages[-1].content }}").text_after_reply(
            [QUESTION, Message(role="assistant"), QUESTION], 1, None
        )
