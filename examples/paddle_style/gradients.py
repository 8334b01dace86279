"""A gradient penalty, updated by hand: gradients, append_backward, scopes and CompiledProgram."""

import numpy as np

import oarlock as paddle

paddle.enable_static()
static = paddle.static
rng = np.random.RandomState(4)

main, startup = static.Program(), static.Program()
with static.program_guard(main, startup):
    x = static.data("x", [8, 3])
    x.stop_gradient = False
    first = static.create_parameter([3, 5], "float32", name="first")
    second = static.create_parameter([5, 1], "float32", name="second")
    score = paddle.matmul(paddle.tanh(paddle.matmul(x, first)), second)
    (slope,) = static.gradients([score], [x])
    penalty = paddle.mean(paddle.square(paddle.sum(paddle.square(slope), axis=1) - 1))
    loss = paddle.mean(score) + penalty
    gradients = {weight.name: gradient for weight, gradient in static.append_backward(loss)}

place = paddle.CPUPlace()
executor = static.Executor(place)
names = sorted(gradients)
# Each scope holds its own values for the one program.
for rate in [0.02, 0.1]:
    scope, compiled = static.Scope(), static.CompiledProgram(main, static.BuildStrategy())
    with static.scope_guard(scope):
        executor.run(startup)
        weights = [scope.find_var(name).get_tensor() for name in names]
        for weight in weights:
            weight.set(rng.normal(0, 0.5, np.array(weight).shape).astype("float32"), place)
        for step in range(5):
            feed = {"x": rng.normal(size=(8, 3)).astype("float32")}
            value, *slopes = executor.run(compiled, feed, [loss, *map(gradients.get, names)])
            for weight, gradient in zip(weights, slopes, strict=True):
                weight.set(np.array(weight) - rate * gradient, place)
            print(f"rate {rate} step {step} loss {value:.7f}")
