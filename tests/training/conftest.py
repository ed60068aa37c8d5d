import gc

import pytest

from tests.support.openenv_server import serve
from tests.support.tiny_model import TOOL_TEMPLATE, write_tiny_model
from tests.training.colour_server import colour_app
from tests.training.tiny import grpo, write_word_model


@pytest.fixture(autouse=True)
def quiet_and_on_one_thread(monkeypatch):
    import torch

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def quick_collections():
    """Each trainer asks for a full collection, which takes half a second over what transformers has since loaded."""
    gc.freeze()


@pytest.fixture(scope="session")
def word_model(tmp_path_factory):
    """Its weights are large enough for a token's logprob to depend on what came before."""
    return write_word_model(tmp_path_factory.mktemp("words"), initializer_range=0.1)


@pytest.fixture(scope="session")
def byte_model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("bytes"), chat_template=TOOL_TEMPLATE, initializer_range=0.1)


@pytest.fixture(scope="package")
def colour_url():
    with serve(colour_app()) as url:
        yield url


@pytest.fixture
def trainer_for(word_model, tmp_path):
    """A real GRPOTrainer for a TrainingSetup. Its run is closed afterwards, even if it never trained."""
    setups = []

    def make(setup, model=word_model, arguments=None, **changes):
        setups.append(setup)
        return grpo(model, tmp_path / "output", setup.trainer_kwargs | (arguments or {}), **changes)

    yield make
    for setup in setups:
        setup.callback.on_train_end()


@pytest.fixture
def script_replies(monkeypatch):
    """Has in-process models, in evaluation and in training alike, say `script(prompt text)` token by token."""
    from eval_protocol.policies._local import batch

    def install(script):
        def advance(sequences, logits):
            for sequence, logprobs in zip(sequences, logits, strict=True):
                tokenizer = sequence._tokenizer
                reply = tokenizer.encode(
                    script(tokenizer.decode(sequence.request.prompt_ids)), add_special_tokens=False
                )
                token = [*reply, tokenizer.eos_token_id][len(sequence.sampled.ids)]
                logprobs = (logprobs / sequence.temperature).log_softmax(-1)
                sequence.accept(token, float(logprobs[token]), logprobs)

        monkeypatch.setattr(batch, "advance", advance)

    return install
