import copy
import io

import pytest

import bitwright as bw
from tests.peers import require_module

torch = require_module("torch")
nn = torch.nn

from asv_bench.peers.pruning_training import accuracy, adam, examples, network, train  # noqa: E402


def batches(steps, size=128):
    return (examples(size, torch.Generator().manual_seed(step)) for step in steps)


def zeros(model):
    return [int((p == 0).sum()) for p in model.parameters() if p.ndim > 1]


def test_gradual_pruning_is_exact_and_beats_one_shot():
    gradual, once = network(), network()
    pruner = bw.Pruner(gradual, bw.GradualSchedule(100, 400, 0, 0.9, 40))
    train(gradual, adam(gradual), batches(range(500)), pruner)
    train(once, adam(once), batches(range(500)))
    bw.Pruner(once, bw.OneShotSchedule(0, 0.9))
    assert zeros(gradual) == zeros(once) == [round(0.9 * size) for size in (1024, 4096, 256)]
    (unseen,) = batches([9999], 4000)
    assert accuracy(gradual, *unseen) > 0.85 > 0.7 > accuracy(once, *unseen)


@pytest.mark.parametrize(
    "options", [{}, {"scope": "global"}, {"scope": "row"}, {"pattern": "2:4"}, {"pattern": "2x2"}]
)
def test_every_step_has_its_scheduled_zeros_and_none_comes_back(options):
    model, schedule = network(), bw.GradualSchedule(1, 9, 0, 0.5, 2)
    optimizer, pruner = adam(model), bw.Pruner(model, schedule, **options)
    for step in range(1, 13):
        before = pruner.masks
        train(model, optimizer, batches([step]), pruner)
        share = schedule.sparsity_at_step(step - (step + 1) % 2)
        assert sum(zeros(model)) == share * 5376 == pruner.sparsity * 5376
        assert not any((pruner.masks[name] & ~mask).any() for name, mask in before.items())
    assert not model[2].weight.grad[~pruner.masks["2.weight"]].any()
    if options.get("pattern") == "2:4":
        assert ((model[2].weight != 0).view(-1, 4).sum(1) == 2).all()


def test_a_resumed_run_equals_an_unbroken_one():
    def start():
        model = network()
        return model, adam(model), bw.Pruner(model, bw.CubicSchedule(0, 20, 0.8, 0.1, 3))

    first, second, file = start(), start(), io.BytesIO()
    train(*first[:2], batches(range(10)), first[2])
    torch.save([part.state_dict() for part in first], file)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for part, state in zip(second, saved, strict=True):
        part.load_state_dict(state)
    for model, optimizer, pruner in first, second:
        train(model, optimizer, batches(range(10, 25)), pruner)
    assert all(map(torch.equal, first[0].parameters(), second[0].parameters()))
    with pytest.raises(bw.BitwrightError, match="schedule"):
        bw.Pruner(network(), bw.OneShotSchedule()).load_state_dict(saved[2])
    with pytest.raises(bw.BitwrightError, match="shape"):
        bw.Pruner(network(32), first[2].schedule).load_state_dict(saved[2])


def test_layers_of_every_kind_are_found_and_embeddings_are_spared():
    layers = {
        "table": nn.Embedding(20, 8),
        "tied": nn.Linear(8, 20),
        "convolution": nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last),
        "attention": nn.MultiheadAttention(8, 2),
        "input_first": require_module("transformers.pytorch_utils").Conv1D(6, 8).bfloat16(),
        "norm": nn.LayerNorm((4, 8)),
        "spared": nn.Linear(8, 8),
    }
    model = nn.ModuleDict(layers)
    model.tied.weight = model.table.weight
    everything = bw.Pruner(copy.deepcopy(model), bw.OneShotSchedule(), embeddings=True).masks
    pruner = bw.Pruner(model, bw.OneShotSchedule(), pattern="2:4", exclude=["spared"])
    assert len(pruner.masks) == 4
    assert everything.keys() - pruner.masks.keys() == {"table.weight", "spared.weight"}
    for weight in (
        model.input_first.weight.T,
        model.convolution.weight,
        model.attention.in_proj_weight,
    ):
        assert ((weight != 0).reshape(-1, 4).sum(1) == 2).all()


def test_conflicts_and_diverged_weights_are_refused():
    model = network()
    with pytest.raises(bw.BitwrightError, match="conflicts"):
        bw.Pruner(model, bw.CubicSchedule(0, 10, 0.9), pattern="2:4")
    with pytest.raises(bw.BitwrightError, match="matches no"):
        bw.Pruner(model, bw.OneShotSchedule(), exclude=["7"])
    model[2].weight.data[1, 3] = torch.nan
    with pytest.raises(bw.TensorError, match=r"2\.weight has NaN at position \(1, 3\)"):
        bw.Pruner(model, bw.OneShotSchedule())
