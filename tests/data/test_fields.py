"""Fields that change a box, its class or whether it counts."""

import cmath
import json
import math
import tracemalloc

import numpy as np
import pytest
import webdataset

import mcg
from mcg.data.dataset import open_dataset
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from tests.data.writers import NAMES, write, write_image

CAR = {"image_id": 1, "category_id": 1, "bbox": [20, 45, 60, 10]}
BOX = "<bndbox><xmin>20</xmin><ymin>45</ymin><xmax>80</xmax><ymax>55</ymax></bndbox>"


def coco(root, annotations, names=("car",), first=1):
    write_image(root / "a.png", (100, 100))
    categories = [{"id": key, "name": name} for key, name in enumerate(names, first)]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "categories": categories}
    write(root / "val.json", json.dumps(document | {"annotations": annotations}))
    return root


def voc(root, *objects):
    write_image(root / "a.png", (100, 100))
    inside = "".join(f"<object>{one}</object>" for one in objects)
    return write(root / "a.xml", f"<annotation>{inside}</annotation>").parent


def yolo(root, rows, names=("car",)):
    write_image(root / "images/a.png", (100, 100))
    write(root / "classes.txt", "\n".join(names))
    return write(root / "labels/a.txt", rows).parents[1]


def tar(root, record):
    image = write_image(root / ".a.png", (100, 100)).read_bytes()
    with webdataset.TarWriter(str(root / "val-0.tar")) as writer:
        writer.write({"__key__": "a", "png": image, "json": record})
    return write(root / "classes.json", '{"1": "car", "2": "bus"}').parent


def boxes(root):
    return open_dataset(root).split("val")[0].xyxy


ROTATED = {
    "cvat coco": lambda root, d: coco(root, [CAR | {"attributes": {"rotation": d}}]),
    "fiftyone coco": lambda root, d: coco(root, [CAR | {"rotation": d}]),
    "listed": lambda root, d: coco(
        root, [CAR | {"attributes": [{"name": "Rotation", "value": d}]}]
    ),
    "coco in a tar": lambda root, d: tar(root, [CAR | {"attributes": {"rotation": d}}]),
    "corners in a tar": lambda root, d: tar(
        root, {"xyxy": [[20, 45, 80, 55]], "labels": [1], "rotation": [d]}
    ),
    "cvat voc": lambda root, d: voc(
        root,
        f"<name>car</name>{BOX}<attributes><attribute><name>rotation</name><value>{d}</value>"
        "</attribute></attributes>",
    ),
    "rolabelimg": lambda root, d: voc(
        root,
        "<name>car</name><robndbox><cx>50</cx><cy>50</cy><w>60</w><h>10</h>"
        f"<angle>{math.radians(d)}</angle></robndbox>",
    ),
}


@pytest.mark.parametrize("tool", ROTATED)
@pytest.mark.parametrize("degrees", [0, 30, 90, 200, -45])
def test_a_rotated_box_gives_the_box_around_its_corners(tmp_path, tool, degrees):
    turn = cmath.exp(1j * math.radians(degrees))
    corners = np.array([50 + 50j + complex(x, y) * turn for x in (-30, 30) for y in (-5, 5)])
    around = corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()
    assert boxes(ROTATED[tool](tmp_path, degrees))[0] == pytest.approx(around, abs=1e-3)


def test_other_ways_to_write_a_box(tmp_path):
    corners = CAR | {"bbox": [20, 45, 80, 55], "bbox_mode": 0, "area": float("nan")}
    points = "<x1>20</x1><y1>45</y1><x2>80</x2><y2>50</y2><x3>30</x3><y3>55</y3>"
    for root in (
        coco(tmp_path / "a", [corners]),
        voc(tmp_path / "b", f"<name>car</name><polygon>{points}</polygon>"),
        tar(tmp_path / "c", [corners | {"area": None}]),
        coco(tmp_path / "d", [CAR | {"attributes": {"angle": "front"}}]),
    ):
        assert boxes(root).tolist() == [[20, 45, 80, 55]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda root: coco(root, [CAR | {"angle": 1.2}]), "degrees or in radians"),
        (lambda root: voc(root, f"<name>car</name>{BOX}<angle>9</angle>"), "degrees or in"),
        (lambda root: coco(root, [CAR | {"category_name": "bus"}], ["car", "bus"]), "is 'bus'"),
        (lambda root: yolo(root, "0 .5 .5 .2 .1 90\n0 .2 .2 .2 .1 90"), "If it is an angle"),
        (lambda root: yolo(root, "0 .5 .5 .2 .1 -0.4"), "If it is an angle"),
        (lambda root: yolo(root, "0 .5 .5 .2 .1 .9 .8\n" * 10), "hardly all triangles"),
        (lambda root: coco(root, [CAR | {"attributes": {"Angle": 30}}]), "degrees or in radians"),
        (lambda root: tar(root, [CAR | {"theta": 1.2}]), "key a: .* degrees or in radians"),
        (lambda root: tar(root, [CAR | {"category_name": "bus"}]), "is 'bus'"),
        (lambda root: voc(root, f"<name>car</name>{BOX}{BOX}"), "has 2 <bndbox>"),
        (lambda root: coco(root, [CAR | {"bbox": [0.2, 0.4, 0.6, 0.1]}]), "to be fractions"),
        (lambda root: tar(root, {"xyxy": [[0.2, 0.4, 1, 0.5]], "labels": [1]}), "to be fractions"),
    ],
)
def test_a_field_of_unknown_meaning_is_refused(tmp_path, make, cause):
    with pytest.raises(UserError, match=cause):
        boxes(make(tmp_path))


@pytest.mark.parametrize("extra", ["7", "1", "-1", "0.83", "0.83 7", "0.83 1", "7 0.83"])
@pytest.mark.parametrize("shape", ["0.5 0.5 0.2 0.1", "0.4 0.45 0.6 0.45 0.6 0.55 0.4 0.55"])
def test_a_yolo_rows_confidence_and_track_are_no_points(tmp_path, shape, extra):
    second = f"\n0 {shape} 0.5 2" if extra == "0.83 1" and len(shape) > 20 else ""
    assert boxes(yolo(tmp_path, f"0 {shape} {extra}{second}"))[0].tolist() == [40, 45, 60, 55]


@pytest.mark.parametrize("extra", ["0 0", "0 2", "-1 -1", "0.9 -1", "0 0.9", "0 1 0 0"])
def test_a_yolo_rows_flags_are_no_points(tmp_path, extra):
    assert boxes(yolo(tmp_path, f"0 .5 .5 .2 .1 {extra}")).tolist() == [[40, 45, 60, 55]]


def test_key_points_and_polygons_that_look_like_tracks(tmp_path):
    assert boxes(yolo(tmp_path, "0 .5 .5 .2 .1 .4 .5 2 .6 .5 1")).tolist() == [[40, 45, 60, 55]]
    rows = "0 .1 .2 .9 .2 .5 1\n0 .1 .2 .9 .2 .9 .8 .1 .8"
    assert boxes(yolo(tmp_path, rows)).tolist() == [[10, 20, 90, 100], [10, 20, 90, 80]]
    assert boxes(yolo(tmp_path, "0 .1 .2 .9 .2 .5 .8")).tolist() == [[10, 20, 90, 80]]
    assert boxes(yolo(tmp_path, "0 0 0 1 1 1 0 0 1")).tolist() == [[0, 0, 100, 100]]


REGION = {"image_id": 1, "category_id": 1, "bbox": [10, 60, 80, 35]}
REGION_BOX = "<bndbox><xmin>10</xmin><ymin>60</ymin><xmax>90</xmax><ymax>95</ymax></bndbox>"
NOT_COUNTED = {
    "ignore": lambda root: coco(root, [CAR, REGION | {"ignore": 1}]),
    "attribute": lambda root: coco(root, [CAR, REGION | {"attributes": {"Difficult": True}}]),
    "extra": lambda root: coco(root, [CAR, REGION | {"extra": {"ignore": 1}}]),
    "voc attribute": lambda root: voc(
        root,
        f"<name>car</name>{BOX}",
        f"<name>car</name><difficult>0</difficult>{REGION_BOX}<attributes><attribute>"
        "<name>Difficult</name><value>True</value></attribute></attributes>",
    ),
    "iscrowd": lambda root: coco(root, [CAR, REGION | {"iscrowd": 1}]),
    "category": lambda root: coco(root, [CAR, REGION | {"category_id": 2}], ["car", "DontCare"]),
    "yolo": lambda root: yolo(root, "1 .5 .5 .6 .1\n0 .5 .775 .8 .35", ["don't care", "car"]),
    "difficult": lambda root: voc(
        root, f"<name>car</name>{BOX}", f"<name>car</name><difficult>1</difficult>{REGION_BOX}"
    ),
}


def results(file, key, extra=None):
    """The car, and with a higher score a box in the region."""
    found = [([20, 45, 60, 10], 0.8), ([30, 70, 20, 10], 0.9)]
    rows = [{"image_id": "a", "category_id": key, "bbox": box, "score": s} for box, s in found]
    return write(file, json.dumps([row | (extra or {}) for row in rows]))


@pytest.mark.parametrize("how", NOT_COUNTED)
def test_what_is_not_to_be_counted_is_skipped_everywhere(tmp_path, how):
    root, found = NOT_COUNTED[how](tmp_path / "val"), results(tmp_path / "found.json", 1)
    for dataset in (open_dataset(root), pack(root, tmp_path / "shards")):
        assert dataset.classes.names == ("car",)
        assert dataset.split("val")[0].untrained_xyxy.tolist() == [[10, 60, 90, 95]]
        for protocol, engine in [("coco", "numpy"), ("coco", "pycocotools"), ("visdrone", "numpy")]:
            scored = mcg.evaluate(dataset.path, results=found, protocol=protocol, engine=engine)
            assert (scored.metrics["AP"], scored.scores.objects) == (pytest.approx(100), 1)


def test_flags_in_a_tar_mark_ignored_regions(tmp_path):
    corners = {"xyxy": [[20, 45, 80, 55], [10, 60, 90, 95]], "labels": [1, 1]}
    for record in ([CAR, REGION | {"ignore": 1}], corners | {"difficult": [False, True]}):
        sample = open_dataset(tar(tmp_path, record)).split("val")[0]
        assert sample.xyxy.tolist() == [[20, 45, 80, 55]]
        assert sample.ignored_xyxy.tolist() == [[10, 60, 90, 95]]


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_converted_visdrone_reads_and_scores_as_the_original(tmp_path, kind):
    names = ["ignored regions", *NAMES, "others"]
    rows = [(4, 20, 45, 60, 10), (0, 10, 60, 80, 35), (11, 2, 2, 10, 10)]
    write_image(tmp_path / "native/images/a.png", (100, 100))
    native = "".join(f"{x},{y},{w},{h},{int(k == 4)},{k},0,0\n" for k, x, y, w, h in rows)
    write(tmp_path / "native/annotations/a.txt", native)
    root = tmp_path / "converted"
    if kind == "coco":
        coco(root, [CAR | {"category_id": k, "bbox": box} for k, *box in rows], names, 0)
    elif kind == "yolo":
        lines = (
            f"{k} {x / 100 + w / 200} {y / 100 + h / 200} {w / 100} {h / 100}"
            for k, x, y, w, h in rows
        )
        yolo(root, "\n".join(lines), names)
    else:
        box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        voc(
            root,
            *(f"<name>{names[k]}</name>{box.format(x, y, x + w, y + h)}" for k, x, y, w, h in rows),
        )
    found = results(tmp_path / "found.json", 4)
    packed = pack(root.rename(root := tmp_path / "val"), tmp_path / "shards")
    tars = packed.path / "*.tar"  # read as anyone's, without the index
    for data in (root, tmp_path / "native", tars):
        sample = open_dataset(data).split("val")[0]
        assert sample.fingerprint == (packed.split("val")[0].fingerprint if data == tars else None)
        assert sample.untrained_xyxy.tolist() == [[10, 60, 90, 95], [2, 2, 12, 12]]
        # As in published scores, coco takes no notice of VisDrone's regions.
        for protocol, ap in [("visdrone", 100), ("coco", 50)]:
            assert mcg.evaluate(data, results=found, protocol=protocol).metrics["AP"] == ap


def test_others_is_a_class_anywhere_else(tmp_path):
    assert open_dataset(coco(tmp_path, [CAR], ["car", "others"])).classes.names == ("car", "others")


@pytest.mark.parametrize(
    "extra",
    [{"image_id": 7, "file_name": "a.png"}, {"category_id": 2, "category_name": "Car"}],
)
def test_in_results_a_name_counts_for_more_than_a_number(tmp_path, extra):
    root = coco(tmp_path / "data", [CAR], ["car", "bus"])
    assert mcg.evaluate(root, results=results(tmp_path / "r.json", 1, extra)).metrics["AP"] == 50


def test_in_a_whole_coco_file_of_results_too(tmp_path):
    root = coco(tmp_path / "data", [CAR], ["car", "bus"])
    found = coco(tmp_path / "r", [CAR | {"score": 0.9, "category_name": "car"}], ["bus", "car"])
    assert mcg.evaluate(root, results=found / "val.json").metrics["AP"] == pytest.approx(100)


def test_results_that_are_one_class_off_are_refused(tmp_path):
    """Ultralytics writes COCO results from 1 for labels that count from 0."""
    root = yolo(tmp_path / "data", "0 .5 .5 .6 .1\n0 .4 .75 .2 .1", ["car", "bus"])
    found = results(tmp_path / "r.json", 1)
    with pytest.raises(UserError, match=r"Pass --id-offset -1\.$"):
        mcg.evaluate(root, results=found)
    assert mcg.evaluate(root, results=found, id_offset=-1).metrics["AP"] == pytest.approx(100)


def test_results_that_call_a_class_something_else_need_a_mapping(tmp_path):
    root = coco(tmp_path / "data", [CAR])
    found = results(tmp_path / "r.json", 1, {"category_name": "auto"})
    with pytest.raises(UserError, match=r"--classes 'auto=car,\*'"):
        mcg.evaluate(root, results=found)
    assert mcg.evaluate(root, results=found, classes="auto=car,*").metrics["AP"] == 50


@pytest.mark.parametrize("file", ["val.json", "data.yaml", "found.json", "classes.yaml"])
def test_deep_nesting_is_refused(tmp_path, cli, file):
    root, deep = coco(tmp_path, [CAR]), "[" * 3000 + "]" * 3000
    found = results(tmp_path / "found.json", 1)
    write(root / "classes.yaml", "[car]")
    write(root / file, f'{{"images": {deep}, "annotations": [], "names": {deep}}}')
    options = "--results", found, "--classes", root / "classes.yaml"
    status, _, error = cli("eval", "--data", root, *options)
    assert status == 2 and f"{file}: its lists or mappings are nested too deeply" in error


@pytest.mark.parametrize("each", [2, 5000])
def test_coco_labels_take_under_three_times_their_size(tmp_path, monkeypatch, each):
    monkeypatch.setattr("mcg.data.formats.coco_file._BATCH", 200)  # as small a part as of real ones
    row = CAR | {"bbox": [120, 245, 60, 10], "area": 600, "iscrowd": 0}
    images = [
        {"id": key, "file_name": f"{key:012}.jpg", "width": 640, "height": 480}
        for key in range(10_000 // each)
    ]
    rows = [row | {"id": key, "image_id": key // each} for key in range(10_000)]
    document = {"images": images, "annotations": rows, "categories": [{"id": 1, "name": "car"}]}
    root = write(tmp_path / "val.json", json.dumps(document, separators=(",", ":"))).parent
    tracemalloc.start()
    len(open_dataset(root).split("val"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * (root / "val.json").stat().st_size


def test_names_and_passwords_do_not_reach_the_terminal(tmp_path, cli):
    root = coco(tmp_path, [CAR], ["\x1b]0;car\x07\x1b[2J"])
    for command in (
        ["stats", root],
        ["stats", root, "--classes", "bus"],
        ["eval", "--data", root, "--results", "http://ann:s3cret@127.0.0.1:9/r.json?key=s3cret"],
        ["eval", "--data", root, "--weights", "HTTPS://ann:s3cret@127.0.0.1:9/w"],
        ["stats", root, "rtsp://ann:s3cret@127.0.0.1:9/live"],
        ["rtsp://ann:s3cret@127.0.0.1:9/live"],
        ["stats", "NOSUCH://ann:s3cret@127.0.0.1:9/shards"],
    ):
        shown = "".join(cli(*command)[1:])
        assert shown and not any(secret in shown for secret in ("\x1b", "\x07", "s3cret"))


def test_a_zeroed_jpeg_in_a_tar_is_named(tmp_path, cli):
    content = write_image(tmp_path / ".a.jpg", (400, 400)).read_bytes()
    damaged = content[:20_000] + bytes(2**15) + content[20_000 + 2**15 :]
    with webdataset.TarWriter(str(tmp_path / "val-0.tar")) as writer:
        writer.write({"__key__": "a", "jpg": damaged, "json": [CAR]})
    for command in (["stats", tmp_path], ["pack", tmp_path, tmp_path / "b", "--quality", 80]):
        status, _, error = cli(*command)
        assert status == 2 and "val-0.tar, key a: cannot be decoded (Corrupt JPEG" in error
