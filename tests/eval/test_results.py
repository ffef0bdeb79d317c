import json
from dataclasses import replace

import numpy as np
import pytest

from mcg.data.formats.visdrone import CLASSES
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.eval.results import read_results, write_results
from mcg.eval.score import score
from tests.eval.oracles import coco_files
from tests.eval.scenes import detections, items, random_case, sample

FORMATS = ["visdrone", "coco", "yolo"]
ROW = "10,20,30,40,0.9,4,-1,-1\n"
ENTRY = {"image_id": "a", "category_id": 4, "bbox": [10, 20, 30, 40], "score": 0.9}


@pytest.fixture
def read(tmp_path):
    """Write files and read them as results for the images `names`."""

    def run(files, names=("a",), classes=CLASSES, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            content = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_bytes(content.encode())
        samples = [sample(name) if isinstance(name, str) else name for name in names]
        return read_results(tmp_path, samples, classes, **options)

    return run


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_written_results_score_the_same(tmp_path, format, seed):
    classes = Classes(("a", "b", "c", "d"), (3, 7, 90, 0))
    samples, found = random_case(seed)
    names = ["img.rf.1", "img.rf.2", "día 1/img", "día 2/img"]
    samples = [replace(one, name=name) for one, name in zip(samples, names, strict=True)]
    rng = np.random.default_rng(seed)
    found = [
        replace(
            one,
            xyxy=(one.xyxy + np.sort(rng.random(one.xyxy.shape))).astype(np.float32),
            scores=one.scores.astype(np.float32),
            classes=classes,
        )
        for one in found
    ]
    write_results(tmp_path, format, iter(items(samples, found)))
    again = read_results(tmp_path, samples, classes)
    for protocol in ("coco", "visdrone"):
        before, after = (score(samples, f, classes, protocol).to_json() for f in (found, again))
        assert after.pop("threshold") == pytest.approx(before.pop("threshold"))
        assert after == before


def test_files_carry_the_datas_ids_best_first(tmp_path):
    found = detections([[0, 0, 24, 16], [12, 8, 24, 16]], [0.25, 0.5], [0, 9])
    for format in FORMATS:
        write_results(tmp_path / format, format, items([sample("a")], [found]))
    rows = "12,8,24,16,0.5,10,-1,-1\n0,0,24,16,0.25,1,-1,-1\n"
    assert (tmp_path / "visdrone/a.txt").read_text() == rows
    assert (tmp_path / "yolo/a.txt").read_text().startswith("9 0.1 0.1 0.1 0.1 0.5\n")
    first = json.loads((tmp_path / "coco/results.json").read_text())[0]
    assert first == {"image_id": "a", "category_id": 10, "bbox": [12, 8, 24, 16], "score": 0.5}


@pytest.mark.parametrize("format", FORMATS)
def test_no_detections_read_back(tmp_path, format):
    write_results(tmp_path, format, items([sample("a")], [detections()]))
    assert list(map(len, read_results(tmp_path, [sample("a")], CLASSES))) == [0]


@pytest.mark.parametrize("name", ["a", "../b"])
def test_a_name_cannot_replace_another_file(tmp_path, name):
    with pytest.raises(UserError, match=name):
        write_results(tmp_path, "coco", items([sample("a"), sample(name)], [detections()] * 2))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "\ufeff\r\n10.0, 20, 30, 40, 9e-1, 4.0, -1, -1,\r\n\r\n"},
        {"a.txt": ROW.replace(",", " ")},
        {"A/a.TXT": ROW, "._a.txt": "\0", "notes.txt": "hello", "a.jpg": ""},
        {"a.jpg.txt": ROW},
        {"labels/a.txt": f"4 {25 / 240} 0.25 0.125 0.25 0.9", "classes.txt": "car"},
        {"a.txt": f"4 {25 / 240} 0.25 0.125 0.25 0.9 17"},
        {"results.json": "\ufeff" + json.dumps([ENTRY])},
        {"results.json": [ENTRY | {"image_id": "C:\\data\\a.JPG", "category_id": 4.0}]},
        {
            "results.json": {
                "images": [{"id": 5, "file_name": "a.jpg"}],
                "categories": [{"id": 0, "name": "car"}],
                "annotations": [ENTRY | {"image_id": 5, "category_id": 0}],
            }
        },
    ],
)
def test_results_as_people_save_them(read, files):
    (found,) = read(files)
    assert found.xyxy.tolist() == [pytest.approx([10, 20, 40, 60])]
    assert (found.scores.tolist(), found.names) == ([0.9], ["car"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": ROW + "\n1,2,3\n"}, r"a.txt:3: 3 values"),
        ({"a.txt": ROW + ROW.replace("0.9", "nan")}, r"a.txt:2: expected a number"),
        ({"a.txt": ROW + ROW.replace("0.9", "0,9")}, r"a.txt:2: 9 values"),
        ({"a.txt": ROW + "\n" + ROW.replace("30", "-3")}, r"a.txt:3: .* negative"),
        ({"a.txt": ROW + ROW.replace(",4,", ",12,")}, r"a.txt:2: class 12 is none of 1 pedes"),
        ({"a.txt": ROW.replace(",4,", ",4.5,")}, r"a.txt:1: class 4.5"),
        ({"a.txt": ROW + ROW.replace(",4,", ",0,")}, r"a.txt:2: class 0 .* --id-offset 1"),
        ({"a.txt": "4 0.5 0.5 0.1 0.1"}, r"a.txt:1: 5 values"),
        ({"a.txt": "4 0.5 0.5 0.1 0.1 17"}, r"a.txt:1: its sixth .* track id"),
        ({"a.txt": "10 20 40 60 0.9 4"}, r"a.txt:1: 6 values in pixels"),
        ({"a.txt": "150,90,170,99,0.9,4,-1,-1\n" * 20}, "left, top, right, bottom"),
        ({"a.txt": "0.5,0.5,0.1,0.1,0.9,4,-1,-1\n" * 20}, "fractions"),
        ({"a.txt": ROW, "old/a.txt": ROW}, "same image"),
        ({"a.txt": ROW, "results.json": [ENTRY]}, "holds both"),
        ({"b.txt": ROW}, "such as a.txt"),
        ({"a.csv": ROW}, "found no results"),
        ({"results.json": '[\n{"image_id": 1,\n'}, r"results.json:3: not valid JSON"),
        ({"results.json": {"boxes": []}}, "holds no COCO results"),
        ({"results.json": [ENTRY, {"image_id": "a"}]}, "detection 2: has no 'bbox'"),
        ({"results.json": [ENTRY, 5]}, "detection 2: expected an object"),
        ({"results.json": [ENTRY | {"bbox": [1, 2, 3]}]}, "detection 1: needs .* four numbers"),
        ({"results.json": [ENTRY | {"score": "high"}]}, "detection 1: expected a number"),
        ({"results.json": [ENTRY | {"image_id": 1}]}, "detection 1: image 1 is not in"),
        ({"results.json": [ENTRY, ENTRY | {"category_id": 90}]}, "detection 2: class 90"),
    ],
)
def test_bad_results_name_the_place_and_the_cause(read, files, message):
    with pytest.raises(UserError, match=message):
        read(files)


def test_a_missing_visdrone_file_stops_unless_allowed(read, capsys):
    with pytest.raises(UserError, match=r"1 of 2 images \(first: b.txt\)"):
        read({"a.txt": ROW}, "ab")
    assert list(map(len, read({}, "ab", allow_missing=True))) == [1, 0]
    assert "no detections: 1 of 2" in capsys.readouterr().err


def test_a_missing_yolo_file_is_an_empty_one_unless_another_is_misnamed(read):
    assert list(map(len, read({"a.txt": "1 .5 .5 .1 .1 .9"}, "ab"))) == [1, 0]
    with pytest.raises(UserError, match=r"B copy\.txt names no image"):
        read({"B copy.txt": ""}, "ab")


def test_a_name_in_two_folders_needs_its_folder(read):
    assert list(map(len, read({"a.txt": ROW, "b.txt": ""}, ["x/b", "x/a"]))) == [0, 1]
    with pytest.raises(UserError, match="could be for x/a or y/a"):
        read({}, ["x/a", "y/a"])


def test_an_offset_mends_ids_that_count_from_0(read):
    assert read({"a.txt": ROW.replace(",4,", ",0,")}, id_offset=1)[0].names == ["pedestrian"]


def test_unscored_categories_use_up_the_toolkits_caps(read):
    rows = ROW.replace("0.9,4", "0.99,11") + ROW.replace("0.9,4", "0.95,0") + ROW
    labelled = [sample("a", [[10, 20, 30, 40]], [3])]
    metrics = score(labelled, read({"a.txt": rows}), CLASSES, "visdrone").metrics
    assert (metrics["AP"], metrics["AR1"], metrics["AR10"]) == (100, 0, 100)


def test_coco_ids_go_before_numeric_names(read):
    results = {"results.json": [ENTRY | {"image_id": 2}]}
    assert list(map(len, read(results, ["001", "002"]))) == [0, 1]
    with_ids = [sample("001", image_id=2), sample("002", image_id=3)]
    assert list(map(len, read(results, with_ids))) == [1, 0]


def test_a_whole_coco_file_must_name_the_labelled_classes(read):
    samples = [sample("a", [[1, 1, 5, 5]], [0], image_id=1)]
    whole, _ = coco_files(samples, [detections()], Classes(("person",), (1,)))
    whole["annotations"][0]["score"] = 1
    with pytest.raises(UserError, match="no class named 'pedestrian'"):
        read({"results.json": whole}, samples)
