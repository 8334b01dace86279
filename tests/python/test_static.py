"""Programs, feeds and fetches, scopes and the compiler's options."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
from oarlock import static


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


A = np.arange(6, dtype="float32").reshape(2, 3)
MISALIGNED = np.frombuffer(b"." + A.tobytes(), "float32", offset=1).reshape(2, 3)


@pytest.mark.parametrize(
    "given",
    [
        A.tolist(),
        np.asfortranarray(A),
        np.repeat(A, 2, axis=1)[:, ::2],
        A[::-1].copy()[::-1],
        np.broadcast_to(A, A.shape),
        MISALIGNED,
        OnlyDLPack(A),
        OnlyDLPack(np.asfortranarray(A)),
        *(A.astype(dtype) for dtype in ("float64", "float16", "int32", "int8", "uint64", ">f4")),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_feed_is_converted(run, given, dtype):
    got = run(static.data("x", [None, 3], dtype) + 1, x=given)
    assert got.dtype == dtype
    assert_array_equal(got, A + 1)


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("int64", [2.5]),
        ("int32", [2**40]),
        ("uint8", [-1]),
        ("float32", [2**24 + 1]),
        ("int64", np.array([2**63], "uint64")),
        ("int64", [float("nan")]),
        ("float32", ["a"]),
        ("float32", [1j]),
        ("float32", None),
        ("float32", [1, 2]),
    ],
)
def test_wrong_feed_is_refused_by_name(run, dtype, given):
    with pytest.raises(ol.Error, match="feed 'x'"):
        run(static.data("x", [1], dtype), x=given)


def test_scalar_and_empty_feeds(run):
    x, k = static.data("x", [None, 2]), static.data("k", [])
    assert run(x * k, x=np.zeros((0, 2)), k=2).shape == (0, 2)


def test_a_fetched_array_belongs_to_the_caller():
    counter = static.create_global_var([2], 0, "float32")
    x = static.data("x", [2])
    ol.assign(counter + x, counter)
    executor = static.Executor()
    executor.run(static.default_startup_program())
    fed = np.ones(2, "float32")
    first, echo = executor.run(feed={"x": fed}, fetch_list=[counter, "x"])
    first += 10
    echo += 10
    assert_array_equal(executor.run(feed={"x": fed}, fetch_list=counter), [[2, 2]])
    del executor
    assert_array_equal([first, fed], [[11, 11], [1, 1]])


def test_errors_point_at_the_users_line(run):
    x, line = static.data("x", [None, 3]), sys._getframe().f_lineno
    with pytest.raises(ol.Error, match=rf"test_static.py:{line + 2}$"):
        ol.nn.Sequential(ol.nn.Linear(4, 2))(x)
    with pytest.raises(ol.Error, match=rf"(?s)missing.*test_static.py:{line}$"):
        run(x + 1)


def test_gradients_outside_the_guard():
    main = static.Program()
    with static.program_guard(main):
        x = static.data("x", [3])
        x.stop_gradient = False
        w = ol.create_parameter([3], "float32", "w", default_initializer=ol.ones)
        unused = ol.create_parameter([1], "float32")
        loss = (w * x**2).sum()
    dx, dw, nothing = static.gradients(loss, [x, w, unused])
    ((parameter, gradient),) = static.append_backward(loss, ["w"])
    assert nothing is None
    assert parameter is w
    executor = static.Executor()
    executor.run(static.default_startup_program())
    got = executor.run(main, {"x": [1, 2, 3]}, [dx, dw, gradient])
    assert_allclose(got, [[2, 4, 6], [1, 4, 9], [1, 4, 9]])


def classifier():
    image, label = static.data("image", [None, 1, 6, 6]), static.data("label", [None, 1], "int64")
    hidden = static.nn.batch_norm(static.nn.conv2d(image, 4, 3, bias_attr=False), act="relu")
    logits = static.nn.fc(ol.nn.functional.dropout(hidden, 0.1), 3, name="head")
    loss = ol.nn.functional.softmax_with_cross_entropy(logits, label).mean()
    ol.optimizer.Momentum(0.05).minimize(loss)
    rng = np.random.default_rng(0)
    feed = {"image": rng.normal(size=(12, 1, 6, 6)), "label": rng.integers(3, size=(12, 1))}
    return logits, label, loss, feed


def test_a_static_graph_script():
    logits, label, loss, feed = classifier()
    accuracy = static.accuracy(logits, label)
    main = static.default_main_program()
    test, inference = main.clone(for_test=True), main.clone(for_test=True).prune(logits)
    executor = static.Executor(static.cpu_places()[0])
    executor.run(static.default_startup_program())
    for _ in range(60):
        executor.run(main, feed)
    assert executor.run(test, feed, [accuracy]) == [1]
    assert_array_equal(*(executor.run(test, feed, [loss]) for _ in range(2)))
    assert executor.run(inference, {"image": feed["image"]}, [logits.name])[0].shape == (12, 3)
    assert [p.name for p in main.all_parameters()][-2:] == ["head.w_0", "head.b_0"]
    assert {op.role for op in test.global_block().ops} == {"forward"}
    assert not inference.global_block().has_var("label")
    assert main.global_block().ops[0].text in str(main)
    assert {v.name for v in main.list_vars() if v.is_data} == {"image", "label"}


def test_fc_and_embedding(run):
    ids = static.data("ids", [None, 2], "int64")
    rows = static.nn.embedding(ids, [5, 3], padding_idx=0, param_attr="table")
    out = static.nn.fc([rows, rows], 4, weight_attr=["a", "b"], activation="tanh")
    got, table, a, b = run([out, "table", "a", "b"], ids=[[0, 4]])
    assert_allclose(got[0], np.tanh(table[4] @ (a + b)[3:]), atol=1e-6)


def test_scopes_hold_values_apart():
    w = ol.create_parameter([2], "float32", "w", is_bias=True)
    executor, other = static.Executor(ol.ReferencePlace()), static.Scope()
    assert static.global_scope().find_var("w") is None
    executor.run(static.default_startup_program())
    executor.run(static.default_startup_program(), scope=other)
    other.find_var("w").get_tensor().set(np.array([1.0, 2.0]), ol.CPUPlace())
    assert_array_equal(np.array(static.global_scope().find_var("w").get_tensor()), [0, 0])
    with static.scope_guard(other):
        assert static.global_scope() == other
        assert_array_equal(executor.run(fetch_list=[w * 2]), [[2, 4]])
    with pytest.raises(ol.Error, match=r"float32\[2\]"):
        other.var("w").set([1, 2, 3])


def test_compiled_program_and_its_report():
    _, _, loss, feed = classifier()
    main, results = static.default_main_program(), []
    for strategy in (static.BuildStrategy(), static.BuildStrategy.none()):
        compiled, executor, scope = (
            static.CompiledProgram(main, strategy),
            static.Executor(),
            static.Scope(),
        )
        executor.run(static.default_startup_program(), scope=scope)
        results.append([executor.run(compiled, feed, [loss], scope=scope) for _ in range(3)])
        report = compiled.report()
        assert report.arena_bytes >= report.live_bytes > 0
        assert report.kernels
        assert report.passes[0].name in str(report)
        with pytest.raises(ol.Error, match="scope"):
            executor.run(compiled, feed, [loss])
    assert_allclose(*results, rtol=1e-4)


def test_build_strategy_refuses_what_it_does_not_have():
    strategy = static.BuildStrategy(winograd=False)
    assert vars(strategy).keys() == static.BuildStrategy.__annotations__.keys()
    assert repr(strategy) == "BuildStrategy(winograd=False)"
    with pytest.raises(AttributeError, match="did you mean fuse_bn_act_ops"):
        strategy.fuse_bn_act_op = True
    with pytest.raises(TypeError, match="must be bool"):
        strategy.enable_inplace = "no"


def test_apply_build_strategy_returns_a_copy():
    classifier()
    programs = static.default_main_program(), static.default_startup_program()
    strategy = static.BuildStrategy(winograd=False)
    rest = static.apply_build_strategy(*programs, strategy, {"nranks": 1, "use_cuda": False})
    assert rest is not strategy
    assert not rest.winograd
    assert strategy == static.BuildStrategy(winograd=False)
    with pytest.raises(ol.Error, match="CUDA"):
        static.apply_build_strategy(*programs, strategy, {"use_cuda": True})
    with pytest.raises(ol.Error, match="n_ranks"):
        static.apply_build_strategy(*programs, strategy, {"n_ranks": 1})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ol.CUDAPlace(0), "no CUDA backend"),
        (lambda: static.Executor("gpu"), "CPUPlace"),
        (lambda: static.Executor().run(use_prune=True), "prune"),
        (lambda: static.data("x", [1], lod_level=1), "lod_level"),
        (lambda: ol.nn.Conv2D(1, 1, 1, data_format="NHWC"), "NHWC"),
        (lambda: ol.nn.MaxPool2D(2, data_format="NHWC"), "NHWC"),
        (lambda: ol.nn.functional.dropout(1.0, mode="downscale_in_infer"), "mode"),
        (lambda: ol.nn.functional.mse_loss(1.0, 1.0, "average"), "'none', 'mean', 'sum'"),
        (lambda: ol.optimizer.Adam(lazy_mode=True), "lazy_mode"),
        (lambda: ol.optimizer.Adam(parameters=[{"params": [], "beta1": 0}]), "beta1"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(call, words):
    with pytest.raises(ol.Error, match=words):
        call()


def test_programs_share_weights_through_unique_name_guard():
    def build():
        program = static.Program()
        with static.program_guard(program), ol.utils.unique_name.guard():
            out = static.nn.fc(static.data("x", [1, 2]), 1)
            ol.rand([1])
        return program, out

    before = ol.utils.unique_name.generate("fc")
    (first, first_out), (second, second_out) = build(), build()
    assert ol.utils.unique_name.generate("fc") == f"fc_{int(before[3:]) + 1}"
    state = [{v.name for v in each.list_vars() if v.persistable} for each in (first, second)]
    assert state[0] != state[1]  # Each counts its own runs, for its random numbers.
    assert state[0] & state[1] == {"fc_0.w_0", "fc_0.b_0"}
    executor, feed = static.Executor(), {"x": [[1, 2]]}
    executor.run(static.default_startup_program())
    assert executor.run(first, feed, [first_out]) == executor.run(second, feed, [second_out])
