import json
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from PIL import Image

from mcg.data.dataset import open_dataset
from mcg.data.formats.visdrone import CLASSES
from mcg.detections.classes import Classes
from mcg.eval.report import Setting, write_report
from mcg.eval.report.charts import training_chart
from mcg.eval.results import write_results
from mcg.eval.score import score
from tests.eval.oracles import coco_files, pycocotools_metrics
from tests.eval.scenes import (
    HEIGHT,
    WIDTH,
    detections,
    items,
    perfect,
    random_case,
    sample,
    write_visdrone,
)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def case(tmp_path, monkeypatch):
    """A data set in ./val, with results in ./good and ./fair."""
    monkeypatch.chdir(tmp_path)
    samples, found = random_case(3, extras=False)
    write_visdrone(tmp_path / "val", samples)
    write_results(tmp_path / "good", "coco", items(samples, perfect(samples)))
    write_results(tmp_path / "fair", "visdrone", items(samples, found))
    return samples, found


def write_coco(folder, samples, found, classes):
    labels, results = coco_files(samples, found, classes)
    (folder / "val").mkdir()
    for one in samples:
        Image.new("L", (WIDTH, HEIGHT)).save(folder / "val" / f"{one.name}.jpg")
    (folder / "val/annotations.json").write_text(json.dumps(labels))
    (folder / "found.json").write_text(json.dumps(results))
    return labels, results


@pytest.mark.parametrize("protocol", ["coco", "visdrone"])
def test_json_is_all_of_stdout_and_shards_score_the_same(case, cli, protocol):
    expected = score(*case, CLASSES, protocol).to_json()
    assert cli("pack", "val", "shards")[0] == 0
    for data in ("val", "shards"):
        status, out, _ = cli(
            "eval", "--data", data, "--results", "fair", "--protocol", protocol, "--json"
        )
        setting = {"detector": "fair", "data": data, "split": "val", "size": None}
        assert (status, json.loads(out)) == (0, expected | setting)


def test_coco_files_score_as_in_pycocotools(tmp_path, cli):
    files = write_coco(tmp_path, *random_case(8), CLASSES)
    out = cli("eval", "--data", tmp_path / "val", "--results", tmp_path / "found.json", "--json")[1]
    expected = pycocotools_metrics(*files)
    assert {name: json.loads(out)[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_printed_figures_name_protocol_split_and_size(case, cli):
    out = cli("eval", "--data", "val", "--results", "good", "--size", "1333x800")[1]
    assert re.match(r"good: coco protocol, split val of val .*, input size 1333x800\n", out)
    assert re.search(r"pedestrian +\d+ +100.0", out)
    assert re.search(r"motor +0 +- ", out)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval", "either --weights or --results"),
        ("eval --results fair --weights good", "either --weights or --results"),
        ("eval --results absent", "absent: no such file"),
        ("eval --results fair --split train", "no split 'train'"),
        ("eval --results fair --protocol visdrone --engine pycocotools", "no visdrone protocol"),
        ("compare fair absent", "absent: no such file"),
        ("compare fair good --name one", "once for each of the 2"),
        ("compare fair good --size 1 --size 2 --size 3", "once for each of the 2"),
    ],
)
def test_a_mistake_leaves_no_output(case, cli, tmp_path, command, message):
    status, out, err = cli(*command.split(), "--data", "val", "--out", "report")
    assert (status, out) == (2, "")
    assert message in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fair", "good", "val"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--weights absent", "absent: no such file"),
        ("--weights good --out fair", "already exists"),
        ("--weights good --size big", "give N or HxW"),
        ("--weights good --split test", "no split 'test'"),
    ],
)
def test_a_cheap_mistake_does_not_wait_for_torch(case, options, message):
    command = [sys.executable, "-X", "importtime", "-m", "mcg", "eval", "--data", "val"]
    done = subprocess.run([*command, *options.split()], capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and "torch" not in imported


def test_a_broken_image_does_not_cost_the_report(case, cli, tmp_path):
    options = ("eval", "--data", "val", "--results", "fair", "--json")
    expected = cli(*options)[1]
    for image in tmp_path.glob("val/images/*"):
        image.write_bytes(image.read_bytes()[:-20])
    assert cli(*options, "--out", "report")[:2] == (0, expected)


def test_the_commonest_confusions_are_named_among_many_classes(tmp_path):
    classes = Classes(tuple(f"kind{k}" for k in range(200)), tuple(range(200)))
    boxes = [[20 * k, 0, 10, 10] for k in range(4)]
    samples = [replace(sample("a", boxes, [150, 7, 150, 9]), image=tmp_path / "absent.jpg")]
    found = replace(detections(boxes, [0.9] * 4, [199, 8, 199, 9]), classes=classes)
    scores = score(samples, [found], classes)
    page = Page(write_report(tmp_path, scores, samples, Setting("x", "val", "val")))
    assert "kind150 taken for kind199 (2), kind7 taken for kind8 (1)." in page.text


def test_the_report_grows_with_the_classes_and_not_with_their_square(tmp_path):
    classes = Classes(tuple(f"kind{k}" for k in range(10_000)), tuple(range(10_000)))
    boxes = [[k, 0, 1, 10] for k in range(300)]
    samples = [replace(sample("a", boxes, range(300)), image=tmp_path / "absent.jpg")]
    found = detections(boxes, [0.9] * 300, [9_999, *range(1, 300)], classes)
    page = write_report(tmp_path, score(samples, [found], classes), samples, Setting("x", "y", "z"))
    figures = tmp_path / "scores.json"
    assert max(page.stat().st_size, figures.stat().st_size) < 6e6
    assert json.loads(figures.read_text())["confusions"][:2] == [[0, 9_999, 1], [1, 1, 1]]


def test_an_earlier_report_is_kept(case, cli, tmp_path):
    options = ("eval", "--data", "val", "--out", "report", "--json", "--results")
    first = cli(*options, "fair")[1]
    assert cli(*options, "good")[0] == 2
    assert json.loads((tmp_path / "report/scores.json").read_text()) == json.loads(first)


def test_names_stay_text_and_the_page_stands_alone(tmp_path, cli):
    names = ("<script>alert(1)</script>", "[/bold] :car:", '"&amp; 车 $x$', "{{ 7 * 7 }}")
    samples, found = random_case(8)
    samples[0] = replace(samples[0], name="<iframe> & co")
    write_coco(tmp_path, samples, found, Classes(names, (1, 2, 3, 4)))
    for command in (["eval", "--results"], ["compare", "--name", "<blink>"]):
        out = tmp_path / command[0]
        options = (tmp_path / "found.json", "--data", tmp_path / "val", "--out", out)
        printed, page = cli(*command, *options)[1], Page(out / "report.html")
        assert all(name in printed and name in page.text for name in names)
        assert "<iframe> & co" in page.text
        assert not {"script", "iframe", "blink", "link"} & set(page.tags)
        assert page.links
        assert all(link.startswith(("data:image/jpeg", "#")) for link in page.links)


def test_a_name_cannot_steer_the_terminal(case, cli):
    out = cli("compare", "fair", "--data", "val", "--name", "\x1b[2Jours")[1]
    assert "\x1b" not in out
    assert r"\x1b[2Jours" in out


def test_labels_without_their_images_give_a_report(tmp_path, cli):
    write_coco(tmp_path, *random_case(8), CLASSES)
    for image in tmp_path.glob("val/*.jpg"):
        image.unlink()
    options = ("--results", tmp_path / "found.json", "--out", tmp_path / "report")
    assert cli("eval", "--data", tmp_path / "val/annotations.json", *options)[0] == 0
    assert "rect" in Page(tmp_path / "report/report.html").tags


def test_the_page_shows_the_worst_image_first_and_the_training_curves(case, tmp_path):
    samples = open_dataset("val").split("val")
    found = perfect(samples)
    found[2] = found[2][3:]
    found[0] = found[0][1:]
    curves = {"loss": [(step, 1 / step) for step in range(1, 2000)], "AP": [(5, 0.0)], "none": []}
    setting = Setting("run", "val", "val", "640x640")
    page = Page(write_report(tmp_path, score(samples, found, CLASSES), samples, setting, curves))
    assert re.findall(r"image\d", page.text) == ["image2", "image0"]
    assert re.findall(r"misses (\d)", page.text) == ["3", "1"]
    assert "loss last 0.0005003" in page.text
    assert "input size 640x640" in page.text


@pytest.mark.parametrize("values", [[0], [3, 3], [1e-4, 1e-6], [-5, float("nan"), 7e9], [0.3, 0.1]])
def test_any_curve_stays_inside_its_chart(values):
    chart = training_chart("loss", list(enumerate(values)))
    assert all(-1e-9 <= at <= 1 + 1e-9 for point in chart.lines[0] for at in point)
    assert 2 <= len({label for _, label in chart.y_ticks}) == len(chart.y_ticks) <= 6


def test_compare_sets_detectors_side_by_side(case, cli, tmp_path):
    options = ("--name", "theirs", "--name", "ours", "--size", "640", "--out", "both")
    status, out, _ = cli("compare", "--data", "val", "fair", "good", *options)
    assert status == 0
    assert re.search(r"ours +640 +100.0", out)
    theirs, ours = json.loads((tmp_path / "both/scores.json").read_text())["detectors"]
    assert (theirs["AP"], ours["AP"]) == (score(*case, CLASSES).metrics["AP"], 100)
    tags = Page(tmp_path / "both/report.html").tags
    assert tags.count("image") == tags.count("use") == len(case[0])
