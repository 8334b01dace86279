"""Model folders against the libraries that write them.

Each comparison takes one step of SGD, writes the folder, and loads it with its own library. So the
gradients are compared under that library's names, and writing back is checked along the way.
"""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from timm.models._hub import save_for_hf

import oarlock as ol

# So large that the rounding of a weight is small beside its step.
RATE = 4096
LABELS = np.array([0, 1, 1])
TEXTS = ["The Ferry left at dawn, naïvely.", "Rowers row " * 300, "水"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "ferry", "row", "##ers", "at", "."]


class Transformers:
    def __init__(self, folder):
        config = transformers.AutoConfig.from_pretrained(folder)
        self.reads_text = hasattr(config, "vocab_size")
        kind = "Sequence" if self.reads_text else "Image"
        self.model, problems = getattr(
            transformers, f"AutoModelFor{kind}Classification"
        ).from_pretrained(folder, dtype=torch.float64, output_loading_info=True)
        assert not any(problems.values()), problems
        self.folder = folder

    def run(self, inputs):
        return self.model(**inputs).logits

    def prepare(self, samples):
        if self.reads_text:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
            return tokenizer(samples, padding=True, truncation=True, return_tensors="pt")
        processor = transformers.AutoImageProcessor.from_pretrained(self.folder, backend="pil")
        return processor(samples, return_tensors="pt")


class Sentences:
    def __init__(self, folder):
        self.model = SentenceTransformer(str(folder), device="cpu").double()

    def run(self, inputs):
        return self.model(dict(inputs))["sentence_embedding"]

    def prepare(self, samples):
        return self.model.preprocess(samples)


class Timm:
    def __init__(self, folder):
        self.model = timm.create_model(f"local-dir:{folder}", pretrained=True).double()

    def run(self, inputs):
        return self.model(inputs["pixel_values"])

    def prepare(self, samples):
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))
        return {"pixel_values": torch.stack([transform(image) for image in samples])}


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)
    ol.seed(0)


def shaken(model):
    """First values hide mistakes: biases are zero, and norms do nothing."""
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            tensor += torch.randn_like(tensor) * (0.2 if tensor.ndim < 4 else 0.02)
    return model


def random_inputs(tuner):
    rng = np.random.default_rng(0)
    first = tuner.inputs[0]
    if len(first.shape) == 4:
        sizes = [size if isinstance(size, int) and size > 0 else 37 for size in first.shape[1:]]
        return {first.name: rng.standard_normal((3, *sizes), np.float32)}
    mask = np.arange(7) < np.array([[7], [4], [2]])
    ids = rng.integers(2, len(WORDS), mask.shape) * mask
    # Both usual ids of padding also stand inside a text, where their rows must get no gradient.
    ids[0, 2:4] = 0, 1
    inputs = {"input_ids": ids, "attention_mask": mask * 1, "token_type_ids": ids % 2}
    return {spec.name: inputs[spec.name] for spec in tuner.inputs}


def as_torch(arrays):
    return {
        k: torch.tensor(a).double() if a.dtype == "f" else torch.tensor(a)
        for k, a in arrays.items()
    }


def error_of(actual, expected):
    expected = expected.detach().numpy()
    return np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()


def compare(origin, folder, tmp_path, note_error, gradient_limit=2e-4, **options):
    tuner = ol.fine_tune.Tuner(folder, **options)
    if "classes" in options:
        # The origin gets the new head from Oarlock's own folder.
        folder = tmp_path / "with_head"
        tuner.save(folder)
    peer = origin(folder)
    peer.model.eval()
    inputs = random_inputs(tuner)
    expected = peer.run(as_torch(inputs))

    # Not the tuner's own loss, which would refuse to take an embedding for scores.
    model = ol.Model(tuner.network, tuner.inputs)
    model.prepare(ol.optimizer.SGD(RATE), ol.nn.CrossEntropyLoss())
    (output,) = model.predict_batch(list(inputs.values()))
    tuner.export_onnx(tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    output_error = max(error_of(output, expected), error_of(exported, expected))

    # Dropout stays off, since the masks would differ.
    tuner.network.train()
    for layer in tuner.network.sublayers():
        if layer.full_name().startswith(("dropout", "attention")):
            layer.eval()
    if options.get("update_statistics"):
        peer.model.train()
    torch.nn.functional.cross_entropy(peer.run(as_torch(inputs)), torch.tensor(LABELS)).backward()
    model.train_batch(list(inputs.values()), LABELS)
    tuner.save(tmp_path / "tuned")
    after = dict(origin(tmp_path / "tuned").model.named_parameters())
    weights = dict(peer.model.named_parameters())
    wanted = {k: torch.zeros_like(w) if w.grad is None else w.grad for k, w in weights.items()}
    # Some gradients are zero but for rounding, such as that of the keys' bias.
    floor = 1e-3 * max(gradient.abs().max() for gradient in wanted.values())
    errors = {
        k: (
            ((w - after[k]) / RATE - wanted[k]).abs().max() / max(wanted[k].abs().max(), floor)
        ).item()
        for k, w in weights.items()
    }
    worst = max(errors, key=errors.get)
    group = "model folders" + (" that are sensitive to rounding" if gradient_limit > 2e-4 else "")
    note_error("model folders, outputs", output_error)
    note_error(f"{group}, gradients", errors[worst])
    assert output_error < 2e-5
    assert errors[worst] < gradient_limit, worst


ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"vocab_size": len(WORDS), "max_position_embeddings": 12}
BERT = {**ENCODER, **TEXT, "intermediate_size": 24}
TINY = {
    "bert": BERT,
    "roberta": BERT,
    "xlm-roberta": BERT,
    "distilbert": {**TEXT, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "vit": {**ENCODER, "intermediate_size": 24, "image_size": 12, "patch_size": 4},
    "dinov2": {**ENCODER, "mlp_ratio": 2, "image_size": 12, "patch_size": 4},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16, 16], "depths": [2, 1, 1]},
}


def tiny(family, folder, auto=None, **settings):
    config = transformers.AutoConfig.for_model(family, **{**TINY[family], **settings})
    kind = "Sequence" if "vocab_size" in TINY[family] else "Image"
    auto = getattr(transformers, auto or f"AutoModelFor{kind}Classification")
    model = shaken(auto.from_config(config))
    model.save_pretrained(folder)
    return model


def tiny_timm(name, folder, **arguments):
    if "res" in name:
        arguments = {"layers": (2, 1, 1, 1), "channels": (16, 16, 32, 32), **arguments}
    else:
        sizes = {"embed_dim": 12, "depth": 2, "num_heads": 3, "img_size": 32}
        arguments = {**sizes, **arguments}
    model = shaken(timm.create_model(name, **{"num_classes": 2, **arguments}))
    size = arguments.get("img_size", 40)
    save_for_hf(model, folder, safe_serialization=True, data_config={"img_size": size})
    return model


def tiny_sentences(folder, *after, family="bert", **options):
    tiny(family, folder / "encoder", "AutoModel")
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    tokenizer = transformers.BertTokenizer(vocabulary, do_lower_case=False)
    tokenizer.save_pretrained(folder / "encoder")
    encoder = modules.Transformer(str(folder / "encoder"), **options)
    shaken(SentenceTransformer(modules=[encoder, *after], device="cpu")).save(
        str(folder / "model"), create_model_card=False
    )
    return folder / "model"


def name_of(value):
    return ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else None


ACTIVATIONS = ["gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish"]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in TINY),
        *(("bert", {"hidden_act": name}) for name in ACTIVATIONS),
        ("bert", {"layer_norm_eps": 0.1, "pad_token_id": None, "type_vocab_size": 3}),
        ("roberta", {"pad_token_id": 0, "type_vocab_size": 1, "num_labels": 3}),
        ("distilbert", {"activation": "relu", "pad_token_id": 1}),
        ("vit", {"qkv_bias": False, "num_channels": 1, "layer_norm_eps": 0.1}),
        ("vit", {"image_size": [8, 18], "patch_size": [2, 4], "hidden_act": "relu"}),
        ("dinov2", {"use_swiglu_ffn": True, "qkv_bias": False, "use_mask_token": False}),
        ("dinov2", {"drop_path_rate": 0.5, "layer_norm_eps": 0.1, "hidden_act": "silu"}),
        ("resnet", {"layer_type": "basic", "hidden_act": "silu", "num_channels": 1}),
        ("resnet", {"downsample_in_first_stage": True, "downsample_in_bottleneck": True}),
    ],
    ids=name_of,
)
def test_transformers(family, settings, tmp_path, note_error):
    tiny(family, tmp_path / "model", **settings)
    compare(Transformers, tmp_path / "model", tmp_path, note_error)


@pytest.mark.parametrize(
    ("family", "auto"),
    [
        *((family, "AutoModel") for family in TINY),
        *((family, "AutoModelForMaskedLM") for family in ("bert", "roberta", "distilbert")),
        ("bert", "AutoModelForTokenClassification"),
        ("roberta", None),
    ],
)
def test_new_head(family, auto, tmp_path, note_error):
    tiny(family, tmp_path / "model", auto)
    compare(Transformers, tmp_path / "model", tmp_path, note_error, classes=3)
    before, after = (
        transformers.AutoModel.from_pretrained(tmp_path / name).state_dict()
        for name in ("model", "with_head")
    )
    assert all(torch.equal(before[key], after[key]) for key in before if "pooler." not in key)


@pytest.mark.parametrize("crop", [{"height": 8, "width": 8}, {"height": 28, "width": 18}])
def test_dinov2_resizes_its_positions(crop, tmp_path, note_error):
    tiny("dinov2", tmp_path / "model", image_size=20)
    transformers.BitImageProcessor(crop_size=crop).save_pretrained(tmp_path / "model")
    compare(Transformers, tmp_path / "model", tmp_path, note_error)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_shards_in_any_width(dtype, tmp_path, note_error):
    model = tiny("bert", tmp_path / "whole").to(dtype)
    model.save_pretrained(tmp_path / "model", max_shard_size="3KB")
    assert (tmp_path / "model/model.safetensors.index.json").exists()
    compare(Transformers, tmp_path / "model", tmp_path, note_error)
    assert transformers.AutoModel.from_pretrained(tmp_path / "tuned").dtype == torch.float32


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in ("resnet18", "resnet18d", "resnet50", "resnet50d")),
        *((name, {}) for name in ("resnext50_32x4d", "wide_resnet50_2")),
        ("resnet18", {"in_chans": 1}),
        ("vit_tiny_patch16_224", {}),
        ("vit_small_patch14_dinov2", {}),
        ("deit_tiny_patch16_224", {"global_pool": "avg", "patch_size": 8}),
        ("vit_base_patch8_224", {"global_pool": "avg", "fc_norm": False, "qkv_bias": False}),
        ("vit_base_patch32_384", {"fc_norm": True, "mlp_ratio": 2.5, "init_values": 0.5}),
    ],
    ids=name_of,
)
def test_timm(name, arguments, tmp_path, note_error):
    tiny_timm(name, tmp_path / "model", **arguments)
    compare(Timm, tmp_path / "model", tmp_path, note_error)


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224"])
@pytest.mark.parametrize("classes", [0, 5])
def test_timm_with_a_new_head(name, classes, tmp_path, note_error):
    tiny_timm(name, tmp_path / "model", num_classes=classes)
    compare(Timm, tmp_path / "model", tmp_path, note_error, classes=3)


@pytest.mark.parametrize(
    "name",
    [
        *(f"resnet{depth}{d}" for depth in (26, 34, 101, 152) for d in ("", "d")),
        *(f"resnext101_{groups}" for groups in ("32x4d", "32x8d", "64x4d")),
        "wide_resnet101_2",
        *(f"vit_{size}_patch16_224" for size in ("small", "base", "large")),
        "vit_huge_patch14_224",
    ],
)
def test_sizes_that_timm_names(name, tmp_path):
    """A ResNet's name gives its depths and groups, and a ViT's its width and heads."""
    arguments = {"channels": (16,) * 4} if "res" in name else {"depth": 1, "img_size": 32}
    model = timm.create_model(name, num_classes=2, **arguments)
    save_for_hf(model, tmp_path, safe_serialization=True, data_config={"img_size": 32})
    tuner = ol.fine_tune.Tuner(tmp_path)
    inputs = random_inputs(tuner)
    (output,) = tuner.model().predict_batch(list(inputs.values()))
    assert error_of(output, model.double().eval()(as_torch(inputs)["pixel_values"])) < 2e-5


def test_batch_statistics(tmp_path, note_error):
    tiny_timm("resnet18", tmp_path / "model")
    compare(Timm, tmp_path / "model", tmp_path, note_error, update_statistics=True)


MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


@pytest.mark.parametrize("mode", [*MODES, ("mean", "cls")], ids=str)
def test_pooling(mode, tmp_path, note_error):
    folder = tiny_sentences(tmp_path, modules.Pooling(16, mode))
    compare(Sentences, folder, tmp_path, note_error)


@pytest.mark.parametrize("activation", ["Identity", "Tanh", "ReLU", "GELU", "Sigmoid"])
def test_dense_and_normalize(activation, tmp_path, note_error):
    dense = modules.Dense(16, 6, activation != "ReLU", getattr(torch.nn, activation)())
    after = modules.Pooling(16), dense, modules.Normalize()
    folder = tiny_sentences(tmp_path, *after, family="distilbert")
    compare(Sentences, folder, tmp_path, note_error)
    compare(Sentences, folder, tmp_path, note_error, classes=3)


def expect_same_tokens(origin, folder):
    tuner = ol.fine_tune.Tuner(folder)
    expected = origin(folder).prepare(TEXTS)
    (batch,) = ol.io.DataLoader(tuner.texts(TEXTS), batch_size=len(TEXTS))
    for spec, tokens in zip(tuner.inputs, batch, strict=True):
        np.testing.assert_array_equal(tokens, expected[spec.name], spec.name)


def test_lowercase_and_length_of_sentence_transformers(tmp_path):
    folder = tiny_sentences(tmp_path, modules.Pooling(16))
    settings = {"do_lower_case": True, "max_seq_length": 9}
    (folder / "sentence_bert_config.json").write_text(json.dumps(settings))
    expect_same_tokens(Sentences, folder)


def expect_same_pixels(origin, folder, tmp_path):
    """Pillow rounds between its two passes, so a pixel may differ by a few of its 255 levels."""
    rng = np.random.default_rng(0)
    (tmp_path / "photos/class").mkdir(parents=True)
    photos = []
    for i, size in enumerate([(301, 500), (411, 290), (30, 45), (260, 263)]):
        noise = Image.fromarray(rng.integers(40, 216, (size[0] // 3, size[1] // 3, 3), np.uint8))
        photos.append(noise.resize(size[::-1], Image.Resampling.NEAREST))
        photos[-1].save(tmp_path / f"photos/class/{i}.png")
    data = ol.fine_tune.Tuner(folder).open_data(tmp_path / "photos", labels="none")
    ((pixels,),) = ol.io.DataLoader(data, batch_size=len(photos))
    expected = origin(folder).prepare(photos)["pixel_values"].numpy()
    level = (expected.max() - expected.min()) / 255
    assert np.abs(pixels - expected).max() < 2 * level


@pytest.mark.parametrize(
    ("family", "processor", "settings"),
    [
        ("vit", "ViT", {"size": 12, "do_normalize": False}),
        ("vit", "ViT", {"size": 12, "do_rescale": False, "image_mean": [100, 120, 140]}),
        ("resnet", "ConvNext", {"size": 40, "crop_pct": 0.7, "resample": 2}),
        ("resnet", "ConvNext", {}),
        ("dinov2", "Bit", {"size": 37, "crop_size": 24, "rescale_factor": 0.01}),
        ("dinov2", "Bit", {"size": {"height": 24, "width": 32}, "do_center_crop": False}),
    ],
    ids=name_of,
)
def test_image_processors(family, processor, settings, tmp_path):
    tiny(family, tmp_path / "model")
    settings = {**settings, "image_processor_type": f"{processor}ImageProcessor"}
    (tmp_path / "model/preprocessor_config.json").write_text(json.dumps(settings))
    expect_same_pixels(Transformers, tmp_path / "model", tmp_path)


def test_squashed_photos_of_timm(tmp_path):
    tiny_timm("resnet18", tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    config["pretrained_cfg"].update(crop_mode="squash", crop_pct=0.85, interpolation="bilinear")
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    expect_same_pixels(Timm, tmp_path / "model", tmp_path)


@pytest.mark.parametrize(
    ("name", "origin", "options"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", Sentences, {}),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", Transformers, {"classes": 2}),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", Transformers, {}),
        ("FacebookAI/roberta-base", Transformers, {"classes": 2}),
        ("timm/resnet18.a1_in1k", Timm, {}),
        ("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", Timm, {}),
        ("microsoft/resnet-50", Transformers, {}),
        ("facebook/dinov2-small", Transformers, {"classes": 2}),
    ],
    ids=lambda value: value.split("/")[1] if isinstance(value, str) else "",
)
def test_pretrained(name, origin, options, tmp_path, note_error):
    folder = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    # PyTorch's own gradients differ between float32 and float64 by 2e-3 for this RoBERTa, and by up
    # to 3e-3 for resnet18, where rounding puts a few of millions of ReLUs on the other side of 0.
    # Against float64, Oarlock may err by twice as much.
    limit = 6e-3 if "resnet" in name or "roberta" in name else 2e-4
    compare(origin, folder, tmp_path, note_error, limit, **options)
    if len(ol.fine_tune.Tuner(folder).inputs[0].shape) == 4:
        expect_same_pixels(origin, tmp_path / "tuned", tmp_path)
    else:
        expect_same_tokens(origin, tmp_path / "tuned")


def documented(name):
    """A function of the manual's sample for callers of ONNX Runtime."""
    page = (Path(__file__).parents[2] / "docs/model-folders.md").read_text()
    names = {}
    exec(re.search(r"```python\n(import json.*?)```", page, re.DOTALL)[1], names)
    return names[name]


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("max_length", [None, 5])
def test_the_manual_feeds_texts_to_an_export(family, max_length, tmp_path):
    tiny(family, tmp_path / "model", pad_token_id=0)
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)})
    tokenizer.save_pretrained(tmp_path / "model")
    tuner = ol.fine_tune.Tuner(tmp_path / "model", max_length=max_length)
    tuner.export_onnx(tmp_path / "model.onnx")
    expected = torch.tensor(tuner.predict(tuner.texts(TEXTS))["logits"])
    assert error_of(documented("classify_texts")(tmp_path / "model.onnx", TEXTS), expected) < 2e-5


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_the_manual_feeds_photos_to_an_export(name, tmp_path, note_error):
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    ol.fine_tune.Tuner(folder).export_onnx(tmp_path / "model.onnx")
    (tmp_path / "photos").mkdir()
    photo = np.random.default_rng(0).integers(40, 216, (30, 47, 3), np.uint8)
    file = tmp_path / "photos/0.png"
    Image.fromarray(photo).resize((470, 301), Image.Resampling.NEAREST).save(file)
    tuner = ol.fine_tune.Tuner(tmp_path / "model.onnx")
    (expected,) = tuner.predict(tuner.open_data(tmp_path / "photos", labels="none")).values()
    actual = documented("classify_photo")(tmp_path / "model.onnx", file)
    error = error_of(actual, torch.tensor(expected[0]))
    note_error("model folders, photos prepared by Pillow", error)
    assert error < 2e-2
