"""Tensor functions. Each adds ops to the current program; `oarlock` exports them all."""
