"""Fine-tunes a pretrained GPT-2 on a text file, then continues a prompt.

pip install huggingface_hub
python fine_tune_gpt2.py TEXT [--model distilbert/distilgpt2] [--steps N] [--out FILE.safetensors]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import oarlock as ol
from oarlock import nn


# The sublayers have the names that the file gives them.
class Attention(nn.Layer):
    def __init__(self, config):
        super().__init__()
        self.heads, self.rate = config["n_head"], config["attn_pdrop"]
        self.c_attn = nn.Linear(config["n_embd"], 3 * config["n_embd"])
        self.c_proj = nn.Linear(config["n_embd"], config["n_embd"])

    def forward(self, x):
        query, key, value = (
            ol.reshape(part, [0, 0, self.heads, -1]) for part in ol.chunk(self.c_attn(x), 3, -1)
        )
        mixed = nn.functional.scaled_dot_product_attention(
            query, key, value, dropout_p=self.rate, is_causal=True, training=self.training
        )
        return self.c_proj(ol.flatten(mixed, 2))


class Block(nn.Layer):
    def __init__(self, config):
        super().__init__()
        width = config["n_embd"]
        self.ln_1 = nn.LayerNorm(width, config["layer_norm_epsilon"])
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(width, config["layer_norm_epsilon"])
        self.mlp = nn.Sequential(
            ("c_fc", nn.Linear(width, 4 * width)),
            ("gelu", nn.GELU(approximate=True)),
            ("c_proj", nn.Linear(4 * width, width)),
        )
        self.dropout = nn.Dropout(config["resid_pdrop"])

    def forward(self, x):
        x = x + self.dropout(self.attn(self.ln_1(x)))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class GPT2(nn.Layer):
    def __init__(self, config):
        super().__init__()
        self.wte = nn.Embedding(config["vocab_size"], config["n_embd"])
        self.wpe = nn.Embedding(config["n_positions"], config["n_embd"])
        self.dropout = nn.Dropout(config["embd_pdrop"])
        self.h = nn.Sequential(*(Block(config) for _ in range(config["n_layer"])))
        self.ln_f = nn.LayerNorm(config["n_embd"], config["layer_norm_epsilon"])

    def forward(self, ids):
        x = self.dropout(self.wte(ids) + self.wpe(ol.arange(ids.shape[1])))
        return ol.matmul(self.ln_f(self.h(x)), self.wte.weight, transpose_y=True)


def model_file(model, name):
    """`model` is a folder, or a name on the Hugging Face Hub."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def weight_name(key):
    """The file may also hold each block's causal mask, and the tied head again."""
    unused = key.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
    return None if unused else key.removeprefix("transformer.")


def pretrained(model):
    config = json.loads(model_file(model, "config.json").read_text())
    with ol.LazyGuard():  # Nothing is initialised only to be overwritten.
        network = GPT2(config)
    # Unlike most PyTorch models, GPT-2 stores its dense weights as [in, out].
    weights = model_file(model, "model.safetensors")
    ol.load_weights(network, weights, layout="paddle", rename=weight_name)
    return network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--length", type=int, default=64, help="the tokens of one sample")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--new-tokens", type=int, default=30)
    parser.add_argument("--out", type=Path, help="where to save the tuned weights")
    args = parser.parse_args()

    tokenizer = ol.io.Tokenizer.from_file(model_file(args.model, "tokenizer.json"))
    tokens = np.array(tokenizer.encode(args.text.read_text(encoding="utf-8")).ids)
    if len(tokens) <= args.length:
        parser.error(f"the text has {len(tokens)} tokens, and needs more than --length")
    pieces = np.lib.stride_tricks.sliding_window_view(tokens, args.length + 1)[:: args.length]

    network = pretrained(args.model)
    ids, next_ids = (ol.static.InputSpec([None, None], "int64", name) for name in ("ids", "next"))
    model = ol.Model(network, ids, next_ids)
    clip = nn.ClipGradByGlobalNorm(1.0)
    model.prepare(ol.optimizer.AdamW(5e-5, grad_clip=clip), nn.CrossEntropyLoss())
    data = ol.io.TensorDataset([pieces[:, :-1], pieces[:, 1:]])
    model.fit(data, batch_size=4, num_iters=args.steps, verbose=1)
    if args.out:
        ol.save(network.state_dict(), args.out)

    sample = tokenizer.encode(args.prompt).ids
    for _ in range(args.new_tokens):
        (logits,) = model.predict_batch(np.array([sample]))
        sample.append(int(logits[0, -1].argmax()))
    print(tokenizer.decode(sample))


if __name__ == "__main__":
    main()
