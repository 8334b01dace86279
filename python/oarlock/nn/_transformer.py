"""Attention and encoder layers, over [batch, length, width]."""

from functools import partial

from oarlock import _core
from oarlock._arguments import only
from oarlock._parameters import Attr, attr_options
from oarlock._variable import Operand, Variable
from oarlock.nn._by_name import activation_by_name
from oarlock.nn._container import LayerList
from oarlock.nn._layer import Lambda, Layer, NativeLayer


class MultiHeadAttention(NativeLayer):
    """Attention with the projections `q_proj`, `k_proj`, `v_proj` and `out_proj`.

    With `causal`, query i sees only the keys up to i, which is faster than a mask.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        *,
        causal: bool = False,
    ) -> None:
        only("need_weights", need_weights, False, "the matrix of weights is never stored")
        options = attr_options(weight_attr, bias_attr)
        options |= {"dropout": dropout, "kdim": kdim, "vdim": vdim, "causal": causal}
        super().__init__(_core.new_attention(embed_dim, num_heads, options))

    def forward(
        self,
        query: Operand,
        key: Operand | None = None,
        value: Operand | None = None,
        attn_mask: Operand | None = None,
    ) -> Variable:
        """Key and value default to the query.

        The mask broadcasts to [batch, heads, queries, keys]. A float one is added to the scores,
        and any other is nonzero where attention is allowed.
        """
        return _core.layer_call(self, [query, key, value, attn_mask])[0]


class TransformerEncoderLayer(NativeLayer):
    """Self-attention and a feed-forward network, each with a residual and a layer norm."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        layer_norm_eps: float = 1e-5,
        *,
        causal: bool = False,
    ) -> None:
        options = attr_options(weight_attr, bias_attr) | {
            "dropout": dropout,
            "attn_dropout": attn_dropout,
            "act_dropout": act_dropout,
            "normalize_before": normalize_before,
            "layer_norm_eps": layer_norm_eps,
            "causal": causal,
        }
        self._build(
            partial(_core.new_encoder_layer, d_model, nhead, dim_feedforward, options), activation
        )

    def _build(self, make: "partial[_core.Handle]", activation: str) -> None:
        self._attach(make())
        self._arguments = (make, activation)
        self.activation = Lambda(activation_by_name(activation))

    def _fresh_copy(self) -> "TransformerEncoderLayer":
        """A layer with the same settings and new weights."""
        if type(self) is not TransformerEncoderLayer:
            raise _core.Error("TransformerEncoder cannot repeat a subclass; use nn.LayerList")
        layer = object.__new__(TransformerEncoderLayer)
        layer._build(*self._arguments)
        return layer

    def forward(self, src: Operand, src_mask: Operand | None = None) -> Variable:
        """The mask is as in `MultiHeadAttention`."""
        return _core.layer_call(self, [src, src_mask])[0]


class TransformerEncoder(Layer):
    """`encoder_layer`, then more of its kind with weights of their own, then `norm`."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__()
        self.layers = LayerList(
            encoder_layer._fresh_copy() if i else encoder_layer for i in range(num_layers)
        )
        self.num_layers = num_layers
        self.norm = norm

    def forward(self, src: Operand, src_mask: Operand | None = None) -> Variable:
        """The mask is as in `MultiHeadAttention`."""
        for layer in self.layers:
            src = layer(src, src_mask)
        return _core.to_variable(src if self.norm is None else self.norm(src))
