import json
import signal
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest

import mcg
from mcg.infer.inputs import find_stream
from tests.infer.stand_in import exact_detector, painted
from tests.infer.streams import camera
from tests.infer.tables import read_table
from tests.infer.test_video import played, write_h264


def moving(frames):
    """An object whose left edge tells the frame."""
    return [painted(128, 64, [(2 * i, 10, 2 * i + 16, 30)], [0]) for i in frames]


@pytest.fixture(autouse=True)
def blurred_edges_allowed(monkeypatch):
    monkeypatch.setattr("tests.infer.stand_in.SOLID", 0)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_stream_that_drops_and_returns_is_followed_to_its_end(
    cli, exact, tmp_path, monkeypatch, scheme
):
    monkeypatch.setattr("mcg.infer.video.live.BACKLOG", 24)  # a busy machine would drop frames
    out, weights = tmp_path / "out", exact(native=True)
    with camera(scheme, moving(range(12)), moving(range(20, 32))) as url:
        options = "--format", "csv", "--reconnect", 3, "--json"
        status, text, error = cli("predict", weights, url, "--out", out, *options)
    assert status == 0 and "the stream is back" in error
    rows = read_table(out / "objects.csv")
    assert [round(row["left"] / 2) for row in rows] == [*range(12), *range(20, 32)]
    assert [row["frame"] for row in rows] == list(range(1, 25))
    times = [row["seconds"] for row in rows]
    assert times[12] - times[11] > 0.5 and json.loads(text)["totals"]["orange"] == 24
    np.testing.assert_allclose([time for time, _ in played(out / "video.mp4")], times, atol=1e-3)
    written = [text.encode(), error.encode(), *(file.read_bytes() for file in out.iterdir())]
    assert not any(b"s3cret" in one or b"pilot" in one for one in written)


def test_a_slow_reader_keeps_up_by_dropping_frames(monkeypatch):
    monkeypatch.setattr("mcg.infer.video.live.BACKLOG", 2)
    detector, numbers = exact_detector(native=True), []
    with camera("http", moving(range(50))) as url:
        for frame in mcg.detect_video(detector, url, reconnect=0):
            assert round(frame.detections.xyxy[0, 0] / 2) == frame.number - 1
            numbers.append(frame.number)
            time.sleep(0.2)
    assert numbers[-1] == 50 and len(numbers) < 50  # how many depends on the machine's load


def test_a_file_over_http_loses_no_frame_and_ends(tmp_path):
    write_h264(tmp_path / "a.mkv", 60)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            found = exact_detector()(f"http://127.0.0.1:{server.server_port}/a.mkv")
        finally:
            server.shutdown()
    assert [one.origin.frame for one in found] == list(range(1, 61))


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_wrong_password_is_told_but_not_shown(cli, exact, tmp_path, scheme):
    with camera(scheme, moving(range(2))) as url:
        url = url.replace(scheme, scheme.upper()).replace("s3cret", "wr0ng")
        status, _, error = cli("predict", exact(), url, "--out", tmp_path / "out")
    assert status == 2 and "401" in error and "wr0ng" not in error and "127.0.0.1" in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://me:s3@cret@cam:554/a", "rtsp://cam:554"),
        ("rtsp://me:s3/cret@cam/a", "rtsp://..."),
        ("RTSP://cam/user=me&password=s3cret.sdp", "rtsp://cam"),
        ("https:/cam?token=s3cret", "https://cam"),  # as pathlib spells it
        ("0", "/dev/video0"),
    ],
)
def test_an_address_is_shown_without_credentials(address, shown):
    assert str(find_stream(address)) == repr(find_stream(address)) == shown


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_keeps_the_results_and_a_playable_video(cli, exact, tmp_path, monkeypatch, kind):
    source, draw, drawn = write_h264(tmp_path / "a.mp4", 100), mcg.Detections.draw, []

    def interrupted(found, image):
        drawn.append(found)
        if len(drawn) == 10:
            signal.raise_signal(kind)
        return draw(found, image)

    monkeypatch.setattr(mcg.Detections, "draw", interrupted)
    out, before = tmp_path / "out", signal.getsignal(kind)
    status, text, error = cli("predict", exact(), source, "--out", out, "--format", "coco")
    assert status == 130 and "Stopped early" in error and signal.getsignal(kind) == before
    done = len(played(out / "video.mp4"))
    assert 10 <= done < 100 and f"{done} frames" in text
    results = json.loads((out / "frames/results.json").read_text())
    assert len(results) == len(read_table(out / "counts.csv")) == done


def test_a_failure_keeps_what_a_stream_has_shown(tmp_path):
    detector = exact_detector(native=True)
    runner = detector.runner
    detector.runner = lambda pixels: runner(pixels) if len(runner.batches) < 3 else 1 / 0
    with camera("http", moving(range(6))) as url, pytest.raises(ZeroDivisionError):
        mcg.predict(detector, url, tmp_path / "out", reconnect=0)
    assert len(played(tmp_path / "out/video.mp4")) == 3
    assert read_table(tmp_path / "out/totals.csv")[0]["orange"] == 3
