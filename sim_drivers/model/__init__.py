"""The physics: differentiable functions of tensors, with no devices and no files."""
