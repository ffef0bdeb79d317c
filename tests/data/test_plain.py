"""Tars that plain webdataset, tarfile and tar wrote."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest
import webdataset
from PIL import Image

from mcg.data.dataset import open_dataset
from mcg.data.shards import catalog
from mcg.data.shards.pack import pack
from mcg.detections.classes import Classes
from mcg.errors import UserError
from tests.data.server import serving
from tests.train.runs import RECIPE, Run


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(catalog, "MARK_BYTES", 10_000)


def picture(n):
    image = Image.new("RGB", (64, 48))
    image.paste((255, 9 * n % 256, 0), (n % 30, 8, n % 30 + 20, 40))
    return image


def own(n):
    return {"xyxy": [[n % 30, 8, n % 30 + 20, 40]], "labels": [n % 2]}


def write_tars(folder, record=own, count=12, name="train-%03d.tar", key="{:04d}", each=5):
    folder.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(str(folder / name), maxcount=each, verbose=0) as writer:
        for n in range(count):
            kind = "png" if n % 3 else "jpg"
            writer.write({"__key__": key.format(n), kind: picture(n), "json": record(n), "txt": ""})
    return folder


def seen(data, split="train", cache=None):
    """The same by streaming, by position, and without the images."""
    dataset = open_dataset(data, cache)
    split = dataset.split(split)
    streamed, *others = (
        [(s.xyxy.tolist(), [dataset.classes.names[k] for k in s.labels]) for s in samples]
        for samples in (split, split[:], split.without_images())
    )
    assert others == [streamed] * 2
    return streamed


def expected(names=("0", "1"), count=12):
    return [(own(n)["xyxy"], [names[n % 2]]) for n in range(count)]


def coco(n, first=1):
    return [{"bbox": [n % 30, 8, 20, 32], "category_id": first + n % 2}]


CATEGORIES = [{"id": 1, "name": "car"}, {"id": 2, "name": "van"}]


@pytest.mark.parametrize(
    ("record", "file", "content"),
    [
        (lambda n: own(n) | {"labels": [("car", "van")[n % 2]]}, None, None),
        (lambda n: {"annotations": coco(n), "categories": CATEGORIES}, None, None),
        (own, "classes.txt", "\ufeffcar\r\nvan \r\n\r\n"),
        (lambda n: own(n) | {"labels": [float(n % 2)]}, "classes.json", '["car", "van"]'),
        (lambda n: b"\xef\xbb\xbf" + json.dumps(own(n)).encode(), "classes.txt", "car\nvan"),
        (coco, "classes.txt", "car\nvan"),
        (lambda n: coco(n, first=0), "classes.txt", "car\nvan"),
        (coco, "classes.json", '{"2": "van", "1": "car"}'),
        (coco, "classes.json", json.dumps(CATEGORIES)),
    ],
)
def test_each_form_of_labels_and_of_class_names(tmp_path, record, file, content):
    write_tars(tmp_path, record)
    if file:
        (tmp_path / file).write_bytes(content.encode())
    assert seen(tmp_path) == expected(("car", "van"))


def test_cocos_details_are_kept_for_scoring(tmp_path):
    rows = [*coco(0, 7), {"bbox": [0, 0, 9, 9], "category_id": 9, "iscrowd": 1}]
    rows[0]["area"] = 5
    image = {"id": 42, "width": 128, "height": 96}  # the stored image is a reduced copy
    dataset = open_dataset(write_tars(tmp_path, lambda _: {"images": [image], "annotations": rows}))
    sample = dataset.split("train")[0]
    assert dataset.classes == Classes(("7", "9"), (7, 9))
    assert (sample.image_id, sample.width, sample.areas.tolist()) == (42, 128, [5])
    assert (sample.crowd_xyxy.tolist(), sample.crowd_labels.tolist()) == ([[0, 0, 9, 9]], [1])


@pytest.mark.parametrize(
    "pattern", ["", "train-{000..002}.tar", "train-*.tar", "{train,val}-*.tar"]
)
def test_a_folder_or_a_pattern(tmp_path, pattern):
    write_tars(write_tars(tmp_path), count=2, name="val-%03d.tar")
    assert seen(tmp_path / pattern) == expected()
    assert ("val" in open_dataset(tmp_path / pattern).splits) == (not pattern.startswith("train"))


def test_processes_count_as_threads_do(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "WORTH_PROCESSES", 0)
    assert seen(write_tars(tmp_path)) == expected()


def test_folders_name_splits_and_tars_may_be_compressed(tmp_path):
    write_tars(tmp_path / "train", name="%05d.tar.gz")
    write_tars(tmp_path / "validation", count=3, name="%05d.tar")
    assert (seen(tmp_path), seen(tmp_path, "val")) == (expected(), expected(count=3))


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_folders_and_hidden_files(tmp_path, form):
    names = [f"./{'día' * 20}/{'x' * 50}{n}" for n in range(4)]
    with tarfile.open(tmp_path / "train.tar", "w", format=form) as tar:
        tar.add(tmp_path, "folder.d", recursive=False)
        for n, name in enumerate(names):
            picture(n).save(image := io.BytesIO(), "JPEG")
            for file, content in {
                f"{name}.JPG": image.getvalue(),
                name.replace("/x", "/._x") + ".json": b"\0",
                f"{name}.json": json.dumps(own(n)).encode(),
            }.items():
                member = tarfile.TarInfo(file)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    assert seen(tmp_path / "train.tar") == expected(count=4)
    assert [f"./{sample.name}" for sample in open_dataset(tmp_path).split("train")] == names


def test_keys_that_each_tar_repeats_give_distinct_names(tmp_path):
    for name in ("a-%d.tar", "b-%d.tar"):
        write_tars(tmp_path, count=2, name=name)
    assert len({sample.name for sample in open_dataset(tmp_path).split("all")}) == 4


def test_our_own_tars_need_no_index(tmp_path):
    (write_tars(tmp_path / "theirs") / "classes.txt").write_text("car\nvan")
    packed = pack(tmp_path / "theirs", tmp_path / "ours", max_side=32).path
    assert seen(packed / "train-*.tar") == seen(packed)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b"{", "cannot be read"),
        ({"caption": "a"}, 'needs "xyxy"'),
        ({"boxes": [[1, 2, 3, 4]], "labels": [0]}, 'needs "xyxy"'),
        ({"xyxy": [[1, 2, 3]], "labels": [0]}, r"xyxy\[0\]"),
        ({"xyxy": [[1, 2, 3, "nan"]], "labels": [0]}, "not finite"),
        ({"xyxy": [[1, 2, 3, 4]], "labels": [0, 1]}, "not as many"),
        ({"xyxy": [[1, 2, 3, 4]], "labels": [2]}, "class 2 is not in .*classes.txt"),
        ({"xyxy": [[1, 2, 3, 4]], "labels": [-1]}, "class -1 is not in"),
        ({"xyxy": [], "labels": [], "width": 640, "height": 48}, "an image of 640×48"),
    ],
)
def test_unusable_labels_name_their_shard_and_key(tmp_path, bad, words):
    write_tars(tmp_path, lambda n: bad if n == 7 else own(n))
    (tmp_path / "classes.txt").write_text("car\nvan")
    with pytest.raises(UserError, match=f"train-001.tar, key 0007: .*{words}"):
        seen(tmp_path)


@pytest.mark.parametrize("image", [None, b"not an image", "cut"])
def test_an_unusable_image_names_its_shard_and_key(tmp_path, cli, image):
    picture(0).save(whole := io.BytesIO(), "JPEG")
    member = {"jpg": whole.getvalue()[:-99] if image == "cut" else image} if image else {}
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        writer.write({"__key__": "bad", "json": own(0), **member})
    status, _, message = cli("stats", tmp_path)
    assert status == 2 and "a.tar, key bad: " in message


def test_ambiguous_category_ids_are_refused(tmp_path):
    (write_tars(tmp_path, coco) / "classes.txt").write_text("bus\ncar\nvan")
    with pytest.raises(UserError, match="from 0 or from 1"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("length", [0, 700, 1536, 9000])
def test_a_tar_that_is_cut_short_or_missing_is_refused_at_once(tmp_path, length):
    os.truncate(write_tars(tmp_path) / "train-001.tar", length)
    with pytest.raises(UserError, match=r"train-001\.tar: is damaged, cut short"):
        open_dataset(tmp_path)
    with pytest.raises(UserError, match=r"train-003\.tar: is missing"):
        open_dataset(tmp_path / "train-{002..003}.tar")


@pytest.mark.parametrize("cached", [False, True])
def test_a_url_is_counted_once_until_it_changes(tmp_path, cached):
    cache = tmp_path / "cache" if cached else None
    with serving(write_tars(tmp_path / "tars")) as server:
        url = server.url + "/train-{000..002}.tar?token=hunter2"
        server.fault = lambda name, _: 403 if name.startswith("classes") else None
        assert seen(url, cache=cache) == expected()
        server.sent.clear()
        dataset = open_dataset(url, cache)
        assert dataset.fingerprint == open_dataset(server.folder).fingerprint
        assert server.sent.total() == 3 and "hunter" not in dataset.path
        write_tars(server.folder, lambda n: own(n) | {"labels": [1 - n % 2]})
        assert seen(url, cache=cache) == expected(("1", "0"))
        assert open_dataset(url, cache).fingerprint != dataset.fingerprint


@pytest.mark.parametrize("most_fingerprinted", [2**32, 0])
def test_they_train_resume_and_score_what_was_held_out(
    tmp_path, cli, monkeypatch, most_fingerprinted
):
    monkeypatch.setattr("mcg.train.history.MOST_FROM_URL", most_fingerprinted)
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    tars = write_tars(tmp_path / "tars", count=21, name="part-%d.tar", each=11)
    with serving(tars) as server:
        run = Run(server.url + "/part-{0..1}.tar", tmp_path / "run", tmp_path / "recipe.yaml")
        assert "on 18 images" in cli("train", *run.arguments("--steps", 2, "--stop-at", 1))[2]
        assert "Resuming at step 1" in cli("train", *run.arguments("--steps", 2))[2]
        status, scores, _ = cli("eval", "--data", run.data, "--weights", run.out, "--json")
    assert (status, json.loads(scores)["images"]) == (0, 3)


def test_results_are_scored_on_all_images_without_torch(tmp_path):
    tars = write_tars(tmp_path / "tars", lambda n: own(n) | {"image_id": n}, name="part-%d.tar")
    rows = [coco(n, first=0)[0] | {"image_id": n, "score": 0.9} for n in range(12)]
    (tmp_path / "found.json").write_text(json.dumps(rows))
    command = "eval", "--data", tars, "--results", tmp_path / "found.json", "--json"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mcg", *command], capture_output=True, text=True
    )
    scores = json.loads(done.stdout)
    assert (scores["images"], scores["AP"]) == (12, pytest.approx(100))
    assert " torch\n" not in done.stderr


@pytest.mark.parametrize("name", ["{}-%03d.tar", "{}/%03d.tar"])
@pytest.mark.parametrize("groups", [("flight1", "field-test"), ("bus", "train")])
def test_a_flight_or_a_class_is_no_split(tmp_path, name, groups):
    for group in groups:
        (tmp_path / name.format(group)).parent.mkdir(exist_ok=True)
        write_tars(tmp_path, count=2, name=name.format(group))
    assert {name: len(one) for name, one in open_dataset(tmp_path).splits.items()} == {"all": 4}


def test_training_says_which_tars_it_leaves_out(tmp_path, capsys):
    for group in ("train", "val", "extra"):
        write_tars(tmp_path, count=2, name=group + "-%03d.tar")
    assert len(open_dataset(tmp_path).for_training().split("train")) == 2
    assert "not training on 2 images in tars of no split" in capsys.readouterr().err


def test_a_record_of_several_images_is_refused(tmp_path):
    write_tars(tmp_path, lambda n: [coco(n)[0] | {"image_id": key} for key in (1, 2)], count=1)
    with pytest.raises(UserError, match="key 0000: has the annotations of several images"):
        seen(tmp_path)
