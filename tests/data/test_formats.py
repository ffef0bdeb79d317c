"""What holds for every label format."""

import pickle
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcg.data.dataset import open_dataset
from mcg.data.formats import text
from mcg.data.formats.split_names import split_name
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from tests.data.writers import (
    NAMES,
    SPLITS,
    WRITERS,
    Picture,
    contents,
    expected,
    problems,
    write,
    write_image,
    write_paired,
    write_visdrone,
    write_yolo,
    yolo_text,
)

every_format = pytest.mark.parametrize("kind", WRITERS)
seeded = settings(max_examples=12, deadline=None, derandomize=True, database=None)


@st.composite
def pictures(draw):
    stem = draw(st.sampled_from(["", "x.rf.", "two words ", "航拍é", "flight/"]))
    width, height = draw(st.integers(2, 300)), draw(st.integers(2, 40))

    def edges(side):
        return st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted)

    boxes = draw(st.lists(st.tuples(st.sampled_from(NAMES), edges(width), edges(height))))
    boxes = [(name, x0, y0, x1, y1) for name, (x0, x1), (y0, y1) in boxes]
    suffix = draw(st.sampled_from([".jpg", ".JPG", ".png", ".jpeg"]))
    return Picture(f"{stem}{draw(st.integers(0, 99))}{suffix}", boxes, (width, height))


some_pictures = st.lists(pictures(), min_size=1, max_size=3, unique_by=lambda p: p.stem)


@every_format
@seeded
@given(splits=st.fixed_dictionaries({"train": some_pictures, "val": some_pictures}))
def test_any_labels_come_back_exactly_loose_and_packed(tmp_path_factory, kind, splits):
    folder = tmp_path_factory.mktemp("any")
    root = WRITERS[kind](folder / "data", splits)
    assert open_dataset(root).format == kind
    assert contents(root) == expected(splits)
    assert contents(pack(root, folder / "shards").path) == expected(splits)


@every_format
@settings(seeded, max_examples=25)
@given(
    where=st.floats(0, 1),
    cut=st.integers(0, 9),
    junk=st.sampled_from([b"", b"x", b"-", b"\xff", b"9e999", b",", b"\n", b"[]"]),
)
def test_a_damaged_label_file_is_read_or_named(tmp_path_factory, kind, where, cut, junk):
    root = WRITERS[kind](tmp_path_factory.mktemp("damaged"), {"val": SPLITS["train"][:2]})
    file = min(f for f in root.rglob("*") if f.suffix in (".txt", ".xml", ".json"))
    content = file.read_bytes()
    at = int(where * len(content))
    file.write_bytes(content[:at] + junk + content[at + cut :])
    try:
        samples = list(open_dataset(root).split("val"))
    except UserError as error:
        assert str(file) in str(error)
    else:
        assert all((sample.xyxy[:, 2:] > sample.xyxy[:, :2]).all() for sample in samples)


@every_format
def test_files_saved_on_windows_among_stray_files(tmp_path, kind):
    root = WRITERS[kind](tmp_path / "data")
    for file in list(root.rglob("*.*")):
        if file.suffix != ".jpg":
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n\r\n"))
        write(file.with_name(f"._{file.name}"), b"\0\5\26\7")
        write(file.with_name("Thumbs.db"), b"\xd0\xcf")
        write(file.with_name("README.txt"), "Flown in May.")
        if file.suffix in (".txt", ".xml"):
            file.rename(file.with_suffix(file.suffix.upper()))
    write(root / "__MACOSX/val/images/a.jpg", b"")
    write(root / "settings.json", '{"images": 3}')
    write(root / "notes.txt", "to do")
    write_image(root / "preview.png")
    assert contents(root) == expected()


@every_format
def test_odd_boxes_are_counted(tmp_path, kind):
    good, over = ("car", 1, 1, 9, 9), ("car", 90, -4, 100, 9)
    boxes = [good, good, ("van", 1, 1, 9, 9), over, ("car", 5, 5, 9, 5), ("car", 96, 0, 99, 9)]
    root = WRITERS[kind](tmp_path / "data", {"val": [Picture("a.jpg", boxes)]})
    assert contents(root)["val"]["a"][1] == boxes[:4]
    assert problems(root, "val") == dict.fromkeys(
        ["duplicate_box", "partly_outside_box", "empty_box", "outside_box"], 1
    )


@every_format
def test_files_without_their_partner_are_counted_and_shown_once(tmp_path, capsys, kind):
    root = WRITERS[kind](tmp_path / "data")
    (image,) = root.rglob("b.jpg")
    image.rename(image.with_name("new.jpg"))
    unlabelled = "background_image" if kind == "yolo" else "unlabelled_image"
    assert problems(root, "train") == {"missing_image": 1, unlabelled: 1}
    split = open_dataset(root).split("train")
    assert len(list(split)) == len(list(split)) == (3 if kind == "yolo" else 2)
    assert capsys.readouterr().err.count("new.jpg") == 1


@every_format
def test_one_name_in_two_folders(tmp_path, kind):
    splits = {
        "val": [Picture(f"{f}/1.jpg", [("car", 1, 1, x, 9)]) for f, x in [("a", 5), ("b", 7)]]
    }
    root = WRITERS[kind](tmp_path / "data", splits)
    assert contents(root) == expected(splits)
    next(root.rglob("b/1.jpg")).unlink()
    assert contents(root) == expected({"val": splits["val"][:1]})


@every_format
def test_accents_spelled_as_on_macos(tmp_path, kind):
    root = WRITERS[kind](tmp_path / "data", {"val": [Picture("été.jpg", [("car", 1, 1, 5, 9)])]})
    (image,) = root.rglob("*.jpg")
    image.rename(image.with_name(unicodedata.normalize("NFD", image.name)))
    assert len(open_dataset(root).split("val")[0].labels) == 1


@every_format
def test_a_split_is_a_sequence_that_pickles(tmp_path, kind):
    split = open_dataset(WRITERS[kind](tmp_path / "data")).split("train")
    split = pickle.loads(pickle.dumps(split))
    assert [sample.name for sample in (split[-1], *split[:2])] == ["empty", "a", "b"]
    assert (split.most_objects, split.shard_sizes) == (2, [3])
    with pytest.raises(IndexError):
        split[3]


@every_format
def test_too_many_objects(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(text, "MAX_OBJECTS", 1)
    with pytest.raises(UserError, match="limit of 1 objects"):
        contents(WRITERS[kind](tmp_path / "data"))


@pytest.mark.parametrize("kind", ["visdrone", "yolo", "voc"])
def test_a_huge_label_file_is_refused_unread(tmp_path, kind):
    root = WRITERS[kind](tmp_path / "data")
    with next(root.rglob("b.[tx]??")).open("ab") as file:
        file.truncate(2**30)
    with pytest.raises(UserError, match=r"b\....: 1,024 MiB is over the limit"):
        contents(root)


@pytest.mark.parametrize(
    ("kind", "inside"),
    [
        ("visdrone", "VisDrone2019-DET-val"),
        ("visdrone", "VisDrone2019-DET-val/images"),
        ("visdrone", "VisDrone2019-DET-val/annotations"),
        ("yolo", "images/val"),
        ("yolo", "labels/val"),
        ("coco", "annotations/instances_val2017.json"),
        ("voc", "val"),
    ],
)
def test_pointing_at_one_split(tmp_path, kind, inside):
    assert contents(WRITERS[kind](tmp_path / "data") / inside) == {"val": expected()["val"]}


def test_asking_for_splits(tmp_path, capsys):
    root = write_visdrone(tmp_path / "data")
    assert open_dataset(root).split("valid").name == "val"
    with pytest.raises(UserError, match=r"no split 'test'\. It has: train, val"):
        open_dataset(root).split("test")
    with pytest.raises(UserError, match=r"training images only.*--split train"):
        open_dataset(root / "VisDrone2019-DET-train").split("val")
    assert open_dataset((root / "VisDrone2019-DET-train").rename(root / "test")).split("val")
    assert "only the split test" in capsys.readouterr().err
    with pytest.raises(UserError, match="no split 'train'"):
        open_dataset(root / "VisDrone2019-DET-val").split("train")


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("VisDrone2019-DET-test-dev", "test-dev"),
        ("VisDrone2019-DET-testset-dev", "test-dev"),
        ("Validation", "val"),
        ("train2017", "train"),
        ("obj_train_data", "train"),
        ("festival", None),
        ("train_station", None),
    ],
)
def test_split_names(folder, name):
    assert split_name(folder) == name


def test_folders_that_only_sound_like_splits(tmp_path):
    pictures = [Picture("wind-test/a.jpg", []), Picture("b.jpg", [])]
    write_paired(tmp_path / "drone-test", {"train": pictures}, "{}/images", "{}/labels", yolo_text)
    assert contents(tmp_path) == expected({"train": pictures})


def test_a_broken_split_does_not_stop_another(tmp_path):
    root = write_visdrone(tmp_path / "data")
    write(root / "VisDrone2019-DET-train/annotations/a.txt", "nonsense")
    assert len(list(open_dataset(root).split("val"))) == 1


def test_a_split_with_no_labels_is_left_out_aloud(tmp_path, capsys):
    root = write_visdrone(tmp_path / "data")
    write_image(root / "VisDrone2019-DET-test-challenge/images/a.jpg")
    assert list(open_dataset(root).splits) == ["train", "val"]
    assert "test-challenge: 1 images and no labels" in capsys.readouterr().err


def test_one_label_file_for_two_images_is_ambiguous(tmp_path):
    root = write_yolo(tmp_path / "data")
    write_image(root / "images/val/a.png")
    with pytest.raises(UserError, match=r"a\.txt: could label .*a\.jpg or .*a\.png"):
        contents(root)


def test_the_original_is_preferred_to_a_conversion_beside_it(tmp_path):
    root = write_visdrone(tmp_path / "data")
    write_paired(
        root, SPLITS, "VisDrone2019-DET-{}/images", "VisDrone2019-DET-{}/labels", yolo_text
    )
    assert open_dataset(root).format == "visdrone"


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    source = write_visdrone(tmp_path / "source")
    (root := tmp_path / "data").mkdir()
    for name in SPLITS:
        (root / name).symlink_to(source / f"VisDrone2019-DET-{name}")
    (root / "again").symlink_to(root)
    assert contents(root) == expected()


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no such file"), ("photos", "found no images with labels"), ("a.zip", "unpacked")],
)
def test_no_data_set(tmp_path, cli, name, message):
    write_image(tmp_path / "photos/a.jpg")
    write(tmp_path / "a.zip", "PK")
    status, _, err = cli("stats", tmp_path / name)
    assert status == 2 and name in err and message in err


def test_packing_and_stats_do_not_import_torch():
    code = "import sys, mcg.data.shards.pack, mcg.data.stats; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
