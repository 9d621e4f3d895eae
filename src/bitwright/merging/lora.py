"""A checkpoint with a LoRA adapter applied, as peft's `merge_and_unload` would leave it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.checkpoints.opening import Model, open_checkpoint, require_readable_weights
from bitwright.checkpoints.side_files import CONFIG, MODEL_CONFIGS, read_side_files, side_files
from bitwright.checkpoints.tensor import Tensor
from bitwright.checkpoints.ties import is_token_embedding
from bitwright.errors import CheckpointError, naming
from bitwright.merging.adapter import Adapter, Layer, read_adapter
from bitwright.merging.names import find_name
from bitwright.merging.updates import adapted, in_dtype

_HEAD = "lm_head.weight"
_VOCABULARIES = {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"}


def apply_lora(model: Model, *adapters: str | Path) -> Checkpoint:
    """The model with PEFT adapters applied in turn, for any function that takes a model.

    Names and shapes are checked now. Each tensor is computed when it is loaded.
    """
    checkpoint = open_checkpoint(model)
    for source in adapters:
        require_readable_weights(checkpoint)
        adapter = read_adapter(source)
        with naming(str(source)):
            checkpoint = _Adaptation(checkpoint, adapter).result()
        checkpoint = replace(checkpoint, name=f"{checkpoint.name}+{Path(source).resolve().name}")
    return checkpoint


class _Adaptation:
    def __init__(self, base: Checkpoint, adapter: Adapter) -> None:
        if base.kind == "gguf":
            raise CheckpointError("does not apply to a GGUF file; give the transformers model")
        if adapter.config.get("fan_in_fan_out") and not any(
            tensor.transposed for tensor in base.tensors.values()
        ):
            raise CheckpointError(f"sets fan_in_fan_out, but {base.name} has no known Conv1D layer")
        self.base, self.adapter = base, adapter
        self.tensors, self.config, self.ties = (
            dict(base.tensors),
            dict(base.config),
            dict(base.ties),
        )
        # A tied head is in no file, and transformers ties it unless the config says otherwise.
        embedding = next(filter(is_token_embedding, base.tensors.values()), None)
        has_head = any(tensor.role == "head" for tensor in base.tensors.values())
        self.originals = dict(base.ties)
        if embedding and not has_head and self.config.get("tie_word_embeddings", True):
            self.originals = self.originals or {_HEAD: embedding.name}

    def result(self) -> Checkpoint:
        for name, saved in self.adapter.saved.items():
            found = self._find(name)
            if self.adapter.has_own_copy(name) and found in sum(self.originals.items(), ()):
                self._untie()
            self._replace(self._tensor(name), saved)
        # An embedding goes before a head that shares its weight, as in the model.
        layers = sorted(self.adapter.layers.items(), key=lambda item: not item[1].is_embedding)
        for module, layer in layers:
            # peft saves a tied adapter under both names. The model that was tuned has it once.
            is_repeat = (
                layers[0][1].is_embedding and self._find(f"{module}.weight") in self.originals
            )
            if not (is_repeat and self.adapter.config.get("ensure_weight_tying")):
                self._adapt(module, layer)
        self._check_vocabulary()
        paths = (*self.base.paths, self.adapter.path)
        result = replace(
            self.base, tensors=self.tensors, config=self.config, ties=self.ties, paths=paths
        )
        # Tuning often adds tokens or a chat template, and then saves the tokenizer too.
        own = read_side_files(self.adapter.path.parent)
        own.pop(CONFIG, None)
        if not own:
            return result
        files = side_files(result)
        if "tokenizer_config.json" in own and own.keys() & _VOCABULARIES:
            # The base's tokenizer.json or template file would outrank the adapter's older kinds.
            files = {name: files[name] for name in MODEL_CONFIGS if name in files}
        return replace(result, folder=None, carried_files=files | own)

    def _find(self, name: str) -> str:
        for known in self.tensors, self.originals:
            if found := find_name(name, known, self.config):
                return found
        raise CheckpointError(f"{name} matches no tensor of {self.base.name}")

    def _tensor(self, name: str) -> Tensor:
        found = self._find(name)
        return self.tensors[self.originals.get(found, found)]

    def _untie(self) -> None:
        for name, original in self.originals.items():
            self.tensors[name] = replace(self.tensors[original], name=name, role="head")
        self.originals, self.ties = {}, {}
        self.config["tie_word_embeddings"] = False

    def _replace(self, old: Tensor, saved: Tensor) -> None:
        is_table = _has_a_row_per_token(old)
        fits = saved.shape[is_table:] == old.shape[is_table:] and saved.is_float == old.is_float
        if not fits or (is_table and len(saved.shape) != 2):
            raise CheckpointError(
                f"{saved.name} is {saved.type_name} of shape {saved.shape}, but {self.base.name} "
                f"has {old.type_name} of shape {old.shape}"
            )
        if saved.shape != old.shape and self.config.get("vocab_size") == old.shape[0]:
            self.config["vocab_size"] = saved.shape[0]
        load = partial(in_dtype, saved, old.dtype)
        self.tensors[old.name] = replace(old, shape=saved.shape).computed(load, old.dtype)

    def _adapt(self, module: str, layer: Layer) -> None:
        weight = self._tensor(f"{module}.weight")
        outputs, inputs = layer.b.shape[0], layer.a.shape[1:]
        transposed = layer.is_embedding or weight.transposed
        shape = (*inputs, outputs) if transposed else (outputs, *inputs)
        vectors = filter(None, (layer.bias, layer.magnitudes))
        if not weight.is_float or shape != weight.shape or any(v.size != outputs for v in vectors):
            raise CheckpointError(
                f"{module} is for a weight of shape {shape}, but {self.base.name} has "
                f"{weight.type_name} of shape {weight.shape}"
            )
        self.tensors[weight.name] = _with_layer(weight, layer, transposed)
        if layer.bias:
            bias, one = self._tensor(f"{module}.bias"), Tensor.from_array("", np.ones((1, 1)))
            if bias.shape != (outputs,):
                raise CheckpointError(f"{bias.name} has shape {bias.shape}, not {(outputs,)}")
            self.tensors[bias.name] = _with_layer(bias, Layer(layer.scale, one, layer.bias), True)

    def _check_vocabulary(self) -> None:
        size = self.config.get("vocab_size")
        for name, tensor in (
            self.tensors.items() if size != self.base.config.get("vocab_size") else ()
        ):
            if _has_a_row_per_token(tensor) and tensor.shape[0] != size:
                raise CheckpointError(f"changes the vocabulary to {size} tokens, but not {name}")


def _has_a_row_per_token(tensor: Tensor) -> bool:
    return is_token_embedding(tensor) or tensor.role == "head"


def _with_layer(weight: Tensor, layer: Layer, transposed: bool) -> Tensor:
    return weight.computed(partial(adapted, weight, layer, transposed), weight.dtype)
