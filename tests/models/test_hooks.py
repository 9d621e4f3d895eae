import numpy as np
import pytest

import bitwright as bw
from tests import llama_cpp, tiny
from tests.peers import require_module

torch, transformers = require_module("torch"), require_module("transformers")
nn = torch.nn


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(5, 4, bias=False), (3, 7, 5)),
        (lambda: nn.Conv1d(3, 4, 3, padding="same", dilation=2, bias=False), (2, 3, 9)),
        (lambda: nn.Conv2d(3, 4, (3, 2), 2, 1, bias=False, padding_mode="reflect"), (2, 3, 9, 8)),
    ],
)
def test_the_gram_matrix_gives_each_outputs_energy(make, shape):
    layer, inputs = make(), torch.randn(shape)
    gram = bw.collect_stats(layer, [inputs])["weight"].gram
    weights = layer.weight.detach().flatten(1).numpy()
    energy = layer(inputs).square().sum().item()
    assert np.sum(weights @ gram * weights) == pytest.approx(energy, rel=1e-4)


def test_collection_stops_at_num_samples_and_honours_normalize():
    network, progress = nn.Sequential(nn.Linear(2, 2), nn.Dropout()), []
    batches = iter([(torch.full((4, 2), 3.0), "labels")] * 5)
    config = bw.CalibrationConfig(num_samples=6, normalize=False)
    stats = bw.collect_stats(network, batches, config, progress=lambda *p: progress.append(p))
    assert stats.to_dict()["0.weight"] == {"tokens": 6, "squares": [54, 54], "magnitudes": [18, 18]}
    assert (progress, len(list(batches)), network[1].training) == ([(4, 6), (6, 6)], 3, True)
    assert bw.LayerStats(stats).to_dict()["0.weight"]["squares"] == [9, 9]


def test_padding_is_left_out(llama):
    model = transformers.AutoModel.from_pretrained(llama)
    batch = {"input_ids": torch.ones(2, 4, dtype=int), "attention_mask": torch.ones(2, 4).tril()}
    assert {stats.tokens for stats in bw.collect_stats(model, [batch]).values()} == {3}


def test_compress_takes_saved_statistics(tmp_path):
    from safetensors.torch import save_file

    convolutions = nn.Conv2d(8, 32, 2), nn.ReLU(), nn.Conv2d(32, 32, 2, groups=2)
    network = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(128, 10))
    images = torch.randn(400, 8, 1, 1) + 0.1 * torch.randn(400, 8, 4, 4)
    source, out = tmp_path / "model.safetensors", tmp_path / "q.safetensors"
    save_file({f"net.{name}": value for name, value in network.state_dict().items()}, source)
    bw.collect_stats(network, images.split(100)).save(tmp_path / "stats")
    expected, errors = network(images).detach(), []
    for options in {"method": "mse"}, {"stats": bw.LayerStats.load(tmp_path / "stats")}:
        report = bw.compress(source, out, "int4-g32", rules={"2": "keep"}, **options)
        network.load_state_dict({n[4:]: torch.tensor(np.array(v)) for n, v in bw.load(out).items()})
        errors.append((network(images) - expected).norm().item())
    assert errors[1] < 0.75 * errors[0]
    assert [t.name for t in report.tensors if t.output_error] == ["net.0.weight", "net.4.weight"]
    report = bw.compress(source, out, "int4-g32", **options)
    assert [t.name for t in report.fallbacks] == ["net.2.weight"]
    with pytest.raises(bw.TensorError, match="none of these statistics"):
        bw.compress(source, out, stats={"other": bw.ActivationStats.empty(3)})


def test_block_by_block_statistics_make_an_imatrix_for_llama_quantize(llama, tmp_path):
    ids = torch.randint(600, (4, 32))
    stats = bw.measure_activations(llama, ids)
    expected = bw.collect_stats(tiny.load_network(llama), [ids])
    assert stats.keys() == expected.keys()
    for name in stats:
        np.testing.assert_allclose(stats[name].rms, expected[name].rms, rtol=0.05)
    stats.save_imatrix(tmp_path / "imatrix.gguf", llama)
    bw.compress(llama, tmp_path / "f16.gguf", "f16")
    files = (tmp_path / name for name in ("imatrix.gguf", "f16.gguf", "q.gguf"))
    done = llama_cpp.run("llama-quantize", "--imatrix", *files, "q4_0", 1)
    assert "loaded 15 importance matrix entries" in done.stdout + done.stderr
