"""GGUF files in llama.cpp, whose tokens must be the tokenizer's, and its logits Transformers'.

llama.cpp's programs are found in OARLOCK_LLAMA_CPP, or else on the PATH.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import decoders as detokenizers
from tokenizers import pre_tokenizers as splits

import oarlock as ol
from decoders import FAMILIES, LLAMA3, YARN, error_of, load_peer, make_model, named, pretrained

PROGRAMS = os.environ.get("OARLOCK_LLAMA_CPP") or None
pytestmark = pytest.mark.skipif(
    not shutil.which("llama-debug", path=PROGRAMS), reason="llama.cpp was not found"
)

TEXT = (
    "The ferry left the harbour at 6:45, and THEY'RE sure it's the 12345th time.\n\n"
    "\tBy then  the rowers/oarsmen had passed   the second island (naïvely, 划船 🙂). "
)
SPECIAL = ["<unk>", "<s>", "</s>", "<turn>", "<stop>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role + '\\n' + m.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def trained(pre_tokenizer, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator([TEXT], trainers.BpeTrainer(show_progress=False, **options))
    return tokenizer


def byte_level(*steps, ignore_merges=False, use_regex=False):
    # It learns from whole lines, so that a wrong split shows in the tokens.
    tokenizer = trained(
        splits.ByteLevel(add_prefix_space=False, use_regex=False),
        vocab_size=350,
        special_tokens=SPECIAL,
        initial_alphabet=splits.ByteLevel.alphabet(),
    )
    last = splits.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.pre_tokenizer = splits.Sequence([*steps, last])
    tokenizer.decoder = detokenizers.ByteLevel()
    tokenizer.model.ignore_merges = ignore_merges
    return tokenizer


def split(pattern):
    return splits.Split(Regex(pattern), "isolated")


def sentencepiece(normalizer=None, pre_tokenizer=None):
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    learnt = trained(
        splits.Metaspace(split=False), vocab_size=370, special_tokens=SPECIAL + bytes_
    ).to_str()
    model = json.loads(learnt)["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


MARK_SPACES = normalizers.Replace(" ", "▁")
TOKENIZERS = {
    "gpt2": lambda: byte_level(use_regex=True),
    "smollm": lambda: byte_level(splits.Digits(individual_digits=True), use_regex=True),
    "qwen": lambda: byte_level(split(WORDS.replace("DIGITS", r"\p{N}"))),
    "olmo2": lambda: byte_level(split(WORDS.replace("DIGITS", r"\p{N}{1,3}"))),
    "llama3": lambda: byte_level(split(WORDS.replace("DIGITS", r"\p{N}{1,3}")), ignore_merges=True),
    "tekken": lambda: byte_level(split(TEKKEN), ignore_merges=True),
    "llama2": lambda: sentencepiece(normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES])),
    "mistral": lambda: sentencepiece(None, splits.Metaspace(prepend_scheme="first", split=False)),
    "gemma": lambda: sentencepiece(MARK_SPACES, splits.Split(" ", "merged_with_previous")),
}


def make_folder(folder, family, settings, tokenizer, template=TEMPLATE):
    make_model(folder, family, {"vocab_size": 384} | settings)
    tokenizer.add_tokens([AddedToken("<tool>", normalized=False)])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 4]}')
    return folder


def export(folder, tmp_path, dtype="float32"):
    ol.language.load(folder).save(tmp_path / "model.gguf", dtype=dtype)
    return tmp_path / "model.gguf"


def run(program, file, *flags):
    command = [shutil.which(program, path=PROGRAMS), "-m", file, "--no-escape", *flags]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, check=False
    )
    printed, log = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    assert done.returncode == 0, log[-2000:]
    return printed, log


def gelu_from_table(layer, inputs, output):
    """llama.cpp looks GELU up in a table of float16, for inputs below 10."""
    (x,) = inputs
    return torch.where(x.abs() < 10, layer.forward(x.half().double()).half().double(), output)


def logits_error(file, folder, text):
    """Of the last token's logits. llama.cpp's tokens must be those of the folder's tokenizer."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", "1024", "-t", "1", "-dev", "none"]
    saving = ["--save-logits", "--logits-output-dir", file.parent, "--tensor-filter", "none"]
    run("llama-debug", file, "-p", text, *exact, *saving)
    ids = np.fromfile(file.parent / "llamacpp-model-tokens.bin", np.int32).tolist()
    assert ids == Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    peer = load_peer(folder)
    for layer in peer.modules():
        if "GELU" in type(layer).__name__:
            layer.register_forward_hook(gelu_from_table)
    with torch.no_grad():
        expected = peer(torch.tensor([ids]), use_cache=False).logits[0, -1]
    return error_of(np.fromfile(file.parent / "llamacpp-model.bin", np.float32), expected)


SETTINGS = [(family, {}) for family in FAMILIES] + [
    ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    ("llama", {"head_dim": 16, "rope_theta": 500.0, "rope_scaling": LLAMA3}),
    ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}, "rms_norm_eps": 0.1}),
    ("qwen2", {"rope_scaling": YARN, "tie_word_embeddings": True}),
    ("qwen3", {"rope_scaling": YARN | {"attention_factor": 0.7}}),
    ("gemma3_text", {"query_pre_attn_scalar": 9, "rope_local_base_freq": 30.0}),
    ("gemma3_text", {"query_pre_attn_scalar": 16, "rope_scaling": YARN}),
    (
        "gemma3_text",
        {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "tie_word_embeddings": False},
    ),
    ("gemma3_text", {"sliding_window_pattern": 1}),
    ("gemma3_text", {"sliding_window_pattern": 6, "num_hidden_layers": 62}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}),
]


@pytest.mark.parametrize(("family", "settings"), SETTINGS, ids=named(SETTINGS))
def test_logits_after_a_long_input(family, settings, tmp_path, note_error):
    folder = make_folder(tmp_path / "model", family, settings, TOKENIZERS["gpt2"]())
    error = logits_error(export(folder, tmp_path), folder, TEXT * 4)
    note_error("GGUF in float32, logits", error)
    # An input of GELU's table may round the other way.
    assert error < (2e-3 if family in ("gemma3_text", "gpt2") else 1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize(("dtype", "limit"), [("f16", 5e-3), ("bf16", 4e-2), ("q8_0", 4e-2)])
def test_narrow_types(family, dtype, limit, tmp_path, note_error):
    sizes = {"intermediate_size": 56}
    folder = make_folder(tmp_path / "model", family, sizes, TOKENIZERS["gpt2"]())
    exact = {t.name: t.data.copy() for t in gguf.GGUFReader(export(folder, tmp_path)).tensors}
    file = export(folder, tmp_path, dtype)
    tensors = gguf.GGUFReader(file).tensors
    assert dtype.upper() in {tensor.tensor_type.name for tensor in tensors}
    for tensor in tensors:
        assert (
            tensor.data.tobytes() == gguf.quantize(exact[tensor.name], tensor.tensor_type).tobytes()
        )
    error = logits_error(file, folder, TEXT * 4)
    note_error(f"GGUF in {dtype}, logits", error)
    assert error < limit


@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokens_of_a_chat_and_of_a_text(name, tmp_path):
    tokenizer = TOKENIZERS[name]()
    folder = make_folder(tmp_path / "model", "llama", {}, tokenizer)
    file = export(folder, tmp_path)
    message = TEXT + "<tool>Ünseen words, 7890"
    chat = f"<s><turn>user\n{message}</s><turn>assistant\n"
    printed, log = run("llama-tokenize", file, "--ids", "--no-bos", "-p", chat)
    assert json.loads(printed) == tokenizer.encode(chat, add_special_tokens=False).ids
    assert json.loads(printed) == ol.language.load(folder).prompt_ids(message)
    assert set(re.findall(r"EOG token += (\d+)", log)) == {"2", "4"}
    assert gguf.GGUFReader(file).fields["tokenizer.chat_template"].contents() == TEMPLATE

    file = export(make_folder(tmp_path / "base", "llama", {}, tokenizer, None), tmp_path)
    printed, _ = run("llama-tokenize", file, "--ids", "-p", TEXT)
    assert json.loads(printed) == tokenizer.encode(TEXT).ids


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_pretrained(name, tmp_path, note_error):
    folder = Path(pretrained(name))
    file = export(folder, tmp_path)
    error = logits_error(file, folder, TEXT * 4)
    note_error("GGUF in float32, logits", error)
    assert error < 2e-3
    if "Instruct" not in name:
        return
    # It writes the template itself, and stops where the model does.
    question = "What is the capital of France?"
    chat = ["--jinja", "--single-turn", "--no-display-prompt", "--temp", "0", "-n", "40", "-t", "1"]
    printed, _ = run("llama-completion", file, *chat, "-p", question)
    answer = ol.language.load(folder).generate(question, temperature=0, max_new_tokens=40)
    assert answer.finish == "stop"
    assert printed.strip().removesuffix("[end of text]").strip() == answer
