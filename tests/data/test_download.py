import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mcg.data import download, transfer
from tests.data.writers import contents, write, write_image

TRAIN, DEV = "VisDrone2019-DET-train", "VisDrone2019-DET-test-dev"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        name = self.path.rpartition("/")[2].removesuffix(".zip")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.requests.append((name, start))
        if name not in server.archives:
            return self.send_error(404)
        if not (body := server.archives[name][start:]):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def archive(tmp_path):
    def make(prefix, count=2, extra=()):
        image = write_image(tmp_path / "source/a.jpg").read_bytes()
        with zipfile.ZipFile(content := io.BytesIO(), "w") as zipped:
            for n in range(count):
                zipped.writestr(f"{prefix}images/{n}.jpg", image)
                zipped.writestr(f"{prefix}annotations/{n}.txt", "1,2,3,4,1,4,0,0")
            for name in (f"__MACOSX/{prefix}images/._0.jpg", *extra):
                zipped.writestr(name, "")
        return content.getvalue()

    return make


@pytest.fixture
def server(archive, monkeypatch):
    monkeypatch.setattr(download, "IMAGE_COUNTS", {TRAIN: 2, DEV: 2})
    monkeypatch.setattr(transfer, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archives = {TRAIN: archive(f"{TRAIN}/"), DEV: archive("")}
        server.requests, server.cuts, server.ranges = [], [], True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "visdrone"


@pytest.fixture
def run(cli, server, folder):
    mirror = f"http://127.0.0.1:{server.server_port}/files"
    return lambda: cli("download", "visdrone", folder, "--mirror", mirror)


def test_fetches_once_and_states_the_terms(run, server, folder):
    status, _, err = run()
    assert status == 0 and "non-commercial" in err
    assert {name: len(split) for name, split in contents(folder).items()} == {
        "train": 2,
        "test-dev": 2,
    }
    assert {path.name for path in folder.iterdir()} == {TRAIN, DEV}
    assert run()[0] == 0 and len(server.requests) == 2


def test_resumes_within_a_run_and_in_the_next(run, server):
    server.cuts = [1000, 500, *[0] * transfer.ATTEMPTS]
    status, _, err = run()
    assert status == 2 and "resumes" in err
    assert run()[0] == 0
    assert {start for name, start in server.requests if name == TRAIN} == {0, 1000, 1500}


@pytest.mark.parametrize(("ranges", "kept"), [(False, 1000), (True, None)])
def test_a_server_without_ranges_and_a_finished_part(run, server, folder, ranges, kept):
    server.ranges = ranges
    write(folder / f"{TRAIN}.zip.part", server.archives[TRAIN][:kept])
    assert run()[0] == 0 and len(contents(folder)["train"]) == 2


def test_the_users_own_archive_is_used_and_kept(run, server, folder):
    own = write(folder / f"{TRAIN}.zip", server.archives.pop(TRAIN))
    assert run()[0] == 0 and own.exists()


@pytest.mark.parametrize(
    "fault", ["404", "not a zip", "Bad CRC", "1 images instead", "unsafe path"]
)
def test_a_bad_archive_leaves_nothing(run, server, folder, archive, fault):
    good = server.archives.pop(TRAIN)
    if fault != "404":
        server.archives[TRAIN] = {
            "not a zip": b"<html>Sign in</html>",
            "Bad CRC": good[:2000] + b"wrong" + good[2005:],
            "1 images instead": archive("", count=1),
            "unsafe path": archive("", extra=["../images/out.jpg"]),
        }[fault]
    status, _, err = run()
    assert status == 2 and f"{TRAIN}.zip" in err and fault in err
    assert list(folder.iterdir()) == []


def test_a_changed_folder_is_reported_and_left_alone(run, folder):
    mine = write(folder / TRAIN / "images/mine.jpg", "")
    status, _, err = run()
    assert status == 2 and "1 images instead of 2" in err and mine.exists()
