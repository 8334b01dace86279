"""N replicas must give what one plain program gives on the whole batch."""

import numpy as np
import pytest
from replica_jobs import (
    BATCHES,
    Job,
    Reduce,
    Scale,
    adam,
    assert_same,
    centred,
    class_weights,
    classifier,
    contrastive,
    convolutional,
    count_kernels,
    dropped,
    features,
    folded_heads,
    gentle,
    masked_mean,
    neighbours,
    pass_of,
    penalised,
    recurrent,
    same_for_all,
    time_major,
    transformer,
    two_views,
)

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F

APART = {
    "ignored labels": classifier,
    "summed": lambda: classifier(reduction="sum"),
    "class weights": class_weights,
    "masked mean": masked_mean,
    "dropout": dropped,
    "weight penalty": penalised,
    "batch statistics": centred,
    "convolution": lambda: convolutional(norm=False),
    "transformer": transformer,
    "folded heads": folded_heads,
    "time major": time_major,
    "lstm": lambda: recurrent(nn.LSTM),
    "gru": lambda: recurrent(nn.GRU),
    "a feed without a batch": same_for_all,
}


@pytest.mark.parametrize("name", APART)
def test_replicas_follow_the_plain_program_without_gathering(name):
    report = Job(APART[name], gentle).check((1, 2, 3, 4))
    assert report.replicas == 4
    assert pass_of(report, "shard_batch_pass").declined == {}


@pytest.mark.parametrize(
    ("build", "op"), [(contrastive, "matmul"), (neighbours, "cumsum"), (two_views, None)]
)
def test_ops_that_mix_samples_are_gathered_and_named(build, op):
    report = Job(build, gentle).check((2, 3, 4))
    reasons = " ".join(pass_of(report, "shard_batch_pass").declined)
    assert op in reasons if op else not reasons


def clipped():
    return adam(grad_clip=nn.ClipGradByGlobalNorm(0.1))


def scaled(inner, **options):
    return static.amp.decorate(
        inner,
        dtype="float16",
        init_loss_scaling=2.0**19,
        decr_every_n_nan_or_inf=1,
        decr_ratio=0.25,
        **options,
    )


OPTIMIZERS = {
    "sgd": lambda: ol.optimizer.SGD(0.1),
    "adam": adam,
    "clipping": clipped,
    "merge": lambda: ol.optimizer.GradientMerge(clipped(), 4),
    "bfloat16": lambda: static.amp.decorate(adam()),
    "float16": lambda: scaled(adam()),
    "stored float16": lambda: scaled(adam(), use_pure_fp16=True),
    "float16 in merge": lambda: ol.optimizer.GradientMerge(scaled(adam()), 2),
    "merge in float16": lambda: scaled(ol.optimizer.GradientMerge(adam(), 2)),
}
SWITCHES = {
    "default": {},
    "reduce": {"reduce_strategy": Reduce},
    "reduce, fused updates": {"reduce_strategy": Reduce, "fuse_all_optimizer_ops": True},
    "no buckets": {"fuse_all_reduce_ops": False},
}


@pytest.mark.parametrize("switches", SWITCHES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name, switches):
    tolerance = 5e-3 if "16" in name else 2e-4
    report = Job(classifier, OPTIMIZERS[name]).check((2, 3), tolerance, **SWITCHES[switches])
    assert pass_of(report, "reduce_strategy_pass").rewrites == (4 if "reduce" in switches else 0)


def test_the_reference_backend_and_no_optimisation():
    job = Job(transformer, adam)
    expected = job.trajectory(job.compiled(None))
    plain = static.CompiledProgram(job.main, static.BuildStrategy.none())
    assert_same(job.trajectory(plain.with_data_parallel(places=static.cpu_places(3))), expected)
    job.executor = static.Executor(ol.ReferencePlace())
    assert_same(job.trajectory(job.compiled(3, reduce_strategy=Reduce)), expected)


def test_recomputation_keeps_the_exchanges_in_order():
    Job(transformer).check((2, 4), recompute=True)
    Job(convolutional).check((2, 4), recompute=True, sync_batch_norm=True)


def test_a_program_that_was_fused_beforehand():
    for ranks in (1, 3):
        job = Job(convolutional)
        expected = job.trajectory(job.compiled(None))
        strategy = static.BuildStrategy(sync_batch_norm=True)
        rest = static.apply_build_strategy(job.main, job.startup, strategy, {"nranks": ranks})
        assert rest.fuse_resunit == (ranks > 1)
        program = static.CompiledProgram(job.main, rest)
        assert_same(job.trajectory(program.with_data_parallel(places=["cpu"] * 3)), expected)


def test_gradients_travel_in_buckets_while_backward_goes_on():
    def wide():
        x = static.data("x", [-1, 1024])
        for _ in range(3):
            x = F.tanh(nn.Linear(1024, 1024)(x))
        return [ol.mean(x**2)]

    job = Job(wide)
    program = job.compiled(2)
    job.trajectory(program, job.feeds([4]))
    names = [kernel.name for kernel in program.report().kernels]
    products = [i for i, name in enumerate(names) if "matmul" in name]
    starts = [i for i, name in enumerate(names) if name == "all_reduce.start"]
    assert sum(start < products[-1] for start in starts) >= 2
    assert not any(k.name == "copy" and "1024" in k.value for k in program.report().kernels)

    job = Job(classifier)
    fused, apart = job.check(), job.check(fuse_all_reduce_ops=False)
    assert count_kernels(fused, "all_reduce.start") == 3  # the count, the loss and the gradients
    assert count_kernels(apart, "all_reduce.start") == 6


def test_merged_gradients_are_exchanged_only_at_an_update():
    report = Job(transformer, lambda: ol.optimizer.GradientMerge(clipped(), 4)).check()
    starts = [kernel.value for kernel in report.kernels if kernel.name == "all_reduce.start"]
    assert ["at an update" in value for value in starts] == [False, False, True]


@pytest.mark.parametrize("switches", ["default", "reduce"])
@pytest.mark.parametrize("build", [transformer, convolutional])
def test_float16_gradients_too_are_exchanged_only_at_an_update(build, switches):
    job = Job(build, lambda: ol.optimizer.GradientMerge(scaled(gentle()), 2))
    report = job.check(tolerance=5e-3, sync_batch_norm=True, **SWITCHES[switches])
    starts = [kernel.value for kernel in report.kernels if kernel.name.endswith("reduce.start")]
    sizes = {value: int(value.split("[")[1][:-1]) for value in starts}
    # What is left is counts, the loss and batch norm's statistics.
    assert max(sizes[value] for value in starts if "at an update" not in value) <= 20
    assert max(sizes.values()) > 200


@pytest.mark.parametrize("replicas", [None, 2])
@pytest.mark.parametrize(("values", "weight"), [((1, 0, 0, 1), 1), ((3, -1, 0, -1.5), 0.5)])
def test_merged_gradients_overflow_where_one_large_batch_does(values, weight, replicas):
    def build():
        one = static.create_parameter(
            [1, 1], "float32", default_initializer=nn.initializer.Constant(1)
        )
        return [ol.sum(ol.matmul(static.data("x", [-1, 1]), one)), one]

    def optimizer():
        return static.amp.decorate(ol.optimizer.SGD(1), dtype="float16", init_loss_scaling=2.0**15)

    x = np.float32(values).reshape(4, 1)
    large = Job(build, optimizer)
    assert large.trajectory(large.compiled(replicas), [{"x": x}])[1] == weight
    job = Job(build, lambda: ol.optimizer.GradientMerge(optimizer(), 2))
    assert job.trajectory(job.compiled(replicas), [{"x": x[:2]}, {"x": x[2:]}])[3] == weight


def test_a_merge_is_flushed():
    job = Job(classifier, lambda: ol.optimizer.GradientMerge(adam(), 4))
    flush = job.optimizer.flush_program()

    def flushing(program):
        return lambda step: job.executor.run(program) if step == 2 else None

    expected = job.trajectory(job.compiled(None), between=flushing(flush))
    parallel = static.CompiledProgram(flush).with_data_parallel(places=static.cpu_places(3))
    for program in (flush, parallel):
        actual = job.trajectory(job.compiled(3, reduce_strategy=Reduce), between=flushing(program))
        assert_same(actual, expected)


def test_reduce_divides_the_optimizer_state():
    job = Job(transformer, adam)
    shared, divided = job.check((4,)), job.check((4,), reduce_strategy=Reduce)
    assert divided.state_bytes < 0.55 * shared.state_bytes
    assert count_kernels(divided, "reduce.start") == 4


def test_gradient_scale_strategies():
    def build():
        logits = features()
        return [ol.mean(logits**2) + ol.mean(logits)]

    job = Job(build, lambda: ol.optimizer.SGD(0.1))
    one = job.trajectory(job.compiled(3, gradient_scale_strategy=Scale.One))
    feeds = [feed | {job.fetches[0].name + "@GRAD": 3.0} for feed in job.feeds()]
    custom = job.trajectory(job.compiled(2, gradient_scale_strategy=Scale.Customized), feeds)
    job.optimizer.set_lr(0.3)
    expected = job.trajectory(job.compiled(None))[: len(BATCHES)]
    assert_same(one[: len(BATCHES)], expected)
    assert_same(custom[: len(BATCHES)], expected)
    with pytest.raises(ol.Error, match=r"@GRAD.*missing"):
        job.trajectory(job.compiled(2, gradient_scale_strategy=Scale.Customized))


def test_synchronised_batch_norm():
    report = Job(convolutional).check((1, 2, 3, 4), sync_batch_norm=True)
    assert pass_of(report, "sync_batch_norm_pass").rewrites == 2


def normalised():
    norm = nn.BatchNorm1D(3, momentum=0.5)
    y = norm(static.data("x", [-1, 3]))
    return [ol.sum(y**3), y, norm._mean]


def test_synchronised_statistics_survive_a_large_mean(rng):
    job = Job(normalised)
    x = (1e4 + rng.normal(size=(9, 3))).astype("float32")
    y = job.trajectory(job.compiled(4, sync_batch_norm=True), [{"x": x}])[1]
    exact = x.astype("float64")
    np.testing.assert_allclose(y, (exact - exact.mean(0)) / exact.std(0), atol=5e-3)


def test_batch_norm_takes_each_replicas_own_statistics(rng):
    job = Job(normalised, lambda: ol.optimizer.SGD(0.1))
    parts = [rng.normal(size=(samples, 3)).astype("float32") for samples in (0, 5, 3)]
    job.executor.run(job.startup)
    weight = job.main.all_parameters()[0]
    feeds = [{"x": part} for part in parts]
    _, y, mean, scale = job.executor.run(job.compiled(3), feeds, [*job.fetches, weight])
    expected = np.concatenate([(x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) for x in parts[1:]])
    assert_same([y, mean], [expected, 0.5 * np.concatenate(parts).mean(0)])
    assert_same([scale], [1 - 0.1 * (3 * expected**3).sum(0)], 1e-3)


def test_sharding_costs_no_fusion():
    job = Job(convolutional)
    names = []
    for program in (job.compiled(None), job.compiled(2)):
        job.trajectory(program, job.feeds([4]))
        names.append({kernel.name for kernel in program.report().kernels if "norm" in kernel.name})
    assert names[0] == names[1]
    assert any("batch_norm+clip" in name for name in names[1])


def test_a_second_order_gradient_needs_synchronised_statistics():
    def build():
        x = static.data("x", [-1, 3])
        hidden = nn.Linear(3, 3)(x)
        (slope,) = static.gradients(ol.sum(F.tanh(nn.BatchNorm1D(3)(hidden))), hidden)
        return [ol.mean(slope**2)]

    job = Job(build, lambda: ol.optimizer.SGD(1e-3))
    feeds = job.feeds([12, 9])
    expected = job.trajectory(job.compiled(None), feeds)
    assert_same(job.trajectory(job.compiled(3, sync_batch_norm=True), feeds), expected)
    with pytest.raises(ol.Error, match="turn on sync_batch_norm"):
        job.trajectory(job.compiled(3), feeds)


def test_a_list_of_feeds_and_unmerged_results():
    job = Job(classifier)
    feed = job.feeds([7])[0]
    loss, logits = job.trajectory(job.compiled(None), [feed])[:2]
    cuts = [slice(0, 0), slice(0, 6), slice(6, 7)]
    feeds = [{name: value[cut] for name, value in feed.items()} for cut in cuts]
    job.executor.run(job.startup)
    losses, parts = job.executor.run(job.compiled(3), feeds, job.fetches, return_merged=False)
    assert_same(losses + parts, [loss] * 3 + [logits[cut] for cut in cuts])


def test_no_samples_at_all():
    job = Job(convolutional)
    feeds = job.feeds([0])
    assert_same(job.trajectory(job.compiled(2), feeds), job.trajectory(job.compiled(None), feeds))


def test_a_fixed_batch_is_right_and_noted():
    job = Job(lambda: [ol.mean(nn.Linear(4, 3)(static.data("x", [6, 4])) ** 2)])
    assert "free batch size" in job.check().notes[0]


@pytest.mark.parametrize("switches", ["default", "reduce"])
def test_the_scope_stays_the_truth(switches):
    job = Job(classifier, adam)
    weight = job.main.all_parameters()[0]
    saved = {}
    changes = [
        lambda: saved.update(job.optimizer.state_dict()),
        lambda: weight.set_value(np.ones(weight.shape, "float32")),
        lambda: job.executor.run(job.startup),
        lambda: job.optimizer.set_lr(0.05),
        lambda: job.executor.run(job.main, job.feeds([3])[0]),
        lambda: job.optimizer.set_state_dict(saved),
        lambda: None,
    ]
    feeds = job.feeds([*BATCHES, 4])
    expected = job.trajectory(job.compiled(None), feeds, lambda step: changes[step]())
    program = job.compiled(3, **SWITCHES[switches])
    assert_same(job.trajectory(program, feeds, lambda step: changes[step]()), expected)


def test_a_refused_step_changes_nothing_and_the_program_runs_on():
    job = Job(convolutional)
    program = job.compiled(3, sync_batch_norm=True)
    bad = job.feeds([6])[0]
    bad["label"][5] = 3

    def refuse(step):
        with pytest.raises(ol.Error, match="label 3 at position 5"):
            job.executor.run(program, bad, job.fetches)

    assert_same(job.trajectory(program, between=refuse), job.trajectory(job.compiled(None)))


def test_several_iterations_for_each_run():
    job = Job(dropped)
    feeds = job.feeds([5])
    program = static.CompiledProgram(job.main).with_data_parallel(
        exec_strategy=static.ExecutionStrategy(num_threads=4, num_iteration_per_run=3),
        places=static.cpu_places(2),
    )
    expected = job.trajectory(job.compiled(None), feeds * 3)[2 * len(job.fetches) :]
    assert_same(job.trajectory(program, feeds), expected)
    assert "num_iteration_per_drop_scope" in str(program.report())


def test_an_eval_program_shares_the_variables():
    job = Job(convolutional)
    feed = job.feeds([5])[0]
    train = job.compiled(3)
    test = static.CompiledProgram(job.test).with_data_parallel(share_vars_from=train)
    with pytest.raises(ol.Error, match="has not run"):
        job.executor.run(test, feed, job.fetches)
    with pytest.raises(ol.Error, match="not data parallel"):
        static.CompiledProgram(job.test).with_data_parallel(share_vars_from=job.compiled(None))
    scope = static.Scope()
    job.executor.run(job.startup, scope=scope)
    for _ in range(2):
        job.executor.run(train, feed, scope=scope)
        expected = job.executor.run(job.test, feed, job.fetches, scope=scope)
        assert_same(job.executor.run(test, feed, job.fetches), expected)
    assert test.report().replicas == 3


def test_the_replica_count_comes_from_cpu_num(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "3")
    job = Job(classifier)
    program = static.CompiledProgram(job.main).with_data_parallel()
    job.trajectory(program, job.feeds([4]))
    assert program.report().replicas == 3
    monkeypatch.setenv("CPU_NUM", "many")
    with pytest.raises(ol.Error, match="CPU_NUM"):
        static.cpu_places()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss_name": "nothing"}, "no variable 'nothing'"),
        ({"places": []}, "empty"),
        ({"places": ["gpu:0"]}, "cannot run on"),
        ({"exec_strategy": static.ExecutionStrategy(use_cuda=True)}, "CUDA"),
        ({"exec_strategy": static.ExecutionStrategy(num_iteration_per_run=0)}, "at least 1"),
        ({"build_strategy": static.BuildStrategy(num_trainers=2)}, "one process"),
        ({"build_strategy": static.BuildStrategy(trainer_id=1)}, "trainer_id is 1"),
        ({"build_strategy": static.BuildStrategy(trainers_endpoints=["a", "b"])}, "names 2"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ol.Error, match=message):
        static.CompiledProgram(static.Program()).with_data_parallel(**options)


def test_it_is_made_data_parallel_once_and_before_it_runs():
    job = Job(classifier)
    with pytest.raises(ol.Error, match="already"):
        job.compiled(2).with_data_parallel()
    plain = job.compiled(None)
    job.trajectory(plain)
    with pytest.raises(ol.Error, match="first run"):
        plain.with_data_parallel()


def test_it_excludes_inference_optimisation():
    job = Job(classifier)
    config = ol.inference.Config()
    with pytest.raises(ol.Error, match="cannot be combined"):
        static.CompiledProgram(job.test).with_data_parallel().with_inference_optimize(config)
    with pytest.raises(ol.Error, match="cannot be combined"):
        static.CompiledProgram(job.test).with_inference_optimize(config).with_data_parallel()


@pytest.mark.parametrize(
    ("build", "shapes", "message"),
    [
        (same_for_all, [{"x": (2, 4), "gain": (3,)}] * 2, "different values"),
        (same_for_all, [{"x": (2, 4), "gain": (3,)}], "one for each of the 2"),
        (same_for_all, [{"x": (2, 4), "gain": (3,)}, {"gain": (3,)}], "'x'.*missing"),
        (masked_mean, [{"x": (2, 4), "mask": (1, 3)}, {"x": (1, 4), "mask": (2, 3)}], "samples"),
        (masked_mean, {"x": (4, 4), "mask": (3, 3)}, "differ: 4"),
        (transformer, [{"ids": (2, 4)}, {"ids": (2, 5)}], "do not join"),
    ],
)
def test_feeds_that_make_no_batch_are_refused(rng, build, shapes, message):
    def filled(each):
        return {name: rng.integers(0, 9, shape) for name, shape in each.items()}

    job = Job(build)
    feed = filled(shapes) if isinstance(shapes, dict) else [filled(each) for each in shapes]
    with pytest.raises(ol.Error, match=message):
        job.trajectory(job.compiled(2), [feed])


def test_own_statistics_in_fused_kernels():
    """With the same samples on each replica, they are those of the whole batch."""
    job = Job(convolutional)
    feeds = [{k: np.concatenate([v] * 3) for k, v in feed.items()} for feed in job.feeds([3, 2, 4])]
    assert_same(job.trajectory(job.compiled(3), feeds), job.trajectory(job.compiled(None), feeds))


@pytest.mark.parametrize(
    ("shapes", "split"),
    [
        ({"x": ["B", "T"], "y": ["T", "T"]}, 1),  # a mask, whose free size is no batch
        ({"x": ["B", 5], "y": [5, "B"]}, 2),  # time-major
        ({"x": [-1, 5], "y": [5, 5]}, 1),
        ({"x": [-1, 5], "y": [-1, 5]}, 2),  # a free size that must be 5
    ],
)
def test_which_feeds_are_split(rng, shapes, split):
    def build():
        x, y = (static.data(name, shape) for name, shape in shapes.items())
        scale = static.create_parameter([1], "float32")
        mixed = ol.matmul(x * scale, y)
        return [ol.mean(mixed**2), mixed]

    job = Job(build, gentle)
    feeds = [{name: rng.normal(size=(5, 5)).astype("float32") for name in shapes}] * 2
    program = job.compiled(3)
    assert_same(job.trajectory(program, feeds), job.trajectory(job.compiled(None), feeds))
    assert pass_of(program.report(), "find_batch_pass").rewrites == split
