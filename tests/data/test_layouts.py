"""Whatever the folders are called, each image gets its own labels and its own split."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcg.data.dataset import open_dataset
from mcg.data.fingerprints import History
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from mcg.files import atomic_folder
from tests.data.writers import (
    NAMES,
    SPLITS,
    WRITERS,
    Picture,
    contents,
    expected,
    visdrone_text,
    voc_text,
    write,
    write_coco,
    write_image,
    write_paired,
    write_yolo,
    yolo_text,
)

TEXTS = {
    "yolo": (yolo_text, ".txt"),
    "visdrone": (visdrone_text, ".txt"),
    "voc": (voc_text, ".xml"),
}
GROUPS = [
    [""],
    ["bus", "car", "train"],
    ["flight 1", "field test"],
    ["field test", "wind test"],
    ["field test", "model train"],
    ["test1", "test2"],
    ["north", "pilot training", "test 2"],
]


def widths(path):
    """Each image has one box, of a width of its own."""
    return {
        name: sorted((str(sample.image), *sample.xyxy[:, 2].tolist()) for sample in split)
        for name, split in open_dataset(path).splits.items()
    }


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    kind=st.sampled_from(list(TEXTS)),
    images=st.sampled_from(["images", "JPEGImages", "photos", "data", "RGB frames"]),
    labels=st.sampled_from(["labels", "Annotations", "boxes", None]),
    shape=st.sampled_from(
        ["{split}/{role}/{group}", "{role}/{split}/{group}", "{split}/{group}/{role}"]
    ),
    splits=st.sampled_from([{"": "all"}, {"train": "train", "valid": "val"}]),
    groups=st.sampled_from(GROUPS),
    root=st.sampled_from(["data", "field test"]),
)
def test_any_layout(tmp_path_factory, kind, images, labels, shape, splits, groups, root):
    root, (text, suffix), truth, right = tmp_path_factory.mktemp("any") / root, TEXTS[kind], {}, 2
    for split, name in splits.items():
        for group in groups:
            for stem in ("1", "2"):  # the same in every folder
                picture = Picture(f"{stem}.png", [("car", 0, 1, right := right + 1, 9)], (32, 16))
                image, label = (
                    root.joinpath(*shape.format(split=split, role=role, group=group).split("/"))
                    for role in (images, labels or images)
                )
                write_image(image / picture.file, picture.size)
                write(label / f"{stem}{suffix}", text(picture))
                truth.setdefault(name, []).append((str(image / picture.file), right))
    if kind == "yolo" and labels == "Annotations":
        write(root / "classes.txt", "\n".join(NAMES))
    assert widths(root) == {name: sorted(rows) for name, rows in truth.items()}


def test_one_folder_of_labels_for_images_in_several(tmp_path):
    splits = {"train": SPLITS["train"][:2], "val": SPLITS["train"][2:]}
    write(
        write_paired(tmp_path, splits, "images/{}", "labels", yolo_text) / "classes.txt",
        "\n".join(NAMES),
    )
    assert contents(tmp_path) == expected(splits)


def test_a_yaml_file_that_lists_folders_of_any_name(tmp_path):
    write_paired(tmp_path, SPLITS, "photos/{}", "labels/{}", yolo_text)
    write(tmp_path / "data.yaml", f"train: photos/train\nval: photos/val\nnames: {list(NAMES)}")
    assert contents(tmp_path) == expected()


def test_labels_do_not_pass_to_another_flight_or_to_previews(tmp_path):
    (picture,) = SPLITS["val"]
    write_paired(tmp_path, {"a": [picture]}, "photos/{}", "labels/{}", yolo_text)
    write(tmp_path / "labels/lost/b.txt", yolo_text(picture))
    write_image(tmp_path / "photos/new/b.jpg")
    write_image(tmp_path / "logos/c.jpg")
    found = {sample.name: len(sample.labels) for sample in open_dataset(tmp_path).split("all")}
    assert found == {"a/a": 1, "new/b": 0}
    write_image(tmp_path / "thermal/a/a.jpg")
    with pytest.raises(UserError, match=r"could label photos/a/a\.jpg or thermal/a/a\.jpg"):
        contents(tmp_path)


def test_flights_beside_a_val_folder_are_trained_on(tmp_path):
    groups = {"north": SPLITS["train"][:1], "south": SPLITS["train"][:1], "val": SPLITS["val"]}
    write_paired(tmp_path, groups, "images/{}", "labels/{}", yolo_text)
    assert {name: len(found) for name, found in contents(tmp_path).items()} == {
        "train": 2,
        "val": 1,
    }


def test_coco_files_of_flights_are_not_taken_for_splits(tmp_path):
    flights = {"north": SPLITS["val"], "field test": SPLITS["val"]}
    with pytest.raises(UserError, match="Name the file to use"):
        open_dataset(write_coco(tmp_path / "data", flights, "{}", "{}/labels.json"))


@pytest.mark.parametrize("kind", WRITERS)
def test_other_detectors_results_are_not_labels(tmp_path, kind):
    only = {"val": SPLITS["val"]}
    root = WRITERS[kind](tmp_path / "data", only)
    for folder in ("results", "results/val", "val2017-found"):
        write(root / folder / "a.txt", "1,2,3,4,0.5,4,-1,-1")
    (root / "data.yaml").write_text(f"names: {list(NAMES)}")
    assert contents(root) == expected(only)


def test_label_studios_notes_are_not_coco(tmp_path):
    write_paired(tmp_path, {"all": SPLITS["train"]}, "images", "labels", yolo_text)
    write(tmp_path / "classes.txt", "\n".join(NAMES))
    write(
        tmp_path / "notes.json", json.dumps({"categories": [{"id": 0, "name": "car"}], "info": {}})
    )
    assert contents(tmp_path) == expected({"all": SPLITS["train"]})


@pytest.mark.parametrize("inside", ["", "images", "images/train", "labels/train"])
def test_our_own_output_is_not_data(tmp_path, cli, inside):
    root = write_yolo(tmp_path / "data")
    assert cli("stats", root, "--out", root / inside)[0] == 0
    with atomic_folder(root / inside / "predicted") as scratch:
        write_image(scratch / "pictures/a.jpg")
        write(scratch / "a.txt", "1,2,3,4,0.5,4,-1,-1")
    assert contents(root) == expected()
    (root / "data.yaml").write_text(f"names: {list(NAMES)}")
    assert contents(root) == expected()


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("labels/{}.txt", "Car 0.00 0 -1.58 5 1 9 8 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5", "KITTI"),
        ("labelTxt/{}.txt", "1 1 9 1 9 8 1 8 small-vehicle 0", "DOTA"),
        ("labels/{}.txt", "car 0.5 0.5 0.1 0.1", "class names"),
        ("images/{}.json", '{"version": "5", "shapes": []}', "LabelMe"),
        ("annotations.xml", "<annotations><version>1.1</version></annotations>", "CVAT"),
        ("export.json", '[{"annotations": [{"result": [{"type": "rectanglelabels"}]}]}]', "Studio"),
        ("boxes.csv", "filename,class,xmin,ymin,xmax,ymax", "CSV"),
        ("labels/{}.txt", "0 48 32 10 10", "fail in the same way"),
    ],
)
def test_a_variant_that_is_not_read_is_named_once(tmp_path, cli, file, text, name):
    for number in range(12):
        write_image(tmp_path / f"images/{number}.png")
        write(tmp_path / file.format(number), text)
    status, _, error = cli("stats", tmp_path)
    assert status == 2 and name in error and len(error.splitlines()) <= 2


def test_when_one_layout_fails_the_others_are_named_and_can_be_chosen(tmp_path, cli):
    only = {"all": SPLITS["train"]}
    write_paired(tmp_path, only, "images", "Annotations", voc_text, ".xml")
    write_paired(tmp_path, only, "images", "labels", yolo_text)
    write(tmp_path / "coco.json", '{"images": [], "annotations": [')
    status, _, error = cli("stats", tmp_path)
    assert status == 2 and f"{tmp_path}/Annotations" in error and f"{tmp_path}/labels" in error
    assert open_dataset(tmp_path / "labels").format == "yolo"
    assert contents(tmp_path / "Annotations") == expected(only)


def write_mot(folder, rows, frames):
    write(folder / "gt/gt.txt", rows)
    for frame in frames:
        write_image(folder / f"img1/{frame}.png")


@pytest.mark.parametrize(
    "frames",
    [
        ["000001", "000002", "000003"],
        ["frame_000000", "frame_000001", "frame_000002"],
        ["DJI_98", "DJI_99", "DJI_100"],
    ],
)
def test_mot(tmp_path, frames):
    rows = "3,1,5,6,7,8,1,1,0.9\n1,1,1,2,3,4,1,1,1\n1,2,9,9,9,9,0,7,1\n"
    write_mot(tmp_path / "train/MOT17-02", rows, frames)
    dataset = open_dataset(tmp_path)
    first, second, third = dataset.split("train")
    assert (dataset.format, dataset.classes.names) == ("mot", ("pedestrian",))
    assert [sample.image.stem for sample in (first, second, third)] == frames
    assert [one.xyxy.tolist() for one in (first, second, third)] == [
        [[1, 2, 4, 6]],
        [],
        [[5, 6, 12, 14]],
    ]
    assert first.ignored_xyxy.tolist() == [[9, 9, 18, 18]]


def test_mot_with_names_and_with_frames_that_do_not_fit(tmp_path):
    write_mot(tmp_path, "1,1,1,2,3,4,1,2,-1,-1", ["000001"])
    write(tmp_path / "gt/labels.txt", "car\nbus")
    assert contents(tmp_path)["all"]["000001"][1] == [("bus", 1, 2, 4, 6)]
    write_mot(tmp_path / "other", "7,1,1,2,3,4,1,2,1", ["a", "b"])
    with pytest.raises(UserError, match="labels the frames 7 to 7"):
        contents(tmp_path / "other")


def test_visdrone_video(tmp_path):
    for split in ("train", "val"):
        top = tmp_path / f"VisDrone2019-VID-{split}"
        write(top / "annotations/uav1_v.txt", "2,0,5,5,20,10,1,4,0,0\n1,3,1,1,9,9,0,0,0,0\n")
        for frame in (1, 2):
            write_image(top / f"sequences/uav1_v/{frame:07}.jpg")
    assert list(contents(tmp_path)) == ["train", "val"]
    first, second = open_dataset(tmp_path).split("val")
    assert (len(first.labels), first.ignored_xyxy.tolist()) == (0, [[1, 1, 10, 10]])
    assert (second.xyxy.tolist(), second.labels.tolist()) == ([[5, 5, 25, 15]], [3])


def test_labelled_images_that_are_left_out_are_counted(tmp_path, cli):
    write_coco(tmp_path / "data", {"train": SPLITS["train"]})
    assert "outside" not in cli("stats", tmp_path / "data")[2]
    write_paired(tmp_path / "data", {"val": SPLITS["val"]}, "{}", "{}", yolo_text)
    for command in (["stats", tmp_path / "data"], ["pack", tmp_path / "data", tmp_path / "out"]):
        assert (
            f"Skipping 1 labelled image outside this coco data set (first: {tmp_path}/data/val/"
            in cli(*command)[2]
        )


def test_training_says_what_lies_outside_the_splits(tmp_path, capsys):
    splits = SPLITS | {"bus": [Picture("c.jpg", [("bus", 1, 1, 9, 9)])]}
    root = write_paired(tmp_path / "data", splits, "images/{}", "labels/{}", yolo_text)
    pack(root, tmp_path / "out", history=History())
    assert "not training on 1 labelled image outside the splits" in capsys.readouterr().err


def test_a_file_name_may_be_an_address(tmp_path):
    write_coco(tmp_path, {"val": [Picture("a b.jpg", [])]}, prefix="/data/local-files/?d=x/")
    file = tmp_path / "annotations/instances_val2017.json"
    file.write_text(file.read_text().replace("a b", "a%20b"))
    assert open_dataset(tmp_path).split("val")[0].image == tmp_path / "val2017/a b.jpg"
