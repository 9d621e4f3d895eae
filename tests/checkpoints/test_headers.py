"""Against a hub of our own on loopback, which counts what it sends."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import bitwright as bw
from tests.gguf_files import write_gguf
from tests.processes import run_python
from tests.toy_models import COMMIT, save_model

CONFIG = {"model_type": "toy", "n_layer": 2, "n_embd": 1024, "n_head": 8}
TABLE = np.ones((4096, 1024), np.float32)


@pytest.fixture
def on_hub(tmp_path):
    """Runs a command with the folder "repository" as toy/model; also gives the bytes sent."""
    folder, sent = tmp_path / "repository", []
    folder.mkdir()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, status = self.path.partition("?")[0], 200
            sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
            if path.endswith(("paths-info/main", "tree/main", f"tree/{COMMIT}")):
                files = [{"type": "file", "path": n, "size": s, "oid": n} for n, s in sizes.items()]
                body = json.dumps(files).encode()
            elif path.startswith("/api/"):
                siblings = [{"rfilename": name} for name in sizes]
                body = json.dumps({"id": "toy/model", "sha": COMMIT, "siblings": siblings}).encode()
            elif (name := path.rpartition("/")[2]) in sizes:
                body = (folder / name).read_bytes()
            else:
                status, body = 404, b""
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                status, body = 206, body[int(span[1]) : int(span[2]) + 1]
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(path.encode()).hexdigest())
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if self.command != "HEAD":
                sent.append(self.wfile.write(body))

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    def run(*arguments, status=0):
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        variables |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache")}
        variables |= {"HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        return run_python("-m", "bitwright", *arguments, status=status, **variables), sum(sent)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield run
        server.shutdown()


def test_sharded_safetensors_are_estimated_and_refused_from_headers(on_hub, tmp_path, out):
    tensors = {"wte.weight": TABLE, "lm_head.weight": TABLE, "h.0.fc.weight": TABLE[:64]}
    folder = save_model(tmp_path / "repository", tensors, CONFIG | {"tie_word_embeddings": True}, 2)
    done, _ = on_hub("estimate", "toy/model", "-f", "nf4", "--json")
    assert json.loads(done.stdout)["total"] == bw.estimate_memory(folder, "nf4").total
    done, sent = on_hub("quantize", "toy/model", "-o", out, "--size", "1MB", status=1)
    assert "cannot fit a size of 1 MB" in done.stderr
    assert sent < 1_000_000


def test_a_gguf_is_read_only_as_far_as_its_header(on_hub, tmp_path):
    def add_keys(writer):
        writer.add_token_list([f"token {number}" for number in range(80_000)])

    path = tmp_path / "repository" / "m.gguf"
    write_gguf(path, {"token_embd.weight": TABLE}, add_keys=add_keys)
    done, sent = on_hub("estimate", "toy/model/m.gguf", "-f", "q4_k_m", "--json")
    assert json.loads(done.stdout)["weights"] == bw.estimate_memory(path, "q4_k_m").weights
    assert sent < 2_200_000 < TABLE.nbytes
