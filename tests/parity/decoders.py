"""Small random language models, as Transformers saves them."""

import json

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download

SMALL = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
FAMILIES = {
    "llama": {},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "gemma3_text": {"head_dim": 16, "sliding_window": 5, "sliding_window_pattern": 2},
    "gpt2": {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


def named(rows):
    """Ids for rows of a family and its settings."""
    return ["-".join([family, *settings]) for family, settings in rows]


def make_model(folder, family, settings, as_given=True, dtype=torch.float32, **saving):
    """With `as_given`, config.json has only these settings, so that the defaults are tested too."""
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    config = json.dumps({"model_type": family} | SMALL | FAMILIES[family] | settings)
    (folder / "config.json").write_text(config)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(folder)
    )
    # First values hide mistakes: biases are zero, and norms do nothing.
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder, **saving)
    if as_given:
        (folder / "config.json").write_text(config)
    return folder


def load_peer(folder, dtype=torch.float64):
    model, problems = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not any(problems.values()), problems
    return model.eval()


def pretrained(name):
    patterns = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    return snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"])


def error_of(actual, expected):
    expected = expected.detach().numpy()
    return np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()
