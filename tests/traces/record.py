"""Writes recorded/ with real SDKs and instrumentation, on a scripted server. Run it in an environment of its own:

pip install httpx openai anthropic 'pydantic-ai-slim[openai]' opentelemetry-sdk \\
    opentelemetry-exporter-otlp-proto-common opentelemetry-instrumentation-openai-v2==2.4b0 \\
    opentelemetry-util-genai==0.4b0
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

os.environ.update(
    OTEL_SEMCONV_STABILITY_OPT_IN="gen_ai_latest_experimental",
    OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="span_only",
)

import anthropic
import openai
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

FOLDER = Path(__file__).with_name("recorded")
SYSTEM, CITIES = "Be brief.", ("Lima", "Oslo")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "weather", "description": "Today's weather."}


def reply_to(path, body):
    """A tool call, and once it has its result, the answer. Without tools, a forecast."""
    text = json.dumps(body)
    city = next(city for city in (*CITIES, "Nowhere") if city in text)
    if city == "Nowhere":
        return 400, {"error": {"message": "No such city."}}
    calls = body.get("tools") and "sunny" not in text
    answer = f"It is sunny in {city}." if body.get("tools") else "sunny"
    arguments, call_id = json.dumps({"city": city}), f"call_{city}"
    base = {"id": "r1", "model": "scripted-1"}
    if path.endswith("/messages"):
        use = {"type": "tool_use", "id": call_id, "name": "weather", "input": {"city": city}}
        content, reason = ([use], "tool_use") if calls else ([{"type": "text", "text": answer}], "end_turn")
        usage = {"input_tokens": 7, "output_tokens": 2}
        return 200, base | {
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": reason,
            "usage": usage,
        }
    if path.endswith("/responses"):
        use = {"type": "function_call", "call_id": call_id, "name": "weather", "arguments": arguments}
        part = {"type": "output_text", "text": answer, "annotations": []}
        said = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [part]}
        usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
        return 200, base | {
            "object": "response",
            "status": "completed",
            "output": [use if calls else said],
            "usage": usage,
        }
    use = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": arguments}}
    message = {"role": "assistant", **({"content": None, "tool_calls": [use]} if calls else {"content": answer})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    return 200, base | {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, reply = reply_to(self.path, json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


def question(city):
    return {"role": "user", "content": f"Weather in {city}?"}


def chat_agent(client, city):
    messages = [{"role": "system", "content": SYSTEM}, question(city)]
    tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
    reply = client.chat.completions.create(model="scripted", messages=messages, tools=tools).choices[0].message
    messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "sunny"}]
    client.chat.completions.create(model="scripted", messages=messages, tools=tools)


def responses_agent(client, city):
    options = {
        "model": "scripted",
        "instructions": SYSTEM,
        "tools": [TOOL | {"type": "function", "parameters": SCHEMA}],
    }
    (call,) = client.responses.create(input=[question(city)], **options).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
    client.responses.create(input=[question(city), call, result], **options)


def messages_agent(client, city):
    options = {"model": "scripted", "max_tokens": 50, "system": SYSTEM, "tools": [TOOL | {"input_schema": SCHEMA}]}
    content = client.messages.create(messages=[question(city)], **options).content
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": content[0].id, "content": "sunny"}]}
    client.messages.create(messages=[question(city), {"role": "assistant", "content": content}, result], **options)


def write_lines(name, records):
    (FOLDER / name).write_text("".join(json.dumps(record) + "\n" for record in records))


def record_logs(url):
    for name, agent in (("chat", chat_agent), ("responses", responses_agent), ("messages", messages_agent)):
        lines = []

        def log(response, lines=lines):
            lines.append({"request": json.loads(response.request.content), "response": json.loads(response.read())})

        sdk, client = (anthropic, anthropic.Anthropic) if name == "messages" else (openai, openai.OpenAI)
        http = sdk.DefaultHttpxClient(event_hooks={"response": [log]})
        for city in CITIES:
            agent(client(base_url=url, api_key="made-up", http_client=http), city)
        write_lines(f"{name}-log.jsonl", lines)


def tracing():
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return provider, spans


def record_pydantic_ai(url):
    """Its tool asks a second agent."""
    provider, spans = tracing()
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="made-up"))
    agent, forecaster = Agent(model, name="agent", instructions=SYSTEM), Agent(model, name="forecaster")

    @agent.tool_plain
    async def weather(city: str) -> str:
        """Today's weather."""
        return (await forecaster.run(f"Forecast for {city}")).output

    for city in CITIES:
        agent.run_sync(question(city)["content"])
    write_lines("pydantic-ai-otlp.jsonl", [MessageToDict(encode_spans(spans.get_finished_spans()))])


def record_openai_instrumentation(url):
    provider, spans = tracing()
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    client = openai.OpenAI(base_url=url, api_key="made-up")
    for city in CITIES:
        with provider.get_tracer("app").start_as_current_span("request"):
            chat_agent(client, city)
    try:
        chat_agent(client, "Nowhere")
    except openai.BadRequestError:
        # This is what ConsoleSpanExporter prints.
        text = "".join(span.to_json(indent=None) + "\n" for span in spans.get_finished_spans())
        (FOLDER / "openai-console.json").write_text(text)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for record in (record_logs, record_pydantic_ai, record_openai_instrumentation):
        record(f"http://127.0.0.1:{server.server_port}")
