"""Networks that other converters than PyTorch's wrote, each with its own framework's training."""
