"""Sending the adapter to a separate server, here a scripted one for its faults. The real one is in test_real.py."""

from pathlib import Path

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.policies._local.sampler import Sampler
from eval_protocol.policies._local.settings import SampleRequest, SamplingSettings
from eval_protocol.training import prepare_training
from tests.support.openenv_server import serve
from tests.training.tiny import colour_eval, first_batch, stored, write_word_model


def lora():
    return {"peft_config": LoraConfig(r=4, target_modules=["v_proj"], task_type="CAUSAL_LM")}


def lora_server(base, spoil=lambda reply: reply, loads=True):
    app, tokenizer = FastAPI(), AutoTokenizer.from_pretrained(base)
    app.state.loaded, app.state.requests, app.state.weights = {}, [], []
    app.get("/health")(lambda: "ok")

    @app.post("/v1/load_lora_adapter")
    async def load(request: Request):
        if not loads:
            return JSONResponse({"detail": "Not Found"}, 404)
        body = await request.json()
        model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), body["lora_path"])
        app.state.loaded[body["lora_name"]] = Sampler(model, tokenizer)
        app.state.weights.append(sum(w.abs().sum().item() for n, w in model.named_parameters() if "lora_B" in n))
        return PlainTextResponse("Success")

    @app.post("/v1/unload_lora_adapter")
    async def unload(request: Request):
        del app.state.loaded[(await request.json())["lora_name"]]
        return PlainTextResponse("Success")

    @app.post("/v1/completions")
    async def complete(request: Request):
        body = await request.json()
        app.state.requests.append(body)
        settings = SamplingSettings(
            max_tokens=body["max_tokens"], temperature=body["temperature"], seed=len(app.state.requests)
        )
        (sampled,) = app.state.loaded[body["model"]].sample([SampleRequest(body["prompt"], settings)])
        choice = {
            "prompt_token_ids": body["prompt"],
            "token_ids": sampled.ids,
            "logprobs": {"token_logprobs": sampled.logprobs},
            "finish_reason": sampled.finish_reason,
        }
        reply = {
            "choices": [choice],
            "usage": {"prompt_tokens": len(body["prompt"]), "completion_tokens": len(sampled.ids)},
        }
        return reply if len(app.state.requests) == 1 else spoil(reply)

    return app


def test_each_step_samples_from_that_steps_adapter_and_nothing_is_left_behind(trainer_for, word_model):
    app = lora_server(word_model)
    with serve(app) as url:
        setup = prepare_training(colour_eval(lambda row: row.execution_metadata.run_index), vllm_base_url=url)
        trainer = trainer_for(setup, arguments=lora(), max_steps=3, temperature=0.7)
        trainer.train()
    episodes = app.state.requests[1:]
    assert [request["model"][:6] for request in episodes] == [f"step-{step}" for step in range(3) for _ in range(16)]
    assert {(request["temperature"], request["top_p"], request["max_tokens"]) for request in episodes} == {(0.7, 1, 1)}
    assert 0 == app.state.weights[0] < app.state.weights[1] < app.state.weights[2]
    assert app.state.loaded == {}
    assert not (Path(trainer.args.output_dir) / "served-adapters").exists()


def with_choice(**fields):
    return lambda reply: reply | {"choices": [reply["choices"][0] | fields]}


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (
            lambda reply: with_choice(token_ids=[3] * 5)(reply) | {"usage": reply["usage"] | {"completion_tokens": 38}},
            "counts 38 completion tokens, but it returned 5 ids",
        ),
        (with_choice(token_ids=None), "no completion token ids"),
        (with_choice(prompt_token_ids=[2] * 4), "other prompt ids"),
    ],
)
def test_a_reply_without_trustworthy_ids_is_refused_for_training_with_the_reason(
    trainer_for, word_model, spoil, reason
):
    with serve(lora_server(word_model, spoil)) as url, pytest.raises(FailedPreconditionError, match=reason):
        first_batch(trainer_for(prepare_training(colour_eval(), vllm_base_url=url), arguments=lora()))
    assert {row.get_outcome() for row in stored()[1]} == {"error"}


def test_a_server_with_other_weights_is_refused(trainer_for, tmp_path):
    app = lora_server(write_word_model(tmp_path / "other", seed=1, initializer_range=0.5))
    with serve(app) as url, pytest.raises(ConfigurationError, match="logprobs differ from the trainer's"):
        first_batch(trainer_for(prepare_training(colour_eval(), vllm_base_url=url), arguments=lora()))
    assert app.state.loaded == {}


def test_a_server_that_loads_no_adapters_is_told_how_to_be_started(trainer_for, word_model):
    with serve(lora_server(word_model, loads=False)) as url:
        setup = prepare_training(colour_eval(), vllm_base_url=url)
        with pytest.raises(ConfigurationError, match="VLLM_ALLOW_RUNTIME_LORA_UPDATING"):
            first_batch(trainer_for(setup, arguments=lora()))
        with pytest.raises(ConfigurationError, match="it would sample the untrained model"):
            first_batch(trainer_for(setup))
