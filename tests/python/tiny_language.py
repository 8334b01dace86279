"""A small language model as a Transformers folder, and its forward pass in NumPy."""

import itertools
import json
import struct

import numpy as np

WIDTH, HEADS, VOCABULARY, END = 32, 2, 258, 257
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role + '\\n' + m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>{{ 'assistant\\n' }}{% endif %}"
)


def tokenizer():
    """Each id below 256 is that byte."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocabulary = {chr(b if b in shown else 256 + hidden.index(b)): b for b in range(256)}
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": 256 + i, "content": token, "special": True} | off
        for i, token in enumerate(["<|turn|>", "<|end|>"])
    ]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    return {"added_tokens": added, "pre_tokenizer": level, "decoder": level, "model": model}


def random_weights():
    rng = np.random.default_rng(0)
    parts = [f"self_attn.{x}_proj" for x in "qkvo"] + [
        f"mlp.{x}_proj" for x in ("gate", "up", "down")
    ]
    shapes = {f"model.layers.0.{part}": (WIDTH, WIDTH) for part in parts}
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], (VOCABULARY, WIDTH))
    weights = {name: 0.3 * rng.normal(size=shape) for name, shape in shapes.items()}
    for norm in ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]:
        weights[f"model.{norm}"] = np.ones(WIDTH)
    return {f"{name}.weight": value.astype("float32") for name, value in weights.items()}


def weights_that_say(text):
    """After the line feed that opens an answer, they give `text`, whose bytes must all differ."""
    weights = {name: value * (value.ndim == 1) for name, value in random_weights().items()}
    chain = [ord("\n"), *text, END]
    for feature, (token, following) in enumerate(itertools.pairwise(chain)):
        weights["model.embed_tokens.weight"][token, feature] = 1
        weights["lm_head.weight"][following, feature] = 1
    return weights


def write(folder, weights=None, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": VOCABULARY},
        **{"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": HEADS},
        **{"num_hidden_layers": 1, "max_position_embeddings": 256, "eos_token_id": END},
    }
    files = {
        "config.json": config | settings,
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {"eos_token": "<|end|>", "chat_template": TEMPLATE},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    header, body = {}, b""
    for name, value in (weights or random_weights()).items():
        offsets = [len(body), len(body) + value.nbytes]
        header[name] = {"dtype": "F32", "shape": value.shape, "data_offsets": offsets}
        body += value.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)
    return folder


def prompt_of(*turns, system=None):
    """The ids of a conversation in which the user speaks first and last."""
    named = [(("user", "assistant")[i % 2], turn) for i, turn in enumerate(turns)]
    ids = []
    for role, turn in ([("system", system)] if system else []) + named:
        ids += [256, *f"{role}\n{turn}".encode(), END]
    return [*ids, 256, *b"assistant\n"]


def logits_of(ids):
    """Of `random_weights`, in float64."""
    weights = {name.split(".")[-2]: w.astype("float64") for name, w in random_weights().items()}
    count, depth = len(ids), WIDTH // HEADS
    turns = np.exp(1j * np.arange(count)[:, None] / 10000 ** (np.arange(0, depth, 2) / depth))

    def project(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) @ weights[name].T

    def heads(x):
        return x.reshape(count, HEADS, depth).swapaxes(0, 1)

    def turned(x):
        return (x[..., : depth // 2] + 1j * x[..., depth // 2 :]) * turns

    x = weights["embed_tokens"][ids]
    q, k, v = (heads(project(x, f"{name}_proj")) for name in "qkv")
    shares = np.tril(np.exp((turned(q) @ turned(k).conj().swapaxes(1, 2)).real / np.sqrt(depth)))
    mixed = shares / shares.sum(-1, keepdims=True) @ v
    x = x + mixed.swapaxes(0, 1).reshape(count, WIDTH) @ weights["o_proj"].T
    gate = project(x, "gate_proj")
    x = x + (gate / (1 + np.exp(-gate)) * project(x, "up_proj")) @ weights["down_proj"].T
    return project(x, "lm_head")


def greedy(prompt, count):
    made = []
    while len(made) < count and (token := int(logits_of(prompt + made)[-1].argmax())) != END:
        made.append(token)
    return made


def text_of(ids):
    return bytes(token for token in ids if token < 256).decode(errors="replace")
