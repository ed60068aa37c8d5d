"""Sampling in process, side by side with `model.generate`, plain TRL and the first release.

    python -m benchmarks.sampling [throughput] [turns] [grpo] [memory]

On a CPU the model is SmolLM2-135M. On a GPU it has Qwen2.5-1.5B's shape and random weights, and nothing is downloaded.
`--rehearse` takes the GPU's steps with a tiny model on a CPU, to show that they run; its figures mean nothing.
The exit status is 1 when a target is missed.
"""

import argparse
import contextlib
import copy
import dataclasses
import importlib
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRL_EXPERIMENTAL_SILENCE="1", USE_HUB_KERNELS="NO")

import torch
import transformers

from benchmarks.against_commit import RELEASED, export
from eval_protocol import EvaluationRow, Message, evaluation_test
from eval_protocol.policies import Sampler, SampleRequest, SamplingSettings
from tests.support.tiny_model import tiny_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "Write a long story about a lighthouse keeper who finds {0} letters in a bottle, and what happens to each. " * 4
PROMPT_TOKENS, LONG_PROMPT_TOKENS = 89, 4000


@dataclasses.dataclass(frozen=True)
class Plan:
    device: str
    dtype: str
    shape: dict | None
    """Of a random Qwen2. None is SmolLM2."""
    parts: tuple[str, ...]
    speed_ups: dict[int, float]
    """The target against `generate`, for each number of prompts at once."""
    top_p: float
    new_tokens: int
    repeats: int
    episodes: tuple[int, ...]
    episode_tokens: int
    share_of_trl: float


CPU = Plan(
    device="cpu",
    dtype="float32",
    shape=None,
    parts=("throughput", "turns", "grpo", "memory"),
    speed_ups={64: 1},
    top_p=0.9,
    new_tokens=32,
    repeats=1,
    episodes=(16,),
    episode_tokens=16,
    share_of_trl=1,
)
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
GPU = Plan(
    device="cuda",
    dtype="bfloat16",
    shape=dict(zip(SIZES, (1536, 8960, 28, 12, 151936), strict=True)),
    parts=("throughput", "grpo", "memory"),
    speed_ups={32: 4, 64: 4, 256: 1.5, 512: 1.5},
    top_p=1,
    new_tokens=256,
    repeats=2,
    episodes=(16, 128),
    episode_tokens=128,
    share_of_trl=0.5,
)
REHEARSAL = dataclasses.replace(
    GPU, device="cpu", shape=dict(zip(SIZES, (16, 32, 1, 4, 1024), strict=True)), new_tokens=4, episode_tokens=4
)


def load(plan):
    if plan.shape is None:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=plan.dtype)
        return model.eval(), transformers.AutoTokenizer.from_pretrained(SMOL)
    ids = {"bos_token_id": None, "eos_token_id": 2, "pad_token_id": 0}
    config = transformers.Qwen2Config(**plan.shape, **ids, num_key_value_heads=2, tie_word_embeddings=True)
    with torch.device(plan.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=plan.dtype)
    return model.eval(), tiny_tokenizer(size=config.vocab_size)


def seconds(work, *arguments):
    """The work ends by reading its results, which waits for a GPU."""
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def endless(model, tokenizer, kind=Sampler):
    sampler = kind(model, tokenizer)
    sampler.end_ids = []
    return sampler


def prompts(tokenizer, count):
    """They differ from the first token, so that none is read for another."""
    return [tokenizer.encode(f"{number}. {TEXT.format(number)}")[:PROMPT_TOKENS] for number in range(count)]


def throughput(plan, model, tokenizer):
    def ours(asked, new):
        settings = SamplingSettings(max_tokens=new, top_p=plan.top_p)
        replies = endless(model, tokenizer).sample(SampleRequest(ids, settings) for ids in asked)
        assert [len(reply.ids) for reply in replies] == [new] * len(asked)

    def theirs(asked, new):
        ids = torch.tensor(asked, device=model.device)
        options = {"do_sample": True, "temperature": 1.0, "top_p": plan.top_p, "top_k": 0, "eos_token_id": None}
        replies = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=new, **options).tolist()
        assert [len(reply) for reply in replies] == [PROMPT_TOKENS + new] * len(asked)

    for warm_up in (ours, theirs):
        warm_up(prompts(tokenizer, 2), 2)
    for count, target in plan.speed_ups.items():
        asked, new = prompts(tokenizer, count), plan.new_tokens
        pairs = [(seconds(ours, asked, new), seconds(theirs, asked, new)) for _ in range(plan.repeats)]
        own, other = (count * new / min(times) for times in zip(*pairs, strict=True))
        yield f"{count} at once, tokens a second", own, "generate", other, "at least", target


def take_out_our_modules():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "eval_protocol"}


def released_sampler(folder):
    """The first release's classes, imported beside today's so that both sample from one model."""
    source = export(RELEASED, folder / "released")
    today = take_out_our_modules()
    with mock.patch.object(sys, "path", [str(source), *sys.path]):
        sampler = importlib.import_module("eval_protocol.policies._local.sampler")
    settings = take_out_our_modules()["eval_protocol.policies._local.settings"]
    sys.modules.update(today)
    assert Path(sampler.__file__).is_relative_to(source)
    return sampler.Sampler, settings.SampleRequest, settings.SamplingSettings


def turns(plan, model, tokenizer):
    """A group of eight, as in training: a turn is 8 sampled tokens, and 24 from the environment."""

    def play(sampler_kind, request_kind, settings_kind):
        sampler, chance = endless(model, tokenizer, sampler_kind), random.Random(0)
        histories = [list(ids) for ids in prompts(tokenizer, 1) for _ in range(8)]
        with getattr(sampler, "same_weights", contextlib.nullcontext)():
            for _ in range(8):
                replies = sampler.sample([request_kind(list(ids), settings_kind(max_tokens=8)) for ids in histories])
                for ids, reply in zip(histories, replies, strict=True):
                    ids += reply.ids + [chance.randrange(10, 250) for _ in range(24)]

    with tempfile.TemporaryDirectory() as folder:
        released = released_sampler(Path(folder))
        own, other = seconds(play, Sampler, SampleRequest, SamplingSettings), seconds(play, *released)
    yield "8 episodes of eight turns, seconds", own, RELEASED, other, "at most", 0.5


def grpo(plan, model, tokenizer):
    """LoRA on every linear layer. The first of three steps warms up."""
    import peft
    import trl

    from eval_protocol.training import EpisodeGRPOTrainer, prepare_training

    rows = [EvaluationRow(messages=[Message(role="user", content=TEXT.format(n)[:70])]) for n in range(64)]

    @evaluation_test(input_rows=[rows])
    def length(row):
        return len(row.get_answer())

    def lengths(completions, **_):
        return [len(completion[-1]["content"]) for completion in completions]

    def step_seconds(kind, episodes, **arguments):
        ends, sampling = [], []

        class Clock(transformers.TrainerCallback):
            def on_step_end(self, *args, **kwargs):
                next(trainer.model.parameters()).sum().item()  # Waits for a GPU.
                ends.append(time.perf_counter())

        sizes = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": episodes // 16, "num_generations": 8}
        quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no", "logging_steps": 3}
        where = {"use_cpu": plan.device == "cpu", "bf16": plan.dtype == "bfloat16"}
        config = trl.GRPOConfig(folder, max_steps=3, max_completion_length=plan.episode_tokens, **sizes | quiet | where)
        lora = peft.LoraConfig(target_modules="all-linear")
        trainer = kind(copy.deepcopy(model), args=config, processing_class=tokenizer, peft_config=lora, **arguments)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(Clock())
        generate = trainer._generate

        def timed_generate(*args, **kwargs):
            started = time.perf_counter()
            generated = generate(*args, **kwargs)
            sampling.append(time.perf_counter() - started)
            return generated

        trainer._generate = timed_generate
        trainer.train()
        # Replies that end early would make a step cheaper, so both sides must have sampled about as much.
        tokens = trainer.state.log_history[0]["completions/mean_length"]
        steps = " and ".join(f"{ends[n] - ends[n - 1]:.1f} s ({sampling[n]:.1f} sampling)" for n in (1, 2))
        print(f"  {kind.__name__}: {tokens:.1f} tokens an episode, steps of {steps}")
        return (ends[2] - ends[0]) / 2

    with tempfile.TemporaryDirectory() as folder:
        os.environ["EP_DB_PATH"] = f"{folder}/rollouts.db"
        for episodes in plan.episodes:
            setup = prepare_training(length)
            own = step_seconds(EpisodeGRPOTrainer, episodes, **setup.trainer_kwargs)
            other = step_seconds(trl.GRPOTrainer, episodes, train_dataset=setup.dataset, reward_funcs=lengths)
            yield f"A GRPO step of {episodes}, seconds", own, "plain TRL", other, "at most", plan.share_of_trl


def memory(plan, model, tokenizer):
    """The peak of live tensors beyond the weights, by torch's profiler, which works on any device."""
    short, config = prompts(tokenizer, 31), model.config
    features = config.num_key_value_heads * config.hidden_size // config.num_attention_heads
    own_cache = LONG_PROMPT_TOKENS * 2 * config.num_hidden_layers * features * model.dtype.itemsize

    def peak(asked):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            endless(model, tokenizer).sample([SampleRequest(ids, SamplingSettings(max_tokens=4)) for ids in asked])
        level = highest = 0
        for event in sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
            if event.name() == "[memory]" and event.device_type().name.lower() == model.device.type:
                highest = max(highest, level := level + event.nbytes())
        assert highest, f"The profiler saw no memory on {model.device}."
        return highest

    alone, mixed = peak(short), peak([*short[:15], [7] * LONG_PROMPT_TOKENS, *short[15:]]) - own_cache
    yield "31 short prompts and a long one, MiB beyond its cache", mixed / 2**20, "without", alone / 2**20, "at most", 2


def main():
    parts = {part.__name__: part for part in (throughput, turns, grpo, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--rehearse", action="store_true")
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in parts]:
        parser.error(f"There is no part {unknown[0]!r}; use {', '.join(parts)}.")
    plan = REHEARSAL if given.rehearse else GPU if torch.cuda.is_available() else CPU
    transformers.logging.disable_progress_bar()
    model, tokenizer = load(plan)
    print(f"On {model.device} in {model.dtype}, {torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}")
    missed = False
    for name in given.parts or plan.parts:
        for what, own, rival, other, bound, target in parts[name](plan, model, tokenizer):
            met = own / other >= target if bound == "at least" else own / other <= target
            verdict = f"{own / other:.2f} times, target {bound} {target:g}{'' if met else '  MISSED'}"
            print(f"{what}: {own:,.1f}; {rival} {other:,.1f}. {verdict}", flush=True)
            missed |= not met
    return missed and not given.rehearse


if __name__ == "__main__":
    raise SystemExit(main())
