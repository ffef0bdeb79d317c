import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from mcg import Detector
from mcg.cli import main
from mcg.data.scenes import CLASSES
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.images.pixels import resize
from mcg.infer.onnx import export
from mcg.infer.onnx.exported import Exported
from mcg.infer.onnx.fitting import fitted
from mcg.infer.tiling.tiles import Tiling
from mcg.model.weights import Weights
from tests.api.own_labels import write_own_labels
from tests.model.helpers import trained_like


@pytest.fixture(scope="module")
def file(weights, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    main(["export", str(weights), "--out", str(path)])
    return path


def assert_same_boxes(xyxy, expected, tolerance):
    """Queries of nearly equal score may swap places."""
    assert len(xyxy) == len(expected)
    assert np.quantile(abs(np.asarray(xyxy)[:, None] - expected).max(2).min(0), 0.9) < tolerance


def test_the_file_is_standard_and_describes_itself(file, weights):
    model = onnx.load(file)
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    assert "DeformConv" in {node.op_type for node in model.graph.node}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert tuple(json.loads(metadata["class_names"])) == CLASSES
    assert Exported.load(file).header() == Weights.load(weights).header()
    assert b"backbone.py" not in file.read_bytes() and list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("batch", [1, 3])
def test_the_file_alone_goes_from_pixels_to_boxes(file, weights, photo, batch):
    images = np.stack([np.roll(photo.resize((96, 64)), 9 * i, 1) for i in range(batch)])
    outputs = Exported.load(file).outputs(torch.from_numpy(images))
    expected = Detector.load(weights, device="cpu")(images)
    for xyxy, scores, labels, _, found in zip(*outputs, expected, strict=True):
        assert_same_boxes(xyxy, found.xyxy, 0.01)
        np.testing.assert_allclose(scores, found.scores, atol=1e-4)
        assert (labels.numpy() == found.labels).mean() > 0.9


def test_a_file_of_another_size_gives_the_weights_boxes_at_that_size(weights, photo, tmp_path):
    main(["export", str(weights), "--out", str(tmp_path / "a.onnx"), "--size", "128x160"])
    expected = Detector.load(weights, size="128x160", device="cpu")(photo)
    assert_same_boxes(Detector.load(tmp_path / "a.onnx")(photo).xyxy, expected.xyxy, 0.05)


@pytest.mark.parametrize("shape", [(64, 96), (171, 300), (20, 500)])
def test_the_file_resizes_as_training_does(shape):
    pixels = torch.randint(256, (3, *shape), dtype=torch.uint8)
    stretched = 255 * fitted(pixels.permute(1, 2, 0)[None], Tiling(Size(64, 96), 1.5))[0][0]
    assert (stretched - resize(pixels, 64, 96)).abs().max() < 1.1


def test_the_file_pads_and_suppresses_as_the_detector_does(weights, photo, tmp_path):
    loaded = replace(Weights.load(weights), aspects=(1.5, 1.5, 1.5), nms_iou=0.001)
    export.export(loaded, tmp_path / "a.onnx")
    exported = Exported.load(tmp_path / "a.onnx")
    for size in (30, 64), (96, 20), (96, 64):  # these need no resizing, which rounds
        photo = photo.resize(size)
        xyxy, scores, *_ = exported.outputs(torch.from_numpy(np.array(photo))[None])
        expected = Detector(loaded, device="cpu")(photo)
        assert size != (96, 64) or len(expected) < len(scores[0])
        assert_same_boxes(xyxy[scores > 0], expected.xyxy, 0.05)


def test_the_detector_and_the_commands_take_the_file(cli, file, weights, photo, tmp_path):
    for tile in (0, 150):
        ours, theirs = (Detector.load(w, device="cpu", tile=tile)(photo) for w in (file, weights))
        assert_same_boxes(ours.xyxy, theirs.xyxy, 0.05)
    write_own_labels(tmp_path, weights)
    assert cli("predict", file, tmp_path / "val", "--out", tmp_path / ".out")[0] == 0
    assert np.loadtxt(tmp_path / ".out/00001.txt", delimiter=",").shape == (60, 8)
    scores = [
        json.loads(cli("eval", "--weights", w, "--data", tmp_path, "--json")[1])["AR100"]
        for w in (file, weights)
    ]
    assert scores[1] > 50 and scores[0] == pytest.approx(scores[1], abs=1)
    with pytest.raises(UserError, match="exported at"):
        Detector.load(file, size=128)


@pytest.mark.parametrize(
    ("name", "changes"), [("dualconv-cgd-p2", {}), ("r50", {"depths": (1, 1, 1, 1)})]
)
def test_other_variants_export(tmp_path, name, changes):
    model = trained_like(name, backbone_width=8, width=32, decoder_layers=1, queries=20, **changes)
    weights = Weights(model, Size(64, 64), tuple("abcdefghij"), tuple(range(10)))
    assert export.export(weights, tmp_path / "model.onnx") < 0.01


def test_a_file_that_differs_is_not_kept(file, weights, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_traced", lambda _: onnx.load(file))
    other = Weights.load(weights)
    other.model.decoder.layers[-1].heads.regress[-1].bias.data += 0.05
    with pytest.raises(UserError, match="not kept"):
        export.export(other, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_bad_names_and_files_are_refused(cli, file, weights, tmp_path):
    before = weights.read_bytes(), file.read_bytes()
    for out, message in (weights, "must end in .onnx"), (file, "already exists"):
        status, _, error = cli("export", weights, "--out", out)
        assert status == 2 and message in error
    assert (weights.read_bytes(), file.read_bytes()) == before

    (tmp_path / "cut.onnx").write_bytes(before[1][:999])
    foreign = onnx.load(file)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    for name, message in ("cut", "cannot be loaded"), ("foreign", "not a file from"):
        with pytest.raises(UserError, match=message):
            Detector.load(tmp_path / f"{name}.onnx")
