"""Cameras on the loopback interface, which speak HTTP or RTSP and can drop out."""

import base64
import io
import re
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av

RATE = 25


def encoded(images, format):
    """An H.264 stream in pieces, one for each frame."""
    file, pieces = io.BytesIO(), []
    height, width = images[0].shape[:2]
    with av.open(file, "w", format, container_options={"flush_packets": "1"}) as container:
        options = {"tune": "zerolatency", "crf": "5", "g": "5"}
        stream = container.add_stream("libx264", RATE, options, width=width, height=height)
        for image in images:
            start = file.tell()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            pieces.append(file.getvalue()[start:])
    return pieces


@contextmanager
def camera(scheme, *sessions, pause=0.7):
    """Yields an address that needs `pilot:s3cret`. It is down for `pause` between `sessions`."""
    play = {"http": _http, "rtsp": _rtsp}[scheme]
    pieces = [encoded(images, "mpegts" if scheme == "http" else "h264") for images in sessions]
    server, done = socket.create_server(("127.0.0.1", 0)), threading.Event()
    server.settimeout(0.1)

    def serve():
        back = 0
        while pieces and not done.is_set():
            with suppress(OSError), server.accept()[0] as client, client.makefile("rb") as asked:
                if time.monotonic() > back and play(client, asked, pieces[0]):
                    pieces.pop(0)
                    back = time.monotonic() + pause
        server.close()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield f"{scheme}://pilot:s3cret@127.0.0.1:{server.getsockname()[1]}/live?key=s3cret"
    finally:
        done.set()
        thread.join()


def _request(asked):
    text = b"".join(iter(lambda: asked.readline().strip() + b"\n", b"\n")).decode()
    return text, base64.b64encode(b"pilot:s3cret").decode() in text


_REFUSED = '401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"\r\n'


def _http(client, asked, pieces):
    if not _request(asked)[1]:
        client.sendall(f"HTTP/1.0 {_REFUSED}\r\n".encode())
        return False
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    for piece in pieces:
        client.sendall(piece)
        time.sleep(1 / RATE)
    return True


def _rtsp(client, asked, pieces):
    sdp = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    replies = {
        "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(sdp)}\r\n\r\n{sdp}",
        "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }
    method = allowed = None
    while not (method == "PLAY" and allowed):
        text, allowed = _request(asked)
        if not text:
            return False
        method, turn = text.split()[0], re.search(r"CSeq: \d+", text)[0]
        status, rest = ("200 OK\r\n", replies.get(method)) if allowed else (_REFUSED, None)
        client.sendall(f"RTSP/1.0 {status}{turn}\r\n".encode() + (rest or "\r\n").encode())
    sequence = 0
    for number, piece in enumerate(pieces):
        units = re.split(b"\0?\0\0\1", piece)[1:]
        for unit in units:
            sequence, kind = sequence + 1, 96 | 128 * (unit is units[-1])
            packet = struct.pack("!BBHII", 128, kind, sequence, number * 90_000 // RATE, 1) + unit
            client.sendall(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
        time.sleep(1 / RATE)
    return True
