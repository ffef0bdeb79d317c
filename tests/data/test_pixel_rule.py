"""16-bit, floating-point and multi-band images, and damaged JPEGs."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from mcg.data.dataset import open_dataset
from mcg.data.shards.pack import pack
from mcg.images.decode import load_image
from mcg.images.pixel_rule import PixelRule
from mcg.images.pixels import to_tensor
from tests.data.writers import write, write_image


def thermal(ground=3340, car=230, seed=0):
    values = np.random.default_rng(seed).normal(ground, 12, (64, 96))
    values[20:24, 30:38] += car
    return values.astype(np.uint16)


def contrast(image):
    pixels = np.asarray(image, float)
    return pixels[20:24, 30:38].mean() - np.median(pixels)


def with_fill(values, fill):
    values[:, 60:], values[0, 0] = fill, 60_000  # and a hot pixel
    return values


SAVERS = {
    "png": lambda file, v: Image.fromarray(v).save(file, "PNG"),
    "rgb png": lambda file, v: file.write_bytes(imagecodecs.png_encode(np.dstack([v] * 3))),
    "lzw tiff": lambda file, v: tifffile.imwrite(file, v, compression="lzw"),
    "big-endian tiff": lambda file, v: tifffile.imwrite(file, v, byteorder=">"),
    "planar tiff": lambda file, v: tifffile.imwrite(
        file, np.stack([v] * 3), photometric="rgb", planarconfig="separate"
    ),
    "signed": lambda file, v: tifffile.imwrite(file, v.astype(np.int16) - 4000),
    "celsius": lambda file, v: tifffile.imwrite(file, v / 100 - 20),
    "nan": lambda file, v: tifffile.imwrite(file, with_fill(v.astype(np.float32), np.nan)),
    "zeros": lambda file, v: tifffile.imwrite(file, with_fill(v, 0)),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_a_warm_car_stands_out(tmp_path, kind):
    SAVERS[kind](file := tmp_path / "a.tif", thermal())
    assert contrast(load_image(file)) > 150


def test_a_fitted_rule_gives_a_value_one_level_in_every_frame_that_it_suits():
    rule = PixelRule().fitted(thermal(ground, seed=ground) for ground in (3300, 3400))
    cool, warm = thermal(3300), thermal(3400)
    cool[5, 5] = warm[5, 5] = 3450
    assert rule(cool)[5, 5, 0] == rule(warm)[5, 5, 0] != PixelRule()(cool)[5, 5, 0]
    assert contrast(rule(thermal(9000))) > 150  # another day, or another camera
    assert np.array_equal(to_tensor(cool, rule)[0], rule(cool)[..., 0])


def test_full_range_images_keep_their_upper_byte():
    values = np.random.default_rng(0).integers(9000, 60_000, (40, 40)).astype(np.uint16)
    assert np.array_equal(PixelRule()(values)[..., 0], values >> 8)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_three_bands_of_five(tmp_path, cli, dtype):
    scale = np.iinfo(dtype).max // 255
    bands = np.broadcast_to(np.array([10, 50, 100, 150, 250], dtype) * scale, (64, 96, 5))
    (tmp_path / "val/images").mkdir(parents=True)
    tifffile.imwrite(
        tmp_path / "val/images/a.tif", bands, photometric="minisblack", planarconfig="contig"
    )
    root = write(tmp_path / "val/labels/a.txt", "0 .5 .5 .2 .2").parents[1]
    assert "has 5 bands" in cli("stats", root)[2]
    assert "has no band 6" in cli("stats", root, "--bands", "6,1,2")[2]
    for dataset in (
        open_dataset(root, bands="5,3,1"),
        pack(root, tmp_path / "kept", bands="5,3,1"),
        pack(root, tmp_path / "reduced", bands="5,3,1", max_side=48),
    ):
        (sample,) = dataset.split("val")
        image = load_image(sample.image, rule=sample.pixel_rule)
        assert image.getpixel((9, 9)) == pytest.approx((250, 100, 10), abs=2)


@pytest.mark.parametrize("at", [0.1, 0.5, 0.8])
def test_a_jpeg_with_a_zeroed_block_is_named(tmp_path, cli, at):
    file = write_image(tmp_path / "images/a.jpg", (640, 480))
    write(tmp_path / "labels/a.txt", "0 .5 .5 .2 .2")
    content = bytearray(file.read_bytes())
    assert np.array_equal(load_image(file), load_image(bytes(content)))
    file.write_bytes(content[:-2] + bytes(20) + content[-2:])  # padding is no damage
    assert cli("stats", tmp_path)[0] == 0
    start = int(at * len(content))
    content[start : start + 2**15] = bytes(2**15)
    file.write_bytes(content)
    status, _, error = cli("stats", tmp_path)
    assert status == 2 and "a.jpg: cannot be decoded (Corrupt JPEG" in error
