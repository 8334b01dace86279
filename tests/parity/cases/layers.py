"""Layers, losses and nn.functional. A comment over a `torch=` row says why Paddle is not asked."""

import numpy as np

from cases import recurrent
from cases.row import flags, floats, integers, layer, row, uniform

WIDE = uniform(-8, 8, 3, 37)
KINKS = floats(-100, -30, -6, -3, -1, 0, 1, 3, 6, 30, 100)
IMAGE = (2, 4, 7, 9)
SIGNAL = (2, 4, 11)
TOKENS = (2, 5, 12)

ACTIVATIONS = [
    *(
        layer(constructor, WIDE)
        for constructor in [
            "ReLU()", "ReLU6()", "GELU()", "GELU(True)", "Sigmoid()", "Tanh()", "Softmax()",
            "Softmax(0)", "LogSoftmax()", "LogSoftmax(0)", "LeakyReLU()", "LeakyReLU(0.3)", "ELU()",
            "ELU(0.4)", "SELU()", "Silu()", "Swish()", "Mish()", "Softplus()", "Softplus(2, 5)",
            "Softsign()", "Hardtanh()", "Hardtanh(-2.0, 3.0)", "Hardsigmoid()", "Hardswish()",
            "LogSigmoid()", "PReLU()", "Identity()",
        ]
    ),
    *(
        row(f"F.{name}(x)", x=KINKS)
        for name in [
            "relu", "relu6", "gelu", "sigmoid", "tanh", "softmax",
            "elu", "selu", "silu", "swish", "mish", "softplus", "softsign", "hardtanh",
            "hardsigmoid", "hardswish", "log_sigmoid",
        ]
    ),
    # Paddle cuts log-probabilities off at -64.
    row("F.log_softmax(x)", x=KINKS, torch="F.log_softmax(x, -1)"),
    # At 0, Paddle takes the slope from the right.
    row("F.leaky_relu(x)", x=KINKS, torch="F.leaky_relu(x)"),
    layer("PReLU(4)", IMAGE),
    layer("GLU(1)", IMAGE, torch="F.glu(x, 1)"),  # Paddle has no such layer.
    row("F.prelu(x, w)", x=IMAGE, w=(4,)),
    row("F.glu(x)", x=TOKENS),
    row("F.hardsigmoid(x, 0.2, 0.4)", x=WIDE),
    row("F.softmax(x, 1)", x=IMAGE),
    row("F.log_softmax(x, 2)", x=IMAGE),
]  # fmt: skip

COMMON = [
    layer("Linear(12, 7)", TOKENS),
    layer("Linear(67, 131, bias_attr=False)", (33, 67)),
    layer("Embedding(6, 5)", integers(6, 3, 7)),
    layer("Embedding(6, 5, padding_idx=2)", integers(6, 3, 7)),
    layer("Embedding(6, 5, padding_idx=-1)", integers(6, 3, 7)),
    layer("Flatten()", IMAGE),
    layer("Flatten(0, 2)", IMAGE),
    layer("Dropout(0.3)", IMAGE, training=False),
    layer("Dropout2D(0.3)", IMAGE, training=False),
    layer("Sequential(nn.Linear(12, 9), nn.Tanh(), nn.Linear(9, 2))", TOKENS),
    row("layer[1](layer[0](x))", layer="nn.LayerList([nn.Linear(12, 3), nn.Tanh()])", x=TOKENS),
    row("x * layer[0]", layer="nn.ParameterList([nn.PReLU(12)._weight])", x=TOKENS),
    layer("Lambda(ol.tanh)", TOKENS, torch="x.tanh()"),  # Paddle has no such layer.
    row("F.linear(x, w, b)", x=TOKENS, w=(12, 3), b=(3,)),
    row("F.embedding(x, w, padding_idx=0)", x=integers(6, 9), w=(6, 4)),
    row("F.one_hot(x, 6)", x=integers(6, 3, 2)),
    row("F.normalize(x)", x=IMAGE),
    row("F.normalize(x, p=1, axis=-1)", x=IMAGE),
    row("F.normalize(x, p=3, axis=0)", x=IMAGE),
    row("F.dropout(x, 0.5, training=False)", x=IMAGE),
    row("F.dropout(x, 0.0)", x=IMAGE),
    row("F.dropout(x, 1.0)", x=IMAGE),
    row("F.dropout2d(x, 0.5, training=False)", x=IMAGE),
]

CONVOLUTIONS = [
    layer("Conv2D(4, 6, 3)", IMAGE),
    layer("Conv2D(4, 6, (2, 3), stride=(2, 1), padding=(1, 2))", IMAGE),
    layer("Conv2D(4, 6, 3, padding=[0, 1, 2, 3])", IMAGE),
    layer("Conv2D(4, 6, 3, dilation=2, padding=1)", IMAGE),
    layer("Conv2D(4, 6, 3, stride=2, dilation=(1, 3), groups=2)", IMAGE),
    layer("Conv2D(4, 8, 3, groups=4, padding=1)", IMAGE),
    layer("Conv2D(4, 6, 4, stride=2, padding='SAME')", IMAGE),
    layer("Conv2D(4, 6, 3, padding='VALID', bias_attr=False)", IMAGE),
    layer("Conv2D(4, 6, 2, stride=3, padding=3)", IMAGE),
    layer("Conv2D(4, 6, 3, padding=2, padding_mode='reflect')", IMAGE),
    layer("Conv2D(4, 6, 3, padding=1, padding_mode='replicate')", IMAGE),
    layer("Conv2D(4, 6, 3, padding=2, padding_mode='circular')", IMAGE),
    # Paddle drops the dilation when the padding is "SAME".
    layer(
        "Conv2D(4, 6, 3, dilation=2, padding='SAME')",
        IMAGE,
        torch="F.conv2d(x, weight, bias, padding='same', dilation=2)",
    ),
    # Sizes at which the tuned algorithms take over.
    layer("Conv2D(64, 64, 3, padding=1)", (4, 64, 16, 16)),
    layer("Conv2D(48, 80, 3)", (3, 48, 13, 18)),
    layer("Conv2D(128, 128, 3, padding=1)", (8, 128, 4, 4)),
    layer("Conv2D(32, 64, 3, stride=2, padding=1)", (3, 32, 15, 16)),
    layer("Conv2D(40, 24, 1)", (3, 40, 9, 9)),
    layer("Conv2D(32, 64, 1, stride=2)", (3, 32, 9, 8)),
    layer("Conv2D(40, 40, 3, padding=1, groups=40)", (3, 40, 9, 10)),
    layer("Conv2D(40, 40, 3, stride=2, padding=1, groups=40)", (3, 40, 9, 10)),
    layer("Conv2D(24, 24, 5, padding=2, groups=24)", (3, 24, 9, 10)),
    layer("Conv2D(1, 6, 5, padding=2)", (5, 1, 28, 28)),
    layer("Conv2D(3, 32, 7, stride=2, padding=3)", (2, 3, 21, 20)),
    layer("Conv1D(4, 6, 3)", SIGNAL),
    layer("Conv1D(4, 6, 3, stride=2, padding=[1, 2], dilation=2, groups=2)", SIGNAL),
    layer("Conv1D(4, 6, 4, padding='SAME')", SIGNAL),
    layer("Conv1D(4, 6, 3, padding=2, padding_mode='reflect')", SIGNAL),
    layer("Conv2DTranspose(4, 6, 3)", IMAGE),
    layer("Conv2DTranspose(4, 6, 4, stride=2, padding=1)", IMAGE),
    layer("Conv2DTranspose(4, 6, 3, stride=(2, 3), padding=1, output_padding=(1, 2))", IMAGE),
    layer("Conv2DTranspose(4, 6, 3, stride=2, dilation=2, groups=2)", IMAGE),
    layer("Conv2DTranspose(4, 4, 3, stride=2, groups=4)", IMAGE),
    layer("Conv2DTranspose(4, 6, 3, padding=[0, 1, 2, 1])", IMAGE),
    layer("Conv2DTranspose(4, 6, 2, stride=3)", IMAGE),
    layer("Conv2DTranspose(4, 6, 3, padding='SAME')", IMAGE),
    layer("Conv2DTranspose(4, 6, 4, stride=2, padding='SAME')", (2, 4, 6, 8)),
    # Where the stride does not divide the input's size, Paddle's output falls short.
    layer(
        "Conv2DTranspose(4, 6, 4, stride=2, padding='SAME')",
        IMAGE,
        torch="F.conv_transpose2d(x, weight, bias, 2, 1)",
    ),
    layer("Conv2DTranspose(64, 32, 3, padding=1)", (4, 64, 12, 12)),
    layer("Conv1DTranspose(4, 6, 3, stride=2, padding=1, output_padding=1)", SIGNAL),
    layer("Conv1DTranspose(4, 6, 3, dilation=2, groups=2)", SIGNAL),
    row("F.conv1d(x, w, b, 2, 1)", x=SIGNAL, w=(3, 4, 3), b=(3,)),
    row("F.conv2d(x, w, b, 2, 1, 2, 2)", x=IMAGE, w=(6, 2, 3, 2), b=(6,)),
    row("F.conv1d_transpose(x, w, b, 2, 1, 1, 2, 1)", x=SIGNAL, w=(4, 3, 3), b=(6,)),
    row("F.conv2d_transpose(x, w, b, 2, 1, 1, 2, 1)", x=IMAGE, w=(4, 3, 3, 3), b=(3,)),
]

# Whole numbers, so that most windows hold a tie.
TIED = integers(3, 2, 3, 6, 8).astype(np.float32)

POOLS = [
    layer("MaxPool2D(2)", IMAGE),
    layer("MaxPool2D(2)", TIED),
    layer("MaxPool2D(3, 2, 1)", TIED),
    layer("MaxPool2D(3, 1, 1)", uniform(-9, -1, *IMAGE)),
    layer("MaxPool2D((2, 3), (1, 2), (1, 0))", IMAGE),
    layer("MaxPool2D(2, ceil_mode=True)", IMAGE),
    layer("MaxPool2D(3, 2, 1, ceil_mode=True)", (2, 3, 6, 8)),
    layer("MaxPool2D(3, 2, 'SAME')", (2, 3, 6, 7)),
    layer("MaxPool2D(3, 2, [0, 1, 2, 0])", IMAGE),
    layer("MaxPool2D(2, 3)", (2, 35, 8, 8)),
    layer("AvgPool2D(2)", IMAGE),
    layer("AvgPool2D(3, 2, 1)", IMAGE),
    layer("AvgPool2D(3, 2, 1, exclusive=False)", IMAGE),
    layer("AvgPool2D(2, ceil_mode=True)", IMAGE),
    layer("AvgPool2D(3, 2, 1, ceil_mode=True)", (2, 3, 6, 8)),
    layer("AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False)", (2, 3, 6, 8)),
    layer("AvgPool2D(3, 2, 'SAME')", (2, 3, 6, 7)),
    # Paddle keeps a last window that lies wholly in the padding.
    layer("MaxPool2D(2, 2, 1, ceil_mode=True)", IMAGE, torch="F.max_pool2d(x, 2, 2, 1, 1, True)"),
    layer("AvgPool2D(2, 2, 1, True)", IMAGE, torch="F.avg_pool2d(x, 2, 2, 1, True, False)"),
    layer("MaxPool1D(3, 2, 1)", SIGNAL),
    layer("MaxPool1D(2, ceil_mode=True)", SIGNAL),
    layer("AvgPool1D(3, 2, 1)", SIGNAL),
    layer("AvgPool1D(3, 2, 1, False)", SIGNAL),
    layer("AdaptiveAvgPool2D(1)", IMAGE),
    layer("AdaptiveAvgPool2D((3, 4))", IMAGE),
    layer("AdaptiveAvgPool2D((10, 3))", IMAGE),
    layer("AdaptiveMaxPool2D(1)", TIED),
    layer("AdaptiveMaxPool2D((3, 4))", IMAGE),
    layer("AdaptiveMaxPool2D((10, 3))", IMAGE),
    layer("AdaptiveAvgPool1D(4)", SIGNAL),
    layer("AdaptiveMaxPool1D(4)", SIGNAL),
    row("F.max_pool1d(x, 3, 2, 1)", x=SIGNAL),
    row("F.max_pool2d(x, 3, 2, 1)", x=IMAGE),
    row("F.avg_pool1d(x, 3, 2, 1, False)", x=SIGNAL),
    row("F.avg_pool2d(x, 2, 2, 0, True)", x=IMAGE),
    row("F.adaptive_avg_pool1d(x, 3)", x=SIGNAL),
    row("F.adaptive_avg_pool2d(x, [None, 2])", x=IMAGE),
    row("F.adaptive_max_pool1d(x, 3)", x=SIGNAL),
    row("F.adaptive_max_pool2d(x, 2)", x=IMAGE),
]

RESAMPLING = [
    *(
        row(f"F.interpolate(x, {target}, {mode})", x=IMAGE)
        for target in ["size=[12, 5]", "size=[2, 9]", "scale_factor=2", "scale_factor=[1.5, 0.6]"]
        for mode in [
            "mode='nearest'",
            "mode='bilinear'",
            "mode='bilinear', align_corners=True",
            "mode='bilinear', align_mode=1",
        ]
    ),
    row("F.interpolate(x, size=[17], mode='linear', data_format='NCW')", x=SIGNAL),
    # For a size of 1, Paddle takes the first element and not the middle.
    row(
        "F.interpolate(x, [1, 9], mode='bilinear')",
        x=IMAGE,
        torch="F.interpolate(x, [1, 9], mode='bilinear')",
    ),
    row("F.upsample(x, scale_factor=3)", x=IMAGE),
    layer("Upsample(scale_factor=2)", IMAGE),
    layer("Upsample([5, 13], mode='bilinear')", IMAGE),
    *(
        row(f"F.pad(x, [1, 2, 3, 0], '{mode}')", x=IMAGE)
        for mode in ["constant", "reflect", "replicate", "circular"]
    ),
    row("F.pad(x, [1, 0, 0, 2, 3, 1], value=1.5)", x=SIGNAL),
    layer("Pad1D([2, 1], 'reflect')", SIGNAL),
    layer("Pad2D(1, value=-2.0)", IMAGE),
    layer("Pad2D([1, 0, 2, 3], 'replicate')", IMAGE),
]

NORMS = [
    layer("BatchNorm2D(4)", IMAGE),
    layer("BatchNorm2D(4)", IMAGE, training=False),
    layer("BatchNorm2D(35, momentum=0.7, epsilon=5e-4)", (5, 35, 6, 5)),
    layer("BatchNorm2D(4, use_global_stats=True)", IMAGE),
    layer("BatchNorm2D(3)", uniform(9, 11, 4, 3, 8, 8)),
    layer("BatchNorm1D(4)", SIGNAL),
    layer("BatchNorm1D(19)", (6, 19)),
    layer("Sequential(nn.Conv2D(4, 16, 3), nn.BatchNorm2D(16), nn.ReLU())", IMAGE),
    layer("Sequential(nn.Conv2D(4, 16, 1), nn.BatchNorm2D(16), nn.ReLU6())", IMAGE, training=False),
    layer("LayerNorm(12)", TOKENS),
    layer("LayerNorm([7, 9], epsilon=5e-4)", IMAGE),
    layer("LayerNorm(131)", uniform(9, 11, 9, 131)),
    layer("LayerNorm(12, weight_attr=False, bias_attr=False)", TOKENS),
    layer("GroupNorm(2, 4)", IMAGE),
    layer("GroupNorm(4, 4, epsilon=5e-4)", SIGNAL),
    layer("InstanceNorm1D(4)", SIGNAL),
    layer("InstanceNorm2D(4)", IMAGE),
    row("F.layer_norm(x, [12], w, b)", x=TOKENS, w=(12,), b=(12,)),
    row("F.instance_norm(x, weight=w, bias=b)", x=IMAGE, w=(4,), b=(4,)),
    row(
        "F.batch_norm(x, layer._mean, layer._variance, layer.weight, layer.bias, True, 0.8)",
        layer="nn.BatchNorm2D(4)",
        x=IMAGE,
    ),
    # Paddle has none of these.
    layer("RMSNorm(12)", TOKENS, torch="F.rms_norm(x, [12], weight, 1e-6)"),
    row("F.rms_norm(x, w)", x=TOKENS, w=(12,), torch="F.rms_norm(x, [12], w, 1e-6)"),
    row("F.group_norm(x, 2, weight=w)", x=IMAGE, w=(4,), torch="F.group_norm(x, 2, w)"),
]


def attention(options, torch_options, queries=5, keys=5, depth=8, **mask):
    """Paddle's function needs a GPU. It has the heads on axis 2, and PyTorch's on axis 1."""
    operands = ", ".join(f"{name}.transpose(1, 2)" for name in "qkv")
    return row(
        f"F.scaled_dot_product_attention(q, k, v, {options})",
        torch=f"F.scaled_dot_product_attention({operands}, {torch_options}).transpose(1, 2)",
        q=(2, queries, 3, depth),
        k=(2, keys, 3, depth),
        v=(2, keys, 3, depth),
        **mask,
    )


LOWER = np.tril(np.ones((5, 5), bool))
BLIND_QUERY = LOWER & (np.arange(5) != 2)[:, None]


def causal(options, visible, **lists):
    """Six query heads share two key heads. PyTorch is given the mask that the options mean."""
    queries, keys = visible.shape
    return row(
        f"F.causal_attention(q, k, v, {options})",
        torch="F.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)",
        q=(2, 6, queries, 8),
        k=(2, 2, keys, 8),
        v=(2, 2, keys, 8),
        visible=visible,
        **lists,
    )


INDEX = np.arange(120)
PAST = INDEX[:, None] >= INDEX
NEAR = INDEX[:, None] - INDEX < 9
SAME_SAMPLE = INDEX[:, None] // 40 == INDEX // 40

ATTENTION = [
    causal("", PAST),
    causal("window=9", PAST & NEAR),
    causal("key_ends=ends", PAST & SAME_SAMPLE, ends=(INDEX[None] // 40 + 1) * 40),
    causal("query_indices=at", PAST[[7, 70]], at=np.array([[7, 70]])),
    row(
        "F.rotary(x, c, s)",
        torch="x * c.repeat(1, 1, 2)[:, None] + x.roll(4, -1) * torch.cat([-s, s], -1)[:, None]",
        x=(2, 3, 5, 8),
        c=(2, 5, 4),
        s=(2, 5, 4),
    ),
    attention("None", "None", keys=7),
    attention("is_causal=True", "is_causal=True"),
    attention("is_causal=True", "is_causal=True", queries=150, keys=150, depth=24),
    attention("is_causal=True", "is_causal=True", queries=4, keys=7),
    attention("is_causal=True", "is_causal=True", queries=7, keys=4),
    attention("mask", "mask", mask=flags(2, 1, 1, 5)),
    attention("mask", "mask", mask=BLIND_QUERY),
    attention("mask", "mask", queries=70, keys=131, mask=flags(2, 3, 70, 131)),
    attention("mask", "mask", keys=7, mask=(1, 3, 5, 7)),
    attention("mask", "mask", keys=5, mask=np.where(LOWER, 0, -np.inf).astype("f")[None]),
    attention("None, 0.5, training=False", "None"),
    layer("MultiHeadAttention(12, 3)", TOKENS),
    layer("MultiHeadAttention(12, 2, kdim=6, vdim=4)", TOKENS, k=(2, 7, 6), v=(2, 7, 4)),
    *(
        row("layer(x, attn_mask=mask)", layer="nn.MultiHeadAttention(12, 3)", x=TOKENS, mask=mask)
        for mask in [LOWER, flags(2, 1, 1, 5).astype(np.int64), (2, 3, 5, 5)]
    ),
    layer("TransformerEncoderLayer(12, 3, 20, dropout=0.0)", TOKENS),
    layer(
        "TransformerEncoder(nn.TransformerEncoderLayer(12, 3, 20, 0.0), 2, nn.LayerNorm(12))",
        TOKENS,
    ),
    layer("TransformerEncoderLayer(12, 3, 20)", TOKENS, training=False),
    layer(
        "TransformerEncoderLayer(12, 2, 20, 0.0, 'gelu', normalize_before=True)", TOKENS, mask=LOWER
    ),
]

LOGITS = (6, 5)
LABELS = integers(5, 6)
SOME_IGNORED = np.array([1, -100, 4, 4, -100, 0])
SHARES = uniform(0, 1, 6, 5)
CLASS_WEIGHTS = uniform(0.5, 2, 5)

LOSSES = [
    *(
        each
        for how in ["reduction='mean'", "reduction='sum'", "reduction='none'"]
        for each in [
            layer(f"MSELoss({how})", LOGITS, y=LOGITS),
            layer(f"L1Loss({how})", LOGITS, y=LOGITS),
            layer(f"SmoothL1Loss({how}, delta=0.7)", LOGITS, y=LOGITS),
            layer(f"BCEWithLogitsLoss({how})", LOGITS, y=SHARES, constant="y"),
            # Paddle's executor hangs on this one.
            layer(f"NLLLoss({how})", LOGITS, y=SOME_IGNORED, torch=f"F.nll_loss(x, y, {how})"),
            # With a negative ignore_index, Paddle's mean counts the ignored labels.
            layer(f"CrossEntropyLoss({how})", LOGITS, y=SOME_IGNORED,
                  torch=f"F.cross_entropy(x, y, {how})"),
            row(f"F.cross_entropy(x, y, {how})", x=LOGITS, y=LABELS[:, None]),
            row(f"F.linear_cross_entropy(x, w, y, {how})", x=(LOGITS[0], 4), w=(LOGITS[1], 4),
                y=SOME_IGNORED, torch=f"F.cross_entropy(x @ w.T, y, {how})"),
            row(f"F.cross_entropy(x, y, w, {how})", x=LOGITS, y=SOME_IGNORED, w=CLASS_WEIGHTS,
                constant="w"),
            row(f"F.nll_loss(x, y, w, 4, {how})", x=LOGITS, y=LABELS, w=CLASS_WEIGHTS,
                constant="w"),
            row(f"F.cross_entropy(x, F.softmax(y), soft_label=True, {how})", x=LOGITS, y=LOGITS,
                constant="y"),
        ]
    ),
    layer("CrossEntropyLoss(ignore_index=2)", (3, 4, 131), y=integers(4, 3, 4)),
    layer("CrossEntropyLoss(axis=1)", IMAGE, y=integers(4, 2, 1, 7, 9)),
    layer("CrossEntropyLoss(label_smoothing=0.1)", LOGITS, y=LABELS),
    layer("NLLLoss()", IMAGE, y=integers(4, 2, 7, 9)),
    row("F.cross_entropy(x * 12, y)", x=LOGITS, y=LABELS),
    row("F.cross_entropy(x, y * 0 - 100)", x=LOGITS, y=LABELS),
    row("F.softmax_with_cross_entropy(x, y)", x=LOGITS, y=LABELS[:, None]),
    row("F.square_error_cost(x, y)", x=LOGITS, y=LOGITS),
    row("F.mse_loss(x, y)", x=IMAGE, y=IMAGE),
    row("F.l1_loss(x, y)", x=IMAGE, y=IMAGE),
    row("F.smooth_l1_loss(x, y)", x=IMAGE, y=IMAGE),
    row("F.binary_cross_entropy_with_logits(x, y)", x=KINKS, y=uniform(0, 1, 11), constant="y"),
    row("F.binary_cross_entropy_with_logits(x, y, w)", x=LOGITS, y=SHARES, w=uniform(1, 2, 6, 5),
        constant="yw"),
    # Paddle applies pos_weight to only a part of the positive term.
    row("F.binary_cross_entropy_with_logits(x, y, w, pos_weight=p)", x=LOGITS, y=SHARES,
        w=uniform(1, 2, 6, 5), p=CLASS_WEIGHTS, constant="ywp",
        torch="F.binary_cross_entropy_with_logits(x, y, w.detach(), pos_weight=p.detach())"),
]  # fmt: skip

ROWS = ACTIVATIONS + COMMON + CONVOLUTIONS + POOLS + RESAMPLING + NORMS + ATTENTION + LOSSES
ROWS += recurrent.ROWS
