"""llm-compressor's side of calibrated_speed, for an environment that has it and not bitwright."""

import sys
import time

import numpy as np
import torch
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

WEIGHTS = QuantizationArgs(
    num_bits=4, strategy="group", group_size=32, observer="mse", actorder="weight"
)


def whole_model(model, ids):
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier

    ids = np.load(ids)
    scheme = QuantizationScheme(targets=["Linear"], weights=WEIGHTS)
    oneshot(
        model=model,
        dataset=Dataset.from_dict({"input_ids": ids, "attention_mask": np.ones_like(ids)}),
        recipe=GPTQModifier(config_groups={"all": scheme}, ignore=["lm_head"]),
        num_calibration_samples=len(ids),
        max_seq_length=ids.shape[1],
    )


def layer(weights, gram):
    """Prints seconds. It is given its scales, where our time includes searching for them."""
    from llmcompressor.modifiers.gptq.gptq_quantize import quantize_weight

    weights, gram = (torch.from_numpy(np.load(path))[None] for path in (weights, gram))
    scales = weights.unflatten(-1, (-1, 32)).abs().amax(-1) / 7.5
    zeros, times = torch.zeros_like(scales, dtype=torch.int8), []
    for _ in range(2):
        arguments = weights.clone(), gram.clone(), scales, zeros, None, WEIGHTS
        started = time.perf_counter()
        quantize_weight(*arguments)
        times.append(time.perf_counter() - started)
    print(min(times))


if __name__ == "__main__":
    {"model": whole_model, "layer": layer}[sys.argv[1]](*sys.argv[2:])
