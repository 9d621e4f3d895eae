"""A few named files, served to this machine alone."""

import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

_TYPES = {".html": "text/html", ".js": "text/javascript", ".wasm": "application/wasm"}
_HEADERS = {
    # WebAssembly gets shared memory only on a page that is isolated from other origins.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Content-Security-Policy": "default-src 'self' blob:; script-src 'self' blob: 'unsafe-eval'",
    "Cache-Control": "no-store",
}


class Site(NamedTuple):
    #: Put before a file's path. It holds a secret, so other users of the machine get nothing.
    url: str
    #: The bytes of each file that was asked for.
    sent: dict[str, int]


@contextmanager
def serving(files: Mapping[str, Path]) -> Iterator[Site]:
    secret, sent = f"/{secrets.token_urlsafe()}", dict[str, int]()
    names = {secret + name: name for name in files}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if (name := names.get(self.path)) is None:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            kind = _TYPES.get(PurePosixPath(name).suffix, "application/octet-stream")
            length = sent[name] = files[name].stat().st_size
            self.send_response(HTTPStatus.OK)
            for key, value in {**_HEADERS, "Content-Type": kind, "Content-Length": length}.items():
                self.send_header(key, str(value))
            self.end_headers()
            with files[name].open("rb") as file, suppress(ConnectionError):
                shutil.copyfileobj(file, self.wfile)

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield Site(f"http://127.0.0.1:{server.server_port}{secret}", sent)
        finally:
            server.shutdown()
