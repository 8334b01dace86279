"""Programs, and the guard that chooses which program new ops are added to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from oarlock import _core
from oarlock._bridge import Interned, guarded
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
        return list(dict.fromkeys(map(_parameter_or_variable, _core.program_list_vars(self))))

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
        return _parameter_or_variable(_core.program_var(self.program, name))

    def has_var(self, name: str) -> bool:
        """Whether a variable has this name."""
        return _core.program_has_var(self.program, name)

    def all_parameters(self) -> list[Parameter]:
        """The program's weights."""
        return self.program.all_parameters()


def _parameter_or_variable(variable: Variable) -> Variable:
    parameter = _core.variable_parameter(variable)
    return variable if parameter is None else parameter


def default_main_program() -> Program:
    """The program that new ops join: this thread's innermost guard's, or the global one."""
    return _core.default_main_program()


def default_startup_program() -> Program:
    """The program that the initializers of new parameters join."""
    return _core.default_startup_program()


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Sends this thread's ops to `main_program`, and initializers to `startup_program`."""
    with guarded(_core.enter_program(main_program, startup_program)):
        yield


#: Variables, or their names.
VariablesOrNames: TypeAlias = Iterable[Variable | str] | None


def resolve_variables(items: VariablesOrNames, anchor: Variable) -> list[Variable] | None:
    """The variables, with names looked up in the program of `anchor`."""
    if items is None:
        return None
    if isinstance(items, Variable | str):
        items = [items]
    return [anchor.block.var(item) if isinstance(item, str) else item for item in items]
