"""What we rely on in TRL, read from its source without importing it. A failure names what has moved."""

import ast
import importlib.util
from functools import cache
from pathlib import Path

import pytest

from tests.support.side_envs import side_python

GRPO = "trainer/grpo_trainer.py"
RLOO = "trainer/rloo_trainer.py"
CONFIG = "trainer/grpo_config.py"
VLLM = "generation/vllm_generation.py"
CLIENT = "generation/vllm_client.py"


@pytest.fixture(params=["installed", pytest.param("trl-oldest", marks=pytest.mark.real)])
def trl(request):
    if request.param == "installed":
        return Source(Path(importlib.util.find_spec("trl").origin).parent)
    (folder,) = Path(side_python(request.param)).parents[1].glob("lib/*/site-packages/trl")
    return Source(folder)


@cache
def parse(path):
    return ast.parse(path.read_text())


class Source:
    def __init__(self, folder):
        self.folder = folder

    def find(self, file, dotted_name):
        node = parse(self.folder / file)
        for name in dotted_name.split("."):
            node = next((child for child in node.body if getattr(child, "name", None) == name), None)
            assert node is not None, f"{dotted_name} is no longer in trl/{file}"
        return node

    def parameters(self, file, dotted_name):
        return [argument.arg for argument in self.find(file, dotted_name).args.args]

    def lines(self, file, dotted_name, *fragments):
        """The line of each fragment, which must be a whole expression or statement of that function."""
        found = {}
        for node in ast.walk(self.find(file, dotted_name)):
            if isinstance(node, ast.expr | ast.Assign):
                found.setdefault(ast.unparse(node), node.lineno)
        for fragment in fragments:
            assert fragment in found, f"{dotted_name} in trl/{file} no longer has `{fragment}`"
        return [found[fragment] for fragment in fragments]

    def in_order(self, file, dotted_name, *fragments):
        lines = self.lines(file, dotted_name, *fragments)
        assert lines == sorted(lines), f"{dotted_name} in trl/{file} no longer runs {fragments} in that order"

    def attributes(self, file, class_name):
        """What `__init__` assigns on self."""
        nodes = ast.walk(self.find(file, f"{class_name}.__init__"))
        return {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}

    def calls(self, file, dotted_name, function):
        nodes = ast.walk(self.find(file, dotted_name))
        calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == function]
        assert calls, f"{dotted_name} in trl/{file} no longer calls {function}"
        return calls


def keywords(call):
    return {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}


def test_the_trainer_takes_what_we_give_it(trl):
    taken = trl.parameters(GRPO, "GRPOTrainer.__init__")
    assert {"train_dataset", "rollout_func", "reward_funcs", "callbacks", "peft_config"} - set(taken) == set()


def test_the_settings_that_we_read_exist(trl):
    fields = {node.target.id for node in trl.find(CONFIG, "GRPOConfig").body if isinstance(node, ast.AnnAssign)}
    read = {
        *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "generation_kwargs", "chat_template_kwargs"),
        *("max_completion_length", "num_generations", "num_generations_eval", "mask_truncated_completions"),
        *("use_vllm", "vllm_max_model_length", "vllm_structured_outputs_regex", "vllm_importance_sampling_correction"),
        "loss_type",
    }
    assert read - fields == set()


def test_the_attributes_that_we_read_exist(trl):
    assert {"tools", "vllm_generation", "_logs", "reward_funcs"} - trl.attributes(GRPO, "GRPOTrainer") == set()


def test_weights_are_synced_before_the_rollout_function_gets_raw_prompts(trl):
    trl.in_order(
        GRPO, "GRPOTrainer._generate", "self.vllm_generation.sync_weights()", "self.rollout_func(prompts, self)"
    )


def test_validation_can_sync_the_weights_and_add_to_the_log_as_trl_does(trl):
    trl.lines(GRPO, "GRPOTrainer._generate", "self._last_loaded_step = self.state.global_step")
    trl.lines(GRPO, "GRPOTrainer.log", "self._metrics[mode].items()")


def test_the_rollout_function_returns_ids_logprobs_and_a_mask(trl):
    trl.lines(
        GRPO,
        "GRPOTrainer._generate",
        "required_keys = {'prompt_ids', 'completion_ids', 'logprobs'}",
        "tool_mask = extra_fields.pop('env_mask', None)",
    )


def test_the_mask_reaches_the_loss(trl):
    trl.lines(GRPO, "GRPOTrainer._generate_and_score_completions", "output['tool_mask'] = tool_mask")
    trl.lines(GRPO, "GRPOTrainer._compute_loss", "completion_mask * inputs['tool_mask']")


def test_prompts_arrive_repeated_and_neighbours_form_a_group(trl):
    (sampler,) = trl.calls(GRPO, "GRPOTrainer._get_train_sampler", "RepeatSampler")
    assert keywords(sampler)["mini_repeat_count"] == "self.num_generations"
    trl.lines(GRPO, "GRPOTrainer._generate_and_score_completions", "rewards.view(-1, num_generations)")


def test_other_returned_lists_reach_reward_functions_row_by_row(trl):
    trl.lines(GRPO, "GRPOTrainer._generate_and_score_completions", "inp[key] = values[i]")
    trl.lines(GRPO, "GRPOTrainer._calculate_rewards", "{key: [example[key] for example in inputs] for key in keys}")


def test_rewards_of_all_processes_pass_through_one_method_after_the_rollouts(trl):
    trl.in_order(
        GRPO,
        "GRPOTrainer._generate_and_score_completions",
        "self._generate(prompts)",
        "rewards_per_func = self._calculate_rewards(inputs, prompts, completions, completion_ids_list)",
    )
    trl.lines(GRPO, "GRPOTrainer._calculate_rewards", "rewards_per_func = gather(rewards_per_func)")


@pytest.mark.parametrize(("file", "trainer"), [(GRPO, "GRPOTrainer"), (RLOO, "RLOOTrainer")])
def test_the_advantages_of_all_processes_are_logged(trl, file, trainer):
    trl.lines(
        file,
        f"{trainer}._generate_and_score_completions",
        "self._logs['advantages'].extend(all_process_advantages.tolist())",
    )
    trl.lines(file, f"{trainer}._calculate_rewards", "reward_kwargs['trainer_state'] = self.state")


@pytest.mark.parametrize(("file", "trainer"), [(GRPO, "GRPOTrainer"), (RLOO, "RLOOTrainer")])
def test_the_newest_trl_leaves_missing_rewards_out_and_shows_reward_functions_its_trainer(file, trainer):
    trl = Source(Path(importlib.util.find_spec("trl").origin).parent)
    trl.lines(file, f"{trainer}._generate_and_score_completions", "rewards[unscorable_mask] = torch.nan")
    trl.lines(file, f"{trainer}._calculate_rewards", "reward_kwargs['log_metric'] = self._log_metric")


def test_images_come_from_the_dataset_and_not_from_the_rollout_function(trl):
    """When this fails, look at whether a plain GRPOTrainer can now carry an environment's images."""
    trl.lines(GRPO, "GRPOTrainer._generate_and_score_completions", "[example.get('images') for example in inputs]")
    generate = trl.find(GRPO, "GRPOTrainer._generate")
    names = {node.value for node in ast.walk(generate) if isinstance(node, ast.Constant)}
    assert {"images", "image", "pixel_values"} & names == set()


def test_vllm_generates_from_ids_and_returns_completions_then_logprobs(trl):
    assert trl.parameters(VLLM, "VLLMGeneration.generate")[:4] == ["self", "prompts", "images", "num_generations"]
    returned = trl.find(VLLM, "VLLMGeneration.generate").body[-1].value
    assert [ast.unparse(item) for item in returned.elts[1:3]] == ["completion_ids", "logprobs"]
    (construction,) = trl.calls(GRPO, "GRPOTrainer.__init__", "VLLMGeneration")
    assert keywords(construction)["logprobs"] == "0"


def test_vllm_reads_the_limit_and_the_constraint_at_each_call(trl):
    trl.lines(
        VLLM,
        "VLLMGeneration.generate",
        "max_completion_length = self.max_completion_length",
        "generation_kwargs.update(self.generation_kwargs)",
    )
    needed = {"mode", "tensor_parallel_size", "max_completion_length", "generation_kwargs"}
    assert needed - trl.attributes(VLLM, "VLLMGeneration") == set()


def test_server_mode_is_a_collective_that_uses_the_main_process_settings(trl):
    trl.in_order(
        VLLM,
        "VLLMGeneration.generate",
        "self.mode == 'server'",
        "all_prompts = gather_object(prompts)",
        "accelerator.is_main_process",
        "all_prompts[::num_generations]",
        "broadcast_object_list(obj_list, from_process=0)",
        "completion_ids = all_completion_ids[process_slice]",
    )
    tables = [node for node in ast.walk(trl.find(VLLM, "VLLMGeneration.generate")) if isinstance(node, ast.Dict)]
    entries = {ast.unparse(value) for table in tables for value in table.values}
    assert {"max_completion_length", "self.generation_kwargs", "self.logprobs"} - entries == set()
    assert {"prompts", "max_tokens", "generation_kwargs"} - set(trl.parameters(CLIENT, "VLLMClient.generate")) == set()


def test_deepspeed_weights_can_be_gathered_for_generation(trl):
    assert trl.parameters("models/utils.py", "unwrap_model_for_generation")[:2] == ["model", "accelerator"]
