"""A model small enough to learn in seconds, and the colour game that it learns: left for red, right for blue."""

import random
from types import SimpleNamespace

from eval_protocol import EvaluationRow, InputMetadata, evaluation_test
from eval_protocol.dataset_logger import logger_for
from eval_protocol.rollouts import BackoffConfig, EnvironmentRolloutProcessor, ExceptionHandlerConfig

ANSWERS = {"red": "left", "blue": "right"}
WORDS = ["<pad>", "<end>", "<unk>", "system", "user", "assistant", "red", "blue", "left", "right", "up", "down"]
TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
NO_RETRIES = ExceptionHandlerConfig(backoff_config=BackoffConfig(max_tries=1))


def write_word_model(folder, *, seed=0, **config):
    """Twelve words and no more, so that random replies are sometimes right."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<end>", unk_token="<unk>", chat_template=TEMPLATE
    )
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"vocab_size": len(WORDS), "bos_token_id": None, "pad_token_id": 0, "eos_token_id": 1}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = LlamaForCausalLM(LlamaConfig(**sizes | ids | {"max_position_embeddings": 128} | config))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def settings(output_dir, **changes):
    return {
        "output_dir": str(output_dir),
        "use_cpu": True,
        "bf16": False,
        "per_device_train_batch_size": 8,
        "num_generations": 4,
        "max_completion_length": 48,
        "max_steps": 1,
        "learning_rate": 2e-3,
        "lr_scheduler_type": "constant",
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": [],
        **changes,
    }


def grpo(model, output_dir, arguments, **changes):
    from trl import GRPOConfig, GRPOTrainer

    return GRPOTrainer(model, args=GRPOConfig(**settings(output_dir, **changes)), **arguments)


def first_batch(trainer):
    """What the rollout function gives for the trainer's first prompts."""
    trainer.model.train()
    return trainer.rollout_func([row["prompt"] for row in next(iter(trainer.get_train_dataloader()))], trainer)


def rewards(trainer):
    return [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]


class Colours:
    def reset(self, seed, turns=2):
        source = random.Random(seed)
        self.turns = turns
        self.colours = [source.choice(list(ANSWERS)) for _ in range(turns)]
        return self.colours[0]

    def step(self, reply):
        reward = (reply.strip() == ANSWERS[self.colours.pop(0)]) / self.turns
        return (self.colours[0] if self.colours else "", reward, not self.colours)


def numbered_rows(count, **reset):
    infos = [{"reset": {"seed": number, **reset}} for number in range(count)]
    return [EvaluationRow(input_metadata=InputMetadata(row_id=str(n), dataset_info=i)) for n, i in enumerate(infos)]


def total_reward(row):
    return row.get_total_reward()


def colour_eval(scorer=total_reward, environment=Colours, **changes):
    arguments = {
        "input_rows": [numbered_rows(32)],
        "completion_params": [{"model": "openai/replaced-by-the-trainer", "temperature": 0, "max_tokens": 1}],
        "rollout_processor": EnvironmentRolloutProcessor(environment),
        "exception_handler_config": NO_RETRIES,
    }
    return evaluation_test(**arguments | changes)(scorer)


def stored(kind="training"):
    """The newest experiment of this kind in the test's store, and its rows."""
    logger_for().flush()
    store = logger_for().store
    experiment = next(found for found in store.list_experiments() if found.kind == kind)
    return experiment, list(store.iter_rows(experiment.experiment_id))


def fresh_logprobs(model, prompt, completion, temperature, **images):
    import torch

    with torch.no_grad():
        logits = model(input_ids=torch.tensor([prompt + completion]), **images).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1).gather(1, torch.tensor(completion)[:, None])[:, 0].tolist()


def sampled_only(values, mask):
    return [value for value, counts in zip(values, mask, strict=True) if counts]


def episodes(batch):
    """A rollout function's result, episode by episode."""
    return [SimpleNamespace(**dict(zip(batch, values, strict=True))) for values in zip(*batch.values(), strict=True)]
