import json
import signal
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import shapely
import torch
from PIL import Image
from rasterio import Affine
from rasterio.enums import ColorInterp

import mcg
from mcg.errors import UserError
from mcg.images.raster import Raster
from tests.infer.rasters import NORTH_UP, TURNED, UTM, on_map, rings, write_raster
from tests.infer.stand_in import assert_finds, exact_detector, painted, scattered
from tests.infer.tables import read_table

BOXES, LABELS = scattered(400, 300, 40)
NAMES = [("orange", "pink")[label] for label in LABELS]


def ortho(path, *more, **options):
    return write_raster(path, painted(400, 300, BOXES, LABELS), *more, **options)


def nearest(found, true):
    """For each true point, the position of the nearest one that was found, and how far it is."""
    distance = np.linalg.norm(np.asarray(found)[:, None] - true, axis=2)
    assert len(found) == len(true)
    return distance.argmin(0), distance.min(0).max()


@pytest.mark.parametrize("transform", [NORTH_UP, TURNED])
@pytest.mark.parametrize("kind", [{"driver": "COG", "blocksize": 128}, {"bigtiff": "yes"}])
def test_geojson_is_in_wgs84_with_sizes_in_metres(cli, exact, tmp_path, transform, kind):
    source = ortho(tmp_path / "ortho.tif", transform, **kind)
    assert cli("predict", exact(), source, "--out", tmp_path / "out", "--format", "geojson")[0] == 0
    document = json.loads((tmp_path / "out/ortho.geojson").read_text())
    outlines = np.array([one["geometry"]["coordinates"][0] for one in document["features"]])
    order, error = nearest(outlines[:, :4].mean(1), rings(BOXES, transform)[:, :4].mean(1))
    assert error < 2e-8 and "crs" not in document  # 2 mm
    assert shapely.is_ccw(shapely.linearrings(outlines)).all()
    found = [document["features"][i]["properties"] for i in order]
    assert [one["class"] for one in found] == NAMES
    sizes = [(one["width_m"], one["height_m"]) for one in found]
    np.testing.assert_allclose(sizes, 0.05 * (BOXES[:, 2:] - BOXES[:, :2]), atol=0.002)


def test_geopackage_and_csv_keep_the_rasters_crs(tmp_path):
    source, detector = ortho(tmp_path / "ortho.tif", TURNED), exact_detector()
    centres = np.stack(on_map(*(BOXES[:, :2] + BOXES[:, 2:]).T / 2, TURNED), 1)
    mcg.predict(detector, source, tmp_path / "a", "gpkg")
    with closing(sqlite3.connect(tmp_path / "a/ortho.gpkg")) as file:
        assert file.execute("select srs_id from gpkg_contents").fetchall() == [(32633,)]
    shapes = shapely.from_wkb(pyogrio.raw.read(tmp_path / "a/ortho.gpkg")[2])
    assert nearest(shapely.get_coordinates(shapely.centroid(shapes)), centres)[1] < 0.001

    mcg.predict(detector, source, tmp_path / "b", "csv")
    rows = read_table(tmp_path / "b/objects.csv")
    order, error = nearest([(row["x"], row["y"]) for row in rows], centres)
    assert error < 0.001 and [rows[i]["class"] for i in order] == NAMES
    lonlat = [(rows[i]["longitude"], rows[i]["latitude"]) for i in order]
    np.testing.assert_allclose(lonlat, rings(BOXES, TURNED)[:, :4].mean(1), atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3857", Affine(0.1, 0, 1e6, 0, -0.1, 8_399_738)),  # at 60° north, so 5 cm
        ("EPSG:4326", Affine(0.05 / 55_800, 0, 10, 0, -0.05 / 111_412, 60)),
        ("EPSG:2263", Affine(0.164, 0, 1e6, 0, -0.164, 2e5)),  # in feet
        ('LOCAL_CS["site",UNIT["metre",1]]', Affine(0.05, 0, 0, 0, -0.05, 0)),
    ],
)
def test_metres_are_on_the_ground_in_any_crs(tmp_path, crs, transform):
    objects = mcg.detect_raster(exact_detector(), ortho(tmp_path / "a.tif", transform, crs))
    assert_finds(objects.detections, BOXES, LABELS)
    xyxy = objects.detections.xyxy
    np.testing.assert_allclose(objects.metres, 0.05 * (xyxy[:, 2:] - xyxy[:, :2]), rtol=0.004)
    objects.only("pink").save(tmp_path / "pink.gpkg")
    assert pyogrio.read_info(tmp_path / "pink.gpkg")["features"] == LABELS.sum()


@pytest.mark.parametrize("seed", range(6))
def test_seams_of_tiles_strips_and_blocks_neither_double_nor_lose(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("mcg.infer.geo.windows.BLOCK", 2)
    monkeypatch.setattr("mcg.infer.geo.windows.STRIP_PIXELS", 3 * 128**2)
    width, height = np.random.default_rng(seed).integers(300, 900, 2).tolist()
    boxes, labels = scattered(width, height, (20, 45, 150)[seed % 3], seed)  # up to a tile's size
    source = write_raster(tmp_path / "a.tif", painted(width, height, boxes, labels))
    assert_finds(exact_detector()(source), boxes, labels)


@pytest.mark.parametrize("kind", ["alpha", "mask", "no-data"])
def test_areas_without_data_are_skipped(tmp_path, kind):
    pixels, valid = painted(400, 300, BOXES, LABELS), np.full((300, 400), 255, np.uint8)
    valid[:, 120:] = 0
    options = {"mask": valid}
    if kind == "alpha":
        pixels, options = np.dstack([pixels, valid]), {"photometric": "RGB", "alpha": "yes"}
    elif kind == "no-data":  # orange has no blue, and is data all the same
        pixels, options = pixels * (valid[..., None] > 0), {"nodata": 0}
    detector, shown = exact_detector(), BOXES[:, 0] < 120
    found = detector(write_raster(tmp_path / "a.tif", pixels, **options))
    assert_finds(found, BOXES[shown], LABELS[shown])
    assert sum(detector.runner.batches) == 6  # of 12 tiles


def test_a_box_on_no_data_is_no_object(tmp_path):
    valid = np.full((128, 128), 255, np.uint8)
    valid[:, 64:] = 0
    detector, boxes = exact_detector(), [(8, 8, 40, 40), (80, 8, 112, 40)]
    runner, seen = detector.runner, torch.from_numpy(painted(128, 128, boxes))
    detector.runner = lambda pixels: runner(seen[None])  # as if it saw something in the grey
    assert_finds(detector(write_raster(tmp_path / "a.tif", seen.numpy(), mask=valid)), boxes[:1])


def test_a_raster_is_resampled_to_the_metres_per_pixel_of_training(tmp_path, capsys):
    fine = painted(400, 300, BOXES, LABELS).repeat(3, 0).repeat(3, 1)
    source = write_raster(tmp_path / "a.tif", fine, Affine(0.05 / 3, 0, 5e5, 0, -0.05 / 3, 5e6))
    detector = exact_detector(usual_side=128, metres_per_pixel=0.05)
    assert_finds(detector(source), 3 * BOXES, LABELS, tolerance=0.1)
    assert sum(detector.runner.batches) == 12 and "Resampling" in capsys.readouterr().err
    with pytest.raises(UserError, match="cannot be seen at that scale"):
        exact_detector(usual_side=128, metres_per_pixel=0.001)(source)


def test_sixteen_bits_get_one_range_and_bands_can_be_chosen(tmp_path):
    pixels = painted(400, 300, BOXES, LABELS)
    deep = 3000 + np.dstack([pixels[..., 1], pixels[..., ::-1]]).astype(np.uint16)
    source = write_raster(tmp_path / "a.tif", deep)
    with pytest.raises(UserError, match="has 4 bands"):
        Raster(source).read((400, 300))
    detector = exact_detector()
    detector.pixel_rule = detector.pixel_rule.with_bands("4,3,2")
    raster = Raster(source, detector.pixel_rule)
    assert raster._file.colorinterp[3] != ColorInterp.alpha
    np.testing.assert_allclose(raster.read((400, 300), (0, 0, 3, 3)).pixels, pixels[:3, :3], atol=2)
    np.testing.assert_allclose(raster.read((400, 300)).pixels, pixels, atol=2)


def test_by_default_a_map_gives_text_geojson_and_a_reduced_picture(tmp_path, monkeypatch):
    monkeypatch.setattr("mcg.infer.geo.windows.OVERVIEW_SIDE", 200)
    summary = mcg.predict(exact_detector(), ortho(tmp_path / "a.tif"), tmp_path / "out")
    assert summary.totals == {"orange": NAMES.count("orange"), "pink": NAMES.count("pink")}
    assert len((tmp_path / "out/a.txt").read_text().splitlines()) == len(BOXES)
    assert pyogrio.read_info(tmp_path / "out/a.geojson")["features"] == len(BOXES)
    assert Image.open(tmp_path / "out/pictures/a.jpg").size == (200, 150)


@pytest.mark.parametrize("format", ["geojson", "gpkg"])
def test_a_map_without_objects_gives_an_empty_layer(tmp_path, format):
    source = write_raster(tmp_path / "a.tif", np.zeros((200, 200, 3), np.uint8), nodata=0)
    mcg.predict(exact_detector(), source, tmp_path / "out", format)
    assert pyogrio.read_info(tmp_path / f"out/a.{format}")["features"] == 0


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_keeps_the_objects_so_far(tmp_path):
    detector = exact_detector()
    runner, detector.batch = detector.runner, 4
    detector.runner = lambda pixels: (signal.raise_signal(signal.SIGINT), runner(pixels))[1]
    with pytest.raises(KeyboardInterrupt):
        mcg.predict(detector, ortho(tmp_path / "a.tif"), tmp_path / "out", "geojson")
    assert 0 < pyogrio.read_info(tmp_path / "out/a.geojson")["features"] < len(BOXES)


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize(
    ("case", "message"),
    [("plain", "needs georeferenced"), ("local", "CRS is local"), ("cut", "cannot be decoded")],
)
def test_what_cannot_be_mapped_is_refused(cli, exact, tmp_path, case, message):
    crs = {"plain": None, "local": 'LOCAL_CS["site",UNIT["metre",1]]', "cut": UTM}[case]
    source = ortho(tmp_path / "a.tif", NORTH_UP if crs else None, crs)
    if case == "cut":
        source.write_bytes(source.read_bytes()[:100_000])
    status, _, error = cli("predict", exact(), source, "--out", tmp_path / "o", "--format=geojson")
    assert status == 2 and message in error and not (tmp_path / "o").exists()


def test_maps_name_their_extra(cli, exact, tmp_path, monkeypatch):
    source = ortho(tmp_path / "a.tif")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    monkeypatch.delitem(sys.modules, "mcg.images.raster")
    status, _, error = cli("predict", exact(), source, "--out", tmp_path / "o", "--format", "gpkg")
    assert status == 2 and "mcg-rtdetr[geo]" in error
    assert cli("predict", exact(), source, "--out", tmp_path / "o")[0] == 0  # as a photo
