from dataclasses import replace

import numpy as np
import pytest

import bitwright as bw
from tests import tiny
from tests.peers import require_module

torch = require_module("torch")
require_module("transformers")

from bitwright.checkpoints.opening import open_checkpoint  # noqa: E402
from bitwright.models.calibration import Calibration  # noqa: E402
from bitwright.models.recipe import DEFAULT_RECIPE, PRUNING_RECIPE  # noqa: E402
from bitwright.models.streamed import StreamedModel  # noqa: E402

IDS = np.random.default_rng(0).integers(0, 600, (9, 64))


def groups_seen(folder, output, recipe, factor=1):
    """What a solver is handed, in order, if it multiplies every layer by `factor`."""
    model, groups = StreamedModel(open_checkpoint(folder), exact=True), []
    config = bw.CalibrationConfig(*IDS.shape, IDS, batch_size=4)

    def scale(group):
        groups.append(group)
        return {name: factor * weights for name, weights in group.weights.items()}

    with Calibration.start(
        model, config, output, "scale", replace(recipe, backward_tokens=0)
    ) as job:
        job.replace_layers(model.checkpoint.tensors, scale)
    return groups


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_each_group_sees_the_changed_models_inputs(request, out, name):
    folder = request.getfixturevalue(name)
    groups = groups_seen(folder, out, replace(DEFAULT_RECIPE, weigh_tokens=False), 0.8)
    changed = tiny.load_network(folder).requires_grad_(False)
    for group in groups:
        for name in group.weights:
            changed.get_parameter(name).mul_(0.8)
    expected = bw.collect_stats(changed, [torch.tensor(IDS)])
    for group in groups:
        gram = expected[next(iter(group.weights))].gram
        np.testing.assert_allclose(group.gram, gram, atol=1e-4 * gram.max())
    assert all(np.array_equal(groups[0].targets[n], w) for n, w in groups[0].weights.items())
    assert not any(np.allclose(groups[1].targets[n], w) for n, w in groups[1].weights.items())


def test_for_pruning_the_first_token_counts_for_many_in_layers_that_add_to_the_stream(llama, out):
    plain, weighted = (
        {name: group.gram for group in groups_seen(llama, out, recipe) for name in group.weights}
        for recipe in (replace(PRUNING_RECIPE, first_token=1), PRUNING_RECIPE)
    )
    changed = [name for name in plain if not np.allclose(plain[name], weighted[name])]
    assert changed == [name for name in plain if "o_proj" in name or "down_proj" in name] != []

    # Each token's inputs are divided by the size of the stream that it leaves the block with.
    network, name, inputs = tiny.load_network(llama), "model.layers.0.mlp.down_proj", []
    network.get_submodule(name).register_forward_pre_hook(lambda _, given: inputs.extend(given))
    with torch.no_grad():
        stream = network(torch.tensor(IDS[:, :1]), output_hidden_states=True).hidden_states[1]
    first = (inputs[0] / stream.norm(dim=-1, keepdim=True))[:, 0].numpy()
    expected = (PRUNING_RECIPE.first_token - 1) * first.T @ first
    added = weighted[f"{name}.weight"] - plain[f"{name}.weight"]
    np.testing.assert_allclose(added, expected, atol=1e-4 * expected.max())
