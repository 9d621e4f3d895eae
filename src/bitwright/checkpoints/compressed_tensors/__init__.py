"""Folders that transformers loads: compressed-tensors, or plain where nothing is packed."""
