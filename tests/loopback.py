"""A file server on the loopback address, for the tests of downloads."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sklearn.utils import Bunch


@contextmanager
def serve(files=()):
    """Serve `files`, by name, at `url`, and list the `requests`. The first `hang_ups` are cut."""
    state = Bunch(files=dict(files), requests=[], hang_ups=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            state.requests.append(name)
            if name not in state.files:
                self.send_error(404)
                return
            content = state.files[name]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            is_cut = len(state.requests) <= state.hang_ups
            self.wfile.write(content[: len(content) // 2] if is_cut else content)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr("pooch.core.time", Bunch(sleep=lambda seconds: None))  # Between its tries.
        state.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
