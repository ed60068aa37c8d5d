"""TRL's own trainers, on exports loaded the way that the docs say, with a tiny random model."""

import math

import pytest

from tests.dataset_logger.builders import AWKWARD, ep, make_row
from tests.dataset_logger.test_export import tool_episode

pytestmark = pytest.mark.real

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# SmolLM2's template, with the tools and calls that it would drop.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls or [] %}"
    "{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture
def train(store, tmp_path):
    import torch
    from datasets import Dataset
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    rows = [make_row(1, answer="four"), make_row(0, answer=AWKWARD), make_row(answer="UNSCORED", error="HTTP 500")]
    episodes = [tool_episode(1, "four", '{"a": 2}', 1), tool_episode(0, "five", '{"b": "two"}', 1)]
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.chat_template = TEMPLATE
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path / "model")

    def one_step(format, trainer_class, config_class, with_tools=True):
        for row in rows + episodes if with_tools else rows:
            row.execution_metadata.experiment_id = "sums"
            store.log(row)
        store.flush()
        ep("export", "-f", format, "-o", file := tmp_path / "data.jsonl")
        dataset = Dataset.from_json(str(file), cache_dir=str(tmp_path / "cache"))
        config = config_class(
            output_dir=str(tmp_path / "out"),
            max_steps=1,
            per_device_train_batch_size=len(dataset),
            learning_rate=1e-2,
            use_cpu=True,
            bf16=False,
            report_to="none",
            save_strategy="no",
        )
        trainer = trainer_class(str(tmp_path / "model"), args=config, train_dataset=dataset, processing_class=tokenizer)
        before = trainer.model.lm_head.weight.detach().clone()
        assert 0 < trainer.train().training_loss < math.inf
        assert not torch.equal(before, trainer.model.lm_head.weight)
        return trainer.train_dataset, lambda ids: tokenizer.decode(
            [token for token in ids if token >= 0], skip_special_tokens=True
        ).strip()

    return one_step


def test_sft_learns_only_the_solved_rows_replies(train):
    from trl import SFTConfig, SFTTrainer

    dataset, text = train("sft", SFTTrainer, SFTConfig)
    assert [text(example["labels"]) for example in dataset] == ["four", 'add{"a": 2}', "four"]


def test_dpo(train):
    from trl import DPOConfig, DPOTrainer

    dataset, text = train("preference", DPOTrainer, DPOConfig)
    assert [text(example["chosen_ids"]) for example in dataset] == ["four", 'add{"a": 2}']
    assert text(dataset[1]["rejected_ids"]) == 'add{"b": "two"}'


def test_orpo(train):
    from trl.experimental.orpo import ORPOConfig, ORPOTrainer

    dataset, text = train("preference", ORPOTrainer, ORPOConfig, with_tools=False)
    assert [text(example["chosen_labels"]) for example in dataset] == ["four"]


def test_kto(train):
    from trl import KTOConfig, KTOTrainer

    dataset, text = train("kto", KTOTrainer, KTOConfig)
    labelled = sorted((text(example["completion_ids"]), example["label"]) for example in dataset)
    assert [reply for reply, label in labelled if label] == ['add{"a": 2}', "four", "four"]
    assert [reply[:4] for reply, label in labelled if not label] == ["add{", "five", "half"]
