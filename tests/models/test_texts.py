import json
from types import SimpleNamespace

import pytest

import bitwright as bw
from bitwright.models import texts

TOKENIZER = SimpleNamespace(chat_template=None, encode=lambda text, **_: list(text.encode()))
RECORDS = [{"text": "café"}, "[two]", {"messages": [{"role": "user", "content": "three"}]}]


def read(tmp_path, content):
    path = tmp_path / "a.json"
    path.write_text(content, encoding="utf-8-sig", newline="\r\n")
    return bytes(texts.read_tokens(path, TOKENIZER, 999).tolist()).decode()


@pytest.mark.parametrize(
    "content",
    ["\n\n".join(map(json.dumps, RECORDS)), json.dumps(RECORDS), json.dumps(RECORDS, indent=2)],
)
def test_an_array_reads_as_its_lines_do(tmp_path, content):
    assert read(tmp_path, content) == "café\n\n[two]\n\nthree\n\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('"a"\n{"text": "b"},\n', r"line 2 is not one JSON value \(Extra data: line 2 column 14"),
        ('\n[\n"a"\n"b"]', "the array .*Expecting ',' delimiter: line 4 column 1"),
        ('["a"]\n["b"]\n', "the array .*Extra data: line 2 column 1"),
        ('["a", {"text": null}]', 'item 2: needs a "text"'),
        ("[" * 20_000, "the array .*recursion"),
        (f'"a"\n"{"b" * 30_000}"', "line 2 is over 20,000 characters"),
        ("[\n" + '"a",\n' * 9_000 + '"a"]', "the array is over 20,000 characters"),
    ],
    ids=range(7),
)
def test_bad_json_is_placed_and_explained(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(texts, "LONGEST_RECORD", 20_000)
    with pytest.raises(bw.BitwrightError, match=f"a.json: {cause}"):
        read(tmp_path, content)
