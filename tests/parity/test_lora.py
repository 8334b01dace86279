"""Adapters against PEFT, in both directions.

PEFT writes an adapter whose B is not zero. Oarlock loads it, takes one step of SGD and writes it
back, so PEFT's own loading gives each gradient.
"""

import json
import warnings

import numpy as np
import onnxruntime
import peft
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

import oarlock as ol
from test_folders import LABELS, RATE, as_torch, error_of, random_inputs, shaken, tiny, tiny_timm

DECODER = {"vocab_size": 258, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER |= {"intermediate_size": 40, "bos_token_id": 256, "eos_token_id": 257}
IDS = np.random.default_rng(0).integers(0, 256, (3, 7))


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)
    ol.seed(0)


def loaded(base, folder):
    """PEFT only warns of keys that do not fit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*(missing adapter keys|fan_in_fan_out).*")
        return peft.PeftModel.from_pretrained(base, folder, is_trainable=True).double().eval()


def with_adapter(base, folder, **settings):
    settings = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear"} | settings
    model = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False, **settings))
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.double().eval()


def compare(tuner, peer, fresh, run, inputs, labels, tmp_path, note_error):
    expected = run(peer, as_torch(inputs))
    model = ol.Model(tuner.network, tuner.inputs)
    model.prepare(ol.optimizer.SGD(RATE), ol.nn.CrossEntropyLoss())
    (output,) = model.predict_batch(list(inputs.values()))
    tuner.export_onnx(tmp_path / "merged.onnx")
    (merged,) = onnxruntime.InferenceSession(tmp_path / "merged.onnx").run(None, inputs)
    output_error = max(error_of(output, expected), error_of(merged, expected))

    for layer in tuner.network.sublayers():
        if layer.full_name().startswith(("dropout", "attention")):
            layer.eval()
    targets = torch.tensor(labels).flatten()
    torch.nn.functional.cross_entropy(expected.flatten(0, -2), targets).backward()
    model.train_batch(list(inputs.values()), labels)
    tuner.save(tmp_path / "tuned")
    after = dict(loaded(fresh(), tmp_path / "tuned").named_parameters())
    trained = {k: w for k, w in peer.named_parameters() if w.grad is not None}
    assert trained.keys() == {k for k, w in after.items() if w.requires_grad}
    gradient_error = max(
        error_of(((w - after[k]) / RATE).detach(), w.grad) for k, w in trained.items()
    )
    note_error("adapters, outputs", output_error)
    note_error("adapters, gradients", gradient_error)
    assert output_error < 2e-5
    assert gradient_error < 2e-4


def logits(model, inputs):
    return model(**inputs).logits


def decoder(folder, family, **settings):
    config = transformers.AutoConfig.for_model(family, **DECODER | settings)
    shaken(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    tokenizer = transformers.GPT2Tokenizer({"a": 0, "<|endoftext|>": 257}, [])
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    return lambda: transformers.AutoModelForCausalLM.from_pretrained(folder)


TIED = {"tie_word_embeddings": True, "num_key_value_heads": 2}
NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}


@pytest.mark.parametrize(
    ("family", "config", "settings"),
    [
        ("llama", TIED, {"use_rslora": True}),
        ("llama", TIED, {"target_modules": ["v_proj", "lm_head"]}),
        ("llama", TIED, {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
        ("llama", {}, {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1]}),
        (
            "llama",
            {},
            {"target_modules": ["o_proj"], "layers_to_transform": 0, "layers_pattern": "layers"},
        ),
        ("qwen2", TIED, {"rank_pattern": {"k_proj": 5}, "alpha_pattern": {r"1\.mlp.\w+": 2}}),
        ("qwen2", TIED, {"target_modules": r".*\.[qv]_proj", "exclude_modules": r".*0.*v_proj"}),
        ("gpt2", NO_DROPOUT, {"fan_in_fan_out": True}),
        ("gpt2", NO_DROPOUT, {"target_modules": ["c_attn"], "modules_to_save": ["c_fc"]}),
    ],
)
def test_decoders(family, config, settings, tmp_path, note_error):
    fresh = decoder(tmp_path / "model", family, **config)
    peer = with_adapter(fresh(), tmp_path / "start", task_type="CAUSAL_LM", **settings)
    transformers.AutoTokenizer.from_pretrained(tmp_path / "model").save_pretrained(
        tmp_path / "start"
    )
    tuner = ol.fine_tune.Tuner(tmp_path / "model", adapter=tmp_path / "start")
    compare(tuner, peer, fresh, logits, {"input_ids": IDS}, IDS[::-1].copy(), tmp_path, note_error)
    for name in ("tokenizer.json", "chat_template.jinja"):
        assert (tmp_path / "tuned" / name).read_text() == (tmp_path / "model" / name).read_text()
    peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "tuned")


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "vit", "dinov2"])
def test_classifiers(family, tmp_path, note_error):
    """The adapter brings a head with other labels than the folder's."""
    kind = type(tiny(family, tmp_path / "model"))

    def fresh():
        return kind.from_pretrained(tmp_path / "model", num_labels=3, ignore_mismatched_sizes=True)

    is_text = "Sequence" in kind.__name__
    head = {"task_type": "SEQ_CLS"} if is_text else {"modules_to_save": ["classifier"]}
    peer = with_adapter(fresh(), tmp_path / "start", **head)
    tuner = ol.fine_tune.Tuner(tmp_path / "model", adapter=tmp_path / "start")
    compare(tuner, peer, fresh, logits, random_inputs(tuner), LABELS, tmp_path, note_error)


def test_the_module_names_of_transformers_4_load_too(tmp_path):
    peer = with_adapter(
        tiny("vit", tmp_path / "model"), tmp_path / "start", target_modules=["v_proj"]
    )
    path = tmp_path / "start/adapter_model.safetensors"
    tensors = {
        key.replace("layers.", "encoder.layer.").replace("v_proj", "attention.value"): value.clone()
        for key, value in load_file(path).items()
    }
    save_file(tensors, path)
    path = tmp_path / "start/adapter_config.json"
    path.write_text(path.read_text().replace("v_proj", "value"))
    tuner = ol.fine_tune.Tuner(tmp_path / "model", adapter=tmp_path / "start")
    inputs = random_inputs(tuner)
    (output,) = ol.Model(tuner.network, tuner.inputs).predict_batch(list(inputs.values()))
    assert error_of(output, logits(peer, as_torch(inputs))) < 2e-5


def test_timm(tmp_path, note_error):
    tiny_timm("vit_tiny_patch16_224", tmp_path / "model")

    def fresh():
        return timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True)

    peer = with_adapter(fresh(), tmp_path / "start", target_modules=["qkv", "fc1", "head"])
    tuner = ol.fine_tune.Tuner(tmp_path / "model", adapter=tmp_path / "start")
    inputs = random_inputs(tuner)
    compare(tuner, peer, fresh, lambda m, x: m(*x.values()), inputs, LABELS, tmp_path, note_error)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "vit"])
@pytest.mark.parametrize("classes", [0, 3])
def test_a_new_adapter_on_a_model_without_a_head(family, classes, tmp_path):
    tiny(family, tmp_path / "model", "AutoModel")
    tuner = ol.fine_tune.Tuner(tmp_path / "model", lora=4, classes=classes)
    inputs = random_inputs(tuner)
    model = ol.Model(tuner.network, tuner.inputs)
    model.prepare(ol.optimizer.SGD(1), ol.nn.CrossEntropyLoss())
    model.train_batch(list(inputs.values()), LABELS)
    (output,) = model.predict_batch(list(inputs.values()))
    tuner.save(tmp_path / "tuned")
    config = json.loads((tmp_path / "tuned/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 8)

    kind = "ForImageClassification" if family == "vit" else "ForSequenceClassification"
    auto = getattr(transformers, "AutoModel" + (kind if classes else ""))
    peer = loaded(auto.from_pretrained(tmp_path / "model", num_labels=3), tmp_path / "tuned")
    assert all(w.any() for name, w in peer.named_parameters() if "lora_B" in name)
    if classes:
        assert error_of(output, logits(peer, as_torch(inputs))) < 2e-5
    again = ol.fine_tune.Tuner(tmp_path / "model", adapter=tmp_path / "tuned", keep_head=True)
    reloaded = ol.Model(again.network, again.inputs).predict_batch(list(inputs.values()))
    np.testing.assert_array_equal(reloaded[0], output)
