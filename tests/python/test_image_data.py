"""Image files and arrays of pixels, as they reach a model."""

import json
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import node
from PIL import Image, ImageOps

import oarlock as ol
from oarlock.io import open_data

pytestmark = pytest.mark.filterwarnings("ignore::oarlock.io.DataWarning")

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 6, 5, 3), "uint8")
LABELS = np.arange(8) // 4


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(tmp_path):
    return tiny.Command(tmp_path)


def write(root, images=PIXELS, names=("cat", "dog"), suffix="png"):
    for i, image in enumerate(images):
        folder = Path(root, names[i * len(names) // len(images)])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{i}.{suffix}")


def inputs(data):
    return np.stack([data[i][0] for i in range(len(data))])


def folders_read(data):
    return {str(Path(name).parent.parent) for name in data.sample_names}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "val"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/pets/Training Set", "archive/pets/Test Set"),
        ("train2017", "val2017"),
    ],
)
def test_splits_are_found_inside_wrappers(train, test):
    write(f"data/{train}")
    write(f"data/{test}")
    data = open_data("data")
    assert (data.classes, folders_read(data)) == (["cat", "dog"], {f"data/{train}"})
    assert folders_read(open_data("data", schema=data.schema, split="test")) == {f"data/{test}"}


def test_classes_may_have_folders_of_their_own():
    write("data/train station", names=("day", "night"))
    write("data/harbour", names=("images",))
    assert open_data("data").classes == ["harbour", "train station"]


def test_a_class_of_trains_is_not_taken_for_a_split():
    write("data", names=("bus", "car"))
    write("data/train", names=("images",))
    assert open_data("data").classes == ["bus", "car", "train"]
    write("data/train", names=("freight", "metro"))
    with pytest.raises(ol.Error, match="could be the training split, or a class beside"):
        open_data("data")


def test_an_unused_split_is_noted():
    write("data/train")
    write("data/holdout")
    with pytest.warns(ol.io.DataWarning) as notes:
        open_data("data")
    assert any("'holdout' are not used" in str(note.message) for note in notes)


def test_measurements_are_not_taken_for_pixels():
    np.savez("wet.npz", x=PIXELS / 4.1, label=LABELS)
    np.savez("dry.npz", x=PIXELS / 500, label=LABELS)
    dry = open_data("dry.npz", schema=open_data("wet.npz", as_images=True).schema)
    assert_allclose(inputs(dry), PIXELS.transpose(0, 3, 1, 2) / 500, atol=1e-6)


def test_folders_that_could_be_splits_or_classes_are_refused():
    write("data/lernen")
    write("data/pruefen")
    with pytest.raises(ol.Error, match=r"either could be the classes.*--eval-data"):
        open_data("data")


def test_predictions_are_for_a_test_folder_without_classes_or_for_one_file(cli):
    write("data/train")
    write("data", PIXELS[:3], names=("test",))
    cli("train mlp --data data --epochs 1 --out m.onnx")
    all_three = cli.predict("m.onnx --data data")["output"]
    assert len(all_three) == 3
    assert_allclose(cli.predict("m.onnx --data data/test/1.png")["output"], all_three[1:2], 1e-5)
    assert "one image" in cli("train mlp --data data/test/1.png --epochs 1", status=1)


def test_all_unreadable_files_are_named_before_training():
    write("data", suffix="jpg")
    for name in ("cat/1.jpg", "dog/6.jpg"):
        path = Path("data", name)
        path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ol.Error, match=r"(?s)2 images cannot be read.*cat/1\.jpg.*dog/6\.jpg"):
        open_data("data")


def test_folders_name_the_amounts_of_a_regression():
    write("ages", names=("20", "37.5"))
    data = open_data("ages", labels="values")
    assert_array_equal([data[i][1] for i in (0, 7)], [[20], [37.5]])
    write("pets")
    with pytest.raises(ol.Error, match="must be the amount"):
        open_data("pets", labels="values")


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_twelve_bits_in_sixteen_keep_their_contrast(suffix):
    scans = np.random.default_rng(1).integers(1000, 3000, (8, 6, 5)).astype("uint16")
    write("scans", scans, suffix=suffix)
    data = open_data("scans")
    assert_allclose(inputs(data)[:, 0], scans / 4095, atol=1e-6)
    write("dark", scans // 8, suffix=suffix)
    later = open_data("dark", schema=data.schema, labels="none")
    assert_allclose(inputs(later)[:, 0], scans // 8 / 4095, atol=1e-6)
    write("bright", scans * 16, suffix=suffix)
    with pytest.raises(ol.Error, match="trained on images of up to 4095"):
        open_data("bright", schema=data.schema, labels="none")

    # A schema of the first format has no level, and its model has seen 8 bits.
    first = json.loads(data.schema) | {"version": 1}
    del first["white_level"], first["pixel_range"]
    rounded = inputs(open_data("scans", schema=json.dumps(first)))
    assert_allclose(rounded[:, 0], np.round(scans / 257) / 255, atol=1e-6)


def test_photos_are_cropped_as_the_schema_says():
    photos = np.random.default_rng(1).integers(0, 256, (2, 16, 32, 3), "uint8")
    write("data", photos)
    data = open_data("data", image_shape=[3, 8, 8], crop_images=True)
    fitted = ImageOps.fit(Image.fromarray(photos[0]), (8, 8), Image.Resampling.BILINEAR)
    for opened in (data, open_data("data", schema=data.schema)):
        assert_allclose(opened[0][0] * 255, np.transpose(fitted, (2, 0, 1)), atol=1.01)


def test_later_pixels_get_the_range_of_the_training_pixels():
    write("photos", names=("0", "1"))
    np.savez("bytes.npz", x=PIXELS, label=LABELS)
    np.savez("wide.npz", x=PIXELS.astype("float32"), label=LABELS)
    np.savez("unit.npz", x=PIXELS / 255, label=LABELS)
    np.savez("centred.npz", x=PIXELS / 128 - 1, label=LABELS)
    wide = open_data("wide.npz", as_images=True, mean=100, std=50)
    for name in ("photos", "bytes.npz"):
        assert_allclose(inputs(open_data(name, schema=wide.schema)), inputs(wide), atol=1e-5)
    with pytest.raises(ol.Error, match="multiply them by 255"):
        open_data("unit.npz", schema=wide.schema)

    photos = open_data("photos")
    assert_allclose(inputs(open_data("unit.npz", schema=photos.schema)), inputs(photos), atol=1e-6)
    with pytest.raises(ol.Error, match="divide them by 255"):
        open_data("wide.npz", schema=photos.schema)
    with pytest.raises(ol.Error, match="scaled already"):
        open_data("photos", schema=open_data("centred.npz", as_images=True).schema)


def flat_model():
    weights = tiny.draw(w=(90, 2))
    tiny.write_model(Path("m.onnx"), {"x": ["N", 90]}, [node("MatMul", "x w", "y")], weights)


def test_a_foreign_model_asks_how_to_scale_pixels(cli):
    flat_model()
    write("photos")
    np.savez("bytes.npz", x=PIXELS, label=LABELS)
    for data in ("photos", "bytes.npz"):
        assert "--std 0.229" in cli(f"eval m.onnx --data {data}", status=1)
        cli(f"train m.onnx --data {data} --epochs 1 --mean 0 --std 1 --out t.onnx")
        cli(f"eval t.onnx --data {data}")


def test_floats_leave_their_order_and_range_to_later_photos(cli):
    flat_model()
    write("photos")
    np.savez("wide.npz", x=PIXELS.astype("float32"), label=LABELS)
    cli("train m.onnx --data wide.npz --epochs 1 --out t.onnx")
    expected = cli.predict("t.onnx --data wide.npz")["y"]
    assert_allclose(cli.predict("t.onnx --data photos")["y"], expected, atol=1e-2)
    np.savez("planes.npz", x=PIXELS.transpose(0, 3, 1, 2).astype("float32"), label=LABELS)
    assert "[N, H, W, C]" in cli("eval t.onnx --data planes.npz", status=1)

    np.savez("centred.npz", x=PIXELS / 127.5 - 1, label=LABELS)
    cli("train m.onnx --data centred.npz --epochs 1 --out c.onnx")
    assert "--mean" in cli("eval c.onnx --data photos", status=1)
    expected = cli.predict("c.onnx --data centred.npz")["y"]
    got = cli.predict("c.onnx --data photos --mean 0.5 --std 0.5")["y"]
    assert_allclose(got, expected, atol=1e-4)
