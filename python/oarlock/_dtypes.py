"""The element types. Their names, and NumPy's types, work wherever these do."""

import numpy as np

#: NumPy has no bfloat16, so its name stands for it, and its values are fetched as float32.
bfloat16 = "bfloat16"
float16 = np.dtype(np.float16)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)
int64 = np.dtype(np.int64)
int32 = np.dtype(np.int32)
uint8 = np.dtype(np.uint8)
bool = np.dtype(np.bool_)
