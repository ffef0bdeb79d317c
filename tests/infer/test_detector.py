import gc
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision.io import decode_jpeg

from mcg import Detector, ops
from mcg.errors import UserError
from mcg.images.pixel_rule import PixelRule
from mcg.infer import reader
from mcg.infer.predict import predict
from mcg.infer.runner import MOST_GRAPHS, Runner
from mcg.model.weights import Weights
from tests.infer.stand_in import assert_finds, exact_detector, painted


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


@pytest.mark.parametrize("image", [None, 7, [None]])
def test_what_is_no_image_at_all_is_refused(detector, image):
    with pytest.raises(UserError, match="expected an image's path"):
        detector(image)


def test_a_threshold_in_percent_is_refused(detector, photo):
    with pytest.raises(UserError, match="from 0 to 1"):
        detector(photo, threshold=50)


@pytest.mark.parametrize("kind", ["array", "tensor", "PIL"])
def test_a_stream_may_reuse_its_buffer(kind):
    boxes = [(4 + 2 * i, 9, 30 + 2 * i, 40) for i in range(40)]
    array, picture = painted(128, 128, []), Image.new("RGB", (128, 128))

    def camera():
        for box in boxes:
            array[...] = painted(128, 128, [box])
            picture.paste(Image.fromarray(array))
            yield {"array": array, "tensor": torch.from_numpy(array), "PIL": picture}[kind]

    for found, box in zip(exact_detector().stream(camera()), boxes, strict=True):
        assert_finds(found, [box])


def test_the_gpus_way_of_reading_and_running_keeps_order_and_errors(monkeypatch, tmp_path):
    """On the CPU, with torchvision's decoder there in place of nvJPEG."""

    class PretendGpu(str):
        type = "cuda"

    calls = []

    def nvjpeg(encoded, _):
        calls.append(len(encoded))
        return decode_jpeg(encoded, "RGB")

    monkeypatch.setattr("mcg.images.nvjpeg._nvjpeg", nvjpeg)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: None)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    detector = exact_detector(256)
    detector.device = PretendGpu("cpu")
    detector.read = replace(detector.read, device=detector.device)
    files, boxes = {}, [(8 + i, 16, 64 + i, 72) for i in range(40)]
    for i, box in enumerate(boxes):
        files[str(i)] = tmp_path / f"{i}.{'jpg' if i % 5 else 'png'}"
        image = Image.fromarray(painted((128, 256, 600)[i % 3], 128, [box]))
        image.save(files[str(i)], quality=100, subsampling=0)
    files["7"].write_bytes(files["7"].read_bytes()[:-300])
    files["21"].unlink()
    errors = predict(detector, files, tmp_path / "out", draw=False).errors
    assert [str(error).partition(":")[0] for error in errors] == [
        str(files[i]) for i in ("7", "21")
    ]
    for i in set(range(40)) - {7, 21}:
        row = np.loadtxt(tmp_path / f"out/{i}.txt", delimiter=",")
        np.testing.assert_allclose(row[:4], (*boxes[i][:2], 56, 56), atol=3)
    assert sorted(calls) == [7, 11, 12]  # of 16, 16 and 8 files


@pytest.mark.gpu
@torch.no_grad()
def test_graph_replays_equal_the_float32_reference_on_fresh_input(weights):
    runner, model = Detector.load(weights, device="cuda").runner, Weights.load(weights).model
    for batch in (1, 3, 1, 4, 2, 5, 9, 17, 33, 1):
        pixels = torch.randint(256, (batch, 64, 96, 3), dtype=torch.uint8)
        replayed, eager = runner(pixels.cuda()), runner.forward(pixels.cuda())
        for expected in (eager.cxcywh.cpu(), model(pixels.permute(0, 3, 1, 2) / 255).cxcywh):
            assert torch.cdist(replayed.cxcywh.cpu(), expected).amin(2).median() < 0.01
    assert len(runner._graphs) == MOST_GRAPHS


@pytest.mark.gpu
def test_a_graph_outlives_another_detectors(weights, photo):
    kept, dropped = (Detector.load(weights, device="cuda") for _ in range(2))
    dropped(photo)
    expected = kept(photo)
    del dropped
    gc.collect()
    torch.cuda.empty_cache()
    assert_same(kept(photo), expected)


@pytest.mark.gpu
def test_the_gpu_decodes_as_the_cpu_does(weights, photo, tmp_path):
    photo.save(tmp_path / "photo.jpg", quality=95, subsampling=0)
    readers = [Detector.load(weights, device=device).read for device in ("cpu", "cuda")]
    frames = [next(read([tmp_path / "photo.jpg"])) for read in readers]
    assert frames[0][1:3] == frames[1][1:3] == (300, 170)
    assert (frames[0].pixels.float() - frames[1].pixels.cpu()).abs().mean() < 2


@pytest.mark.gpu
def test_images_decoded_ahead_on_the_gpu_keep_their_own_pixels(weights, photo, tmp_path):
    files = [tmp_path / f"{i}.jpg" for i in range(200)]
    for i, file in enumerate(files):
        photo.rotate(i).save(file)
    detector, ahead = Detector.load(weights, device="cuda"), []

    def frames():
        for frame in detector.read(files):
            ahead.append(frame.pixels.clone())
            yield frame

    list(detector.detect(frames()))  # the model runs while later files are decoded
    for pixels, file in zip(ahead, files, strict=True):
        alone = next(detector.read([file])).pixels
        # A batch may go to the hardware decoder. The next file, turned by 1°, differs by more.
        assert (pixels.float() - alone).abs().mean() < 1


def test_a_failing_nvjpeg_is_told_once(monkeypatch, photo, tmp_path, capsys):
    monkeypatch.setattr("mcg.images.nvjpeg._NVJPEG_FAILED", Event())
    monkeypatch.setattr("mcg.images.nvjpeg._nvjpeg", Mock(side_effect=RuntimeError("status 5")))
    photo.save(tmp_path / "a.jpg")
    for _ in range(2):
        assert reader.decode_jpegs({0: tmp_path / "a.jpg"}, "cuda") == {}
    assert capsys.readouterr().err.count("status 5") == 1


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


def test_the_weights_pixel_rule_is_applied(tmp_path):
    """A range of the image's own would make the dim object as bright as any."""
    boxes = [(8, 8, 40, 40)]
    deep = (painted(128, 128, boxes)[..., 0] + np.uint16(3000)).astype(np.uint16)
    Image.fromarray(deep).save(tmp_path / "a.png")
    for image in (tmp_path / "a.png", deep):
        assert_finds(exact_detector(pixel_rule=PixelRule(None, 3000, 3256))(image), boxes)
        assert not exact_detector(pixel_rule=PixelRule(None, 3000, 3512))(image)
