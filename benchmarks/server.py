"""A folder over HTTP on loopback, as slow to answer as an object store.

python -m benchmarks.server FOLDER SECONDS    prints its port, and logs requests
"""

import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        time.sleep(self.server.latency)
        path = self.server.folder / self.path.lstrip("/")
        if ".." in path.parts or not path.is_file():
            self._answer(404, {"Content-Length": 0})
            return
        stat = path.stat()
        start, end, headers = 0, stat.st_size, {"ETag": f'"{stat.st_mtime_ns}"'}
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start, end = int(asked[1]), min(int(asked[2]) + 1, end)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{stat.st_size}"
        self._answer(206 if asked else 200, headers | {"Content-Length": end - start})
        with path.open("rb") as file:
            self.connection.sendfile(file, start, end - start)

    def _answer(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.latency = Path(sys.argv[1]), float(sys.argv[2])
        print(server.server_port, flush=True)
        server.serve_forever()
