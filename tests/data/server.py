"""A server of one folder on this machine, which can be slow or faulty, and counts its requests."""

import re
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may leave before the end
            super().handle()

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        name = url.path.removeprefix("/set/")
        with server.lock:
            server.requests[name] += 1
            fault = server.fault(name, server.requests[name])
        time.sleep(server.latency)
        if server.secret not in (None, (self.headers["Authorization"], url.query)):
            fault = 403
        if fault == "stall":
            self.rfile.read()  # until the client gives up
        if fault in ("drop", "stall"):
            self.close_connection = True
        elif isinstance(fault, int) or not (server.folder / name).is_file():
            self.send_error(fault or 404)
        else:
            self.send(server.folder / name, fault)

    def send(self, path, fault):
        status = path.stat()
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        asked = fault != "no ranges" and asked
        span = range(status.st_size)
        span = span[int(asked[1]) : int(asked[2] or len(span)) + 1] if asked else span
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {span[0]}-{span[-1]}/{status.st_size}")
        self.send_header("Content-Length", str(len(span)))
        self.send_header("ETag", f'"{status.st_mtime_ns}"')
        self.end_headers()
        self.close_connection = fault == "cut"
        with self.server.lock:
            self.server.sent[path.name] += len(span)
        if count := len(span) // 2 if fault == "cut" else len(span):
            with path.open("rb") as file:
                self.connection.sendfile(file, span.start, count)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(folder, latency=0):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.folder, server.latency, server.secret = folder, latency, None
        server.requests, server.sent, server.lock = Counter(), Counter(), threading.Lock()
        server.url, server.fault = f"http://127.0.0.1:{server.server_port}/set", lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
