import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

import bitwright as bw
from bitwright.planning.browser.measurement import measure_in_browser
from bitwright.planning.browser.runtime import Runtime
from bitwright.planning.browser.server import serving
from bitwright.planning.inference import Workload
from tests.peers import require_module, require_program
from tests.processes import run_command


@pytest.fixture
def chromium():
    require_module("playwright")
    require_program("chromium")
    require_program("npm")


@pytest.mark.usefixtures("chromium")
def test_one_budget_passes_and_another_fails_on_startup(llama, llama_gguf, tmp_path, capsys):
    roomy = bw.WasmBudget("12MB", 300_000, "160MB")
    report = bw.check_budget(llama, roomy, "q8_0", measure=True)
    assert report.passed
    estimated = bw.check_budget(llama_gguf, roomy)
    assert report.figures["binary size"] == (estimated.figures["binary size"].value, "measured")
    assert report.memory.value == pytest.approx(estimated.memory.value, rel=0.15)
    assert 0 < 1000 / report.measurement.tokens_per_second <= report.measurement.p99_ms

    (tmp_path / "b.json").write_text(json.dumps(roomy.to_dict() | {"max_startup_ms": 1}))
    arguments = "budget", llama_gguf, "--budget", tmp_path / "b.json", "--measure", "--json"
    status, text, _ = run_command(capsys, *arguments)
    assert status == 1
    assert [violation["kind"] for violation in json.loads(text)["violations"]] == [
        "startup latency"
    ]


@pytest.mark.usefixtures("chromium")
def test_a_file_that_wllama_cannot_run_is_an_error(llama_gguf, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(llama_gguf.read_bytes()[:-50_000])
    with pytest.raises(bw.BitwrightError, match=r"cut\.gguf: wllama could not run it"):
        measure_in_browser([tmp_path / "cut.gguf"], Workload.of(None, 256), Runtime(), timeout=60)


def test_only_the_named_files_are_served_and_only_on_loopback(tmp_path):
    for name in "a.js", "b.js":
        (tmp_path / name).write_text(name)
    with serving({"/a.js": tmp_path / "a.js"}) as site:
        address = urlsplit(site.url)
        assert address.hostname == "127.0.0.1"

        def status(path):
            connection = HTTPConnection(address.netloc)
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.status

        paths = f"{address.path}/a.js", f"{address.path}/b.js", "/a.js"
        assert list(map(status, paths)) == [200, 404, 404]


def test_a_folder_without_wllama_is_refused(llama_gguf, tmp_path):
    with pytest.raises(bw.BitwrightError, match="holds no @wllama/wllama"):
        bw.check_budget(llama_gguf, runtime=tmp_path)
