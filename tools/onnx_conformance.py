"""Runs a folder of ONNX's own operator tests, and counts what passes.

    PYTHONPATH=python python tools/onnx_conformance.py FOLDER [--only REGEX] [--verbose]
    PYTHONPATH=python python tools/onnx_conformance.py --table

Each test is a folder with model.onnx and test_data_set_*/{input,output}_*.pb. It passes, is refused
with an `oarlock.Error`, is wrong, or crashes. The exit status is 1 if any is wrong or crashes.
`--table` prints the table of ops for docs/onnx.md.
"""

import argparse
import multiprocessing
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import oarlock as ol

Array = NDArray[Any]
Message = defaultdict[int, list[Any]]

OUTCOMES = ("passed", "refused", "wrong", "crashed")
TIME_LIMIT_S = 60
FLOAT32, FLOAT16, BFLOAT16 = 1, 10, 16
DTYPES = {1: "<f4", 2: "u1", 6: "<i4", 7: "<i8", 9: "?", 10: "<f2", 11: "<f8", 16: "<u2"}
INDEX_TYPES = {6, 7, 9}
# Those of ONNX's own runner.
ABSOLUTE, RELATIVE = 1e-7, 1e-3
# The expected results were rounded to 16 bits after each step, and ours are not.
HALF_TOLERANCE = {FLOAT16: 2.0**-8, BFLOAT16: 2.0**-5}


def varints(data: bytes, position: int = 0) -> Iterator[tuple[int, int]]:
    """Each number of a run of them, and the position after it."""
    number = shift = 0
    for end in range(position, len(data)):
        number |= (data[end] & 0x7F) << shift
        shift += 7
        if data[end] < 0x80:
            yield number - (number >> 63 << 64), end + 1
            number = shift = 0


def parse(data: bytes) -> Message:
    """A protobuf message's fields by number: integers, and bytes for everything else."""
    fields: Message = defaultdict(list)
    position = 0
    while position < len(data):
        tag, position = next(varints(data, position))
        size = {1: 8, 5: 4}.get(tag & 7)
        if size is None:
            size, position = next(varints(data, position))
        if tag & 7 == 0:
            fields[tag >> 3].append(size)
        else:
            fields[tag >> 3].append(data[position : position + size])
            position += size
    return fields


def integers(field: list[Any]) -> list[int]:
    packed = [[item] if isinstance(item, int) else [n for n, _ in varints(item)] for item in field]
    return [number for run in packed for number in run]


def read_tensor(path: Path) -> tuple[Array, int]:
    fields = parse(path.read_bytes())
    kind = fields[2][0]
    dtype = np.dtype(DTYPES[kind])
    if listed := integers(fields[5] + fields[7]):
        values = np.array(listed).astype("<u2" if kind == FLOAT16 else dtype).view(dtype)
    else:
        values = np.frombuffer(b"".join(fields[9] + fields[4] + fields[10]), dtype)
    if kind == BFLOAT16:
        values = (values.astype("<u4") << 16).view("<f4")
    return values.reshape(integers(fields[1])), kind


def read_tensors(folder: Path, stem: str) -> list[tuple[Array, int]]:
    count = len(list(folder.glob(f"{stem}_*.pb")))
    return [read_tensor(folder / f"{stem}_{i}.pb") for i in range(count)]


def ops_and_types(test: Path) -> tuple[set[str], set[int]]:
    """The model's ops, and the element types of its inputs and outputs; 0 for what is no tensor."""
    graph = parse(parse((test / "model.onnx").read_bytes())[7][0])
    nodes = map(parse, graph[1])
    ops = {b".".join(filter(None, node[7] + node[4])).decode() for node in nodes}
    tensors = [parse(parse(value)[2][0])[1] for value in graph[11] + graph[12]]
    return ops, {parse(tensor[0])[1][0] if tensor else 0 for tensor in tensors}


def difference(got: Array, expected: Array, kind: int) -> str:
    if got.shape != expected.shape:
        return f"the shape is {got.shape}, not {expected.shape}"
    if expected.dtype.kind != "f":
        same = got.dtype == expected.dtype and np.array_equal(got, expected)
        return "" if same else f"{got.dtype} {got.ravel()[:8]}, not {expected.ravel()[:8]}"
    if got.dtype != np.promote_types(expected.dtype, np.float32):
        return f"the dtype is {got.dtype}"
    with np.errstate(over="ignore"):
        got = got.astype(expected.dtype).astype(np.float64)
    absolute, relative = ABSOLUTE, RELATIVE
    if kind in HALF_TOLERANCE:
        relative = HALF_TOLERANCE[kind]
    close = np.isclose(got, expected.astype(np.float64), relative, absolute, equal_nan=True)
    return "" if close.all() else f"{got[~close][:4]}, not {expected[~close][:4]}"


def run_test(test: Path) -> tuple[str, str]:
    network = ol.onnx.load(test / "model.onnx")
    draws = any(op.startswith("Random") for op in ops_and_types(test)[0])
    for folder in sorted(test.glob("test_data_set_*")):
        inputs = [array for array, _ in read_tensors(folder, "input")]
        results = network(*inputs)
        results = results if isinstance(results, list) else [results]
        if not inputs:
            results = ol.static.Executor().run(fetch_list=results)
        for got, (expected, kind) in zip(results, read_tensors(folder, "output"), strict=True):
            if draws:
                return "passed" if got.shape == expected.shape else "wrong", "random: shape only"
            if problem := difference(got, expected, kind):
                return "wrong", problem
    return "passed", ""


def report(test: Path, parent: Connection) -> None:
    try:
        parent.send(run_test(test))
    except Exception as error:
        refused = isinstance(error, ol.Error) and not isinstance(error, ol.InternalError)
        parent.send(("refused", str(error)) if refused else ("crashed", repr(error)))


def run_apart(test: Path) -> tuple[str, str]:
    """In a process of its own, so that a crash or a hang costs one test."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=report, args=(test, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(TIME_LIMIT_S) else ("crashed", "it hangs")
    except EOFError:
        child.join()
        return "crashed", f"the process ended with {child.exitcode}"
    finally:
        child.kill()
        child.join()


def table() -> str:
    ops = ol.onnx.supported_ops()
    rows = [f"| {op} | {limits} |" for op, limits in ops.items() if limits]
    whole = ", ".join(op for op, limits in ops.items() if not limits)
    return "\n".join(["| Op | Limits |", "|---|---|", f"| {whole} | |", *rows])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the tests' names")
    parser.add_argument("--verbose", action="store_true", help="also print each refusal")
    parser.add_argument("--table", action="store_true")
    args = parser.parse_args()
    if args.table:
        print(table())
        return 0
    models = sorted(args.folder.rglob("model.onnx")) if args.folder else []
    tests = [model.parent for model in models if re.search(args.only, model.parent.name)]
    if not tests:
        parser.error("give a folder that holds tests")

    supported = set(ol.onnx.supported_ops())
    every: Counter[str] = Counter()
    ordinary: Counter[str] = Counter()
    for test in tests:
        outcome, detail = run_apart(test)
        ops, types = ops_and_types(test)
        is_ordinary = ops <= supported and types - INDEX_TYPES == {FLOAT32}
        every[outcome] += 1
        ordinary[outcome] += is_ordinary
        if outcome in ("wrong", "crashed") or (args.verbose and detail):
            mark = " (float32, supported ops)" if is_ordinary else ""
            print(f"{test.name}{mark}: {outcome}: {' '.join(detail.split())}", flush=True)
    for title, counts in [("all tests", every), ("float32 tests of supported ops", ordinary)]:
        listed = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)
        print(f"{title}: {counts.total()}: {listed}")
    return int(every["wrong"] + every["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
