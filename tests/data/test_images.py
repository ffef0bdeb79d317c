import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from mcg.data.dataset import open_dataset
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from mcg.images.decode import image_size, load_image, sample_names, to_rgb
from mcg.infer.predict import find_sources
from tests.data.writers import Picture, problems, write, write_coco, write_image

BOX = (16, 8, 48, 24)


def scene():
    image = Image.new("L", (96, 64), 40)
    image.paste(200, BOX)
    return image


def bright_box(image):
    return image.convert("L").point(lambda value: 255 * (value > 120)).getbbox()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "jpg"),
        ("CMYK", "jpg"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("P", "png"),
        ("I;16", "png"),
        ("I;16", "tif"),
        ("RGB", "bmp"),
    ],
)
def test_every_mode_gives_the_same_rgb(tmp_path, mode, suffix):
    deep = Image.fromarray(np.asarray(scene()).astype(np.uint16) * 257)
    (deep if mode == "I;16" else scene().convert(mode)).save(file := tmp_path / f"a.{suffix}")
    image = load_image(file)
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image, int) - np.asarray(scene())[..., None]).max() <= 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation):
    scene().save(file := tmp_path / f"a.{suffix}", exif=exif(orientation))
    tagged = scene()
    tagged.info["exif"] = exif(orientation).tobytes()
    upright = ImageOps.exif_transpose(tagged)
    assert image_size(file) == upright.size
    with Image.open(io.BytesIO(file.read_bytes())) as opened:
        for image in (load_image(file), load_image(file.read_bytes()), to_rgb(to_rgb(opened))):
            assert (image.size, bright_box(image)) == (upright.size, bright_box(upright))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_stored_pixels_follow_the_object(tmp_path, orientation):
    root = write_coco(tmp_path / "data", {"val": [Picture("a.jpg", [("car", *BOX)])]})
    scene().save(root / "val2017/a.jpg", exif=exif(orientation))
    assert problems(root, "val") == {"turned_labels": 1}
    for dataset, scale in [
        (open_dataset(root), 1),
        (pack(root, tmp_path / "kept"), 1),
        (pack(root, tmp_path / "halved", max_side=48), 0.5),
    ]:
        sample = dataset.split("val")[0]
        assert (sample.width, sample.height) == (64, 96)
        assert bright_box(load_image(sample.image)) == tuple(sample.xyxy[0] * scale)


def test_at_least_decodes_smaller_but_not_too_small(tmp_path):
    file = write_image(tmp_path / "a.jpg", (400, 200), exif=exif(6))
    assert load_image(file, at_least=(50, 100)).size == (50, 100)
    assert load_image(file, at_least=(51, 100)).size == (100, 200)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("kept", [0, 0.002, 0.5, 0.97])
def test_a_truncated_image_is_named(tmp_path, suffix, kept):
    content = write_image(tmp_path / f"a.{suffix}").read_bytes()
    with pytest.raises(UserError, match=r"^north: "):
        load_image(content[: int(kept * len(content))], "north", at_least=(1, 1))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [13_100, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    scene().save(encoded := io.BytesIO(), "PNG")
    content = encoded.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(UserError, match="limit of 170,000,000 pixels"):
        image_size(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_finding_and_naming(tmp_path):
    files = ["a.jpg", "a.jpg.png", "a.png", "b.1.JPG", "x/c.jpg", "y/c.jpg"]
    for file in [*files, ".hidden/d.jpg", "x/._c.jpg", "notes.txt", "jpg"]:
        write(tmp_path / file, "")
    found = list(find_sources(tmp_path).values())
    assert found == [tmp_path / file for file in files]
    assert sample_names(found, tmp_path) == ["a.jpg", "a.jpg.png", "a.png", "b.1", "x/c", "y/c"]
