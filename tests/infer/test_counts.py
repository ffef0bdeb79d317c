import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

import mcg
from mcg.detections import Classes
from tests.infer.stand_in import exact_detector, painted
from tests.infer.tables import read_table
from tests.infer.test_video import needs_opencv, write_video

NAMES = "orange", "pink"
FRAMES, SIDE = 50, 128


def traffic(seed):
    """For each frame, {identity: (box, label)}. Two objects drive along each lane, in turn."""
    rng, frames = np.random.default_rng(seed), [{} for _ in range(FRAMES)]
    for lane in range(6):
        speed = int(rng.choice([-4, -3, 3, 4]))
        for turn, entry in enumerate(rng.integers(0, 6, 2) + np.array([0, 20])):
            label = int(rng.integers(2))
            for frame in range(entry, FRAMES):
                left = (2 if speed > 0 else 110) + speed * (frame - entry)
                if 0 < left < SIDE - 14:
                    box = left, 4 + 20 * lane, left + 12, 16 + 20 * lane
                    frames[frame][lane, turn] = box, label
    return frames


def filmed(path, frames):
    ground = np.random.default_rng(0).integers(255, size=(32, 32)).repeat(4, 0).repeat(4, 1)
    images = [
        painted(SIDE, SIDE, *zip(*frame.values(), strict=True))
        if frame
        else painted(SIDE, SIDE, [])
        for frame in frames
    ]
    for image in images:  # ground that shows the camera to be still
        image[..., 1] = ground
    return write_video(path, images)


def by_class(labels):
    counts = Counter(labels)
    return {name: counts[label] for label, name in enumerate(NAMES)}


@needs_opencv
@pytest.mark.parametrize("seed", range(3))
def test_counts_in_video_equal_the_truth(cli, exact, tmp_path, seed):
    frames, out = traffic(seed), tmp_path / "out"
    regions = "--line", "gate=50.5,128,50.5,0", "--line", "0,61,128,61", "--zone", "81,0,128,61"
    source = filmed(tmp_path / "a.mov", frames)
    status, text, _ = cli("predict", exact(), source, "--out", out, "--json", *regions)
    paths = {}
    for frame in frames:
        for key, (box, label) in frame.items():
            paths.setdefault((key, label), []).append(box[0] + 6)
    in_zone = [label for (key, label), xs in paths.items() if key[0] < 3 and max(xs) >= 81]
    assert status == 0 and json.loads(text)["counts"] == {
        "objects": by_class(label for _, label in paths),
        "objects in zone 1": by_class(in_zone),
        "crossings of gate, right": by_class(k[1] for k, x in paths.items() if x[0] < 50 < x[-1]),
        "crossings of gate, left": by_class(k[1] for k, x in paths.items() if x[0] > 50 > x[-1]),
        "crossings of line 2, up": by_class([]),
        "crossings of line 2, down": by_class([]),
    }
    tables = zip(frames, read_table(out / "counts.csv"), read_table(out / "zones.csv"), strict=True)
    for frame, whole, zone in tables:
        inside = [label for box, label in frame.values() if box[0] + 6 >= 81 and box[1] < 61]
        assert whole.items() >= by_class(label for _, label in frame.values()).items()
        assert zone.items() >= by_class(inside).items()
    assert len(read_table(out / "tracks.csv")) == len(paths) == 12
    for row in read_table(out / "crossings.csv"):
        assert any(abs(box[0] - 44.5) < 6 for box, _ in frames[int(row["frame"]) - 1].values())


@needs_opencv
def test_jitter_on_a_line_is_no_crossing_and_a_flicker_of_class_no_second_object(tmp_path):
    tops = [30, 34, 38, 42, 44, 43, 45, 43, 45, 43, 45, 48, 52, 56]
    frames = [{0: ((20, top, 40, top + 20), int(i in (0, 11)))} for i, top in enumerate(tops)]
    source, line = filmed(tmp_path / "a.mov", frames), (128, 54, 0, 54)
    counts = mcg.predict(exact_detector(), source, tmp_path / "out", "csv", lines=[line]).counts
    assert counts["objects"] == counts["crossings of line 1, down"] == by_class([0])
    assert counts["crossings of line 1, up"] == by_class([])
    assert {row["track"] for row in read_table(tmp_path / "out/objects.csv")} == {1}


def test_a_folder_of_videos_and_photos(cli, exact, tmp_path):
    (folder := tmp_path / "day/b").mkdir(parents=True)
    box = (9, 9, 30, 30)
    for name, count in ("a.mov", 2), ("b/a.mov", 3):
        filmed(folder.parent / name, [{0: (box, 1)}] * count)
    Image.fromarray(painted(SIDE, SIDE, [box], [0])).save(folder / "0042.png")
    (folder / "broken.mp4").touch()
    status, text, error = cli(
        "predict", exact(), folder.parent, "--out", tmp_path / "out", "--json"
    )
    assert status == 2 and "broken.mp4: cannot be decoded" in error
    assert json.loads(text)["totals"] == {"orange": 1, "pink": 5}
    assert [tuple(row.values()) for row in read_table(tmp_path / "out/totals.csv")] == [
        ("images", "objects", 1, 0, 1),
        ("a.mov", "detections in all frames", 0, 2, 2),
        ("b/a.mov", "detections in all frames", 0, 3, 3),
    ]
    assert read_table(tmp_path / "out/counts.csv")[0]["source"] == "b/0042.png"
    for file in ("b/0042.txt", "a.mov/video.mp4", "b/a.mov/frames/000003.txt"):
        assert (tmp_path / "out" / file).stat().st_size


def test_the_csv_has_each_photos_place_and_time_and_names_stay_text(tmp_path):
    image, exif = Image.fromarray(painted(SIDE, SIDE, [(8, 8, 40, 40)], [0])), Image.Exif()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (33.0, 51.0, 36.0),
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: (70.0, 30.0, 0.0),
        GPS.GPSAltitude: 120.5,
    }
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2026:05:04 10:20:30",
        Base.OffsetTimeOriginal: "-04:00",
    }
    image.save(tmp_path / "=1+1.png", exif=exif)
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (0.0, 0.0, 0.0), GPS.GPSLongitude: (0.0, 0.0, 0.0)}
    exif[IFD.Exif] = {Base.DateTimeOriginal: "0000:00:00 00:00:00"}
    image.save(tmp_path / "no fix.png", exif=exif)
    detector = exact_detector()
    detector.classes = Classes(('@café, "x"', "-2"), (1, 2))
    mcg.predict(detector, tmp_path, tmp_path / "out", "csv")
    box = ['\'@café, "x"', 0.9526, 8, 8, 40, 40]
    assert [list(row.values()) for row in read_table(tmp_path / "out/objects.csv")] == [
        ["'=1+1.png", *box, -33.86, -70.5, 120.5, "2026-05-04T10:20:30-04:00"],
        ["no fix.png", *box, "", "", "", ""],
    ]
    assert list(read_table(tmp_path / "out/counts.csv")[0])[1:3] == [box[0], "'-2"]


def test_classes_are_merged_before_counting(cli, exact, tmp_path):
    image = painted(SIDE, SIDE, [(8, 8, 40, 40), (60, 8, 90, 40)], [0, 1])
    Image.fromarray(image).save(tmp_path / "a.png")
    for classes, totals in ("Pink", {"Pink": 1}), ("orange=thing,pink=thing", {"thing": 2}):
        options = "--out", tmp_path / classes, "--classes", classes, "--json"
        assert (
            json.loads(cli("predict", exact(), tmp_path / "a.png", *options)[1])["totals"] == totals
        )


@needs_opencv
@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--line", "1,2,3", "the x and y of each point"),
        ("--line", "5,5,5,5", "its two ends"),
        ("--line", "0,0.5,1,0.5", "not fractions"),
        ("--line", "0,900,500,900", "outside the image, which is 128×128"),
        ("--zone", "0,0,5,5,9,9", "polygon"),
        ("--zone", "0,0,1e9,1e9", "up to 30,000"),
        ("--zone", "", "polygon"),
        ("--every", "0", "1 or more"),
        ("--start", "1:xx", "HH:MM:SS"),
        ("--start", "1:00", "nothing to detect in"),
        ("--end", "0", "after --start"),
        ("--classes", "cat", "no class 'cat'"),
    ],
)
def test_bad_options_are_refused(cli, exact, tmp_path, option, value, message):
    source = filmed(tmp_path / "a.mov", [{}] * 2)
    status, _, error = cli("predict", exact(), source, "--out", tmp_path / "out", option, value)
    assert status == 2 and message in error and not (tmp_path / "out").exists()
