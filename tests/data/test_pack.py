import io
import json
import pickle
import tarfile
import zlib

import pytest

from mcg.data import check
from mcg.data.dataset import open_dataset
from mcg.data.shards import writer as shard_writer
from mcg.data.shards.pack import pack
from mcg.errors import UserError
from mcg.images.decode import image_size
from tests.data.writers import (
    Picture,
    contents,
    edit_json,
    expected,
    problems,
    visdrone_text,
    write,
    write_image,
    write_paired,
    write_visdrone,
)

MANY = [Picture(f"img.rf.{n:02d}.jpg", [("car", 1, 2, 10 + n, 20)] * (n % 4)) for n in range(11)]
SPLITS = {"train": MANY, "val": MANY[:3]}


@pytest.fixture
def root(tmp_path):
    return write_visdrone(tmp_path / "data", SPLITS)


@pytest.fixture
def shards(root, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_writer, "SHARD_SAMPLES", 4)
    return pack(root, tmp_path / "shards").path


def test_samples_keep_their_labels_and_bytes(root, shards):
    dataset = open_dataset(shards)
    train = pickle.loads(pickle.dumps(dataset.split("train")))
    assert dataset.packed and dataset.classes == open_dataset(root).classes
    assert (train.shard_sizes, train.most_objects) == ([4, 4, 3], 3)
    assert contents(shards) == expected(SPLITS)
    assert problems(shards, "train") == problems(root, "train") == {"duplicate_box": 7}
    for sample in train:
        assert (
            sample.image == (root / f"VisDrone2019-DET-train/images/{sample.name}.jpg").read_bytes()
        )


def test_train_is_shuffled_and_val_is_not(shards):
    train, val = (list(samples) for samples in contents(shards).values())
    assert train != sorted(train) and val == sorted(val)


def test_plain_webdataset_reads_the_shards(shards):
    import webdataset

    urls = sorted(map(str, shards.glob("train-*.tar")))
    theirs = webdataset.WebDataset(urls, shardshuffle=False).decode("pil").to_tuple("jpg", "json")
    for (image, labels), ours in zip(theirs, open_dataset(shards).split("train"), strict=True):
        assert (image.size, labels["name"], labels["xyxy"]) == (
            (96, 64),
            ours.name,
            ours.xyxy.tolist(),
        )


def test_forked_workers_share_a_split(shards):
    from torch.utils.data import DataLoader

    split = open_dataset(shards).split("train")
    images = [sample.image for sample in split]
    loader = DataLoader(
        split,
        None,
        num_workers=2,
        collate_fn=lambda sample: sample.image,
        multiprocessing_context="fork",
    )
    assert list(loader) == images


def test_version_1_stays_readable(tmp_path):
    """Shards written from the specification alone. Never change this test to suit the code."""
    labels = (
        b'{"name":"a","width":9,"height":8,"xyxy":[[1,2,3,4]],"labels":[0],"ignored_xyxy":'
        b'[[0,0,2,2]],"crowd_xyxy":[],"crowd_labels":[],"areas":null,"image_id":5,"later":1}'
    )
    with tarfile.open(tmp_path / "s.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for name, content in {"0.json": labels, "0.jpg": b"pixels"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    table = json.dumps([[512, len(labels), 1536, 6, zlib.crc32(labels + b"pixels")]]).encode()
    write(tmp_path / "s.idx", table)
    shard = {
        "file": "s.tar",
        "bytes": 10240,
        "samples": 1,
        "table": "s.idx",
        "table_crc32": zlib.crc32(table),
    }
    index = {
        "format": "mcg-shards",
        "version": 1,
        "fingerprint": "f",
        "classes": [{"id": 7, "name": "car"}],
        "splits": {"val": {"most_objects": 1, "problems": {}, "shards": [shard]}},
    }
    write(tmp_path / "index.json", json.dumps(index))
    assert contents(tmp_path) == {"val": {"a": ((9, 8), [("car", 1, 2, 3, 4)])}}
    sample = open_dataset(tmp_path).split("val")[0]
    assert (sample.image, sample.image_id, sample.ignored_xyxy.tolist()) == (
        b"pixels",
        5,
        [[0, 0, 2, 2]],
    )


@pytest.mark.parametrize("changed", ["annotations/img.rf.01.txt", "images/img.rf.01.jpg"])
def test_the_fingerprint_follows_content_only(root, tmp_path, monkeypatch, changed):
    loose, packed = open_dataset(root).fingerprint, pack(root, tmp_path / "a").fingerprint
    root = root.rename(tmp_path / "moved")
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 10_000)
    recut = pack(root, tmp_path / "b")
    assert len(recut.split("train").shard_sizes) > 1
    assert (open_dataset(root).fingerprint, recut.fingerprint) == (loose, packed)
    with (root / "VisDrone2019-DET-val" / changed).open("a") as file:
        file.write("1,1,5,5,1,4,0,0\n")
    assert open_dataset(root).fingerprint != loose
    assert pack(root, tmp_path / "c").fingerprint != packed


def test_reducing_keeps_boxes_and_spares_small_images(tmp_path, cli):
    splits = {"val": [MANY[1], Picture("small.png", [], (40, 30))]}
    root = write_visdrone(tmp_path / "data", splits)
    assert cli("pack", root, tmp_path / "out", "--max-side", 48)[0] == 0
    assert contents(tmp_path / "out") == expected(splits)
    large, small = open_dataset(tmp_path / "out").split("val")
    assert image_size(large.image) == (48, 32)
    assert small.image == next(root.rglob("small.png")).read_bytes()


def test_shards_can_be_packed_again_at_lower_quality(shards, tmp_path):
    again = pack(shards, tmp_path / "again", quality=20)
    assert contents(again.path) == expected(SPLITS)
    assert len(again.split("val")[0].image) < len(open_dataset(shards).split("val")[0].image)


@pytest.mark.parametrize("folder", ["train", "flight"])
def test_a_validation_split_is_held_out(tmp_path, capsys, folder):
    pictures = [Picture(f"{n}_jpg.rf.{copy}.jpg", [], (8, 8)) for n in range(20) for copy in "ab"]
    root = write_paired(
        tmp_path / "data", {folder: pictures}, "{}/images", "{}/annotations", visdrone_text
    )
    first, second = (contents(pack(root, tmp_path / out).path) for out in "ab")
    assert "holding out 4 of its 40" in capsys.readouterr().err
    assert first == second and (len(first["train"]), len(first["val"])) == (36, 4)
    train, val = ({name.split("_")[0] for name in first[split]} for split in ("train", "val"))
    assert not train & val


@pytest.mark.parametrize("command", ["stats {0}/data", "pack {0}/data {0}/out"])
def test_all_faulty_files_are_named_at_once(tmp_path, cli, command):
    pictures = [Picture(file, []) for file in ("a.jpg", "b.png", "c.png", "d.jpg", "sound.png")]
    root = write_visdrone(tmp_path / "data", {"train": pictures, "val": pictures[:1]})
    train, val = sorted(root.iterdir())
    faulty = [train / "images/a.jpg", train / "images/b.png", val / "images/a.jpg"]
    for image in faulty:
        image.write_bytes(image.read_bytes()[:-300])
    whole = (train / "images/c.png").read_bytes()
    faulty.append(write(train / "images/c.png", whole[:40] + bytes(5000) + whole[5040:]))
    faulty.append(write(train / "annotations/d.txt", "1,2,3"))
    status, out, err = cli(*command.format(tmp_path).split())
    first, *lines = err.splitlines()
    assert (status, out) == (2, "") and "5 files need fixing" in first
    assert [line.partition(":")[0] for line in lines] == sorted(map(str, faulty))
    assert list(tmp_path.iterdir()) == [root]


def test_a_fault_in_every_file_is_not_listed_to_the_end(root, cli, monkeypatch):
    monkeypatch.setattr(check, "MOST_FAULTS", 3)
    for image in root.rglob("*.jpg"):
        image.write_bytes(b"")
    first, *lines = cli("stats", root)[2].splitlines()
    assert "3 or more files" in first and len(lines) == 3


def test_a_lone_image_is_packed_and_answers_for_val(tmp_path):
    root = write_visdrone(tmp_path / "data", {"train": MANY[:1]})
    assert len(pack(root, tmp_path / "out").split("val")) == 1


def test_a_folder_in_use_is_not_replaced(root, tmp_path, cli):
    mine = write_image(tmp_path / "out/mine.jpg")
    assert cli("pack", root, tmp_path / "out")[0] == 2
    assert list(mine.parent.iterdir()) == [mine]


def test_shards_inside_the_data_do_not_change_it(root):
    pack(root, root / "shards")
    assert contents(root) == expected(SPLITS)


@pytest.mark.parametrize("option", ["--max-side", "--quality"])
def test_a_wrong_option(root, tmp_path, cli, option):
    status, _, err = cli("pack", root, tmp_path / "out", option, 0)
    assert status == 2 and f"{option} 0" in err


@pytest.mark.parametrize("name", ["train-000001.tar", "train-000001.idx", "index.json"])
@pytest.mark.parametrize("damage", ["missing", "truncated", "corrupted"])
def test_a_damaged_file_is_named(shards, name, damage):
    content = (shards / name).read_bytes()
    middle = len(content) // 2 + (1500 if name.endswith("tar") else 0)
    (shards / name).unlink()
    if damage != "missing":
        rest = b"\1" * 20 + content[middle + 20 :] if damage == "corrupted" else b""
        write(shards / name, content[:middle] + rest)
    with pytest.raises(UserError, match=f"{name}: .*Copy it again"):
        contents(shards)
        open_dataset(shards).split("train")[5]  # only this needs the table


def test_a_newer_format_is_refused(shards):
    edit_json(shards / "index.json", lambda index: index.update(version=2))
    with pytest.raises(UserError, match=r"shard format 2.*Upgrade"):
        open_dataset(shards)
