"""Quantizing with the model running: tensors are solved in model order, and written afterwards."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from bitwright.checkpoints.container import PlannedTensor
from bitwright.errors import naming
from bitwright.models.calibration import Calibration
from bitwright.models.two_streams import LayerGroup, Solver
from bitwright.pipeline.encoding import Slabs, encode, ready_slabs
from bitwright.pipeline.measured import Outcome, output_error, takes_feedback
from bitwright.quantization import QuantizedTensor, quantize
from bitwright.quantization.error_feedback import Curvature, pruned_mask
from bitwright.quantization.row_feedback import sweep_rows


@dataclass(eq=False)
class CalibratedEncoder:
    """Call `solve`, then use it as the encoder. Solved tensors wait in the workspace."""

    calibration: Calibration
    tensors: Sequence[PlannedTensor]

    def __post_init__(self) -> None:
        self._planned = {p.source.name: p for p in self.tensors if takes_feedback(p)}

    def solve(
        self, also: Collection[str] = (), around: Callable[[Solver], Solver] = lambda solver: solver
    ) -> None:
        """Pruning puts its own step `around` the rounding, for these layers `also`."""
        model = self.calibration.model
        names = set(self._planned)
        if not self.calibration.recipe.head:
            names.discard(model.name_of(model.head))
        tables = self._tables(names)
        self.calibration.replace_layers({*names, *also}, around(self._solve_group), tables)

    def __call__(self, planned: PlannedTensor) -> Slabs:
        if (saved := self._saved(planned)) is None:
            return encode(planned)
        assert planned.format is not None
        layout = planned.format.parts(planned.shape)
        parts = {name: saved[name].view(part.dtype) for name, part in layout.items()}
        return ready_slabs(planned, QuantizedTensor(planned.format, planned.shape, parts))

    def outcome(self, planned: PlannedTensor) -> Outcome:
        if (saved := self._saved(planned)) is None:
            return Outcome.uncalibrated(planned)
        return Outcome(float(saved["output_error"]), tuple(saved["notes"].tolist()))

    def _saved(self, planned: PlannedTensor) -> dict[str, np.ndarray] | None:
        workspace, name = self.calibration.workspace, f"solved {planned.source.name}"
        return workspace.load(name) if name in workspace else None

    def _tables(self, names: set[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Embeddings come first, so that the blocks can make up for their errors."""
        model, sensitivities = self.calibration.model, self.calibration.sensitivities
        for table in (module for module in model.ends if isinstance(module, torch.nn.Embedding)):
            name = model.name_of(table)
            if (planned := self._planned.get(name)) is None:
                continue
            assert planned.format is not None
            if sensitivities and name in names and name == model.name_of(model.head):
                gram, tokens = sensitivities.tied_gram()
                weights = {name: model.checkpoint.tensors[name].values()}  # too large to copy
                curvature = self.calibration.recipe.curvature(gram, tokens)
                yield from self._solve_group(LayerGroup(weights, weights, gram, curvature)).items()
            else:
                with naming(name):
                    yield (
                        name,
                        quantize(planned.weights(), planned.format, planned.method).dequantize(),
                    )

    def _solve_group(self, group: LayerGroup) -> Mapping[str, np.ndarray]:
        solved = {}
        for name, weights in group.weights.items():
            if name not in self._planned:
                continue
            format = self._planned[name].format
            assert format is not None
            is_live = weights.any(axis=1, keepdims=True)  # Pruned rows stay pruned.
            with naming(name):
                quantized = sweep_rows(
                    group.targets[name] if is_live.all() else group.targets[name] * is_live,
                    format,
                    group.curvature,
                    self._bands(name),
                    group.masks[name] if name in group.masks else pruned_mask(weights),
                    self.calibration.recipe.refinements,
                )
            solved[name] = quantized.dequantize()
            saved = {part: array.view(np.uint8) for part, array in quantized.parts.items()}
            saved["output_error"] = np.array(output_error(weights, solved[name], group.gram))
            saved["notes"] = np.array(group.curvature.notes, str)
            self.calibration.workspace.save(f"solved {name}", saved)
        return solved

    def _bands(self, name: str) -> list[Curvature]:
        recipe, sensitivities = self.calibration.recipe, self.calibration.sensitivities
        bands = sensitivities.fisher_bands(name) if sensitivities and recipe.row_feedback else None
        return [Curvature(band, 0, recipe.row_damping) for band in bands or ()]
