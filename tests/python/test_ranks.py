"""Jobs of several processes, under mpirun. Each launch runs many cases: see rank_cases.py."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rank_cases
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
from oarlock import nn, static
from oarlock.distributed import fleet

BUILD = Path(__file__).parents[2] / "build"
ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(Path(ol.__file__).parent.parent),
    "OMP_NUM_THREADS": "1",
    "OARLOCK_TIMEOUT": "100",
}
COUNTS = [2, 3, 4]


def finished(*command, **variables):
    return subprocess.run(
        list(map(str, command)),
        env=ENVIRONMENT | variables,
        capture_output=True,
        text=True,
        timeout=90,
        check=False,
    )


def mpirun(ranks, *command):
    if not shutil.which("mpirun"):
        pytest.skip("it needs Open MPI")
    flags = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    # Shared memory alone, and no second of grace for the ranks of a failed job.
    flags += " --mca pml ob1 --mca btl self,vader --mca odls_base_sigkill_timeout 0"
    return finished("mpirun", *flags.split(), "-np", ranks, *command)


def assert_same_run(actual, expected, tolerance=2e-5):
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        # A value that cancels to zero still has the rounding error of terms near 1.
        atol = max(tolerance * min(1, np.abs(value).max(initial=0)), 1e-7)
        assert_allclose(actual[key], value, rtol=tolerance, atol=atol, err_msg=key)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def jobs(root):
    """Each rank's results, by the number of ranks."""
    results = {}
    for ranks in [1, *COUNTS]:
        folder = root / str(ranks)
        folder.mkdir()
        done = mpirun(ranks, sys.executable, rank_cases.__file__, folder, "all")
        assert done.returncode == 0, done.stderr
        results[ranks] = [pickle.loads((folder / f"{r}.pickle").read_bytes()) for r in range(ranks)]
    return results


@pytest.mark.parametrize("name", rank_cases.CASES)
def test_ranks_follow_one_process(jobs, name, tmp_path):
    expected = rank_cases.run_case(name, tmp_path)
    for first, *others in jobs.values():
        # Each rank rounds its own part of a gradient to 16 bits.
        assert_same_run(first[name], expected, 5e-3 if name.startswith("amp") else 2e-5)
        for other in others:
            assert_same_run(other[name], first[name], tolerance=0)


def test_an_overflow_on_one_rank_skips_the_update_on_all(jobs):
    for rank in jobs[4]:
        assert rank["amp_with_an_overflow_on_one_rank"]["skipped"] == [True, False]


@pytest.mark.parametrize("chain", ["even", "odd"])
def test_a_checkpoint_passes_between_rank_counts_and_strategies(jobs, root, chain, tmp_path):
    legs = [ranks[0][f"leg {chain}"] for ranks in jobs.values()]
    assert [(leg["updates"], leg["interrupted"]) for leg in legs] == [
        (n, True) for n in (2, 4, 6, 8)
    ]
    last = rank_cases.leg(root / chain, reduce=False)
    last["steps"] = [row for leg in [*legs, last] for row in leg["steps"]]
    assert_same_run(last, rank_cases.leg(tmp_path, reduce=False))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("data", "the ranks differ in train_data"),
        ("values", "other samples than rank 0"),
        ("shard", "other samples than rank 0"),
        ("held out", "the ranks differ in eval_data"),
        ("rate", "the ranks differ in the learning rate"),
        ("sampler", "different batches"),
        ("file", "missing.safetensors"),
        ("network", "different networks"),
        ("table", "does not have a row for each sample"),
        ("constant", "different programs"),
        ("program", "different programs"),
    ],
)
def test_every_rank_is_told_of_a_mistake(jobs, mistake, words):
    for ranks in COUNTS:
        assert all(words in rank["refusals"][mistake] for rank in jobs[ranks]), jobs[ranks][0][
            "refusals"
        ]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("killed", "signal 9"),
        ("stalled", "rank 0 has waited 1 s for rank 1"),
        ("raising", "ZeroDivisionError"),
        ("leaving", "rank 1 has ended"),
    ],
)
def test_a_fault_ends_the_job_and_leaves_the_checkpoint_whole(fault, words, tmp_path):
    done = mpirun(2, sys.executable, rank_cases.__file__, tmp_path, fault)
    assert done.returncode != 0
    assert words in done.stdout + done.stderr
    resumed = rank_cases.fitted(rank_cases.classifier(), resume=tmp_path)
    whole = rank_cases.fitted(rank_cases.classifier())
    assert_same_run(resumed, whole | {"steps": whole["steps"][4:]})


def test_rank_0_may_save_alone_between_steps(tmp_path):
    script = f"""
import numpy as np, oarlock as ol
rank = ol.distributed.get_rank()
for name in ("plain", "saving"):
    ol.seed(1)
    model = ol.Model(ol.nn.Linear(4, 2))
    model.prepare(ol.optimizer.Adam(0.1), ol.nn.MSELoss(), replicas=2)
    for step in range(3):
        rows = np.random.default_rng([rank, step]).normal(size=(4, 6)).astype("float32")
        model.train_batch(rows[:, :4], rows[:, 4:])
        if rank == 0 and (name == "saving" or step == 2):
            model.save(f"{tmp_path}/{{name}}")
"""
    done = mpirun(2, sys.executable, "-c", script)
    assert done.returncode == 0, done.stderr
    plain, saving = (tmp_path / f"{name}.safetensors" for name in ("plain", "saving"))
    assert saving.read_bytes() == plain.read_bytes()


def test_the_communicator_spans_threads_and_processes():
    tests = BUILD / "tests/oarlock_tests"
    if not tests.exists():
        pytest.skip("it needs the C++ tests")
    done = mpirun(
        3, tests, "--gtest_brief=1", "--gtest_filter=Replicas/Group.*/0:Replicas/Group.*/1"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("14 tests.") == 3


def test_the_command_trains_and_evaluates_on_ranks(tmp_path, rng):
    if not (BUILD / "oarlock").exists():
        pytest.skip("it needs the command")
    data = tmp_path / "data.npz"
    np.savez(data, image=rng.random((19, 1, 4, 4), np.float32), label=rng.integers(0, 3, 19))

    def logged(ranks):
        log = tmp_path / f"{ranks}.jsonl"
        flags = f"--optimizer sgd --lr 0.1 --epochs 2 --batch-size {8 // ranks}".split()
        command = [BUILD / "oarlock", "train", "mlp", "--data", data, "--eval-data", data, *flags]
        done = mpirun(ranks, *command, "--log", log)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("epoch 2/2") == 1
        return [json.loads(line)["loss"] for line in log.read_text().splitlines()]

    assert_allclose(logged(2), logged(1), rtol=2e-5)


ONE_TASK = {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}
POSITION = "import oarlock.distributed as d; print(d.get_rank(), d.get_world_size()); d.barrier()"


@pytest.mark.parametrize(
    ("variables", "printed"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, "0 1"),
        ({"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}, "0 1"),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "OARLOCK_DISTRIBUTED": "0"}, "0 1"),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}, "3 4"),
        (ONE_TASK | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"}, "0 1"),
        (ONE_TASK | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "prterun-node-7@1"}, ""),
        ({"PMI_RANK": "1"}, ""),
        ({"PMI_RANK": "1", "PMI_SIZE": "2", "RANK": "1", "WORLD_SIZE": "2"}, "1 2"),
        ({"RANK": "0", "WORLD_SIZE": "1"}, "0 1"),
        ({"RANK": "1", "WORLD_SIZE": "2", "OARLOCK_DISTRIBUTED": "0"}, "0 1"),
    ],
)
def test_only_a_job_of_several_processes_needs_the_plugin(variables, printed, tmp_path):
    missing = str(tmp_path / "plugin.so")
    done = finished(sys.executable, "-c", POSITION, OARLOCK_MPI_PLUGIN=missing, **variables)
    assert done.stdout.strip() == printed
    if printed == "0 1":
        assert (done.returncode, done.stderr) == (0, "")
    else:
        assert f"plug-in is missing (looked for {missing})" in done.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "0", "WORLD_SIZE": "2"},
        ONE_TASK | {"RANK": "1", "WORLD_SIZE": "8"},
        {"PADDLE_TRAINER_ID": "1", "PADDLE_TRAINERS_NUM": "2"},
    ],
)
def test_a_launcher_that_cannot_be_joined_is_refused(variables):
    done = finished(sys.executable, "-c", POSITION, **variables)
    assert done.stdout == ""
    assert "each would train alone" in done.stderr


@pytest.mark.parametrize(
    "variables", [{"RANK": "1", "WORLD_SIZE": "2"}, {"RANK": "x", "WORLD_SIZE": "2"}]
)
def test_under_such_a_launcher_only_training_is_refused(variables, tmp_path):
    script = f"""
import numpy as np, oarlock as ol
x = np.ones((2, 4), "float32")
data = ol.io.TensorDataset([x, x])
model = ol.Model(ol.nn.Linear(4, 4))
model.prepare(ol.optimizer.SGD(), ol.nn.MSELoss())
model.evaluate(data, verbose=0)
model.save("{tmp_path}/m", training=False)
for train in (
    lambda: model.fit(data, save_dir="{tmp_path}/run"),
    lambda: model.train_batch([x], [x]),
    lambda: ol.static.CompiledProgram(ol.static.Program()).with_data_parallel(),
):
    try:
        train()
    except ol.Error as error:
        print("RANK" in str(error))
"""
    done = finished(sys.executable, "-c", script, **variables)
    assert done.stdout.split() == ["True"] * 3, done.stderr
    np.savez(tmp_path / "d.npz", x=np.ones((2, 4), "float32"), label=[0, 1])
    words = [tmp_path / "m.onnx", "--data", tmp_path / "d.npz", "--out"]
    for command, out in [("predict", "out.npz"), ("train", "tuned.onnx")]:
        done = finished(BUILD / "oarlock", command, *words, tmp_path / out, **variables)
        assert done.returncode == (command == "train"), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.npz", "m.onnx", "out.npz"]


@pytest.mark.parametrize(
    "variables",
    [{"PMIX_RANK": "1"}, {"RANK": "1", "WORLD_SIZE": "2"}, {"PMI_RANK": "3", "PMI_SIZE": "2"}],
)
def test_importing_and_predicting_ask_no_launcher(variables, tmp_path):
    script = f"""
import numpy as np, oarlock as ol
ol.static.BuildStrategy()
predictor = ol.inference.create_predictor(ol.inference.Config("{tiny.classifier(tmp_path)}"))
print(predictor.run([np.ones((2, 4), "float32")])[0].shape)
"""
    plugin = str(tmp_path / "absent")
    done = finished(sys.executable, "-c", script, OARLOCK_MPI_PLUGIN=plugin, **variables)
    assert done.stdout == "(2, 3)\n", done.stderr


def test_a_strategy_gives_the_launchers_numbers():
    script = (
        "import oarlock; s = oarlock.static.BuildStrategy(); print(s.trainer_id, s.num_trainers)"
    )
    assert finished(sys.executable, "-c", script, PMI_RANK="1", PMI_SIZE="3").stdout == "1 3\n"


def test_an_mpi_that_grants_only_one_thread_is_refused(tmp_path):
    if not (BUILD / "liboarlock_mpi.so").exists():
        pytest.skip("it needs MPI")
    source = tmp_path / "single.c"
    source.write_text("int MPI_Init_thread(void* c, void* v, int r, int* got) { return *got = 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "single.so"], check=True)
    variables = {"PMI_RANK": "0", "PMI_SIZE": "2", "LD_PRELOAD": str(tmp_path / "single.so")}
    done = finished(sys.executable, "-c", POSITION, **variables)
    assert done.returncode == 1
    assert "does not grant MPI_THREAD_SERIALIZED" in done.stderr


def test_mpi_gives_the_count_where_pmix_alone_describes_the_job():
    script = """
import os, oarlock.distributed as d
del os.environ["OMPI_COMM_WORLD_SIZE"]
os.write(1, f"{d.get_rank()} {d.get_world_size()}\\n".encode())
d.barrier()
"""
    done = mpirun(2, sys.executable, "-c", script)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == ["0 2", "1 2"]


def test_no_rank_of_the_command_ends_well_without_its_output(tmp_path):
    command = [BUILD / "oarlock", "inspect", "mlp", "--dot"]
    done = mpirun(1, *command, tmp_path / "a", ":", "-np", 1, *command, tmp_path / "b")
    assert done.returncode != 0
    assert "different commands" in done.stderr
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
    done = finished(*command, tmp_path / "c", OARLOCK_MPI_PLUGIN=str(tmp_path / "absent"), **step)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])


def test_mpi_that_was_started_for_one_thread_is_not_called_from_another():
    script = f"""
import ctypes, threading, oarlock.distributed as d
mpi = ctypes.CDLL("{BUILD / "liboarlock_mpi.so"}")
mpi.MPI_Init(None, None)
thread = threading.Thread(target=d.barrier)
thread.start()
thread.join()
mpi.MPI_Finalize()
"""
    assert "started MPI for one thread only" in mpirun(2, sys.executable, "-c", script).stderr


def test_a_rank_that_never_joins_is_not_waited_for():
    script = "import signal, oarlock.distributed as d; d.set_timeout(1);"
    done = mpirun(
        2, sys.executable, "-c", script + "signal.pause() if d.get_rank() else d.barrier()"
    )
    assert done.returncode != 0
    assert "has waited 1 s for the others to join" in done.stderr


def test_a_program_may_start_and_end_mpi_itself():
    script = f"""
import ctypes, oarlock.distributed as d
mpi = ctypes.CDLL("{BUILD / "liboarlock_mpi.so"}")
mpi.MPI_Init(None, None)
d.barrier()
mpi.MPI_Finalize()
"""
    done = mpirun(2, sys.executable, "-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("replicas", COUNTS)
@pytest.mark.parametrize("reduce", [False, True])
def test_a_models_replicas_follow_one(replicas, reduce, tmp_path):
    def trained(count):
        switches = rank_cases.strategy(reduce, sync_batch_norm=True)
        model = rank_cases.classifier(
            rank_cases.batch_norm, rank_cases.dropout, build_strategy=switches, replicas=count
        )
        options = {"accumulate_grad_batches": 2, "resume": tmp_path / str(count)}
        return rank_cases.fitted(model, rank_cases.data(27), rank_cases.data(5), **options)

    assert_same_run(trained(replicas), trained(1))


def test_a_run_resumes_inside_an_epoch_with_another_batch_size(tmp_path):
    data = rank_cases.Ragged()
    model = ol.Model(nn.Embedding(3, 3))
    model.prepare(ol.optimizer.SGD(0.1), nn.CrossEntropyLoss())
    model.fit(data.loader(batch_size=2, shuffle=True), num_iters=2, resume=tmp_path, verbose=0)
    # Each run first reads its samples three times, to recognise its data.
    first, data.read = data.read[3 * 31 :], []
    result = model.fit(data.loader(batch_size=9, shuffle=True), resume=tmp_path, verbose=0)
    assert result.updates == 5
    assert sorted(first + data.read[3 * 31 :]) == list(range(31))


def test_a_models_replicas_divide_the_threads_of_its_place():
    model = ol.Model(nn.Linear(512, 512))
    model.prepare(ol.optimizer.SGD(0.1), nn.MSELoss(), place=ol.CPUPlace(4), replicas=4)
    x = np.ones((256, 512), "float32")
    model.predict_batch([x])
    before = len(os.listdir("/proc/self/task"))
    model.train_batch([x], [x])
    assert len(os.listdir("/proc/self/task")) <= before + 3


def test_replicas_need_a_free_batch_size():
    model = ol.Model(nn.Linear(4, 1), static.InputSpec([2, 4]), static.InputSpec([2, 1]))
    model.prepare(ol.optimizer.SGD(), nn.MSELoss(), replicas=2)
    with pytest.raises(ol.Error, match="must be free"):
        model.train_batch(np.ones((2, 4)), np.ones((2, 1)))


def fleet_weights(wrap):
    ol.seed(1)
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        layer = nn.Linear(4, 3)
        wrap(ol.optimizer.Momentum(0.1)).minimize(ol.mean(layer(static.data("x", [None, 4])) ** 2))
    executor = static.Executor()
    executor.run(startup)
    for step in range(4):
        executor.run(main, {"x": rank_cases.samples(5, step)[0]})
    return layer.weight.numpy()


def test_fleet_adds_what_its_strategy_says():
    settings = fleet.DistributedStrategy(amp=True, amp_configs={"use_pure_bf16": True})
    settings.gradient_merge, settings.gradient_merge_configs = True, {"k_steps": 2}

    def by_hand(inner):
        return ol.optimizer.GradientMerge(static.amp.decorate(inner, level="O2"), 2)

    by_fleet = fleet_weights(lambda inner: fleet.distributed_optimizer(inner, settings))
    assert_array_equal(by_fleet, fleet_weights(by_hand))


def test_pruning_keeps_the_communicators_startup_op():
    loss = ol.mean(nn.Linear(4, 3)(static.data("x", [None, 4])))
    fleet.distributed_optimizer(ol.optimizer.SGD()).minimize(loss)
    pruned = static.default_startup_program().prune([])
    assert [op.type for op in pruned.global_block().ops] == ["comm_init"]


def test_fleet_refuses_what_it_would_not_do():
    with pytest.raises(ol.Error, match="parameter servers"):
        fleet.init()
    with pytest.raises(AttributeError):
        fleet.DistributedStrategy().sharding = True
    summing = fleet.DistributedStrategy(gradient_merge=True, gradient_merge_configs={"avg": False})
    with pytest.raises(ol.Error, match="avg=False"):
        fleet.distributed_optimizer(ol.optimizer.SGD(), summing)
    with pytest.raises(ol.Error, match="amp off"):
        fleet.distributed_optimizer(ol.optimizer.SGD()).amp_init()
    with pytest.raises(ol.Error, match="positive"):
        ol.distributed.set_timeout(0)


def test_two_ranks_follow_the_recipe_from_the_start_that_one_process_fits(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savetxt(tmp_path / "t.csv", np.c_[x, x[:, 0] ** 2], delimiter=",", header="a,b,c,label")
    words = [BUILD / "oarlock", "train", "mlp", "--data", tmp_path / "t.csv", "--threads", 1]
    done = mpirun(2, *words, "--batch-size", 16, "--out", tmp_path / "two.safetensors")
    assert done.returncode == 0, done.stderr
    alone = finished(*words, "--batch-size", 32, "--out", tmp_path / "one.safetensors")
    assert alone.returncode == 0, alone.stderr
    one, two = (ol.load(tmp_path / f"{name}.safetensors") for name in ("one", "two"))
    for name in ["ramps.centre", "baseline.weight"]:
        assert_array_equal(one[name], two[name])
    scores = ol.job.evaluate(
        "mlp", tmp_path / "t.csv", weights=tmp_path / "two.safetensors", verbose=0
    )
    assert scores.results["loss"] < 0.1
