"""Generation against Transformers' `generate`."""

import numpy as np
import pytest
import tiny_language
import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import oarlock as ol

SMALL = {
    **{"vocab_size": tiny_language.VOCABULARY, "hidden_size": 32, "intermediate_size": 48},
    **{"num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 320},
    **{"initializer_range": 0.3, "bos_token_id": 256, "pad_token_id": 256},
    "eos_token_id": tiny_language.END,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 6},
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "gemma3_text": GROUPED
    | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {},
}


def both_models(folder, family, **generation):
    torch.manual_seed(0)
    peer = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **SMALL | FAMILIES[family])
    )
    peer.generation_config.update(**generation)
    peer.eval().save_pretrained(tiny_language.write(folder))
    return ol.language.load(folder), peer


def peer_generates(peer, prompt, **options):
    ids = torch.tensor([prompt])
    return peer.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)


def peer_ids(peer, prompt, stop_ids, **options):
    made = peer_generates(peer, prompt, **options)[0, len(prompt) :].tolist()
    return made[:-1] if made[-1] in stop_ids else made


@pytest.mark.parametrize("family", FAMILIES)
def test_a_greedy_batch_with_a_repetition_penalty(family, tmp_path):
    model, peer = both_models(tmp_path, family, repetition_penalty=1.3)
    rng = np.random.default_rng(0)
    # The longest makes the cache grow in mid-answer.
    prompts = [rng.integers(256, size=length).tolist() for length in (1, 250, 9, 40)]
    for prompt, made in zip(prompts, model.generate(prompts, max_new_tokens=16), strict=True):
        assert made.ids == peer_ids(peer, prompt, model.stop_ids, max_new_tokens=16)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 2.0},
        {"temperature": 0.7, "top_k": 0, "top_p": 0.9},
        {"top_k": 12, "top_p": 0.8, "repetition_penalty": 1.5},
    ],
)
def test_draws_have_the_peers_distribution(settings, tmp_path):
    model, peer = both_models(tmp_path, "llama", do_sample=True, **settings)
    prompt, draws = list(range(0, 256, 3)), 4096
    shown = peer_generates(
        peer, prompt, max_new_tokens=1, output_scores=True, return_dict_in_generate=True
    )
    chances = shown.scores[0][0].double().softmax(0).numpy()
    made = model.generate([prompt] * draws, max_new_tokens=1, seed=1, stop_ids=[], batch_size=128)
    counts = np.bincount([one.ids[0] for one in made], minlength=len(chances))
    assert np.all(np.abs(counts - draws * chances) <= 5 * np.sqrt(draws * chances))
    assert np.all(counts[chances > 10 / draws] > 0)


def test_the_real_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    peer = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model, turns = ol.language.load(folder), ["Name a river.", "用一句话介绍划船。"]
    pieces = [[], []]
    made = model.generate(turns, max_new_tokens=20, on_text=lambda i, text: pieces[i].append(text))
    for turn, answer, streamed in zip(turns, made, pieces, strict=True):
        chat = [{"role": "user", "content": turn}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert model.prompt_ids(turn) == prompt
        assert answer.ids == peer_ids(peer, prompt, model.stop_ids, max_new_tokens=20)
        assert answer == "".join(streamed) == tokenizer.decode(answer.ids, skip_special_tokens=True)
