"""Replace a model's linear layers in order, each making up for the changes before it.

Two residual streams run side by side: the float model's, and that of the model as changed so far.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bitwright.errors import naming
from bitwright.models.modules import input_of, matrix_of, replaced
from bitwright.models.products import ProductSum
from bitwright.models.recipe import Recipe
from bitwright.models.sensitivity import Sensitivities
from bitwright.models.streamed import StreamedModel
from bitwright.models.streams import Stream, advance, embedded
from bitwright.models.structure import Stage, stages_of
from bitwright.models.workspace import Workspace
from bitwright.quantization.error_feedback import Curvature

SECONDS_BETWEEN_SNAPSHOTS = 30.0
_SNAPSHOT = "streams"


@dataclass(frozen=True, eq=False)
class LayerGroup:
    """Layers that share an input. Matrices are float32 and (out, in), by weight name."""

    weights: Mapping[str, np.ndarray]
    #: What to approximate: the weights that best give the float model's outputs from these inputs.
    targets: Mapping[str, np.ndarray]
    #: XᵀX of the changed model's inputs, and the same regularized and factored.
    gram: np.ndarray
    curvature: Curvature
    #: For layers that have just been pruned: True where a weight stays.
    masks: Mapping[str, np.ndarray] = field(default_factory=dict)


#: Gives each layer's new weights, (out, in). It saves whatever it needs of them itself.
Solver = Callable[[LayerGroup], Mapping[str, np.ndarray]]


@dataclass(eq=False)
class TwoStreams:
    """Hands `solve` the linear layers among `names`, the head too unless it is tied."""

    model: StreamedModel
    names: Collection[str]
    solve: Solver
    workspace: Workspace
    recipe: Recipe
    sensitivities: Sensitivities | None = None
    #: Blocks that only the float model has.
    dropped: Collection[int] = ()

    def run(
        self,
        batches: Sequence[Tensor],
        new_tables: Iterable[tuple[str, np.ndarray]] = (),
        on_block: Callable[[], None] = lambda: None,
    ) -> None:
        """`new_tables` are changed embeddings. Blocks that the workspace has seen are skipped."""
        model = self.model
        self._new = {
            table: model.parameter(values, name)
            for name, values in new_tables
            for table in model.ends
            if isinstance(table, nn.Embedding) and model.name_of(table) == name
        }
        with model.loaded(model.ends):
            self._float = embedded(model, batches, self.workspace)
            with self._changed_model():
                self._changed = embedded(model, batches, self.workspace)
        self._inputs = Stream(self.workspace, model.dtype)
        done, saved_at = self._restore(), time.monotonic()
        for index, block in enumerate(model.blocks):
            if index >= done:
                with model.loaded(block.modules()):
                    self._replace_block(index)
                if time.monotonic() - saved_at >= SECONDS_BETWEEN_SNAPSHOTS:
                    self.workspace.save_series(_SNAPSHOT, self._state(index + 1))
                    saved_at = time.monotonic()
            on_block()
        if not model.is_tied and self._in(model.head, self.names):
            with model.loaded(model.ends):
                self._new = {}
                self._replace_stage(Stage((model.head,)), model.logits)

    def _replace_block(self, index: int) -> None:
        self._new = {}
        if index in self.dropped:
            advance(self.model, index, self._float)
            return
        run = partial(self.model.run_block, index)
        stages = stages_of(self.model.blocks[index], run, self._float[0].to(self.model.device))
        with ExitStack() as finished:
            for stage in stages:
                self._replace_stage(stage, run)
                finished.enter_context(stage.skipped())
        if not any(stage.adds_to_stream for stage in stages):
            advance(self.model, index, self._float)
            with self._changed_model():
                advance(self.model, index, self._changed)

    def _replace_stage(self, stage: Stage, run: Callable[[Tensor], Tensor]) -> None:
        model, first = self.model, stage.layers[0]
        layers = [layer for layer in stage.layers if self._in(layer, self.names)]
        if not layers and not stage.adds_to_stream:
            return
        gram, pull = self._gather(stage, run)
        if layers:
            with naming(model.name_of(layers[0])):
                group = self._group(stage, layers, gram, pull)
            solved = self.solve(group)
            self._new |= {layer: self._parameter(layer, solved) for layer in layers}
        with self._changed_model():
            for number, x in enumerate(self._inputs):
                self._changed[number] += first(x.to(model.device)).cpu()

    def _gather(
        self, stage: Stage, run: Callable[[Tensor], Tensor]
    ) -> tuple[np.ndarray, np.ndarray]:
        """X̂ᵀX̂, and DᵀX̂ for the drift D of the inputs or, if the stage adds to it, the stream.

        In that case the float stream moves on, and X̂ is kept so that the other can follow.
        """
        model, first = self.model, stage.layers[0]
        gram, pull = ProductSum(), ProductSum()
        self._inputs.clear()
        emphasis = self._emphasis_by_position(stage)
        for number, (exact, changed) in enumerate(zip(self._float, self._changed, strict=True)):
            x = input_of(first, partial(run, exact))
            with self._changed_model():
                x_changed = input_of(first, partial(run, changed))
            drift, scale = x - x_changed, emphasis
            if stage.adds_to_stream:
                self._inputs.append(x_changed)
                drift = nn.functional.linear(drift, matrix_of(first))
                drift += (exact - changed).to(drift)
                exact += first(x).cpu()
                self._float[number] = exact
                if self.recipe.weigh_tokens:
                    # Norms divide by this, and a few tokens are a thousand times the others.
                    size = torch.linalg.vector_norm(exact, dim=-1, keepdim=True)
                    scale = (1 / size.clamp(min=0.1 * size.median()).clamp(min=1e-12)).to(x.device)
                    scale[:, 0] *= self.recipe.first_token**0.5
            left, right = (
                (t.to(model.dtype).reshape(*exact.shape[:2], -1) * scale.to(model.dtype)).flatten(
                    0, 1
                )
                for t in (drift, x_changed)
            )
            gram.add(right)
            pull.add(left, right)
        return gram.result(), pull.result()

    def _emphasis_by_position(self, stage: Stage) -> Tensor:
        """Every later token attends to the first, so its keys and values count for many."""
        emphasis = torch.ones(self._float.shapes[0][1], 1, device=self.model.device)
        if self.sensitivities and self.recipe.weigh_tokens and self.model.head not in stage.layers:
            names = map(self.model.name_of, stage.layers)
            energy = np.sum([self.sensitivities.by_position(name) for name in names], axis=0)
            if energy[1:].any():
                emphasis[0] = float(np.clip(energy[0] / energy[1:].mean(), 1, len(energy))) ** 0.5
        return emphasis

    def _group(
        self, stage: Stage, layers: Sequence[nn.Module], gram: np.ndarray, pull: np.ndarray
    ) -> LayerGroup:
        tokens = sum(shape[:2].numel() for shape in self._float.shapes)
        curvature = self.recipe.curvature(gram, tokens)
        step = self.recipe.step(pull, curvature, stage.adds_to_stream)
        weights = {self.model.name_of(layer): self.model.weights_of(layer) for layer in layers}
        targets = {n: w + (step if stage.adds_to_stream else w @ step) for n, w in weights.items()}
        return LayerGroup(weights, targets, gram, curvature)

    @contextmanager
    def _changed_model(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer, weight in self._new.items():
                stack.enter_context(replaced(layer, "weight", weight))
            yield

    def _in(self, layer: nn.Module, names: Collection[str]) -> bool:
        return self.model.name_of(layer) in names

    def _parameter(self, layer: nn.Module, matrices: Mapping[str, np.ndarray]) -> nn.Parameter:
        name = self.model.name_of(layer)
        return self.model.parameter(matrix_of(layer, matrices[name]), name)

    def _state(self, blocks_done: int) -> Iterator[np.ndarray]:
        yield np.array(blocks_done)
        for stream in self._float, self._changed:
            yield from map(Tensor.numpy, stream)

    def _restore(self) -> int:
        if _SNAPSHOT not in self.workspace:
            return 0
        with closing(self.workspace.load_series(_SNAPSHOT)) as saved:
            blocks_done = int(next(saved))
            for stream in self._float, self._changed:
                for number in range(len(stream)):
                    stream[number] = torch.from_numpy(next(saved))
        return blocks_done
