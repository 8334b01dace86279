"""Data sets, the DataLoader, readers and image transforms."""

from oarlock.io import transforms
from oarlock.io._dataset import Dataset, Subset, TensorDataset, Transformed, sample_rng
from oarlock.io._loader import DataLoader
from oarlock.io._readers import (
    Data,
    DataWarning,
    open_data,
    read_idx,
    read_image,
    read_npy,
    read_npz,
    read_table,
    write_csv,
    write_npy,
    write_npz,
)
from oarlock.io._text import Encoding, Texts, Tokenizer

__all__ = [
    "Data",
    "DataLoader",
    "DataWarning",
    "Dataset",
    "Encoding",
    "Subset",
    "TensorDataset",
    "Texts",
    "Tokenizer",
    "Transformed",
    "open_data",
    "read_idx",
    "read_image",
    "read_npy",
    "read_npz",
    "read_table",
    "sample_rng",
    "transforms",
    "write_csv",
    "write_npy",
    "write_npz",
]
