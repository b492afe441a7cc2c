"""A service for HTTP tools to call. It records each request, and answers with it."""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Shop(ThreadingHTTPServer):
    """A path with `hold` waits for `release(path)`. `drop`, `moved`, `broken` and `huge` fail."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.gates = defaultdict(threading.Event)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def seen(self, text):
        return [request for request in self.requests if text in json.dumps(request)]

    def release(self, path):
        self.gates[path].set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = {
            "method": self.command,
            "path": self.path,
            "headers": dict(self.headers),
            "body": json.loads(body or "null"),
        }
        self.server.requests.append(request)
        if "hold" in self.path:
            self.server.gates[self.path].wait(60)
        if "drop" in self.path:
            self.close_connection = True
            return
        content = b"x" * 5_000_000 if "huge" in self.path else json.dumps(request).encode()
        with suppress(ConnectionError):
            self.send_response(
                302 if "moved" in self.path else 500 if "broken" in self.path else 200
            )
            self.send_header("Location", "/elsewhere")
            self.send_header("Set-Cookie", "visitor=1")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass
