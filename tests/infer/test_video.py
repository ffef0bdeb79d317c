import json
import sys
from ctypes.util import find_library
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from mcg import Detections
from mcg.detections.classes import Classes
from mcg.infer.video.detect import detect_video
from mcg.infer.video.reader import VideoReader
from tests.infer.stand_in import exact_detector, painted

MILLISECOND = Fraction(1, 1000)
needs_opencv = pytest.mark.skipif(not find_library("GL"), reason="OpenCV needs libGL")


def write_video(path, images, times=None, rotation=0):
    """Without loss, so that boxes are exact."""
    with av.open(path, "w") as container:
        stream = container.add_stream("png", 25)
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt, stream.codec_context.time_base = "rgb24", MILLISECOND
        if rotation and not hasattr(stream, "set_display_rotation"):
            pytest.skip("this PyAV reads a rotation, but cannot write one")
        if rotation:
            stream.set_display_rotation(rotation)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = times[number] if times else 40 * number, MILLISECOND
            for packet in stream.encode(frame):
                packet.duration = 40
                container.mux(packet)
        container.mux(stream.encode(None))
    return path


def write_h264(path, count, options=None):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, options, width=128, height=64)
        for i in range(count):
            image = painted(128, 64, [(i, 9, i + 20, 30)])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode(None))
    return path


def played(path):
    with av.open(path) as container:
        return [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_a_turned_video_of_odd_sides_and_uneven_times(cli, exact, tmp_path, rotation):
    times, boxes = [0, 40, 55, 300, 340], [(10 + 9 * i, 20, 30 + 9 * i, 35) for i in range(5)]
    stored = [np.rot90(painted(121, 75, [box]), -rotation // 90) for box in boxes]
    source = write_video(tmp_path / "a: b.MOV", stored, times, rotation)
    options = "--out", tmp_path / "out", "--format", "coco"
    assert cli("predict", exact(native=True), source, *options)[0] == 0
    results = json.loads((tmp_path / "out/frames/results.json").read_text())
    assert [row["image_id"] for row in results] == [f"00000{i}" for i in range(1, 6)]
    np.testing.assert_allclose([row["bbox"] for row in results], [(*b[:2], 20, 15) for b in boxes])

    frames = played(tmp_path / "out/video.mp4")
    assert [round(1000 * time) for time, _ in frames] == times
    for (_, pixels), (left, top, *_) in zip(frames, boxes, strict=True):
        assert pixels.shape == (76, 122, 3)
        np.testing.assert_allclose(pixels[top + 7, left + 10], (254, 114, 0), atol=8)
        outline = pixels[top - 1, left + 10].astype(int)
        assert outline[0] - outline[1] > 50


@needs_opencv
def test_tracks_keep_their_identity_through_a_missed_frame(cli, exact, tmp_path):
    def boxes(i):
        return [(5 + 4 * i, 20, 15 + 4 * i, 30), (110 - 4 * i, 34, 120 - 4 * i, 44)]

    images = [painted(128, 128, boxes(i)[: 1 if i == 8 else 2]) for i in range(20)]
    for image in images:  # ground that shows the camera to be still
        image[..., 1] = (
            np.random.default_rng(0).integers(255, size=(32, 32)).repeat(4, 0).repeat(4, 1)
        )
    source = write_video(tmp_path / "a.mov", images)
    assert cli("predict", exact(), source, "--out", tmp_path / "out", "--track")[0] == 0
    rows = np.loadtxt(tmp_path / "out/tracks.txt", delimiter=",")
    identities = rows[:2][rows[:2, 2].argsort(), 1].tolist()
    assert sorted(identities) == [1, 2]
    expected = [
        [i + 1, identities[track], *box[:2], 10, 10, 3]
        for i in range(20)
        for track, box in enumerate(boxes(i))
        if (i, track) != (8, 1)
    ]
    assert sorted(rows[:, [0, 1, 2, 3, 4, 5, 7]].tolist()) == sorted(expected)
    assert len(played(tmp_path / "out/video.mp4")) == 20


@needs_opencv
def test_tracks_follow_the_threshold_and_a_jerking_camera():
    from mcg.infer.video.tracks import Tracker

    ground = np.random.default_rng(0).integers(255, size=(40, 60, 3), dtype=np.uint8)
    ground, tracker = ground.repeat(12, 0).repeat(12, 1), Tracker(0.1, 30, 480)
    xyxy = np.array([[100.0, 100, 108, 108], [200, 150, 208, 158]])
    for shift, score in (0, 0.12), (18, 0.12), (2, 0.07), (20, 0.12):
        scores, classes = np.array([score, 0.07]), Classes(("a",), (1,))
        found = Detections(xyxy - (shift, 0, shift, 0), scores, np.zeros(2, int), classes)
        assert tracker.update(found, ground[:, shift : shift + 480]).tracks.tolist() == [1, 0]


@needs_opencv
def test_an_object_with_two_boxes_has_one_track_and_an_empty_frame_none():
    from mcg.infer.video.tracks import Tracker

    tracker, rng = Tracker(0.4, 30, 128), np.random.default_rng(0)
    for _ in range(10):
        xyxy = np.array([[20.0, 20, 50, 40], [20, 20, 50, 40], [40, 20, 70, 40]]) + rng.random(
            (3, 4)
        )
        found = Detections(
            xyxy, np.array([0.8, 0.6, 0.5]), np.array([0, 1, 0]), Classes(("car", "van"), (1, 2))
        )
        assert tracker.update(found, painted(128, 128, [])).tracks.tolist() == [1, 0, 2]
    assert len(tracker.update(found[:0], painted(128, 128, []))) == 0


def test_a_long_video_is_not_read_far_ahead(tmp_path, monkeypatch):
    source, read = write_video(tmp_path / "a.mov", [painted(32, 32, [])] * 200), []
    monkeypatch.setattr(VideoReader, "_note", lambda video, _: read.append(video._count))
    detector = exact_detector()
    next(detect_video(detector, source))
    assert 0 < max(read) <= 3 * detector.batch


def test_reordered_frames_in_avi_keep_their_times(tmp_path):
    video = VideoReader(write_h264(tmp_path / "a.avi", 12))
    assert [frame.ticks * video.time_base * 25 for frame in video] == list(range(12))


def test_tags_that_are_not_utf8_do_not_matter(tmp_path):
    source = write_video(tmp_path / "a.mov", [painted(32, 32, [])] * 3)
    assert b"VideoHandler" in source.read_bytes()
    source.write_bytes(
        source.read_bytes().replace(b"VideoHandler", "Vidéo de vol".encode("latin-1"))
    )
    assert len(list(VideoReader(source))) == 3


def test_a_video_that_ends_early_is_reported(tmp_path, capsys):
    source = write_h264(tmp_path / "a.mkv", 100)
    assert len(list(VideoReader(source))) == 100 and not capsys.readouterr().err
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    assert len(list(VideoReader(source))) < 60 and "should last 4.0 s" in capsys.readouterr().err


def test_a_video_that_cannot_be_opened_leaves_nothing(cli, exact, tmp_path):
    source = write_video(tmp_path / "a.mov", [painted(64, 64, [])] * 80)
    source.write_bytes(source.read_bytes()[:200])
    status, _, error = cli("predict", exact(), source, "--out", tmp_path / "out")
    assert status == 2 and "a.mov: cannot be decoded" in error
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.mov", "exact.safetensors"]


@pytest.mark.parametrize("whole", [0, 50, 79])
def test_a_damaged_video_gives_its_other_frames_and_an_error(cli, exact, tmp_path, whole):
    source = write_video(
        tmp_path / "a.mov", [painted(128, 128, [(i, 9, i + 20, 30)]) for i in range(80)]
    )
    parts = source.read_bytes().split(b"\x89PNG")
    source.write_bytes(b"oops".join(map(b"\x89PNG".join, (parts[: whole + 1], parts[whole + 1 :]))))
    status, _, error = cli("predict", exact(), source, "--out", tmp_path / "out")
    assert status == 2 and f"a.mov: damaged from about frame {whole + 1}." in error
    lefts = [file.read_text().split(",")[0] for file in sorted(tmp_path.glob("out/frames/*"))]
    assert list(map(float, lefts)) == [i for i in range(80) if i != whole]
    assert len(played(tmp_path / "out/video.mp4")) == 79


@pytest.mark.parametrize("suffix", ["ts", "avi", "mp4"])
def test_a_gap_in_a_compressed_video_is_an_error(cli, exact, tmp_path, suffix):
    source = write_h264(tmp_path / f"a.{suffix}", 100)
    options = "--no-draw", "--out"
    assert cli("predict", exact(), source, *options, tmp_path / "whole")[0] == 0
    with av.open(source) as container:
        start, end = [packet.pos for packet in container.demux(video=0)][40:51:10]
    content = source.read_bytes()
    source.write_bytes(content[: start + 20] + bytes(end - start - 20) + content[end:])
    status, _, error = cli("predict", exact(), source, *options, tmp_path / "out")
    assert status == 2 and "damaged from" in error
    assert len(list(tmp_path.glob("out/frames/*"))) > 80


@pytest.mark.parametrize(("library", "extra"), [("av", "video"), ("trackers", "track")])
def test_a_missing_extra_names_the_command(cli, exact, tmp_path, monkeypatch, library, extra):
    source = write_video(tmp_path / "a.mov", [painted(32, 32, [])])
    monkeypatch.setitem(sys.modules, library, None)
    for module in ("detect", "live", "reader", "writer", "tracks"):
        monkeypatch.delitem(sys.modules, f"mcg.infer.video.{module}", raising=False)
    status, _, error = cli("predict", exact(), source, "--out", tmp_path / "out", "--track")
    assert status == 2 and f"{sys.executable} -m pip install 'mcg-rtdetr[{extra}]'" in error


def test_a_longer_sound_track_is_no_sign_of_damage(tmp_path, capsys):
    with av.open(tmp_path / "a.mp4", "w") as container:
        video = container.add_stream("libx264", 10, width=32, height=32)
        audio = container.add_stream("aac", 8000, layout="mono")
        for _ in range(10):
            container.mux(video.encode(av.VideoFrame.from_ndarray(painted(32, 32, []), "rgb24")))
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        container.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    assert len(list(VideoReader(tmp_path / "a.mp4"))) == 10 and not capsys.readouterr().err


def test_bt709_video_keeps_its_colours(tmp_path):
    """Green by that standard's equations. Those of BT.601 give 248 in place of 204."""
    planes = np.array([173, 42, 26], np.uint8)[:, None, None].repeat(32, 1).repeat(32, 2)
    planes[0] -= 44  # a fifth darker, so that nothing is clipped
    with av.open(tmp_path / "a.mp4", "w") as container:
        options = {"qp": "0", "colorspace": "bt709", "color_range": "tv"}
        stream = container.add_stream("libx264", 25, options, width=32, height=32)
        stream.pix_fmt = "yuv444p"
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        frame.colorspace, frame.color_range = 1, 1
        container.mux([*stream.encode(frame), *stream.encode(None)])
    (frame,) = VideoReader(tmp_path / "a.mp4")
    np.testing.assert_allclose(frame.upright().pixels[5, 5], (0, 204, 0), atol=2)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
@pytest.mark.parametrize("open_gop", [0, 1])
def test_part_of_a_video_has_the_frames_and_numbers_of_the_whole(tmp_path, suffix, open_gop):
    options = {"x264-params": f"keyint=10:open-gop={open_gop}:b-adapt=0:bframes=3:scenecut=0"}
    source, detector = write_h264(tmp_path / f"a.{suffix}", 60, options), exact_detector()
    whole = list(detect_video(detector, source))
    for start, end, every in (0.1, 0.5, 1), (1.2, None, 7), (1.57, 2, 2):
        part = list(detect_video(detector, source, start=start, end=end, every=every))
        wanted = [frame for frame in whole if start <= frame.seconds < (end or 9)][::every]
        assert [frame[:2] for frame in part] == [frame[:2] for frame in wanted]
        assert all((a.pixels == b.pixels).all() for a, b in zip(part, wanted, strict=True))
    if suffix != "avi":  # what lies before the last key frame is not decoded
        assert len(list(VideoReader(source, start=1.7))) == 20


def test_the_detector_takes_a_video_a_folder_and_a_glob(tmp_path):
    boxes = [(8 * i, 8, 8 * i + 16, 40) for i in range(3)]
    source = write_video(tmp_path / "clip.mov", [painted(128, 128, [box]) for box in boxes])
    Image.fromarray(painted(128, 128, boxes[2:])).save(tmp_path / "a.png")
    detector = exact_detector()
    frames = list(detector.stream(str(source)))
    assert [tuple(found.xyxy[0]) for found in frames] == boxes
    assert [found.origin for found in frames] == [(source, i + 1, i / 25) for i in range(3)]
    assert [one.origin.source.name for one in detector(tmp_path)] == ["a.png", *["clip.mov"] * 3]
    assert [tuple(found.xyxy[0]) for found in detector(f"{tmp_path}/*.png")] == boxes[2:]
