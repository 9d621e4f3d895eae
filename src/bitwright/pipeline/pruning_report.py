"""What pruning wrote: zeros as counted, and dense against stored bytes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from bitwright.analysis.display import Displayed, Table, shape_text
from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.container import Container, PlannedTensor
from bitwright.checkpoints.tensor import Tensor
from bitwright.formats.format import Shape
from bitwright.pipeline.report import CompressionReport, calibration_text
from bitwright.sizes import size_text
from bitwright.tables import first_and_more


@dataclass(frozen=True)
class TensorSparsity:
    """`zero_count` is counted in the pruned weights, before a format rounds any more to 0."""

    name: str
    shape: Shape
    format: str
    zero_count: int
    total_count: int
    #: In the input, with its zeros filled in.
    dense_nbytes: int
    stored_nbytes: int
    notes: tuple[str, ...] = ()

    @property
    def sparsity(self) -> float:
        return self.zero_count / self.total_count


@dataclass(frozen=True, repr=False)
class PruningReport(Displayed):
    """`tensors` are those that were pruned; `output` describes every tensor that was written.

    After depth or width pruning, the weights that were removed count as zeros.
    """

    method: str
    pattern: str
    tensors: tuple[TensorSparsity, ...]
    #: Of the whole input.
    total_parameters: int
    dense_nbytes: int
    output: CompressionReport

    @property
    def parameters_pruned(self) -> int:
        return sum(tensor.zero_count for tensor in self.tensors)

    @property
    def sparsity(self) -> float:
        """Of the pruned tensors."""
        return self.parameters_pruned / sum(tensor.total_count for tensor in self.tensors)

    @property
    def global_sparsity(self) -> float:
        """Of the whole model."""
        return self.parameters_pruned / self.total_parameters

    @property
    def stored_nbytes(self) -> int:
        return self.output.nbytes

    def to_dict(self) -> dict[str, Any]:
        written = self.output.to_dict()
        shared = ("model", "paths", "format", "file_nbytes", "seconds", "calibration")
        own = (
            "method", "pattern", "sparsity", "global_sparsity", "parameters_pruned",
            "total_parameters", "dense_nbytes", "stored_nbytes",
        )  # fmt: skip
        return {
            **{key: written[key] for key in shared if key in written},
            **{key: getattr(self, key) for key in own},
            "notes": list(self.output.notes),
            "tensors": [{**asdict(t), "sparsity": t.sparsity} for t in self.tensors],
        }

    def blocks(self) -> Iterator[str | Table]:
        rows = [
            (
                t.name, shape_text(t.shape), t.format, f"{t.sparsity:.2%}",
                size_text(t.dense_nbytes), size_text(t.stored_nbytes),
            )
            for t in self.tensors
        ]  # fmt: skip
        yield Table(("tensor", "shape", "format", "sparsity", "dense", "stored"), rows, "lllrrr")
        noted: dict[str, list[str]] = {}
        for tensor in self.tensors:
            for note in tensor.notes:
                noted.setdefault(note, []).append(tensor.name)
        for note, names in noted.items():
            yield f"{first_and_more(names)}: {note}"
        output = self.output
        yield from (*output.notes, *output.remarks)
        if output.calibration:
            yield calibration_text(output.calibration)
        yield (
            f"Pruned {self.pattern} by {self.method}: {self.parameters_pruned:,} weights, "
            f"{self.sparsity:.2%} of these tensors and {self.global_sparsity:.2%} of the model"
        )
        yield (
            f"Wrote {output.paths[0]} in {output.seconds:.1f} s: {size_text(self.stored_nbytes)} "
            f"stored, from {size_text(self.dense_nbytes)} dense "
            f"({self.stored_nbytes / self.dense_nbytes:.1%})"
        )


def pruning_report(
    checkpoint: Checkpoint,
    method: str,
    pattern: str,
    rows: Iterable[TensorSparsity],
    written: CompressionReport,
) -> PruningReport:
    dense = sum(map(_dense_nbytes, checkpoint.tensors.values()))
    return PruningReport(method, pattern, tuple(rows), checkpoint.num_parameters, dense, written)


def sparsity_rows(
    tensors: Iterable[Tensor],
    zeros: Mapping[str, int],
    notes: Mapping[str, tuple[str, ...]],
    container: Container,
    new_names: Mapping[str, str] | None = None,
) -> Iterable[TensorSparsity]:
    by_source = {planned.source.name: planned for planned in container.tensors}
    for tensor in tensors:
        name = tensor.name
        planned = by_source.get(name if new_names is None else new_names.get(name, ""))
        format, nbytes, noted = "removed", 0, notes.get(name, ())
        if planned:
            format = planned.format.name if planned.format else tensor.type_name
            nbytes, noted = planned.nbytes, (*noted, *filter(None, [planned.fallback]))
        counts = zeros[name], tensor.size, _dense_nbytes(tensor), nbytes
        yield TensorSparsity(name, tensor.shape, format, *counts, noted)


def _dense_nbytes(tensor: Tensor) -> int:
    return PlannedTensor(tensor.name, tensor, transposed=tensor.transposed).nbytes
