"""Pruning and quantization inside a PyTorch training loop. Its modules load torch."""
