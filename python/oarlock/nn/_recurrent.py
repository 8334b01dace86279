"""Recurrent layers, over sequences of any length."""

from collections.abc import Sequence
from typing import Any

from oarlock import _core
from oarlock._parameters import Attr, to_param_attr
from oarlock._variable import Operand, Variable
from oarlock.nn._layer import NativeLayer


class _Recurrent(NativeLayer):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        options: dict[str, Any] = {
            "num_layers": num_layers,
            "direction": direction,
            "time_major": time_major,
            "dropout": dropout,
            "weight_ih_attr": to_param_attr(weight_ih_attr),
            "weight_hh_attr": to_param_attr(weight_hh_attr),
        }
        for bias, attr in (("bias_ih", bias_ih_attr), ("bias_hh", bias_hh_attr)):
            options |= {bias: False} if attr is False else {f"{bias}_attr": to_param_attr(attr)}
        make = _core.new_lstm if isinstance(self, LSTM) else _core.new_gru
        super().__init__(make(input_size, hidden_size, options), name)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers


class LSTM(_Recurrent):
    """Layers of long short-term memory, over [batch, length, width] unless `time_major`.

    With `direction="bidirect"`, the outputs of the two directions lie side by side. `dropout` acts
    between layers. The parameters have PyTorch's names and layouts too, from `weight_ih_l0` on.
    """

    def forward(
        self,
        inputs: Operand,
        initial_states: Sequence[Operand] | None = None,
        sequence_length: Operand | None = None,
    ) -> tuple[Variable, tuple[Variable, Variable]]:
        """The outputs, and the last (hidden, cell), each [layers * directions, batch, hidden].

        Past its `sequence_length` a sequence keeps its state, and its outputs are zero.
        """
        states = (None, None) if initial_states is None else initial_states
        if not isinstance(states, (tuple, list)) or len(states) != 2:
            raise _core.Error("LSTM: initial_states must be a pair, (hidden, cell)")
        outputs, hidden, cell = _core.layer_call(self, [inputs, *states, sequence_length])
        return _core.label(outputs, self._name), (hidden, cell)


class GRU(_Recurrent):
    """Layers of gated recurrent units. The arguments are those of `LSTM`."""

    def forward(
        self,
        inputs: Operand,
        initial_states: Operand | None = None,
        sequence_length: Operand | None = None,
    ) -> tuple[Variable, Variable]:
        """The outputs, and the last state, which is [layers * directions, batch, hidden].

        Past its `sequence_length` a sequence keeps its state, and its outputs are zero.
        """
        outputs, hidden = _core.layer_call(self, [inputs, initial_states, sequence_length])
        return _core.label(outputs, self._name), hidden
