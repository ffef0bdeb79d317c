import json

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base
from pycocotools.coco import COCO

import mcg
from mcg.data.dataset import open_dataset
from mcg.detections import Classes
from mcg.images.decode import load_image
from tests.data.writers import SPLITS, contents, write_paired, yolo_text
from tests.infer.stand_in import exact_detector, painted, scattered
from tests.infer.test_video import write_video

FORMATS = "coco", "yolo", "voc"
NAMES = "van & <bus>", "no"  # out of order, and awkward in XML and YAML
FILES = {"a.1.png": "a.1", "day/a.png": "day_a", "day_a.bmp": "day_a_2", "turned.png": "turned"}


@pytest.fixture(scope="module", params=FORMATS)
def labelled(request, tmp_path_factory):
    """The data set's folder, its format, and each image's boxes with their names."""
    root, truth = tmp_path_factory.mktemp("labels"), {"empty": []}
    (root / "photos/day").mkdir(parents=True)
    Image.fromarray(painted(128, 96, [])).save(root / "photos/empty.jpg")
    for seed, (file, name) in enumerate(FILES.items()):
        boxes, labels = scattered(128, 96, 32, seed)
        image, exif = Image.fromarray(painted(128, 96, boxes, labels)), Image.Exif()
        if name == "turned":
            image, exif[Base.Orientation] = image.rotate(90, expand=True), 6
        image.save(root / "photos" / file, exif=exif)
        truth[name] = named(boxes, [NAMES[label] for label in labels])
    detector = exact_detector(native=True)
    detector.classes = Classes(NAMES, (0, 5))
    mcg.predict(detector, root / "photos", root / "out", as_labels=request.param)
    return root / "out", request.param, truth


def named(xyxy, names):
    boxes = np.round(np.asarray(xyxy, float), 2).tolist()
    return sorted((*box, name) for box, name in zip(boxes, names, strict=True))


def test_labels_read_back_as_they_were_found(cli, labelled):
    folder, format, truth = labelled
    dataset = open_dataset(folder)
    (split,) = dataset.splits.values()
    names = np.array(dataset.classes.names)
    assert {one.name: named(one.xyxy, names[one.labels]) for one in split} == truth
    assert dataset.format == format
    for sample in split:  # stored upright, for tools that take no notice of EXIF
        stored = np.array(Image.open(sample.image))[..., 0] > 184
        assert (stored == (painted(128, 96, sample.xyxy.round().astype(int))[..., 0] > 184)).all()
    (stats,) = json.loads(cli("stats", folder, "--json")[1])["splits"].values()
    assert (stats["images"], stats["boxes"]) == (5, 48)
    if format == "coco":
        assert len(COCO(folder / "annotations/instances_train.json").getAnnIds()) == 48


def test_datumaro_imports_them(labelled):
    """Datumaro is CVAT's importer."""
    datumaro = pytest.importorskip("datumaro")
    folder, format, truth = labelled
    dataset = datumaro.Dataset.import_from(str(folder), format)
    names = [label.name for label in dataset.categories()[datumaro.AnnotationType.label]]
    boxes = {item.id: item.annotations for item in dataset if item.media.has_data}
    found = {
        name: named([box.points for box in some], [names[box.label] for box in some])
        for name, some in boxes.items()
    }
    assert found == truth


def test_label_studio_converts_them(labelled, tmp_path):
    folder, format, truth = labelled
    if format == "voc":
        pytest.skip("Label Studio imports no VOC")
    module = pytest.importorskip(f"label_studio_sdk.converter.imports.{format}")
    source = folder / "annotations/instances_train.json" if format == "coco" else folder
    getattr(module, f"convert_{format}_to_ls")(str(source), str(tmp_path / "tasks.json"))
    found = {}
    for task in json.loads((tmp_path / "tasks.json").read_text()):
        boxes = (
            [one["value"] for one in task["annotations"][0]["result"]]
            if task.get("annotations")
            else []
        )
        percent = [(b["x"], b["y"], b["x"] + b["width"], b["y"] + b["height"]) for b in boxes]
        name = task["data"]["image"].replace("=", "/").rpartition("/")[2][:-4]
        xyxy = np.reshape(percent, (-1, 4)) * (1.28, 0.96, 1.28, 0.96)
        found[name] = named(xyxy, [box["rectanglelabels"][0] for box in boxes])
    assert found == truth


def test_frames_of_a_video_become_labelled_images(tmp_path):
    images = [painted(128, 128, [(8 * i, 8, 8 * i + 16, 40)]) for i in range(7)]
    source = write_video(tmp_path / "clip.mov", images)
    mcg.predict(exact_detector(), source, tmp_path / "out", as_labels="yolo", every=3)
    (split,) = open_dataset(tmp_path / "out").splits.values()
    assert [one.name for one in split] == ["clip_000001", "clip_000004", "clip_000007"]
    assert [round(one.xyxy[0, 0]) for one in split] == [0, 24, 48]
    assert np.array(load_image(split[2].image))[20, 56, 0] > 240


@pytest.mark.parametrize("format", FORMATS)
def test_yolo_results_count_from_zero_and_score_by_name(cli, exact, tmp_path, format):
    boxes, labels = scattered(128, 128, 32)
    Image.fromarray(painted(128, 128, boxes, labels)).save(tmp_path / "a.png")
    source = exact(), tmp_path / "a.png", "--out"
    cli("predict", *source, tmp_path / "data", "--as-labels", format)
    cli("predict", *source, tmp_path / "results", "--format", "yolo")
    assert (tmp_path / "results/classes.txt").read_text() == "orange\npink\n"
    assert set(np.loadtxt(tmp_path / "results/a.txt")[:, 0]) == {0, 1}
    options = "--results", tmp_path / "results", "--split", "train", "--json"
    assert json.loads(cli("eval", "--data", tmp_path / "data", *options)[1])["AP"] == 100


def test_earlier_yolo_results_score_rightly_or_are_refused(cli, exact, tmp_path):
    """Those had no names, and the ids of the training data, from 1. The last class is absent."""
    Image.fromarray(painted(128, 128, [(0, 0, 32, 32), (64, 64, 96, 96)], [0, 0])).save(
        tmp_path / "a.png"
    )
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.txt").write_text("1 0.125 0.125 0.25 0.25 0.9\n1 0.625 0.625 0.25 0.25 0.8")

    def scored(format, *more):
        cli(
            "predict",
            exact(),
            tmp_path / "a.png",
            "--out",
            tmp_path / format,
            "--as-labels",
            format,
        )
        options = "--results", tmp_path / "old", "--split", "train", "--json", *more
        _, text, error = cli("eval", "--data", tmp_path / format, *options)
        return json.loads(text)["AP"] if text else error

    assert scored("voc") == 100
    assert "Pass --id-offset -1" in scored("yolo") and scored("yolo", "--id-offset", -1) == 100


@pytest.mark.parametrize("format", FORMATS)
def test_pre_labels_inside_a_data_set_are_no_part_of_it(tmp_path, capsys, format):
    root = write_paired(tmp_path, SPLITS, "images/{}", "labels/{}", yolo_text)
    before = contents(root)
    mcg.predict(exact_detector(), root / "images", root / "draft", as_labels=format)
    assert contents(root) == before and "draft: skipped" in capsys.readouterr().err
    assert len(open_dataset(root / "draft").split("train")) == 4
