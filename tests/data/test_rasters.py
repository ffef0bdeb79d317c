import json
from itertools import combinations

import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import Affine

import mcg
from mcg.data.dataset import open_dataset
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from mcg.images.decode import load_image
from mcg.images.pixel_rule import PixelRule
from tests.infer.rasters import NORTH_UP, TURNED, rings, write_geojson, write_raster
from tests.infer.stand_in import exact_detector, painted, scattered

BOXES, LABELS = scattered(896, 768, 32)  # no box crosses a chip's border
NAMES = [("orange", "pink")[label] for label in LABELS]


def labelled(path, transform=NORTH_UP, boxes=BOXES, field="class"):
    write_raster(path, painted(896, 768, boxes, LABELS), transform)
    properties = [{field: name} for name in NAMES[: len(boxes)]]
    return write_geojson(path.with_suffix(".geojson"), rings(boxes, transform), properties)


def corner(sample):
    return np.array([int(part[1:]) for part in sample.name.rpartition("/")[2].split("_")])


def objects(dataset):
    return sorted(
        (*(box + np.tile(corner(sample), 2)).round(2).tolist(), dataset.classes.names[label])
        for split in dataset.splits.values()
        for sample in split
        for box, label in zip(sample.xyxy, sample.labels, strict=True)
    )


TRUTH = sorted((*box, name) for box, name in zip(BOXES.tolist(), NAMES, strict=True))


@pytest.mark.parametrize("given", ["", "a.tif", "a.geojson"])
def test_chips_show_each_object_where_its_label_is(tmp_path, given):
    labelled(tmp_path / "a.tif", TURNED)
    dataset = open_dataset(tmp_path / given)
    assert objects(dataset) == TRUTH and list(dataset.splits) == ["train", "val"]
    for sample in dataset.split("val"):
        pixels = np.array(load_image(sample.image))
        mask = painted(sample.width, sample.height, sample.xyxy.round().astype(int))[..., 0] > 184
        assert ((pixels[..., 0] > 184) == mask).all()


@pytest.mark.parametrize(("crs", "suffix"), [("EPSG:3857", "gpkg"), ("EPSG:4258", "shp")])
def test_labels_in_another_crs_and_file(tmp_path, crs, suffix):
    labelled(tmp_path / "a.tif").unlink()
    shapes = shapely.to_wkb(shapely.polygons(rings(BOXES, to=crs)))
    fields = [np.array(NAMES, object)], ["Label"]
    pyogrio.raw.write(tmp_path / f"b.{suffix}", shapes, *fields, geometry_type="Polygon", crs=crs)
    assert objects(open_dataset(tmp_path)) == TRUTH


def test_an_object_on_a_border_counts_once_and_its_rest_is_ignored(tmp_path):
    labelled(tmp_path / "a.tif", boxes=np.array([(112, 10, 132, 30), (300, 300, 320, 320)]))
    chips = [sample for split in open_dataset(tmp_path).splits.values() for sample in split]
    by_corner = {tuple(corner(sample).tolist()): sample for sample in chips}
    np.testing.assert_allclose(by_corner[0, 0].xyxy, [(112, 10, 128, 30)], atol=0.01)
    np.testing.assert_allclose(by_corner[128, 0].ignored_xyxy, [(0, 10, 4, 30)], atol=0.01)
    assert sum(len(sample.labels) for sample in chips) == 2
    assert max(map(max, by_corner)) == 256  # the rest of the map was not labelled


@pytest.mark.parametrize("seed", range(3))
def test_val_shares_no_ground_with_train_even_across_flights(tmp_path, seed):
    shifts = {"may": (0, 0), "june": np.random.default_rng(seed).integers(-200, 200, 2)}
    for name, (x, y) in shifts.items():
        labelled(tmp_path / f"{name}.tif", Affine(0.05, 0, 5e5 + x / 20, 0, -0.05, 5e6 - y / 20))
    splits = open_dataset(tmp_path).splits
    corners = [
        np.array([corner(sample) + shifts[sample.name.split("/")[0]] for sample in split])
        for split in splits.values()
    ]
    side = splits["val"][0].width
    for train, val in combinations(corners, 2):
        assert abs(train[:, None] - val).max(2).min() >= side - 1
    assert 0.05 < len(splits["val"]) / len(splits["train"]) < 0.3


def test_rasters_come_to_one_resolution_which_shards_keep(tmp_path):
    for name, metres in ("train/a", 0.05), ("train/b", 0.05), ("val/c", 0.025):
        labelled(tmp_path / f"data/{name}.tif", Affine(metres, 0, 5e5, 0, -metres, 5e6))
    val = pack(tmp_path / "data", tmp_path / "shards").split("val")
    assert [sample.metres_per_pixel for sample in val] == [pytest.approx(0.05, 1e-3)] * len(val)
    widths = np.concatenate([sample.xyxy[:, 2] - sample.xyxy[:, 0] for sample in val])
    np.testing.assert_allclose(
        sorted(widths), sorted(BOXES[:, 2] - BOXES[:, 0]) / np.array(2), 1e-3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.update(geometry={"type": "Point", "coordinates": [15, 49]}), "1: is a Point"),
        (lambda f: f["properties"]["class"] == "pink" and f.pop("type"), "features can be read"),
        (lambda f: f.update(properties={"class": None}), "feature 1: has no class"),
        (lambda f: f.update(properties={"species": "oak"}), "no field named class; it has species"),
        (lambda f: [xy.reverse() for xy in f["geometry"]["coordinates"][0]], "lies on a raster"),
        (
            lambda f: f["geometry"].update(coordinates=rings(BOXES[:1], to="EPSG:32633").tolist()),
            "in longitude and latitude",
        ),
    ],
)
def test_faulty_labels_are_named(tmp_path, change, message):
    file = labelled(tmp_path / "a.tif")
    document = json.loads(file.read_text())
    for feature in document["features"]:
        change(feature)
    file.write_text(json.dumps(document))
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path)


def test_labels_that_could_be_either_file_are_refused(tmp_path):
    file = labelled(tmp_path / "a.tif")
    (tmp_path / "c.geojson").write_text(file.rename(tmp_path / "b.geojson").read_text())
    with pytest.raises(UserError, match=r"could be labelled by b\.geojson or c\.geojson"):
        open_dataset(tmp_path)
    assert objects(open_dataset(tmp_path / "c.geojson")) == TRUTH


def test_a_flagged_feature_is_an_ignored_region(tmp_path):
    labelled(tmp_path / "a.tif")
    flags = [{"class": "car", "Difficult": flag} for flag in (None, 1)]
    write_geojson(tmp_path / "a.geojson", rings([(8, 8, 20, 20), (40, 40, 60, 60)]), flags)
    ((chip,),) = (dataset := open_dataset(tmp_path)).splits.values()
    assert objects(dataset) == [(8, 8, 20, 20, "car")]
    np.testing.assert_allclose(chip.ignored_xyxy, [(40, 40, 60, 60)], atol=0.01)


def test_deep_rasters_share_the_range_of_the_training_ones(tmp_path):
    """Val is a little warmer. With a range of its own it would look the same as train."""
    for name, ground in ("train/a", 3340), ("val/b", 3400):
        labelled(tmp_path / f"data/{name}.tif", boxes=BOXES[:3])
        pixels = np.where(painted(896, 768, BOXES)[..., :1] > 184, 3570, ground)
        write_raster(tmp_path / f"data/{name}.tif", pixels.astype(np.uint16))
    packed = pack(tmp_path / "data", tmp_path / "shards")
    assert (packed.pixel_rule.low, packed.pixel_rule.high) == (3340, 3570)
    grounds = [np.median(load_image(split[0].image)) for split in packed.splits.values()]
    assert grounds == pytest.approx([0, 256 * 60 / 230], abs=2)


def test_a_raster_of_many_bands_is_scored_with_the_weights_bands(tmp_path):
    labelled(tmp_path / "val/a.tif", boxes=BOXES[:3])
    pixels = painted(896, 768, BOXES[:3], LABELS)[..., [1, 1, 2, 1, 0]]
    write_raster(tmp_path / "val/a.tif", pixels, nodata=1, photometric="MINISBLACK")
    detector = exact_detector(pixel_rule=PixelRule((5, 4, 3)))
    assert mcg.evaluate(tmp_path, detector).metrics["AP50"] == pytest.approx(100)
