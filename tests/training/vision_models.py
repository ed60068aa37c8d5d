"""Random vision models of three families, which differ in how they are told of their images. They know a few words."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.training.tiny import WORDS

TEXT = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def template(image):
    return (
        "{% for message in messages %}{{ message.role }} {% for part in message.content %}"
        f"{{{{ '{image}' if part.type == 'image' else part.text }}}} "
        "{% endfor %}<end> {% endfor %}{% if add_generation_prompt %}assistant {% endif %}"
    )


def tokenizer_with(**special):
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<end>", unk_token="<unk>", extra_special_tokens=special
    )
    ids = {"vocab_size": len(tokenizer), "bos_token_id": None, "pad_token_id": 0, "eos_token_id": 1}
    return tokenizer, TEXT | ids | {"initializer_range": 0.1, "num_key_value_heads": 2}


def llava():
    """A row of pixels for each image."""
    tokenizer, text = tokenizer_with(image_token="<image>")
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=16, patch_size=8, **VISION),
        text_config=transformers.LlamaConfig(**text),
        image_token_index=tokenizer.image_token_id,
    )
    return transformers.LlavaForConditionalGeneration(config), transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template("<image>"),
    )


def gemma():
    """An image's tokens are marked, and attend to each other both ways."""
    tokenizer, text = tokenizer_with(image_token="<image>", boi_token="<boi>", eoi_token="<eoi>")
    config = transformers.Gemma3Config(
        vision_config=transformers.SiglipVisionConfig(image_size=16, patch_size=4, **VISION),
        text_config=transformers.Gemma3TextConfig(head_dim=32, **text),
        mm_tokens_per_image=4,
        **{f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("image", "boi", "eoi")},
    )
    model = transformers.Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.2)
    images = transformers.Gemma3ImageProcessorPil(size={"height": 16, "width": 16})
    return model, transformers.Gemma3Processor(images, tokenizer, chat_template=template("<boi>"), image_seq_length=4)


def idefics():
    """A row of pixels for each sample, whose shape depends on how many images it has."""
    special = {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
    tokenizer, text = tokenizer_with(**special, end_of_utterance_token="<end_of_utterance>", whole="<global-img>")
    config = transformers.Idefics3Config(
        vision_config=VISION | {"image_size": 16, "patch_size": 4, "initializer_range": 0.2},
        text_config=text | {"model_type": "llama"},
        image_token_id=tokenizer.image_token_id,
        pad_token_id=0,
    )
    sizes = {"size": {"longest_edge": 16}, "max_image_size": {"longest_edge": 16}}
    images = transformers.Idefics3ImageProcessorPil(do_image_splitting=False, **sizes)
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=template("<image>"))
    return transformers.Idefics3ForConditionalGeneration(config), processor


def write_vision_model(folder, family=llava):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for part in family():
            part.save_pretrained(folder)
    return str(folder)
