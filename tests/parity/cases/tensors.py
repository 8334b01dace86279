"""Tensor functions and operators. A comment over a `torch=` row says why Paddle is not asked."""

import numpy as np

from cases.row import flags, floats, integers, row, uniform

CUBE = (3, 4, 5)
POSITIVE = uniform(0.2, 3, *CUBE)
TIED = integers(3, *CUBE).astype(np.float32)
SIGNED = {"x": np.array([7, -7, 7, -7, 0, 6]), "y": np.array([2, 2, -2, -2, 3, 3])}

ARITHMETIC = [
    *(
        row(f"ol.{name}(x)", x=uniform(-4, 4, 3, 37))
        for name in [
            "neg", "abs", "sign", "square", "exp", "tanh", "erf", "sin", "cos", "floor", "ceil",
            "round",
        ]
    ),
    *(row(f"ol.{name}(x)", x=POSITIVE) for name in ["reciprocal", "sqrt", "rsqrt", "log", "log1p"]),
    *(
        row(f"ol.{name}(x, y)", x=x, y=POSITIVE[0, :, :1])
        for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]
        for x in [CUBE, (3, 1, 5), ()]
    ),
    *(
        row(call, x=CUBE, y=POSITIVE)
        for call in ["x + y * 2", "1 - x / y", "2 / y - x", "-x * y", "y ** x", "x ** 2 + 2 ** y"]
    ),
    row("ol.pow(x, 3)", x=CUBE),
    row("ol.pow(x, -0.5)", x=POSITIVE),
    row("ol.abs(x)", x=floats(-1, 0, 1)),
    # Paddle rounds halves away from zero.
    row("ol.round(x)", x=floats(-2.5, -0.5, 0.5, 1.5, 2.5), torch="x.round()"),
    # In a tie, Paddle gives all of the gradient to y.
    row("ol.maximum(x, y)", x=TIED, y=TIED[::-1].copy(), torch="torch.maximum(x, y)"),
    row("ol.minimum(x, y)", x=TIED, y=TIED[::-1].copy(), torch="torch.minimum(x, y)"),
    row("ol.floor_divide(x, y)", **SIGNED),
    row("ol.remainder(x, y)", **SIGNED),
    row("ol.mod(x, y)", x=CUBE, y=POSITIVE, constant="xy"),
    row("x / y", **SIGNED),
    row("ol.clip(x, -0.5, 0.7)", x=CUBE),
    row("ol.clip(x, min=1.0)", x=TIED),
    row("ol.scale(x, 2.0, 0.5)", x=CUBE),
    row("ol.scale(x, 2.0, 0.5, bias_after_scale=False)", x=CUBE),
    row("ol.add_n([x, y, x])", x=CUBE, y=CUBE),
    row("ol.cast(x * 3, 'int64')", x=CUBE),
    row("x.astype('bool')", x=TIED),
    row("x * x.detach()", x=CUBE),
    *(
        row(f"ol.{name}(x, y)", x=TIED, y=TIED[0])
        for name in [
            "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal",
        ]
    ),
    *(row(f"ol.logical_{name}(x, y)", x=flags(3, 4), y=flags(4)) for name in ["and", "or", "xor"]),
    *(
        row(f"ol.{name}(x)", x=floats(0, np.inf, -np.inf, np.nan, 3e38), constant="x")
        for name in ["isfinite", "isinf", "isnan"]
    ),
    row("ol.masked_fill(x, c, 2.0)", x=CUBE, c=flags(4, 5)),
    row("ol.floor_mod(x, y)", **SIGNED),
    row("ol.sigmoid(x)", x=CUBE, torch="x.sigmoid()"),  # Paddle has it in nn.functional only.
    row("ol.logical_not(x)", x=flags(3, 4)),
    row("ol.where(x > 0, x, y)", x=CUBE, y=CUBE),
    row("ol.where(c, x, y)", c=flags(4, 1), x=CUBE, y=(5,)),
]  # fmt: skip

REDUCTIONS = [
    *(
        row(f"ol.{name}(x{axes})", x=CUBE)
        for name in ["sum", "mean", "max", "min", "var", "std", "logsumexp"]
        for axes in ["", ", 1", ", [0, -1], keepdim=True"]
    ),
    row("ol.sum(x, 0)", x=(1031, 37)),
    row("ol.mean(x, 1)", x=(37, 1031)),
    row("ol.sum(x)", x=flags(3, 4)),
    row("ol.var(x, 1, unbiased=False)", x=CUBE),
    row("ol.amax(x, 1)", x=TIED),
    row("ol.amin(x, [0, 2])", x=TIED),
    # Paddle gives each of the tied elements the whole gradient.
    row("ol.max(x, 2)", x=TIED, torch="x.amax(2)"),
    row("ol.any(x, 1)", x=~flags(9, 2)),
    row("ol.all(x, 1, True)", x=flags(9, 2)),
    row("ol.std(x, 1)", torch="x.std(1)", x=floats([2, 2, 2], [1, -2, 4])),
    row("ol.cumsum(x, 1)", x=CUBE),
    row("ol.cumsum(x)", x=CUBE),
    row("ol.argmax(x, 1)", x=TIED),
    row("ol.argmax(x)", x=CUBE),
    row("ol.argmin(x, -1, keepdim=True)", x=TIED),
    row("ol.topk(x, 2)", x=CUBE),
    row("ol.topk(x, 3, axis=1, largest=False)", x=CUBE),
]

MOVEMENT = [
    *(
        row(call, x=CUBE)
        for call in [
            "ol.reshape(x, [0, -1])", "x.reshape([5, 2, 6])", "ol.flatten(x)",
            "ol.flatten(x, 1)", "ol.unsqueeze(x, 1)", "ol.unsqueeze(x, [0, -1])",
            "ol.unsqueeze(x, [2, 0])", "ol.transpose(x, [2, 0, 1])", "ol.moveaxis(x, 0, 2)",
            "ol.tile(x, [2, 1, 3])", "ol.tile(x, [2])", "ol.tile(x, [2, 1, 1, 2])",
            "ol.flip(x, [0, 2])", "ol.split(x, 2, 1)", "ol.split(x, [1, -1, 2], -1)",
            "ol.chunk(x, 3)", "ol.tril(x)", "ol.triu(x, 1)", "ol.tril(x, -2)",
            "ol.slice(x, [0, 2], [1, -3], [9, -1])", "x[1:, ::2, -1:]", "x[..., None, ::-1]",
            "ol.zeros_like(x) + x", "ol.ones_like(x) * x", "ol.full_like(x, 2.5) * x",
        ]
    ),
    row("ol.strided_slice(x, [1, 2], [3, 0], [0, 5], [-2, 3])", x=CUBE),
    row("ol.unbind(x, 1)", x=CUBE, free=False),
    row("ol.unstack(x)", x=CUBE, free=False),
    row("ol.t(x)", x=(3, 4)),
    row("ol.reshape(y, ol.shape(x))", y=(60,), constant="x", x=CUBE),
    row("ol.assign(x)", x=CUBE),
    row("ol.expand_as(x, y)", x=(4, 1), y=CUBE, constant="y"),
    row("x + ol.eye(4, 5) * ol.to_tensor([1, 2, 3, 4, 5]).astype(x.dtype)", x=CUBE),
    row("ol.index_add(x, i, 1, y)", x=CUBE, i=integers(4, 7), y=(3, 7, 5)),
    row("ol.squeeze(x)", x=(3, 1, 5, 1)),
    row("ol.squeeze(x, [1, 2])", x=(3, 1, 5, 1), free=False),
    row("ol.expand(x, [2, -1, 4, 5])", x=(3, 1, 5)),
    row("ol.broadcast_to(x, [3, 4, 5])", x=(4, 1)),
    row("ol.concat([x, y, x], 1)", x=CUBE, y=(3, 2, 5)),
    row("ol.stack([x, y], -1)", x=CUBE, y=CUBE),
    row("x + ol.arange(1, 11, 2)", x=integers(9, 5)),
    row("x + ol.full([5], 2.0) + ol.zeros([4, 1]) + ol.ones([1])", x=CUBE),
    row("ol.gather(x, i)", x=CUBE, i=integers(3, 7)),
    # Paddle's gradient is wrong on any axis but the first, and disagrees with its index_select.
    row("ol.gather(x, i, 1)", x=CUBE, i=integers(4, 7), torch="x.index_select(1, i)"),
    row("ol.index_select(x, i, 1)", x=CUBE, i=integers(4, 7)),
    row("ol.take_along_axis(x, i, 1)", x=CUBE, i=integers(4, 3, 6, 5)),
]  # fmt: skip

PRODUCTS = [
    *(
        row("ol.matmul(x, y)", x=x, y=y)
        for x, y in [
            ((5,), (5,)), ((4, 5), (5,)), ((5,), (3, 5, 2)), (CUBE, (5, 2)), ((2, 4), CUBE),
            ((2, 1, 4, 5), (1, 3, 5, 6)), ((67, 259), (259, 35)),
        ]
    ),
    row("ol.matmul(x, y, True, False)", x=CUBE, y=(4, 2)),
    row("ol.matmul(x, y, False, True)", x=CUBE, y=(3, 6, 5)),
    row("ol.matmul(x, y, True, True)", x=(33, 18), y=(21, 33)),
    row("ol.mm(x, y)", x=(3, 4), y=(4, 5)),
    row("ol.bmm(x, y)", x=CUBE, y=(3, 5, 2)),
    row("ol.dot(x, y)", x=(3, 4), y=(3, 4)),
    row("F.gelu(x @ y + b) * x", x=(19, 35), y=(35, 35), b=(35,)),
]  # fmt: skip

ROWS = ARITHMETIC + REDUCTIONS + MOVEMENT + PRODUCTS
