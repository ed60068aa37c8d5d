import pytest
from aiohttp import web
from click.testing import CliRunner

from eval_protocol._dialects import DIALECTS, Turn, encode_events
from eval_protocol.cli import main
from eval_protocol.models import Message, Usage
from tests.support.model_server import failure

KEY = "made-up-key-0123456789"


def capable(dialect):
    def answer(request):
        asked = dialect.read_request(request)
        said = {"content": '{"item": "saw"}' if "response_format" in asked.params else "4,217."}
        if asked.tools and asked.messages[-1].role == "user":
            said = {"tool_calls": [{"function": {"name": asked.tools[0]["function"]["name"]}}]}
        usage = Usage(prompt_tokens=7, completion_tokens=2, total_tokens=9)
        turn = Turn(message=Message(role="assistant", **said), usage=usage)
        if asked.stream:
            return web.Response(body=encode_events(dialect.write_events(turn, asked)), content_type="text/event-stream")
        return dialect.write_reply(turn, asked)

    return answer


def check(server, *more):
    return CliRunner().invoke(main, ["check", "openai/scripted", f"base_url={server.url}", f"api_key={KEY}", *more])


@pytest.mark.parametrize("api", DIALECTS)
def test_a_capable_model_passes_in_six_requests(model_server, api):
    model_server.script = capable(DIALECTS[api])
    result = check(model_server, f"api={api}", "temperature=0.5")
    assert (result.exit_code, [request["temperature"] for request in model_server.requests]) == (0, [0.5] * 6)
    assert f"ok      streamed tool loop: api={api}, 18 tokens, price unknown\n" in result.output


def test_each_shortfall_is_named(model_server):
    result = check(model_server)
    assert (result.exit_code, [line.split()[0] for line in result.output.splitlines()][:4]) == (
        1,
        ["ok", *["FAILED"] * 3],
    )
    assert "tool loop: The model called no tool" in result.output


def test_a_refused_key_ends_the_check_and_is_not_shown(model_server):
    model_server.script = lambda _: failure(401, f"Bad key {KEY}")
    result = check(model_server)
    assert (result.exit_code, len(model_server.requests), KEY in result.output) == (1, 1, False)
    assert "NAME=VALUE" in check(model_server, "chat").output


def test_the_first_eval_of_a_hosted_model_sets_nothing_that_it_could_refuse(tmp_path):
    CliRunner().invoke(main, ["init", str(tmp_path), "--model", "openai/gpt-6-luna"])
    assert 'completion_params=[{"model": "openai/gpt-6-luna"}]' in (tmp_path / "test_first_eval.py").read_text()
