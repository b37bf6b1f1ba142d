"""A loopback web server that misbehaves on request.

with serve({"/a.zip": Resource(data, cut_after=[100])}) as server:
    download([server.url("/a.zip")], destination)
"""

import hashlib
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Resource:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut_after: list = field(default_factory=list)
    """The connection drops after this many bytes; one entry is used up by each request."""
    ranges: bool = True
    etag: bool = True
    length: bool = True


@dataclass
class Received:
    path: str
    query: dict
    headers: dict


class Server(ThreadingHTTPServer):
    """`resources` maps a path to bytes, a Resource, or a function from the query to either."""

    def __init__(self, resources):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.resources, self.requests = resources, []

    def url(self, path):
        return f"http://127.0.0.1:{self.server_port}{path}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query, keep_blank_values=True))
        self.server.requests.append(Received(address.path, query, dict(self.headers)))
        resource = self.server.resources.get(address.path, Resource(status=404))
        if callable(resource):
            resource = resource(query)
        if isinstance(resource, bytes):
            resource = Resource(resource)

        status, body, headers = resource.status, resource.body, dict(resource.headers)
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if resource.etag:
            headers["ETag"] = etag
        if resource.ranges and "Range" in self.headers and self.headers.get("If-Range", etag) == etag:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206 if start < len(body) else 416, body[start:]
        if resource.length:
            headers["Content-Length"] = len(body)

        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: resource.cut_after.pop(0)] if resource.cut_after else body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serve(resources=None):
    with Server({} if resources is None else resources) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
