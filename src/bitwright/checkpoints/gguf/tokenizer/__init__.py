"""A Hugging Face tokenizer as GGUF's keys, or a refusal if llama.cpp cannot reproduce it."""

from bitwright.checkpoints.gguf.tokenizer.export import tokenizer_metadata

__all__ = ["tokenizer_metadata"]
