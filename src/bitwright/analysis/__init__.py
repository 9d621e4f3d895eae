"""What formats cost: error and size, for an array or a whole model."""
