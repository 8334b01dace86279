"""Writes one of the imported networks as an ONNX file."""

import argparse
import warnings
from pathlib import Path

import torch

from suite.cases import FIXED_LENGTHS
from suite.imported import IMPORTED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=IMPORTED)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    kind = IMPORTED[args.network]
    example = kind.input(2, FIXED_LENGTHS.get(args.network, 64))
    free = {0: "batch"}
    if args.network not in FIXED_LENGTHS:
        free |= {1: "length"} if kind.tokens else {2: "height", 3: "width"}
    warnings.simplefilter("ignore")
    # Folding would merge batch norm into the convolutions, and leave Oarlock less to do.
    torch.onnx.export(
        kind.network().eval(),
        (example,),
        args.path,
        input_names=["x"],
        dynamic_axes={"x": free},
        do_constant_folding=False,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
