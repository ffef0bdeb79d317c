"""`mcg export --to` and `--for qgis`, through the commands of their guide."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard

import mcg
from mcg.data.scenes import CLASSES, scene
from mcg.geometry.size import Size
from mcg.images.pixels import GREY
from mcg.model.weights import Weights
from tests.guides import run_guide
from tests.model.helpers import trained_like

SIDE = 64


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a model that squeezed frames of 256 × 128 into its square input."""
    folder = tmp_path_factory.mktemp("guide")
    small = {"depths": (1, 1, 1, 1), "decoder_layers": 1, "cascaded_attention": False}
    model = trained_like("mcg-nano", classes=3, queries=20, **small)
    card = {"threshold": 0.001, "usual_side": 256, "aspects": (2, 2, 2), "nms_iou": 0.5}
    weights = Weights(model, Size(SIDE, SIDE), CLASSES, (1, 2, 3), **card)
    weights.save(folder / "runs/first/best.safetensors")
    scene(np.random.default_rng(0))[0].save(folder / "photo.jpg")
    assert run_guide("export.md", folder)["boxes"].shape == (1, 20, 4)
    return folder


@pytest.fixture
def tile():
    return np.array(scene(np.random.default_rng(1))[0].resize((SIDE, SIDE)))


def expected(folder, tile):
    """What the weights find in the tile, when it is the middle half of a frame."""
    frame = np.pad(tile, [(0, 0), (SIDE // 2, SIDE // 2), (0, 0)], constant_values=GREY)
    found = mcg.Detector.load(folder / "runs/first", device="cpu", tile=0)(frame)
    found = replace(found, xyxy=(found.xyxy - [SIDE // 2, 0] * 2).clip(0, SIDE))
    return found[found.xyxy[:, 2] > found.xyxy[:, 0]]


def test_the_qgis_file_gives_the_models_boxes_at_the_scale_of_training(folder, tile):
    from mcg.infer.onnx.exported import open_session

    session = open_session(folder / "qgis.onnx")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["class_names"] == {str(i): name for i, name in enumerate(CLASSES)}
    assert metadata["resolution"] == 10  # 128 pixels of 5 cm come to 64
    assert [one.shape for one in session.get_inputs()] == [[1, 3, SIDE, SIDE]]
    ((rows,),) = session.run(None, {"images": tile.transpose(2, 0, 1)[None] / np.float32(255)})
    rows, found = rows[rows[:, 4] >= metadata["det_conf"]], expected(folder, tile)
    xyxy = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    distance = abs(xyxy[:, None] - found.xyxy).max(2)
    same = distance.min(0) < 0.5
    assert len(found) >= 5 and same.mean() >= 0.8
    assert (rows[distance.argmin(0), 5:].argmax(1) == found.labels)[same].all()


def test_geodeep_runs_the_qgis_file(folder, tile, tmp_path):
    """GeoDeep is under the AGPL and no dependency. Install it to run this."""
    geodeep, rasterio = pytest.importorskip("geodeep"), pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.1, 0, 5e5, 0, -0.1, 5e6)}
    shape = {"width": SIDE, "height": SIDE, "count": 3, "dtype": "uint8"}
    with rasterio.open(tmp_path / "a.tif", "w", **place, **shape) as raster:
        raster.write(tile.transpose(2, 0, 1))
    boxes, _, classes = geodeep.detect(str(tmp_path / "a.tif"), str(folder / "qgis.onnx"))
    found = expected(folder, tile)
    distance = abs(np.array(boxes)[:, None] - found.xyxy).max(2)
    assert len(boxes) >= 3 and np.mean(distance.min(1) < 1.5) >= 0.8  # it cuts to whole pixels
    assert {name for _, name in classes} <= set(CLASSES)


def test_qgis_needs_a_resolution(folder, cli):
    status, _, error = cli(
        "export", folder / "runs/first", "--for", "qgis", "--out", folder / "b.onnx"
    )
    assert status == 2 and "--metres-per-pixel" in error


def test_the_folder_is_weights_with_a_card(first, data, tmp_path):
    shared = mcg.export_folder(first.path, tmp_path / "shared", license="mit", data_license="CC0")
    ours, theirs = Weights.load(first.path), Weights.load(shared)
    torch.testing.assert_close(theirs.model.state_dict(), ours.model.state_dict(), rtol=0, atol=0)
    assert theirs.header() == ours.header()
    card = ModelCard.load(shared / "README.md")
    assert (card.data.license, card.data.pipeline_tag) == ("mit", "object-detection")
    assert all(fact in card.text for fact in (*CLASSES, "| 64 |", "CC0", "at step 3"))
    assert not any(str(data.parents[1]).encode() in file.read_bytes() for file in shared.iterdir())


def test_the_card_has_the_scores_of_those_weights_and_names_stay_text(folder, tmp_path):
    weights = replace(Weights.load(folder / "runs/first"), class_names=("a|b", "<img>", "[c](d)"))
    log = [{"step": 1, "AP": 31.0, "AP/a|b": 12.0}, {"step": 2, "AP": 27.0}]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, log)))
    cards = {}
    for name in ("best", "last"):
        weights.save(file := tmp_path / f"{name}.safetensors")
        cards[name] = (mcg.export_folder(file, tmp_path / name) / "README.md").read_text()
    assert "| 31.0 |" in cards["best"] and "| 27.0 |" in cards["last"]
    assert all(row in cards["best"] for row in (r"| a\|b | 12.0 |", r"\<img\>", r"\[c\](d)"))
