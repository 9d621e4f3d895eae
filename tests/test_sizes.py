import pytest

from bitwright import BitwrightError
from bitwright.sizes import parse_size, size_text


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("80MB", 80_000_000),
        ("1.5 GiB", 3 << 29),
        ("4g", 4 * 10**9),
        ("4096", 4096),
        ("4.35k", 4350),
    ],
)
def test_sizes_as_typed(text, nbytes):
    assert parse_size(text) == nbytes
    assert parse_size(size_text(nbytes)) == pytest.approx(nbytes, rel=0.02)


@pytest.mark.parametrize("text", ["", "MB", "-1MB", "1,5GB", "8 bits"])
def test_what_is_not_a_size(text):
    with pytest.raises(BitwrightError, match="not a size"):
        parse_size(text)
