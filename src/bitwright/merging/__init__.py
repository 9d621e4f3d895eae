"""LoRA adapters and model merges, as checkpoints whose tensors are computed when loaded."""
