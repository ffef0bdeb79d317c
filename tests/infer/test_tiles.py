import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mcg import Detections, Detector
from mcg.data.sample import Sample
from mcg.data.scenes import write_scenes
from mcg.detections.classes import Classes
from mcg.infer import reader
from mcg.infer.tiling.seams import Seen, merge
from mcg.infer.tiling.tiles import OVERLAP, grid
from mcg.model.weights import Weights
from tests.infer.stand_in import assert_finds, exact_detector, painted, scattered


@given(st.integers(1, 9000), st.integers(32, 2000))
def test_tiles_cover_the_frame_and_overlap(length, tile):
    left, _, right, _ = grid(length, 1, tile, tile).T
    assert (left[0], right[-1]) == (0, max(length, tile)) and (right - left == tile).all()
    assert (right[:-1] - left[1:] >= OVERLAP * tile - 1).all()


@pytest.mark.parametrize("cell", [20, 45, 110, 300])
@pytest.mark.parametrize("size", ["128", "96x128"])
def test_objects_of_any_size_across_seams_come_once_and_whole(cell, size):
    xyxy, labels = scattered(931, 617, cell)
    detector = exact_detector(128, size=size)
    assert_finds(detector(painted(931, 617, xyxy, labels)), xyxy, labels, 0.01 if cell < 45 else 8)
    assert max(detector.runner.batches) == detector.batch > 1


def test_pieces_are_joined_where_the_whole_frame_shows_nothing():
    xyxy = [(30, 100, 1900, 104), (1000, 150, 1004, 390)]
    assert_finds(exact_detector(128)(painted(2000, 400, xyxy)), xyxy)


def test_tiles_of_another_scale_and_frames_of_mixed_sizes():
    sizes = [(900, 500), (256, 256), (1000, 90), (300, 700)]
    truths = [2 * scattered(width // 2, height // 2, 22)[0] for width, height in sizes]
    images = [painted(*size, xyxy) for size, xyxy in zip(sizes, truths, strict=True)]
    for found, xyxy in zip(exact_detector(256)(images), truths, strict=True):
        assert_finds(found, xyxy, tolerance=2)


def seen(window, *rows):
    table = np.array(rows, float).reshape(-1, 6)
    classes = Classes(("rider", "bike"), (1, 2))
    found = Detections(table[:, :4], table[:, 4], table[:, 5].astype(int), classes)
    return Seen(np.array(window, float), found)


LEFT, RIGHT, WHOLE = (0, 0, 100, 100), (80, 0, 180, 100), (0, 0, 180, 100)


def test_overlapping_objects_stay_apart_and_a_disputed_class_gives_one_box():
    left = seen(LEFT, (85, 10, 95, 20, 0.9, 0), (85, 11, 95, 22, 0.6, 1), (85, 50, 95, 60, 0.5, 0))
    right = seen(
        RIGHT, (85, 11, 95, 21, 0.8, 0), (85, 11, 95, 21, 0.7, 1), (85, 50, 95, 61, 0.6, 1)
    )
    assert merge([left, right], seen(WHOLE)).to_numpy()[:, [1, 3, 5]].tolist() == [
        [10, 20, 0],
        [11, 21, 1],
        [50, 61, 1],
    ]


def test_the_whole_frame_adds_only_large_objects_and_a_weak_box_shapes_nothing():
    left = seen(LEFT, (60, 10, 100, 30, 0.9, 0))
    right = seen(RIGHT, (80, 10, 120, 30, 0.8, 0))
    whole = seen(WHOLE, (5, 5, 12, 12, 0.9, 0), (10, 40, 170, 90, 0.7, 1), (55, 8, 125, 30, 0.1, 0))
    assert merge([left, right], whole).xyxy.tolist() == [[60, 10, 120, 30], [10, 40, 170, 90]]


def test_only_frames_well_over_the_training_images_get_tiles_by_default(capsys):
    detector, xyxy = exact_detector(longest_side=128), [(10, 10, 30, 30), (200, 100, 204, 104)]
    assert len(detector(painted(160, 160, xyxy))) == 1
    assert (detector.setting, capsys.readouterr().err) == ("128", "")
    for found in detector([painted(257, 256, xyxy)] * 2):
        assert_finds(found, xyxy)
    assert capsys.readouterr().err.count("tiles of 128 px") == 1
    assert len(exact_detector(0, longest_side=128)(painted(257, 256, xyxy))) == 1


def test_default_tiles_show_objects_as_most_training_images_did():
    xyxy = scattered(410, 200, 12)[0]
    detector = exact_detector(longest_side=200, usual_side=128)
    assert_finds(detector(painted(410, 200, xyxy)), xyxy)


def test_a_model_of_native_crops_always_sees_objects_at_their_own_scale():
    detector = exact_detector(size="96x128", native=True, longest_side=2000)
    for width, height in (200, 150), (50, 40), (400, 30):
        xyxy, labels = scattered(width, height, 15)
        assert_finds(detector(painted(width, height, xyxy, labels)), xyxy, labels)


def test_tiles_of_a_reduced_copy_give_boxes_in_the_original():
    xyxy, content = scattered(400, 300, 20)[0], io.BytesIO()
    Image.fromarray(painted(400, 300, xyxy)).save(content, "PNG")
    sample = Sample("a", content.getvalue(), 1200, 900, np.zeros((0, 4)), np.zeros(0, int))
    (found,) = exact_detector(384).candidates([sample])
    assert_finds(found[found.scores > 0.5], 3 * xyxy)


@pytest.mark.parametrize(("width", "tile"), [(128, None), (300, 128)])
def test_more_objects_than_queries_are_all_found(capsys, width, tile):
    xyxy, labels = scattered(width, 128, 10)
    assert_finds(exact_detector(tile, 60)(painted(width, 128, xyxy, labels)), xyxy, labels)
    assert "read in parts" in capsys.readouterr().err


@pytest.mark.parametrize(("tile", "queries"), [(0, 60), (None, 5)])
def test_objects_that_stay_out_of_reach_are_reported(capsys, tile, queries):
    assert len(exact_detector(tile, queries)(painted(128, 128, scattered(128, 128, 10)[0]))) < 144
    assert "may be missing" in capsys.readouterr().err


def test_large_frames_are_not_read_far_ahead(monkeypatch):
    monkeypatch.setattr(reader, "GROUP_PIXELS", 2 * 500 * 500)
    images = iter([painted(500, 500, [])] * 20)
    next(exact_detector(128).stream(images))
    assert len(list(images)) >= 16


def test_eval_and_predict_take_tiles(cli, exact, tmp_path):
    xyxy, labels = scattered(900, 600, 90)
    xyxy[:, 2:] = xyxy[:, :2] + 6
    (tmp_path / "val").mkdir()
    Image.fromarray(painted(900, 600, xyxy, labels)).save(tmp_path / "val/a.png")
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 900, "height": 600}],
        "categories": [{"id": 3, "name": "orange"}, {"id": 7, "name": "pink"}],
        "annotations": [
            {"id": i, "image_id": 1, "category_id": (3, 7)[labels[i]], "bbox": [x, y, 6, 6]}
            for i, (x, y) in enumerate(xyxy[:, :2].tolist())
        ],
    }
    (tmp_path / "val/_annotations.coco.json").write_text(json.dumps(coco))

    def scores(*options):
        found = json.loads(cli("eval", "--data", tmp_path, "--json", *options)[1])
        return round(found["AP"]), found["size"]

    assert scores("--weights", exact()) == (0, "128")
    assert scores("--weights", exact(), "--tile", 128) == (100, "128, tiles of 128")
    assert scores("--weights", exact(longest_side=128)) == (100, "128, tiles of 128")
    assert scores("--weights", exact(nms_iou=0.6)) == (0, "128, NMS 0.6")
    assert scores("--weights", exact(nms_iou=0.6), "--nms-iou", 1) == (0, "128")
    cli(
        "predict", exact(), tmp_path / "val", "--out", tmp_path / ".out", "--tile", 128, "--no-draw"
    )
    assert scores("--results", tmp_path / ".out")[0] == 100


def test_training_records_what_tiles_depend_on(cli, tmp_path):
    write_scenes(tmp_path / "scenes", {"train": 2, "val": 1})
    (tmp_path / "native.yaml").write_text("augmentation: {native: true}")
    recipe = "--recipe", tmp_path / "native.yaml", "--model", "mcg-nano", "--size", 64
    run = "--data", tmp_path / "scenes", "--out", tmp_path / "run", "--steps", 1, "--batch", 2
    assert cli("train", *recipe, *run, "--workers", 0)[0] == 0
    weights = Weights.load(tmp_path / "run")
    assert (weights.longest_side, weights.native) == (128, True)
    assert Detector(weights, device="cpu").tiling.sides(50, 50) == [64]
