"""Programs, and where ops go."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np

from oarlock import _core
from oarlock._arguments import only
from oarlock._bridge import Interned, guarded
from oarlock._types import Array, DType
from oarlock._variable import Parameter, Variable


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """A description of one op in a program.

    Attributes:
        role: "forward", "backward", "optimize" or "schedule".
        text: Its line in the program's text.
        location: "file:line" of the code that made it.
    """

    type: str
    role: str
    inputs: list[Variable]
    outputs: list[Variable]
    text: str
    location: str
    _handle: _core.Handle

    @property
    def input_arg_names(self) -> list[str]:
        """The names of its inputs."""
        return [variable.name for variable in self.inputs]

    @property
    def output_arg_names(self) -> list[str]:
        """The names of its outputs."""
        return [variable.name for variable in self.outputs]

    def __repr__(self) -> str:
        return self.text


Target: TypeAlias = Variable | str | Operator


class Program(Interned):
    """A graph of ops. `print(program)` shows one op a line."""

    def __new__(cls) -> Self:
        """An empty program."""
        return _core.new_program()  # type: ignore[return-value]

    def clone(self, for_test: bool = False) -> Program:
        """An independent copy, in which the original's variables can be fetched.

        With `for_test` it has no backward or update ops, and dropout and batch norm are in eval
        mode. That holds whether it is made before or after `minimize`.
        """
        return _core.program_clone(self, for_test)

    def prune(self, targets: Target | Sequence[Target]) -> Program:
        """A clone with only what the targets need."""
        return _core.program_prune(self, targets)

    def list_vars(self) -> list[Variable]:
        """Every variable, parameter and piece of state, each once."""
        return list(dict.fromkeys(map(_prefer_parameter, _core.program_list_vars(self))))

    def all_parameters(self) -> list[Parameter]:
        """The weights that it uses, frozen ones included."""
        return _core.program_all_parameters(self)

    def global_block(self) -> Block:
        """Its only block."""
        return Block(self)

    current_block = global_block
    _prune = prune

    @property
    def blocks(self) -> list[Block]:
        """A list of its only block."""
        return [Block(self)]

    def __repr__(self) -> str:
        return _core.program_text(self)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "random_seed":
            raise AttributeError("a program has no seed; call oarlock.seed before building it")
        super().__setattr__(name, value)


@dataclass(frozen=True)
class Block:
    """A view of a program's ops and variables."""

    program: Program = field(repr=False)

    @property
    def ops(self) -> list[Operator]:
        """The ops so far, in order."""
        return [Operator(*fields) for fields in _core.program_ops(self.program)]

    @property
    def vars(self) -> dict[str, Variable]:
        """The variables by name."""
        return {variable.name: variable for variable in self.program.list_vars()}

    def var(self, name: str) -> Variable:
        """The variable of this name; an error if there is none."""
        return _prefer_parameter(_core.program_var(self.program, name))

    def has_var(self, name: str) -> bool:
        """Whether a variable has this name."""
        return _core.program_has_var(self.program, name)

    def all_parameters(self) -> list[Parameter]:
        """The program's weights."""
        return self.program.all_parameters()


def _prefer_parameter(variable: Variable) -> Variable:
    parameter = _core.variable_parameter(variable)
    return variable if parameter is None else parameter


def default_main_program() -> Program:
    """Where ops go: the innermost guard's program on this thread, or else the process's own."""
    return _core.default_main_program()


def default_startup_program() -> Program:
    """Where the initializers of new parameters go."""
    return _core.default_startup_program()


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Sends this thread's ops to `main_program`, and initializers to `startup_program`."""
    with guarded(_core.enter_program(main_program, startup_program)):
        yield


def data(
    name: str, shape: Sequence[int | str | None], dtype: DType | None = None, lod_level: int = 0
) -> Variable:
    """Declares a feed, by default of float32.

    None or -1 is a free size. So is a name such as "batch", which several feeds can share.
    """
    only("lod_level", lod_level, 0, "pad the sequences and feed a mask")
    return _core.data(name, shape, "float32" if dtype is None else dtype)


class InputSpec:
    """The shape, dtype and name of an input. None or -1 is a free size."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DType = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape = tuple(-1 if size is None else size for size in shape)
        self.dtype = np.dtype(dtype)
        self.name = name
        self.stop_gradient = stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Variable, name: str | None = None) -> Self:
        """Describes a variable."""
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: Array, name: str | None = None) -> Self:
        """Describes an array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name})"


Specs: TypeAlias = InputSpec | Variable | Sequence[InputSpec | Variable] | None


def spec_fields(specs: Specs) -> list[dict[str, Any]]:
    """As the extension takes them."""
    fields = []
    for spec in [] if specs is None else specs if isinstance(specs, list | tuple) else [specs]:
        if not isinstance(spec, InputSpec | Variable):
            raise TypeError(f"expected an InputSpec, not {type(spec).__name__}")
        fields.append({"name": spec.name or "", "shape": spec.shape, "dtype": spec.dtype})
    return fields
