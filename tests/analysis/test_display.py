import base64
import csv
import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import bitwright as bw
from tests.arrays import random
from tests.peers import require_module
from tests.processes import error_line, packages_imported, run_command
from tests.toy_models import save_model, toy_tensors

AWKWARD = ["<script>alert(1)</script>", "[red]x[/red]", "=1+1", "@SUM(1)", r"$\nothing{$", 'a;"=b']


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def awkward(tmp_path):
    return save_model(tmp_path / "<i>m", {name: random(8, 64) for name in AWKWARD})


@pytest.fixture(params=["analyze", "quantize"])
def command(request, awkward, tmp_path):
    output = ["-o", tmp_path / "q.safetensors"] if request.param == "quantize" else []
    return request.param, awkward, "-f", "q4_0", "--tensors", *output


def test_names_stay_text_in_the_terminal(capsys, monkeypatch, command, awkward):
    monkeypatch.setenv("FORCE_COLOR", "1")
    for arguments in command, ("inspect", awkward):
        text = run_command(capsys, *arguments)[1]
        assert all(name in text for name in AWKWARD)
        assert "\x1b" not in text


def test_names_stay_text_in_csv(capsys, command, tmp_path):
    assert run_command(capsys, *command, "--csv", tmp_path / "t.csv")[0] == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text())))
    guarded = {f"'{name}" if name[0] in "=@" else name for name in AWKWARD}
    assert {row["name"] for row in rows} == guarded
    assert all(15 < float(row["sqnr_db"]) < 30 for row in rows)


def test_a_page_stands_alone_and_names_stay_text(capsys, command, tmp_path):
    require_module("matplotlib")
    assert run_command(capsys, *command, "--html", tmp_path / "p.html")[0] == 0
    page = Page((tmp_path / "p.html").read_text("utf-8"))
    assert not page.tags & {"script", "i", "link"}
    assert set(AWKWARD) <= set(page.texts)
    assert len(page.links) == 2
    for link in page.links:
        kind, _, data = link.partition(",")
        assert kind == "data:image/svg+xml;base64"
        drawing = ElementTree.fromstring(base64.b64decode(data))
        assert not [element for element in drawing.iter() if "script" in element.tag]


def test_names_stay_text_in_a_notebook(awkward):
    for result in bw.inspect(awkward), bw.analyze(awkward, "q4_0").by_tensor():
        page = Page(result._repr_html_())
        assert not page.tags & {"script", "i"}
        assert set(AWKWARD) <= set(page.texts)


def test_an_export_cannot_replace_the_model(capsys, awkward):
    weights = awkward / "model.safetensors"
    before = weights.read_bytes()
    for option in "--html", "--csv":
        assert "must end in" in error_line(capsys, "analyze", awkward, option, weights)
    assert weights.read_bytes() == before


def test_frames_csv_and_json_hold_the_same_figures(tmp_path):
    pandas = require_module("pandas")
    source = save_model(tmp_path / "m", toy_tensors())
    report = bw.analyze(source, ["q4_0", "int8"])
    written = bw.compress(source, tmp_path / "q.safetensors", "q4_0")
    for result, rows in (report, "results"), (report.by_tensor(), "tensors"), (written, "tensors"):
        result.to_csv(tmp_path / "t.csv")
        result.to_json(tmp_path / "t.json")
        listed = pandas.DataFrame(json.loads((tmp_path / "t.json").read_text())[rows])
        saved = pandas.read_csv(tmp_path / "t.csv")
        columns = ["format", "nbytes", "sqnr_db"]
        for frame in saved, listed:
            pandas.testing.assert_frame_equal(result.to_pandas()[columns], frame[columns])
    assert list(report.to_pandas().sqnr_db) == [result.sqnr_db for result in report]
    totals = report.by_tensor().to_pandas().groupby("asked").nbytes.sum()
    assert dict(totals) == {result.format: result.nbytes for result in report}


def test_a_quantized_tensor_shows_its_parts():
    texts = Page(bw.quantize(random(4, 64), "int4-g32")._repr_html_()).texts
    assert texts[-10:] == [
        *("scales", "float32", "4 x 2", "32 B", "1.000"),
        *("total", "int4-g32", "4 x 64", "160 B", "5.000"),
    ]


def test_showing_a_result_loads_no_extra(awkward):
    code = "import sys, bitwright as bw; r = bw.inspect(sys.argv[1]); r.to_csv(); r.to_html()\n"
    code += "from bitwright import Report, plot_weights"
    assert not {"matplotlib", "pandas", "distributed"} & packages_imported("-c", code, awkward)


def test_control_characters_in_a_name_are_spelled_out(tmp_path):
    inspection = bw.inspect(save_model(tmp_path, {"<b>[red]\x1b[2J": random(2, 2)}))
    assert "&lt;b&gt;" in inspection._repr_html_()
    assert r"<b>[red]\x1b[2J" in str(inspection)
