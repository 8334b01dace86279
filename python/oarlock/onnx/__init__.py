"""Networks from and to ONNX files."""

from oarlock.onnx._load import Network, load, supported_ops

__all__ = ["Network", "load", "supported_ops"]
