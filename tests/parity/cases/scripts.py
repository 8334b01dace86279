"""The scripts in examples/paddle_style, run under either package."""

import contextlib
import io
import re
from pathlib import Path

import numpy as np

from cases.static_graph import fresh_programs

SCRIPTS = sorted((Path(__file__).parents[3] / "examples" / "paddle_style").glob("*.py"))
IMPORT = "import oarlock as paddle\n"


def run_script(ol, path):
    """The decimal numbers that it prints, with nothing but its import changed."""
    source = path.read_text()
    assert source.count(IMPORT) == 1
    code = compile(source.replace(IMPORT, f"import {ol.__name__} as paddle\n"), path, "exec")
    with fresh_programs(ol), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {"__name__": "__main__"})
    numbers = [float(number) for number in re.findall(r"-?\d+\.\d+", printed.getvalue())]
    assert len(numbers) >= 10
    return {"printed": np.array(numbers)}
