"""Programs: building, differentiating, compiling and running them."""

from oarlock._framework import cpu_places
from oarlock._parameters import create_global_var, create_parameter
from oarlock._program import (
    Block,
    Operator,
    Program,
    default_main_program,
    default_startup_program,
    program_guard,
)
from oarlock._variable import Variable
from oarlock.static import amp, nn
from oarlock.static._backward import append_backward, gradients
from oarlock.static._compiler import CompiledProgram
from oarlock.static._executor import Executor
from oarlock.static._io import load_inference_model, save_inference_model
from oarlock.static._metric import accuracy
from oarlock.static._program import InputSpec, data
from oarlock.static._report import CompileReport, KernelReport, PassReport
from oarlock.static._scope import Scope, StoredValue, gather_state, global_scope, scope_guard
from oarlock.static._strategy import BuildStrategy, ExecutionStrategy, apply_build_strategy

__all__ = [
    "Block",
    "BuildStrategy",
    "CompileReport",
    "CompiledProgram",
    "ExecutionStrategy",
    "Executor",
    "InputSpec",
    "KernelReport",
    "Operator",
    "PassReport",
    "Program",
    "Scope",
    "StoredValue",
    "Variable",
    "accuracy",
    "amp",
    "append_backward",
    "apply_build_strategy",
    "cpu_places",
    "create_global_var",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "gather_state",
    "global_scope",
    "gradients",
    "load_inference_model",
    "nn",
    "program_guard",
    "save_inference_model",
    "scope_guard",
]
