import itertools

import numpy as np
import pytest

import bitwright as bw
from bitwright.analysis.layers import by_layer
from bitwright.analysis.results import TensorResult
from tests.arrays import random
from tests.peers import require_module

require_module("matplotlib")


def drawn(figure):
    assert figure._repr_png_().startswith(b"\x89PNG")
    return figure.axes[0]


def test_the_front_is_drawn_and_no_label_covers_another():
    from matplotlib.text import Text

    formats = ["int8", "int4", "q4_0", "nf4", "int4-g32", "int4-g32-asym", "q8_0", "f32"]
    report = bw.analyze(random(16, 256), formats, statistics=False)
    ax = drawn(report.plot())
    front = [[each.bits_per_weight, each.sqnr_db] for each in report.pareto_front() if each.mse]
    assert ax.lines[0].get_xydata().tolist() == front
    assert {text.get_text() for text in ax.texts} == {*formats[:-1], "lossless, not shown: f32"}
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_the_heat_map_pools_each_layer(source):
    report = bw.analyze(source, ["q4_0", "int8", "f32"], statistics=False)
    ax = drawn(report.plot_layers())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == ["embed_tokens", "layers.0", "layers.1", "layers.10"]
    pooled = sum(t.error for t in report["int8"].tensors if ".layers.1." in t.name and t.error)
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert (cells[1, 2], cells[2, 2]) == (f"{pooled.sqnr_db:.1f}", "exact")


def test_bars_add_up_to_each_layers_bits(source, tmp_path):
    report = bw.compress(source, tmp_path / "q.safetensors", "q4_0", rules={"1.up_proj": "q8_0"})
    ax = drawn(report.plot())
    place = [label.get_text() for label in ax.get_xticklabels()].index("layers.1")
    height = sum(bar.get_height() for bar in ax.patches if round(bar.get_center()[0]) == place)
    assert height == pytest.approx((6144 * 4.5 + 6144 * 8.5 + 96 * 16) / (2 * 6144 + 96))
    assert sum(len(line.get_xdata()) for line in drawn(report.plot_errors()).lines) == 7


def test_a_plan_draws_its_bits(source):
    plan = bw.plan(source, bits_per_weight=6, output="q.safetensors")
    bars = drawn(plan.plot()).patches
    assert plan.to_pandas().nbytes.sum() == plan.result.nbytes
    (embedding,) = (t for t in plan.result.tensors if "embed" in t.name)
    first = [bar.get_height() for bar in bars if round(bar.get_center()[0]) == 0]
    assert first == [pytest.approx(embedding.bits_per_weight)]
    with pytest.raises(bw.BitwrightError, match="dry_run"):
        bw.Plan(plan.formats).plot()


def test_a_schedule_is_drawn_as_the_steps_that_it_takes():
    ax = drawn(bw.GradualSchedule(10, 110, 0.1, 0.5, 50).plot(steps=200))
    expected = [[0, 0], [10, 0.1], [60, 0.3], [110, 0.5], [200, 0.5]]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
    assert len(bw.CubicSchedule(0, 10**9).plot(ax).axes[0].lines[1].get_xdata()) < 1010


def test_the_histogram_counts_every_weight_and_marks_the_range():
    weights = bw.generate_weights_with_outliers((64, 256))
    ax = drawn(bw.plot_weights(weights, "int8", "percentile", percentile=98))
    counts = ax.patches[0].get_data().values
    assert counts.sum() == weights.size
    assert ax.lines[0].get_ydata().max() == pytest.approx(counts.max(), rel=0.15)
    limit = np.percentile(abs(weights), 98)
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == pytest.approx([-limit, limit], 0.01)


def test_degenerate_inputs_still_draw(source, tmp_path):
    zeros = np.zeros((2, 32), np.float32)
    report = bw.analyze(zeros, "int8")
    dry = bw.compress(source, tmp_path / "q.safetensors", dry_run=True)
    for figure in bw.plot_weights(zeros), report.plot(), report.plot_layers(), dry.plot_errors():
        drawn(figure)


def test_layers_keep_as_much_of_their_names_as_tells_them_apart():
    names = ["m.encoder.block.0.q.weight", "m.decoder.block.0.q.weight", "m.h.2.experts.5.w", "fc"]
    layers = by_layer(TensorResult(name, (2, 2), "f32", 16) for name in names)
    assert list(layers) == ["encoder.block.0", "decoder.block.0", "h.2", "fc"]
