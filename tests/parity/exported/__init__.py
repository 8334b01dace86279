"""Small PyTorch networks of many kinds, and their exports to ONNX."""
