"""Writes small ONNX models, so that the tests need no onnx package."""

import struct
from dataclasses import dataclass

import numpy as np

TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9}
TYPES |= {"float16": 10, "float64": 11}


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, list | tuple):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else bytes(value)
    return varint(number << 3 | 2) + varint(len(data)) + data


def as_array(value):
    """Python's floats become float32."""
    array = np.asarray(value)
    plain = not isinstance(value, np.ndarray) and array.dtype == np.float64
    return array.astype(np.float32) if plain else array


def narrowed(value):
    wide = isinstance(value, np.ndarray) and value.dtype == np.float64
    return value.astype(np.float32) if wide else value


@dataclass
class External:
    """A float32 tensor whose data lies in another file."""

    shape: tuple
    entries: dict


class Graph(bytes):
    pass


class Reference(str):
    """An attribute of the function that the node stands in."""


def tensor(value, name=""):
    if isinstance(value, bytes):
        return value + field(8, name)
    if isinstance(value, External):
        entries = [field(1, key) + field(2, str(text)) for key, text in value.entries.items()]
        return (
            field(1, value.shape) + field(2, 1) + field(8, name) + field(13, entries) + field(14, 1)
        )
    array = as_array(value)
    head = field(1, array.shape) + field(2, TYPES[array.dtype.name])
    return head + field(8, name) + field(9, array.tobytes())


def attribute(name, value):
    if isinstance(value, Reference):
        return field(1, name) + field(21, str(value))
    if isinstance(value, np.ndarray):
        return field(1, name) + field(5, tensor(value))
    if isinstance(value, list):
        return field(1, name) + field({float: 7, int: 8, str: 9}[type(value[0])], value)
    return field(1, name) + field({float: 2, int: 3, str: 4, Graph: 6}[type(value)], value)


def node(op, inputs, outputs, name="", domain="", **attributes):
    """`inputs` and `outputs` are names between spaces, with `_` for one that is left out."""
    names = [["" if word == "_" else word for word in text.split()] for text in (inputs, outputs)]
    listed = [attribute(key, value) for key, value in attributes.items()]
    head = field(1, names[0]) + field(2, names[1]) + field(3, name) + field(4, op)
    return head + field(5, listed) + field(7, domain)


def value_info(name, declared):
    """`declared` is a shape, with names for free sizes, or (shape, dtype)."""
    shape, dtype = declared if isinstance(declared, tuple) else (declared, "float32")
    sizes = [field(2 if isinstance(size, str | bytes) else 1, size) for size in shape]
    return field(1, name) + field(2, field(1, field(1, TYPES[dtype]) + field(2, field(1, sizes))))


def graph(nodes, inputs=None, initializers=None, outputs="y"):
    declared = [value_info(name, kind) for name, kind in (inputs or {}).items()]
    # ONNX does not mix float types, and NumPy makes float64 unless it is told otherwise.
    wide = any(isinstance(kind, tuple) and kind[1] == "float64" for kind in (inputs or {}).values())
    stored = [
        tensor(value if wide else narrowed(value), name)
        for name, value in (initializers or {}).items()
    ]
    # Wrong on purpose: what an output declares is only a hint.
    names = outputs.split() if isinstance(outputs, str) else outputs
    results = [value_info(name, [77]) for name in names]
    return Graph(field(1, nodes) + field(5, stored) + field(11, declared) + field(12, results))


def function(name, inputs, outputs, nodes, **defaults):
    head = field(1, name) + field(4, inputs.split()) + field(5, outputs.split())
    listed = [attribute(key, value) for key, value in defaults.items()]
    return head + field(7, nodes) + field(10, "local") + field(11, listed)


def model(nodes, inputs, initializers=None, outputs="y", opset=20, functions=(), metadata=None):
    entries = [field(1, key) + field(2, text) for key, text in (metadata or {}).items()]
    body = field(7, graph(nodes, inputs, initializers, outputs))
    return (
        field(1, 9) + body + field(8, field(2, opset)) + field(14, entries) + field(25, functions)
    )
