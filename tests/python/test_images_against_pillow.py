import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import oarlock as ol
from oarlock.io import read_image, transforms

NOISE = np.random.default_rng(0).integers(0, 256, (19, 26, 4), dtype=np.uint8)
PICTURE = Image.fromarray(NOISE)


def planes(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(int)


def as_shown(path, mode):
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    return planes(
        Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert(mode)
    )


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [("a.png", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    + [("a.jpg", mode, {}) for mode in ("L", "RGB", "CMYK")]
    + [("a.png", "L", {"transparency": 100}), ("a.jpg", "RGB", {"progressive": True})]
    + [("a.bmp", mode, {}) for mode in ("1", "L", "P", "RGB")]
    + [("a.gif", mode, {}) for mode in ("L", "P", "RGBA")]
    + [("a.pgm", "L", {}), ("a.ppm", "RGB", {})]
    + [("a.tif", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")]
    + [("a.tif", "RGB", {"compression": kind}) for kind in ("tiff_lzw", "jpeg")]
    + [("a.webp", "RGB", {}), ("a.webp", "RGBA", {"lossless": True})],
)
def test_every_kind_of_pixel(tmp_path, name, mode, options):
    PICTURE.convert(mode).save(tmp_path / name, **options)
    assert_allclose(read_image(tmp_path / name, 3), as_shown(tmp_path / name, "RGB"), atol=1)
    assert_allclose(read_image(tmp_path / name, 1), as_shown(tmp_path / name, "L"), atol=1)


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(NOISE[..., 0].astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert_array_equal(read_image(tmp_path / "a.png"), [NOISE[..., 0]])


def test_spare_bytes_before_the_end_of_a_jpeg_are_no_damage(tmp_path):
    PICTURE.convert("RGB").save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes(
        (tmp_path / "a.jpg").read_bytes()[:-2] + bytes(64) + b"\xff\xd9"
    )
    assert_array_equal(read_image(tmp_path / "b.jpg"), read_image(tmp_path / "a.jpg"))


def test_a_format_that_is_not_read_is_named(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    with pytest.raises(ol.Error, match="HEIC"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.webp"])
def test_photos_are_upright(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    PICTURE.convert("RGB").save(tmp_path / name, exif=exif)
    assert_allclose(read_image(tmp_path / name), as_shown(tmp_path / name, "RGB"), atol=1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.gif", "a.ppm", "a.tif", "a.webp"])
def test_a_cut_file_is_an_error_and_prints_nothing(tmp_path, capfd, name):
    PICTURE.convert("RGB").save(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole), 37):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(ol.Error, match=name):
            read_image(tmp_path / name)
    assert capfd.readouterr() == ("", "")


def test_a_size_that_the_file_cannot_hold_is_refused(tmp_path):
    PICTURE.convert("L").save(tmp_path / "a.jpg")
    lie = (tmp_path / "a.jpg").read_bytes().replace(bytes([0, 19, 0, 26]), bytes([50, 0, 50, 0]))
    (tmp_path / "a.jpg").write_bytes(lie)
    with pytest.raises(ol.Error, match="cannot hold 12800x12800"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("size", [(7, 5), (40, 61), (1, 30), (19, 13)])
def test_resize(size):
    picture = PICTURE.convert("RGB")
    expected = planes(picture.resize(size[::-1], Image.Resampling.BILINEAR))
    assert_allclose(transforms.Resize(size)(planes(picture).astype(np.uint8)), expected, atol=1)
