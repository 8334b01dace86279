"""Networks from and to ONNX files."""

from oarlock.onnx._export import export
from oarlock.onnx._load import Network, Verdict, load, supported_ops

__all__ = ["Network", "Verdict", "export", "load", "supported_ops"]
