"""A transformers language model whose weights stay in the checkpoint until a part of it runs."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import transformers
from ml_dtypes import bfloat16
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from bitwright.checkpoints.checkpoint import Checkpoint
from bitwright.errors import BitwrightError, CheckpointError
from bitwright.models.attention import CPU_ATTENTION
from bitwright.models.modules import first_of, input_of, is_linear, matrix_of, replaced
from bitwright.quantization.inputs import as_torch, converted
from bitwright.threads import get_threads


class StreamedModel:
    """Run `embed`, each block in turn, then `logits`, each while its weights are `loaded`.

    The residual stream is float32. Matrix products are bfloat16 where the hardware has it, unless
    the model is `exact`. Tensors are named as in the checkpoint.
    """

    def __init__(self, checkpoint: Checkpoint, device: str | None = None, exact: bool = False):
        self.checkpoint, self.device = checkpoint, _as_device(device)
        self.dtype = torch.float32 if exact or not _has_bfloat16(self.device) else torch.bfloat16
        self.network = _skeleton(checkpoint, self.device, exact)
        self.config = self.network.config.get_text_config()
        self.head = self.network.get_output_embeddings()
        self.embedding = self.network.get_input_embeddings()
        lists = [m for m in self.network.modules() if isinstance(m, nn.ModuleList)]
        self.blocks = list(max(lists, key=lambda m: sum(p.numel() for p in m.parameters())))
        inner = {module for block in self.blocks for module in block.modules()}
        #: The modules before and after the blocks.
        self.ends = [module for module in self.network.modules() if module not in inner]
        self._names = self._match_names()
        self._arguments: dict[tuple[int, ...], list[Any]] = {}
        self._tuple_length: int | None = None
        for module in self.ends:
            if isinstance(module, nn.Embedding):
                module.register_forward_hook(lambda _, __, output: output.float())

    @property
    def context(self) -> int | None:
        return getattr(self.config, "max_position_embeddings", None)

    @property
    def vocabulary_size(self) -> int:
        return len(self.embedding.weight)

    @property
    def is_tied(self) -> bool:
        return self.name_of(self.head) == self.name_of(self.embedding)

    @property
    def widest_input(self) -> int:
        return max(matrix_of(m).shape[1] for m in self.network.modules() if is_linear(m))

    @cached_property
    def tokenizer(self) -> Any:
        folder = self.checkpoint.folder
        problem = f"{self.checkpoint.name}: has no tokenizer that transformers can load"
        if not folder or not any([*folder.glob("tokenizer*"), *folder.glob("vocab.*")]):
            raise CheckpointError(problem)
        try:
            return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # The tokenizers library raises plain Exception.
            raise CheckpointError(f"{problem} ({_first_line(error)})") from None

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights, the config and the arithmetic."""
        setting = [dict(self.checkpoint.config), str(self.dtype), self.device.type]
        digest = hashlib.sha256(json.dumps(setting, sort_keys=True).encode())
        for name in sorted(set(self._names.values())):
            for part in self.checkpoint.tensors[name].stored_parts().values():
                digest.update(np.ascontiguousarray(part).view(np.uint8).data)
        return digest.hexdigest()

    def name_of(self, module: nn.Module) -> str:
        """What the checkpoint calls the module's weight."""
        return self._names[module, "weight"]

    def weights_of(self, layer: nn.Module) -> np.ndarray:
        """A layer's stored weights as float32, shaped (out, in)."""
        values = self.checkpoint.tensors[self.name_of(layer)].values()
        return np.array(matrix_of(layer, values), np.float32, order="C")

    @contextmanager
    def loaded(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        """Give these modules their own weights, and compute in the model's precision."""
        read: dict[str, nn.Parameter] = {}
        with ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(get_threads())
            for module in modules:
                for leaf, _ in list(module.named_parameters(recurse=False)):
                    name = self._names[module, leaf]
                    if name not in read:
                        values = self.checkpoint.tensors[name].values()
                        read[name] = self.parameter(values, name)
                    stack.enter_context(replaced(module, leaf, read[name]))
            stack.enter_context(torch.no_grad())
            narrow = self.dtype != torch.float32
            stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, enabled=narrow))
            yield

    def parameter(self, values: np.ndarray, name: str) -> nn.Parameter:
        is_narrow = self.dtype == torch.bfloat16 and values.ndim > 1
        tensor = as_torch(converted(values, bfloat16 if is_narrow else np.float32, name))
        return nn.Parameter(tensor.to(self.device), requires_grad=False)

    def embed(self, ids: Tensor) -> Tensor:
        """The first block's input. Needs the `ends`."""
        calls = []

        def record(hidden: Tensor, *positional: Any, **named: Any) -> Tensor:
            calls.append((hidden, (positional, named)))
            return hidden

        with self._blocks_replaced(record):
            input_of(self.head, partial(self._forward, ids))
        arguments = tree_map_only(Tensor, self._narrowed(), [others for _, others in calls])
        earlier = self._arguments.setdefault(tuple(ids.shape), arguments)
        if len(calls) != len(self.blocks) or not _same_tensors(earlier[0], arguments[0]):
            raise CheckpointError(
                f"{self.checkpoint.name}: its blocks take more than the block before gives, "
                "so it cannot be run one block at a time"
            )
        return calls[0][0].float()

    def run_block(self, index: int, hidden: Tensor) -> Tensor:
        """For a batch of a shape that `embed` has seen."""
        positional, named = self._arguments[hidden.shape[:2]][index]
        return first_of(self.blocks[index](hidden.to(self.device), *positional, **named))

    def logits(self, hidden: Tensor) -> Tensor:
        """From the last block's output, at any positions. Needs the `ends`."""
        with self._blocks_replaced(lambda *_, **__: hidden.to(self.device)):
            return self._forward(torch.zeros(hidden.shape[:2], dtype=torch.long))

    def _forward(self, ids: Tensor) -> Tensor:
        return self.network(ids.to(self.device), use_cache=False).logits

    def _narrowed(self) -> Callable[[Tensor], Tensor]:
        """Position tables in the model's precision, still shared between the blocks."""
        done: dict[int, Tensor] = {}

        def narrow(tensor: Tensor) -> Tensor:
            if id(tensor) not in done:
                done[id(tensor)] = tensor.to(self.dtype) if tensor.is_floating_point() else tensor
            return done[id(tensor)]

        return narrow

    @contextmanager
    def _blocks_replaced(self, forward: Callable[..., Tensor]) -> Iterator[None]:
        if self._tuple_length is None:
            self._tuple_length = self._probe_tuple_length()
        length = self._tuple_length

        def stand_in(*positional: Any, **named: Any) -> Any:
            hidden = forward(*positional, **named)
            return (hidden, *[None] * (length - 1)) if length else hidden

        with ExitStack() as stack:
            for block in self.blocks:
                stack.enter_context(replaced(block, "forward", stand_in))
            yield

    def _probe_tuple_length(self) -> int:
        """Some architectures' blocks return a tuple, and their stand-ins must too."""
        outputs = []
        first, after = [*self.blocks, self.head][:2]
        with (
            self.loaded(first.modules()),
            first.register_forward_hook(lambda _, __, output: outputs.append(output)),
        ):
            input_of(after, partial(self._forward, torch.zeros((1, 2), dtype=torch.long)))
        return 0 if isinstance(outputs[0], Tensor) else len(outputs[0])

    def _match_names(self) -> dict[tuple[nn.Module, str], str]:
        checkpoint, prefix = self.checkpoint, f"{self.network.base_model_prefix}."
        known = checkpoint.originals()
        names: dict[tuple[nn.Module, str], str] = {}
        usually_saved = self.network.state_dict().keys()

        def lacking(wanted: str, like: Tensor) -> CheckpointError:
            return CheckpointError(
                f"{checkpoint.name}: transformers' {type(self.network).__name__} needs "
                f"{wanted} of shape {tuple(like.shape)}, which the checkpoint lacks"
            )

        for path, module in self.network.named_modules():
            for leaf, buffer in module.named_buffers(recurse=False):
                wanted = f"{path}.{leaf}"
                bare = wanted.removeprefix(prefix) if wanted in usually_saved else wanted
                if name := known.get(wanted) or known.get(bare):
                    buffer.copy_(torch.tensor(checkpoint.tensors[name].values().astype(np.float32)))
                elif wanted in usually_saved and not buffer.any():  # Nothing has computed it.
                    raise lacking(wanted, buffer)
            for leaf, parameter in module.named_parameters(recurse=False):
                wanted = f"{path}.{leaf}"
                name = known.get(wanted) or known.get(wanted.removeprefix(prefix))
                if not name and module is self.head and leaf == "weight":
                    heads = (t.name for t in checkpoint.tensors.values() if t.role == "head")
                    tied = getattr(self.network.config, "tie_word_embeddings", False)
                    name = next(heads, names.get((self.embedding, leaf)) if tied else None)
                if not name or checkpoint.tensors[name].shape != parameter.shape:
                    raise lacking(wanted, parameter)
                names[module, leaf] = name
        return names


def _skeleton(checkpoint: Checkpoint, device: torch.device, exact: bool) -> Any:
    """The network with its computed buffers, such as rotary frequencies, but no weights."""
    values: Mapping[str, Any] = checkpoint.config
    if "model_type" not in values:
        raise CheckpointError(
            f"{checkpoint.name}: running a model needs its transformers checkpoint, with "
            "config.json; give its hub id or folder"
        )

    try:
        config = transformers.AutoConfig.for_model(**values)
        with torch.device("meta"):
            network = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
    except Exception as error:  # Configs are validated by several libraries, with no common base.
        raise CheckpointError(
            f"{checkpoint.name}: transformers cannot run it as a causal language model "
            f"({_first_line(error)})"
        ) from None
    if not getattr(config, "is_decoder", True) and "ForCausalLM" not in str(config.architectures):
        raise CheckpointError(
            f"{checkpoint.name}: is no causal language model; gather its statistics with "
            "bitwright.collect_stats, and pass them to bitwright.compress"
        )
    if getattr(network.config, "attn_logit_softcapping", None):
        network.set_attn_implementation("eager")  # The fused kernels leave the cap out.
    elif device.type == "cpu" and not exact and network._supports_attention_backend:
        network.set_attn_implementation(CPU_ATTENTION)
    for module in network.modules():
        for leaf, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, leaf, torch.zeros_like(buffer, device=device))
    network.initialize_weights()  # This is how from_pretrained computes them too.
    return network.requires_grad_(False).eval()


def _as_device(name: str | None) -> torch.device:
    with suppress(RuntimeError, AssertionError, ImportError):
        device = torch.device(name or "cpu")
        torch.zeros(1, device=device).item()
        return device
    raise BitwrightError(f"torch has no device {name!r} here; try cpu, cuda or mps")


def _has_bfloat16(device: torch.device) -> bool:
    """Where it is emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _same_tensors(first: Any, second: Any) -> bool:
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all(torch.equal(a, b) for a, b in pairs if isinstance(a, Tensor))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:160] or type(error).__name__
