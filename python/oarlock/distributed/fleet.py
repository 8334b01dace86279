"""Trains a plain Program on all the processes of a launcher. A Model needs none of this."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from oarlock import _core
from oarlock._arguments import only
from oarlock.optimizer._optimizers import Optimizer
from oarlock.static._strategy import BuildStrategy, switches_of
from oarlock.static.amp import OptimizerWithMixedPrecision, _to_config

__all__ = [
    "DistributedOptimizer",
    "DistributedStrategy",
    "PaddleCloudRoleMaker",
    "barrier_worker",
    "distributed_optimizer",
    "init",
    "is_first_worker",
    "worker_index",
    "worker_num",
]

_NO_SERVERS = "Oarlock has no parameter servers"


@dataclass(slots=True)
class DistributedStrategy:
    """What `distributed_optimizer` adds. A name that is not a setting is an error.

    Attributes:
        amp: Mixed precision, as `amp_configs` says.
        amp_configs: The settings of `Model.prepare`, or `use_pure_fp16` or `use_pure_bf16`.
        gradient_merge: One exchange and one update in `gradient_merge_configs["k_steps"]` runs.
        gradient_merge_configs: `k_steps`, and `avg`, which must be True.
        build_strategy: The compiler's switches, the reduce strategy and `sync_batch_norm`.
    """

    amp: bool = False
    amp_configs: Mapping[str, Any] = field(default_factory=dict)
    gradient_merge: bool = False
    gradient_merge_configs: Mapping[str, Any] = field(default_factory=dict)
    build_strategy: BuildStrategy = field(default_factory=BuildStrategy)


class PaddleCloudRoleMaker:
    """Every process is a worker, and the launcher says which."""

    def __init__(self, is_collective: bool = False) -> None:
        only("is_collective", is_collective, True, _NO_SERVERS)


@dataclass
class _Fleet:
    strategy: DistributedStrategy | None = None


_fleet = _Fleet()


def init(
    role_maker: PaddleCloudRoleMaker | None = None,
    is_collective: bool = False,
    strategy: DistributedStrategy | None = None,
) -> None:
    """Takes a role maker or `is_collective=True`, and the strategy for optimizers without one.

    The processes meet when they run the startup program.
    """
    if role_maker is None:
        only("is_collective", is_collective, True, _NO_SERVERS)
    elif not isinstance(role_maker, PaddleCloudRoleMaker):
        raise TypeError(f"expected a PaddleCloudRoleMaker, not {type(role_maker).__name__}")
    _fleet.strategy = deepcopy(strategy)


def worker_index() -> int:
    """This process's rank."""
    return _core.get_rank()


def worker_num() -> int:
    """The number of processes."""
    return _core.get_world_size()


def is_first_worker() -> bool:
    """Whether this is rank 0."""
    return _core.get_rank() == 0


def barrier_worker() -> None:
    """Returns once every rank has called it."""
    _core.barrier()


def _amp_config(configs: Mapping[str, Any]) -> _core.Handle:
    settings = dict(configs)
    guard = bool(settings.pop("use_fp16_guard", False))
    only("use_fp16_guard", guard, False, "name the float32 ops in custom_black_list")
    for key, dtype in (("use_pure_bf16", "bfloat16"), ("use_pure_fp16", "float16")):
        if settings.pop(key, False):
            settings = {"level": "O2", "dtype": dtype} | settings
    return _to_config(settings)


def _k_steps(configs: Mapping[str, Any]) -> Any:
    if unknown := sorted(configs.keys() - {"k_steps", "avg"}):
        raise _core.Error(f"gradient_merge_configs can have k_steps and avg, but not {unknown}")
    only("avg", configs.get("avg", True), True, "merged batches count as one; sum the loss instead")
    return configs.get("k_steps", 1)


class DistributedOptimizer(OptimizerWithMixedPrecision):
    """What `distributed_optimizer` returns. `amp_init` needs a strategy with `amp`."""

    def __init__(self, optimizer: Optimizer, strategy: DistributedStrategy) -> None:
        if not isinstance(strategy, DistributedStrategy):
            raise TypeError(f"expected a DistributedStrategy, not {type(strategy).__name__}")
        merging = strategy.gradient_merge_configs if strategy.gradient_merge else {}
        options = {
            "k_steps": _k_steps(merging),
            "build_strategy": switches_of(strategy.build_strategy),
        }
        amp = _amp_config(strategy.amp_configs) if strategy.amp else None
        self._distributed = _core.fleet_optimizer(optimizer, amp, options)
        self._handle = _core.fleet_as_optimizer(self._distributed)
        self._inner = optimizer

    @property
    def _decorated(self) -> _core.Handle:  # type: ignore[override]
        if isinstance(self._inner, OptimizerWithMixedPrecision):
            return self._inner._decorated
        return _core.fleet_decorated(self._distributed)


def distributed_optimizer(
    optimizer: Optimizer, strategy: DistributedStrategy | None = None
) -> DistributedOptimizer:
    """An optimizer whose `minimize` makes the program data parallel.

    An Executor runs the startup and main programs as usual. Each process feeds its own samples, and
    gets the loss of all of them. `strategy` is by default the one given to `init`.
    """
    return DistributedOptimizer(optimizer, strategy or _fleet.strategy or DistributedStrategy())
