"""Networks from and to ONNX files."""

from oarlock.onnx._export import export
from oarlock.onnx._load import Network, load, supported_ops

__all__ = ["Network", "export", "load", "supported_ops"]
