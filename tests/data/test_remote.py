"""Shards from URLs, against a server of our own on this machine."""

import io
import re
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from mcg.data import transfer
from mcg.data.dataset import open_dataset
from mcg.data.shards.pack import pack
from mcg.data.shards.store import shown
from mcg.errors import UserError
from tests.data.server import serving
from tests.train.runs import Run, write_tiny_data

SHARD = "train-000000.tar"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tiny_data(tmp_path_factory.mktemp("remote"))


@pytest.fixture
def server(data, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "FIRST_PAUSE", 0)
    with serving(data / "shards") as server:
        yield server


def contents(location, cache=None):
    samples = open_dataset(location, cache).split("train")
    return [(sample.image, sample.xyxy.tolist()) for sample in samples]


def with_credentials(server):
    server.secret = f"Basic {b64encode(b'me:hunter2').decode()}", "token=hunter3"
    return server.url.replace("//", "//me:hunter2@") + "?token=hunter3"


@pytest.mark.parametrize("ending", ["", "/", "/index.json"])
def test_a_url_gives_what_the_folder_holds(server, ending):
    assert contents(server.url + ending) == contents(server.folder)


class Bucket(MemoryFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("bucket://"))

    def _open(self, path, mode="rb", **options):
        file = super()._open(path, mode, **options)
        return io.BytesIO(file.getvalue()) if mode == "rb" else file  # threads would share it


def test_an_object_store_does_too(data):
    fsspec.register_implementation("bucket", Bucket)
    Bucket().put(str(data / "shards"), "/set", recursive=True)
    assert contents("bucket://set") == contents(data / "shards")


@pytest.mark.parametrize("fault", ["drop", "cut", 503, 429])
@pytest.mark.parametrize("cached", [False, True])
def test_passing_faults_are_retried(server, fault, cached, tmp_path):
    server.fault = lambda _name, count: fault if count % 4 else None
    assert contents(server.url, tmp_path if cached else None) == contents(server.folder)


def test_a_silent_server_is_given_up_on_and_asked_again(server, monkeypatch):
    monkeypatch.setattr(transfer, "SILENCE", 1)
    server.fault = lambda *request: "stall" if request == (SHARD, 1) else None
    assert contents(server.url) == contents(server.folder)


@pytest.mark.parametrize(
    ("fault", "attempts", "words"),
    [
        (503, transfer.ATTEMPTS, f"HTTP 503, {transfer.ATTEMPTS} times"),
        (403, 1, "HTTP 403"),
        (404, 1, "is missing"),
    ],
)
def test_lasting_faults_end_in_a_message_without_credentials(server, fault, attempts, words):
    server.fault = lambda name, _count: fault if name == SHARD else None
    with pytest.raises(UserError, match=re.escape(f"{server.url}/{SHARD}: ")) as raised:
        contents(with_credentials(server))
    assert words in str(raised.value) and "hunter" not in str(raised.value)
    assert server.requests[SHARD] == attempts


def test_a_server_without_ranges_serves_too(server):
    server.fault = lambda *_: "no ranges"
    assert open_dataset(server.url).split("train")[5].image == contents(server.folder)[5][0]


def test_the_cache_fetches_a_shard_once_and_notices_new_data(server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(contents, [server.url] * 4, [tmp_path / "cache"] * 4)
    assert others == [first] * 3 and server.requests[SHARD] == 1

    server.folder = pack(server.url, tmp_path / "repacked", quality=30).path
    assert contents(server.url, tmp_path / "cache") == contents(server.folder) != first


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://key:se/cret@bucket/set", "s3://bucket/set"),
        ("https://host/set?signature=secret", "https://host/set"),
        ("https://me:se?cret@host/set", "https://…"),
        ("/a/folder@2?", "/a/folder@2?"),
    ],
)
def test_urls_are_shown_without_credentials(url, expected):
    assert shown(url) == expected


def test_wrong_urls_get_one_message(server, cli):
    for url, words in [(f"{server.url}/no", "index.json: not found"), ("nope://a", "not a URL")]:
        status, _, message = cli("stats", url)
        assert status == 2 and words in message and len(message.splitlines()) == 1


def test_training_from_a_failing_server_equals_training_from_the_folder(
    server, data, tmp_path, cli
):
    local = Run(server.folder, tmp_path / "local", data / "recipe.yaml")
    local.train(ranks=2).succeeded()

    run = Run(with_credentials(server), tmp_path / "run", local.recipe)
    server.fault = lambda _name, count: "cut" if count % 3 == 0 else None
    output = run.train("--workers", 2, "--stop-at", 4, ranks=2).succeeded().output
    output += run.train("--cache", tmp_path / "cache", ranks=2).succeeded().output
    run.assert_same_as(local)

    scored = cli("eval", "--data", run.data, "--weights", run.out, "--out", run.out / "scores")
    counted = cli("stats", run.data)
    assert scored[0] == counted[0] == 0 and "hunter" not in f"{output}{scored}{counted}"
    assert not [path for path in run.files() if b"hunter" in path.read_bytes()]
