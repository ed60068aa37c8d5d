"""Sampling in process, side by side with `model.generate` and plain TRL, on a GPU if there is one.

    python -m benchmarks.sampling [throughput] [turns] [grpo] [memory]

On a GPU the model has Qwen2.5-1.5B's shape and random weights, so no network is needed. On a CPU it is SmolLM2-135M,
or with --tiny a small random one. `turns` has no rival here: run this file on another commit to compare.
"""

import argparse
import contextlib
import os
import random
import tempfile
import time

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRL_EXPERIMENTAL_SILENCE="1", USE_HUB_KERNELS="NO")

import torch
import transformers

from eval_protocol.policies._local.sampler import Sampler
from eval_protocol.policies._local.settings import SampleRequest, SamplingSettings
from tests.support.tiny_model import tiny_tokenizer

GPU = torch.cuda.is_available()
# On one thread, CPU time is the same on a busy machine.
clock = time.process_time if not GPU and torch.get_num_threads() == 1 else time.perf_counter
QWEN = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28, "num_attention_heads": 12}
TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = "Write a long story about a lighthouse keeper who finds {} letters in a bottle, and what happens to each. " * 3


def load(tiny):
    if not (GPU or tiny):
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        return model.eval(), transformers.AutoTokenizer.from_pretrained(name)
    shape = (TINY | {"vocab_size": 1024}) if tiny else (QWEN | {"vocab_size": 151936})
    config = transformers.Qwen2Config(**shape, num_key_value_heads=2, eos_token_id=2, pad_token_id=0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16" if GPU else "float32")
    return model.to("cuda" if GPU else "cpu").eval(), tiny_tokenizer()


def seconds(work):
    """Reading the results has waited for the GPU."""
    started = clock()
    work()
    return clock() - started


def endless(model, tokenizer, **options):
    sampler = Sampler(model, tokenizer, **options)
    sampler.end_ids = []
    return sampler


def prompts(tokenizer, count):
    return [tokenizer.encode(TEXT.format(*[number] * 3))[:89] for number in range(count)]


def throughput(model, tokenizer):
    new, top_p = (256, 1.0) if GPU else (32, 0.9)
    for count in (32, 64, 256, 512) if GPU else (64,):
        asked = prompts(tokenizer, count)
        requests = [SampleRequest(ids, SamplingSettings(max_tokens=new, top_p=top_p)) for ids in asked]
        padded = tokenizer.pad({"input_ids": asked}, padding_side="left", return_tensors="pt").to(model.device)
        options = {"do_sample": True, "top_p": top_p, "top_k": 0, "max_new_tokens": new, "min_new_tokens": new}
        ours = min(seconds(lambda r=requests: endless(model, tokenizer).sample(r)) for _ in range(2))
        theirs = min(seconds(lambda p=padded, o=options: model.generate(**p, **o).tolist()) for _ in range(2))
        target = 1 if not GPU else 4 if count <= 64 else 1.5
        print(f"{count} at once: {count * new / ours:,.0f} tokens a second, and generate {count * new / theirs:,.0f}")
        yield f"{count} at once, times generate's speed", theirs / ours, theirs / ours >= target


def turns(model, tokenizer):
    sampler, chance = endless(model, tokenizer), random.Random(0)
    histories = [list(ids) for ids in prompts(tokenizer, 2) for _ in range(8)]

    def play():
        with getattr(sampler, "same_weights", contextlib.nullcontext)():
            for _ in range(8):
                replies = sampler.sample(
                    [SampleRequest(list(ids), SamplingSettings(max_tokens=8)) for ids in histories]
                )
                for ids, reply in zip(histories, replies, strict=True):
                    ids += reply.ids + [chance.randrange(10, 250) for _ in range(24)]

    yield "16 episodes of eight turns, seconds", seconds(play), True


def grpo(model, tokenizer):
    import peft
    import trl

    from eval_protocol import EvaluationRow, Message, evaluation_test
    from eval_protocol.training import prepare_training

    rows = [EvaluationRow(messages=[Message(role="user", content=TEXT.format(n, n, n)[:90])]) for n in range(64)]

    @evaluation_test(input_rows=[rows])
    def length(row):
        return len(row.get_answer())

    def step_seconds(episodes, **arguments):
        ends = []

        class Clock(transformers.TrainerCallback):
            def on_step_end(self, *args, **kwargs):
                ends.append(clock())

        sizes = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": episodes // 16, "num_generations": 8}
        quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no", "use_cpu": not GPU, "bf16": GPU}
        config = trl.GRPOConfig(folder, max_steps=3, max_completion_length=128 if GPU else 32, **sizes, **quiet)
        lora = peft.LoraConfig(target_modules="all-linear")
        trainer = trl.GRPOTrainer(model, args=config, processing_class=tokenizer, peft_config=lora, **arguments)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(Clock())
        trainer.train()
        trainer.model.unload()
        vars(model).pop("peft_config", None)
        return (ends[-1] - ends[0]) / (len(ends) - 1)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["EP_DB_PATH"] = f"{folder}/rollouts.db"
        for episodes in (16, 128) if GPU else (16,):
            setup = prepare_training(length)
            ours = step_seconds(episodes, **setup.trainer_kwargs)
            theirs = step_seconds(episodes, train_dataset=setup.dataset, reward_funcs=lengths)
            print(f"A step of {episodes} episodes: {ours:.1f} s, and plain TRL {theirs:.1f} s")
            yield (
                f"a step of {episodes}, share of plain TRL's time",
                ours / theirs,
                ours / theirs <= (0.5 if GPU else 1),
            )


def lengths(completions, **_):
    return [len(completion[-1]["content"]) for completion in completions]


def memory(model, tokenizer):
    """The peak of live tensors, by torch's profiler, which works on any device."""
    short, config = prompts(tokenizer, 31), model.config
    features = config.num_key_value_heads * config.hidden_size // config.num_attention_heads
    own_cache = 4000 * 2 * config.num_hidden_layers * features * model.dtype.itemsize

    def peak(asked):
        with torch.profiler.profile(profile_memory=True) as profile:
            endless(model, tokenizer).sample([SampleRequest(ids, SamplingSettings(max_tokens=4)) for ids in asked])
        events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
        level = highest = 0
        for event in sorted(events, key=lambda event: event.start_ns()):
            highest = max(highest, level := level + event.nbytes())
        return highest

    alone, mixed = peak(short), peak([*short[:15], [7] * 4000, *short[15:]])
    print(f"31 short prompts: {alone / 2**20:,.0f} MiB. With one of 4,000 tokens: {mixed / 2**20:,.0f} MiB")
    yield (
        "beyond the long prompt's cache, times the short ones' memory",
        (ratio := (mixed - own_cache) / alone),
        ratio <= 2,
    )


def main():
    parts = {part.__name__: part for part in (throughput, turns, memory, grpo)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    model, tokenizer = load(arguments.tiny)
    print(f"On {model.device} in {model.dtype}, {torch.get_num_threads()} threads, load {os.getloadavg()[0]:.1f}")
    missed = False
    for name in arguments.parts or parts:
        for what, figure, met in parts[name](model, tokenizer):
            print(f"{what}: {figure:.2f}{'' if met else '  MISSED'}")
            missed |= not met
    return missed


if __name__ == "__main__":
    raise SystemExit(main())
