"""Our own file: valid safetensors, whose metadata says how its arrays make up packed tensors.

docs/checkpoints.md specifies it. With nothing packed, it is an ordinary checkpoint.
"""
