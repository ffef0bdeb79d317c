import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from mcg import Detector, ops
from mcg.errors import UserError
from mcg.infer.frames import read_frame
from mcg.infer.runner import MOST_GRAPHS, Runner
from mcg.model.weights import Weights

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def detector(weights):
    return Detector.load(weights.parent, device="cpu")


def assert_same(found, expected):
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.02)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    assert found.names == expected.names


@torch.no_grad()
def test_boxes_are_the_plain_models_in_the_images_own_pixels(weights, detector, photo):
    photo = photo.resize((96, 64))
    with ops.reference_ops():
        logits, cxcywh = Weights.load(weights).model(
            torch.tensor(np.array(photo)).permute(2, 0, 1)[None] / 255
        )
    scores, labels = logits[0].sigmoid().max(1)
    order = scores.argsort(descending=True)
    x, y, w, h = cxcywh[0, order].T
    xyxy = torch.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 1).clamp(0, 1).numpy()
    found = detector(photo)
    np.testing.assert_allclose(found.xyxy, xyxy * (96, 64, 96, 64), atol=0.01)
    assert found.labels.tolist() == labels[order].tolist()
    assert len(detector(photo, threshold=float(found.scores[9]))) == 10


def test_every_form_of_an_image_gives_the_same_boxes(detector, photo, tmp_path):
    photo.save(tmp_path / "photo.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    array = np.array(photo)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    forms = [tmp_path / "photo.png", str(tmp_path / "turned.png"), photo.convert("RGBA"), array]
    forms += [array[..., ::-1].copy()[..., ::-1], tensor, tensor / 255, array / 255]
    for found in detector(forms):
        assert_same(found, detector(photo))
    assert len(detector(np.stack([array] * 2))) == 2 and detector([]) == []


def test_a_batch_of_mixed_sizes_equals_single_calls(detector, photo):
    photos = [photo, photo.resize((31, 500)), photo.convert("L")]
    for found, one in zip(detector(photos), photos, strict=True):
        assert_same(found, detector(one))
        assert (found.xyxy <= one.size * 2).all()


@pytest.mark.parametrize(
    "image",
    [np.zeros((5, 5, 7), np.uint8), np.full((5, 5, 3), 200.0), np.zeros((0, 5, 3), np.uint8)],
)
def test_an_array_that_is_no_image_is_refused(detector, image):
    with pytest.raises(UserError, match="expected"):
        detector(image)


@needs_gpu
@torch.no_grad()
def test_graph_replays_equal_the_float32_reference_on_fresh_input(weights):
    runner, model = Detector.load(weights, device="cuda").runner, Weights.load(weights).model
    for batch in (1, 3, 1, 4, 2, 5, 9, 17, 33, 1):
        pixels = torch.randint(256, (batch, 64, 96, 3), dtype=torch.uint8)
        replayed, eager = runner(pixels.cuda()), runner.forward(pixels.cuda())
        for expected in (eager.cxcywh.cpu(), model(pixels.permute(0, 3, 1, 2) / 255).cxcywh):
            assert torch.cdist(replayed.cxcywh.cpu(), expected).amin(2).median() < 0.01
    assert len(runner._graphs) == MOST_GRAPHS


@needs_gpu
def test_the_gpu_decodes_as_the_cpu_does(detector, photo, tmp_path):
    photo.save(tmp_path / "photo.jpg", quality=95, subsampling=0)
    frames = [
        read_frame(tmp_path / "photo.jpg", detector.size, torch.device(d)) for d in ("cpu", "cuda")
    ]
    assert frames[0][1:3] == frames[1][1:3] == (300, 170)
    assert (frames[0].pixels.float() - frames[1].pixels.cpu()).abs().mean() < 2


@needs_gpu
def test_images_decoded_ahead_on_the_gpu_keep_their_own_pixels(weights, photo, tmp_path):
    files = [tmp_path / f"{i}.jpg" for i in range(200)]
    for i, file in enumerate(files):
        photo.rotate(i).save(file)
    detector = Detector.load(weights, device="cuda")
    for found, file in zip(detector(files), files, strict=True):
        np.testing.assert_allclose(found.scores[:10], detector(file).scores[:10], atol=2e-3)


def test_detecting_does_not_import_the_compiler(weights):
    script = (
        f"import sys, mcg, torch; mcg.Detector.load({str(weights)!r})(torch.rand(3, 9, 9));"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_weights_that_overflow_half_precision_run_in_float32(weights, capsys):
    model, pixels = Weights.load(weights).model, torch.full((1, 64, 64, 3), 255, dtype=torch.uint8)
    model.backbone.stem[0].norm.weight.data *= 1e6
    model.backbone.stem[1].conv.weight.data /= 1e6
    with ops.reference_ops():  # the CPU kernels have no half precision
        assert Runner(model, torch.device("cpu"), torch.float16)(pixels).logits.isfinite().all()
    assert "overflow" in capsys.readouterr().err
