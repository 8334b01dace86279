"""The folders of language models against Transformers.

Each comparison takes one step of SGD, writes the folder, and loads it with Transformers. So the
gradients are compared under its names, and writing back is checked along the way.
"""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

import oarlock as ol
from decoders import FAMILIES, LLAMA3, YARN, error_of, load_peer, make_model, named, pretrained

# So large that the rounding of a weight is small beside its step.
RATE = 4096
ALTERNATING = ["sliding_attention", "full_attention"]

SETTINGS = [(family, {}) for family in FAMILIES] + [
    ("llama", {"attention_bias": True, "tie_word_embeddings": True, "pad_token_id": 2}),
    ("llama", {"mlp_bias": True, "hidden_act": "gelu", "pad_token_id": -1}),
    ("llama", {"head_dim": 12, "num_key_value_heads": None, "rms_norm_eps": 0.1}),
    ("llama", {"hidden_act": "relu", "num_key_value_heads": 1, "rope_theta": 30.0}),
    # Transformers ignores these here.
    ("llama", {"sliding_window": 3, "pretraining_tp": 2, "rope_interleaved": True}),
    ("llama", {"rope_theta": 50.0, "rope_scaling": {"type": "linear", "factor": 3.0}}),
    ("llama", {"rope_theta": 500.0, "rope_scaling": LLAMA3}),
    ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 500.0}}),
    ("llama", {"rope_scaling": YARN}),
    ("llama", {"rope_scaling": YARN, "original_max_position_embeddings": 32}),
    ("llama", {"rope_parameters": YARN | {"beta_fast": 4.0, "beta_slow": 0.1, "truncate": False}}),
    ("llama", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5, "factor": None}}),
    ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0, "attention_factor": 0.7}}),
    ("mistral", {"sliding_window": 4, "head_dim": 6, "attention_bias": True}),
    ("mistral", {"sliding_window": None, "num_attention_heads": 8, "tie_word_embeddings": True}),
    ("mistral", {"sliding_window": 4, "head_dim": 8, "layer_types": ALTERNATING}),
    ("qwen2", {"sliding_window": 4, "max_window_layers": 0, "head_dim": 10}),
    ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
    ("qwen3", {"use_sliding_window": True, "sliding_window": 4, "layer_types": ALTERNATING}),
    ("qwen3", {"attention_bias": True, "tie_word_embeddings": True, "pad_token_id": 0}),
    ("gemma3_text", {"query_pre_attn_scalar": 9, "attention_bias": True, "pad_token_id": None}),
    ("gemma3_text", {"layer_types": ALTERNATING[::-1], "attn_logit_softcapping": 1.0}),
    ("gemma3_text", {"hidden_activation": "silu", "tie_word_embeddings": False}),
    (
        "gemma3_text",
        {
            "query_pre_attn_scalar": 16,
            "rope_theta": 300.0,
            "rope_local_base_freq": 20.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    ("gemma3_text", {"rope_parameters": {"full_attention": YARN, "sliding_attention": LLAMA3}}),
    ("gpt2", {"n_inner": 24, "activation_function": "relu", "layer_norm_epsilon": 0.1}),
    ("gpt2", {"scale_attn_weights": False, "tie_word_embeddings": False, "pad_token_id": 2}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}),
]


def sample_ids():
    ids = np.random.default_rng(0).integers(0, 96, (2, 41))
    # Each id of padding stands inside a text, where reading its row must give no gradient.
    ids[0, 2:5] = 0, 2, 95
    return ids


def compare(folder, tmp_path, note_error, tokens, gradient_limit=2e-4):
    ids, next_ids = tokens[:, :-1], tokens[:, 1:]
    peer = load_peer(folder)
    expected = peer(torch.tensor(ids), use_cache=False).logits
    torch.nn.functional.cross_entropy(expected.transpose(1, 2), torch.tensor(next_ids)).backward()

    network = ol.language.load(folder)
    model = ol.Model(network)
    model.prepare(ol.optimizer.SGD(RATE), ol.nn.CrossEntropyLoss())
    (logits,) = model.predict_batch(ids)
    # Dropout stays off, since the masks would differ.
    network.train()
    for layer in network.sublayers():
        layer.eval()
    model.train_batch(ids, next_ids)
    network.save(tmp_path / "tuned")

    after = dict(load_peer(tmp_path / "tuned", torch.float32).named_parameters())
    weights = dict(peer.named_parameters())
    assert after.keys() == weights.keys()
    # Some gradients are zero but for rounding, such as that of GPT-2's key bias.
    floor = 1e-3 * max(weight.grad.abs().max() for weight in weights.values())
    errors = {
        k: (((w - after[k]) / RATE - w.grad).abs().max() / max(w.grad.abs().max(), floor)).item()
        for k, w in weights.items()
    }
    worst = max(errors, key=errors.get)
    note_error("language models, logits", error_of(logits, expected))
    note_error("language models, gradients", errors[worst])
    assert error_of(logits, expected) < 2e-5
    assert errors[worst] < gradient_limit, worst


@pytest.mark.parametrize(("family", "settings"), SETTINGS, ids=named(SETTINGS))
def test_setting(family, settings, tmp_path, note_error):
    compare(make_model(tmp_path / "model", family, settings), tmp_path, note_error, sample_ids())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_shards_as_transformers_saves_them(family, dtype, tmp_path, note_error):
    folder = make_model(tmp_path / "model", family, {}, False, dtype, max_shard_size="20KB")
    assert (folder / "model.safetensors.index.json").exists()
    compare(folder, tmp_path, note_error, sample_ids())


@pytest.mark.parametrize("rope", [{}, LLAMA3, YARN], ids=["default", "llama3", "yarn"])
def test_a_long_input(rope, tmp_path, note_error):
    settings = {"rope_parameters": rope | {"rope_theta": 5e5}, "max_position_embeddings": 8192}
    folder = make_model(tmp_path / "model", "llama", settings | {"num_hidden_layers": 1})
    ids = np.random.default_rng(0).integers(0, 96, (1, 8192))
    with torch.no_grad():
        expected = load_peer(folder)(torch.tensor(ids), use_cache=False).logits
    (logits,) = ol.Model(ol.language.load(folder)).predict_batch(ids)
    note_error("language models, logits", error_of(logits, expected))
    assert error_of(logits, expected) < 2e-5


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_pretrained(name, tmp_path, note_error):
    folder = pretrained(name)
    text = "The ferry left the harbour at 6:45, and the fog did not lift until noon."
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    assert list(ol.language.load(folder).tokenizer.encode(text).ids) == ids
    compare(folder, tmp_path, note_error, np.array([ids]))
