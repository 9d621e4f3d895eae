"""How much the model's predictions depend on each layer's outputs, by a backward pass.

Labels are drawn from the model itself. Then Σ g gᵀ over a layer's output gradients g is the Fisher
matrix: a small change d of every token's output adds about dᵀ(Σ g gᵀ)d / 2 to the summed KL.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bitwright.models.modules import input_of, is_linear, matrix_of
from bitwright.models.products import ProductSum
from bitwright.models.sampling import draw
from bitwright.models.streamed import StreamedModel
from bitwright.models.streams import Stream, advance, embedded
from bitwright.models.workspace import Workspace

#: Rows are related to others only within bands of at most this many.
WIDEST_BAND = 1024
_LOGITS_AT_ONCE = 1 << 23
_ENDS = "sensitivity of the ends"


@dataclass(frozen=True)
class Sensitivities:
    """Kept in the workspace, by weight name."""

    workspace: Workspace

    def fisher_bands(self, name: str) -> list[np.ndarray] | None:
        """The diagonal blocks of the Fisher matrix of a layer's outputs, summed over tokens."""
        if f"fisher {name}" not in self.workspace:
            return None
        return list(self.workspace.load(f"fisher {name}").values())

    def by_position(self, name: str) -> np.ndarray:
        """The trace of that matrix, split by the tokens' positions."""
        return self.workspace.load(f"positions {name}")["energy"]

    def tied_gram(self) -> tuple[np.ndarray, int]:
        """The cost of an error in a row that is both a token's embedding and its head's weights.

        It adds the Gram matrix of the head's inputs to the Fisher matrix of the embeddings.
        """
        head, embedding, tokens = self.ends()
        return head + embedding, tokens

    def ends(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Those two matrices apart, and the tokens that they are summed over."""
        saved = self.workspace.load(_ENDS)
        return saved["head"], saved["embedding"], int(saved["tokens"])


def measure_sensitivities(
    model: StreamedModel,
    batches: Sequence[Tensor],
    workspace: Workspace,
    seed: int,
    on_block: Callable[[], None] = lambda: None,
) -> Sensitivities:
    """One block's weights at a time. `on_block` is called twice for each: forward and backward."""
    if _ENDS in workspace:
        for _ in 2 * model.blocks:
            on_block()
        return Sensitivities(workspace)
    with model.loaded(model.ends):
        stream = embedded(model, batches, workspace)
    inputs, count = Stream(workspace, model.dtype), len(stream)
    for index, block in enumerate(model.blocks):
        inputs.extend(stream)
        with model.loaded(block.modules()):
            advance(model, index, stream)
        on_block()
    with model.loaded(model.ends):
        head = _turn_into_gradients(model, stream, np.random.default_rng(seed))
    for index in reversed(range(len(model.blocks))):
        own_inputs = (inputs[index * count + number] for number in range(count))
        with model.loaded(model.blocks[index].modules()):
            _backward(model, index, own_inputs, stream, workspace)
        on_block()
    embedding = ProductSum()
    for gradient in stream:
        embedding.add(gradient.flatten(0, 1) * float(getattr(model.embedding, "embed_scale", 1)))
    tokens = np.array(sum(ids.numel() for ids in batches))
    workspace.save(_ENDS, {"head": head, "embedding": embedding.result(), "tokens": tokens})
    return Sensitivities(workspace)


def _turn_into_gradients(
    model: StreamedModel, stream: Stream, random: np.random.Generator
) -> np.ndarray:
    """Replace the last block's outputs by their gradients; return the head's Gram matrix."""
    gram = ProductSum()
    for number, batch in enumerate(stream):
        for hidden in batch:
            gram.add(input_of(model.head, partial(model.logits, hidden[None]))[0].float())
            for piece in hidden.split(max(_LOGITS_AT_ONCE // model.vocabulary_size, 1)):
                with torch.enable_grad():
                    leaf = piece[None].clone().requires_grad_()
                    logits = model.logits(leaf)
                chances = logits[0].softmax(-1, dtype=torch.float32)
                chances[range(len(piece)), draw(chances, random.random(len(piece)))] -= 1
                piece.copy_(torch.autograd.grad(logits, leaf, chances[None].to(logits))[0][0])
        stream[number] = batch
    return gram.result()


def _backward(
    model: StreamedModel,
    index: int,
    inputs: Iterable[Tensor],
    gradients: Stream,
    workspace: Workspace,
) -> None:
    layers = [module for module in model.blocks[index].modules() if is_linear(module)]
    sums = {
        layer: [ProductSum() for _ in range(0, len(matrix_of(layer)), WIDEST_BAND)]
        for layer in layers
    }
    energies: dict[nn.Module, Tensor] = {}
    outputs: dict[nn.Module, Tensor] = {}
    for number, hidden in enumerate(inputs):
        with ExitStack() as stack, torch.enable_grad():
            for layer in layers:
                stack.enter_context(
                    layer.register_forward_hook(lambda layer, _, y: outputs.update({layer: y}))
                )
            leaf = hidden.float().requires_grad_()
            output = model.run_block(index, leaf)
        earlier, *of_layers = torch.autograd.grad(
            output, [leaf, *outputs.values()], gradients[number].to(output), materialize_grads=True
        )
        gradients[number] = earlier
        for layer, of_layer in zip(outputs, of_layers, strict=True):
            rows = of_layer.flatten(0, -2)
            for total, band in zip(sums[layer], rows.chunk(len(sums[layer]), 1), strict=True):
                total.add(band)
            energy = torch.linalg.vector_norm(rows, dim=1).float().view(-1, hidden.shape[1]) ** 2
            energies[layer] = energies.get(layer, 0) + energy.sum(0)
    for layer, energy in energies.items():
        bands = {str(number): total.result() for number, total in enumerate(sums[layer])}
        workspace.save(f"fisher {model.name_of(layer)}", bands)
        workspace.save(f"positions {model.name_of(layer)}", {"energy": energy.cpu().numpy()})
