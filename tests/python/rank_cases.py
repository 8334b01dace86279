"""What each rank does in test_ranks.py. Without a launcher, the same code gives the oracle.

mpirun -np N python rank_cases.py FOLDER all | FAULT
"""

import json
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np

import oarlock as ol
from oarlock import nn, static
from oarlock.distributed import fleet

RANK, RANKS = ol.distributed.get_rank(), ol.distributed.get_world_size()
# The last step of an epoch has 7 samples: 6 + 1, 4 + 3 + 0, or 3 + 3 + 1 + 0.
SAMPLES, BATCH = 31, 12 // RANKS
ONE_THREAD = ol.CPUPlace(1)


def samples(count=SAMPLES, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    y = x[:, :3].argmax(1)
    # The first of these leave a rank of 4 without any label.
    y[[i for i in (3, 4, 5, 10, 20, 30) if i < count]] = -100
    return x, y


def data(*args):
    return ol.io.TensorDataset(samples(*args))


def strategy(reduce=False, **switches):
    kinds = static.BuildStrategy.ReduceStrategy
    return static.BuildStrategy(
        reduce_strategy=kinds.Reduce if reduce else kinds.AllReduce, **switches
    )


def network(*middle):
    # Only rank 0's seed may count.
    ol.seed(1 + RANK)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), *(make() for make in middle), nn.Linear(8, 3))


def classifier(*middle, optimizer=None, loss=None, metrics=(), **options):
    model = ol.Model(network(*middle))
    model.prepare(
        optimizer or ol.optimizer.Momentum(0.1),
        loss or nn.CrossEntropyLoss(),
        [ol.metric.Accuracy(), *metrics],
        place=ONE_THREAD,
        **options,
    )
    return model


def dropout():
    return nn.Dropout(0.25)


def batch_norm():
    return nn.BatchNorm1D(8)


class Watch(ol.callbacks.Callback):
    """Keeps each step's logs, and calls `act(model, updates)`."""

    def __init__(self, act=lambda *_: None):
        self.act, self.rows = act, []

    def on_train_batch_end(self, step, logs=None):
        self.rows.append([step, self.params["batch_size"], *logs["loss"], logs.get("acc", 0)])
        self.act(self.model, self.params["updates"])


def fitted(model, train=None, eval_data=None, act=lambda *_: None, callbacks=(), **options):
    watch = Watch(act)
    batching = {} if isinstance(train, ol.io.DataLoader) else {"batch_size": BATCH}
    options = batching | {"epochs": 2, "verbose": 0} | options
    result = model.fit(train or data(), eval_data, callbacks=[watch, *callbacks], **options)
    outcome = {"steps": watch.rows, "updates": result.updates, "interrupted": result.interrupted}
    means = {f"train {name}": value for name, value in result.train.items()}
    return outcome | means | result.eval | model.network.state_dict()


class Seen(ol.metric.Metric):
    """Keeps all that it is given: values by sample, and a total."""

    def name(self):
        return "seen"

    def compute(self, scores, label):
        return scores, ol.sum(scores)

    def update(self, scores, total):
        self.scores += scores.tolist()
        self.total += float(total)

    def accumulate(self):
        return self.total

    def reset(self):
        self.scores, self.total = [], 0.0


class Ragged(ol.io.Dataset):
    """Sequences of 1 to 5 ids. It notes which are read."""

    def __init__(self):
        self.read = []

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        self.read.append(index)
        return np.random.default_rng(index).integers(0, 3, 1 + index * index % 5)

    def loader(self, **options):
        def padded(rows, value):
            longest = max(map(len, rows))
            return np.array([[*row, *[value] * (longest - len(row))] for row in rows])

        return ol.io.DataLoader(
            self, collate_fn=lambda rows: (padded(rows, 0), padded(rows, -100)), **options
        )


CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


@case
def ignored_labels(_):
    return fitted(classifier(), shuffle=False)


@case
def shuffled_with_dropout_and_workers(_):
    return fitted(classifier(dropout), eval_data=data(14, 1), num_workers=2)


@case
def summed_loss_and_drop_last(_):
    loss = nn.CrossEntropyLoss(reduction="sum")
    return fitted(classifier(optimizer=ol.optimizer.SGD(0.01), loss=loss), drop_last=True)


@case
def reduce_strategy(_):
    optimizer = ol.optimizer.AdamW(0.01, grad_clip=nn.ClipGradByGlobalNorm(0.3))
    return fitted(classifier(optimizer=optimizer, build_strategy=strategy(reduce=True)))


@case
def synchronised_batch_norm(_):
    model = classifier(batch_norm, build_strategy=strategy(sync_batch_norm=True))
    return fitted(model, eval_data=data(14, 1))


@case
def threads_within_ranks(_):
    replicas = {1: 1, 2: 2, 3: 2, 4: 3}[RANKS]
    switches = strategy(reduce=RANKS == 3, sync_batch_norm=True)
    return fitted(classifier(batch_norm, dropout, build_strategy=switches, replicas=replicas))


def merged(reduce):
    schedule = ol.optimizer.lr.StepDecay(0.2, step_size=1, gamma=0.7)
    optimizer = ol.optimizer.Momentum(schedule, grad_clip=nn.ClipGradByGlobalNorm(0.3))
    model = classifier(optimizer=optimizer, build_strategy=strategy(reduce))
    return fitted(model, accumulate_grad_batches=2) | {"schedule": schedule.last_epoch}


@case
def merged_clipped_and_scheduled(_):
    return merged(reduce=False)


@case
def merged_under_reduce(_):
    return merged(reduce=True)


@case
def an_optimizer_that_merges_is_saved_inside_a_group(folder):
    def model():
        settings = fleet.DistributedStrategy(
            gradient_merge=True, gradient_merge_configs={"k_steps": 2}
        )
        optimizer = fleet.distributed_optimizer(ol.optimizer.Momentum(0.1), settings)
        return classifier(optimizer=optimizer)

    fitted(model(), epochs=1, resume=folder / "merging")
    return fitted(model(), resume=folder / "merging")


def with_a_shared_table(specs=None):
    class Nearest(nn.Linear):
        def forward(self, x, table):
            return ol.matmul(super().forward(x), table, transpose_y=True)

    def collate(rows):
        x, y = map(np.stack, zip(*rows, strict=True))
        return x, np.eye(5, 3, dtype="float32"), y

    ol.seed(1 + RANK)
    model = ol.Model(Nearest(4, 3), specs)
    model.prepare(ol.optimizer.SGD(0.1), nn.CrossEntropyLoss(), place=ONE_THREAD)
    return fitted(model, ol.io.DataLoader(data(), batch_size=BATCH, collate_fn=collate))


@case
def a_field_that_all_ranks_share(_):
    return with_a_shared_table([static.InputSpec([-1, 4]), static.InputSpec([5, 3])])


@case
def amp_with_an_overflow_on_one_rank(_):
    x, y = samples()
    x[13] *= 3000
    optimizer = ol.optimizer.SGD(0.1)
    ol.seed(1 + RANK)
    model = ol.Model(nn.Linear(4, 3))
    configs = {"dtype": "float16", "init_loss_scaling": 1024.0, "decr_every_n_nan_or_inf": 1}
    model.prepare(optimizer, nn.CrossEntropyLoss(), amp_configs=configs, place=ONE_THREAD)
    y[13] = model.predict(ol.io.TensorDataset([x[13:14]]), verbose=0)[0][0].argmin()
    weights = []
    result = fitted(
        model,
        ol.io.TensorDataset([x, y]),
        act=lambda *_: weights.append(model.parameters()[0].numpy()),
        shuffle=False,
        epochs=1,
    )
    return result | {"skipped": [np.array_equal(*weights[i : i + 2]) for i in range(2)]}


@case
def amp_with_merged_gradients(_):
    configs = {"dtype": "float16", "init_loss_scaling": 2.0**19, "decr_every_n_nan_or_inf": 1}
    switches = strategy(reduce=RANKS == 3)
    model = classifier(amp_configs=configs | {"decr_ratio": 0.25}, build_strategy=switches)
    return fitted(model, accumulate_grad_batches=2, epochs=3)


@case
def every_sample_once_and_in_order(_):
    seen = Seen()
    model = classifier(metrics=[seen])
    result = fitted(model, epochs=1) | {"in training": seen.scores}
    for count in (1, 14):
        logs = model.evaluate(data(count, 1), batch_size=3, verbose=0)
        [outputs] = model.predict(data(count, 1), batch_size=3, stack_outputs=True, verbose=0)
        assert np.array_equal(outputs, np.float32(seen.scores))
        result |= {f"{name} of {count}": value for name, value in logs.items()}
        result[f"outputs of {count}"] = outputs
    return result


@case
def a_loader_that_pads(_):
    ol.seed(1 + RANK)
    model = ol.Model(nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 3)))
    model.prepare(ol.optimizer.SGD(0.5), nn.CrossEntropyLoss(), ol.metric.Accuracy())
    return fitted(model, Ragged().loader(batch_size=BATCH), Ragged().loader(batch_size=2))


@case
def each_rank_reads_its_own_samples(_):
    class Noting(ol.io.Subset):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    read = []
    result = fitted(classifier(), Noting(data(), range(SAMPLES)), shuffle=False, epochs=1)
    own = [i for i in range(SAMPLES) if i // BATCH % RANKS == RANK]
    # Ranks first compare their samples, and read them three times to see what is random.
    read = read[3 * SAMPLES :] if RANKS > 1 else read
    # A rank without a batch looks at one sample, for its shapes.
    assert read[: len(own)] == own
    assert len(read) <= len(own) + 1
    return result


@case
def a_batch_sampler(_):
    order = np.random.default_rng(5).permutation(SAMPLES).tolist()
    batches = [order[i : i + BATCH] for i in range(0, SAMPLES, BATCH)]
    return fitted(classifier(), ol.io.DataLoader(data(), batch_sampler=batches))


@case
def early_stopping(_):
    x, y = samples(14, 1)
    wrong = ol.io.TensorDataset([x, np.where(y < 0, y, (y + 1) % 3)])
    stopper = ol.callbacks.EarlyStopping(patience=2, verbose=0)
    result = fitted(classifier(), eval_data=wrong, callbacks=[stopper], epochs=9)
    assert result["updates"] < 27
    return result


@case
def one_rank_stops_all(_):
    def stop(model, updates):
        model.stop_training = updates == 2 and RANK == RANKS - 1

    result = fitted(classifier(), act=stop)
    assert result["updates"] == 2
    return result


@case
def one_rank_logs_and_saves(folder):
    own = folder / f"saved by {RANK}"
    logs = [ol.callbacks.JsonLog(own / "log.jsonl"), ol.callbacks.TensorBoard(own)]
    fitted(classifier(), save_dir=own, callbacks=logs)
    assert own.exists() == (RANK == 0)
    # The other ranks need no file.
    model = classifier()
    model.load(own / "final")
    lines = (folder / "saved by 0/log.jsonl").read_text().splitlines()
    return model.network.state_dict() | {"log": [json.loads(line)["loss"] for line in lines]}


def leg(folder, reduce, updates=None):
    """Goes on from the checkpoint in `folder`, until the last rank gets a SIGTERM."""
    made = []

    def terminate(*_):
        made.append(1)
        if len(made) == updates and RANK == RANKS - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    optimizer = ol.optimizer.Adam(ol.optimizer.lr.StepDecay(0.02, step_size=2, gamma=0.8))
    model = classifier(dropout, optimizer=optimizer, build_strategy=strategy(reduce))
    before = signal.signal(signal.SIGTERM, lambda *_: model.save_and_stop())
    try:
        return fitted(model, eval_data=data(14, 1), act=terminate, epochs=4, resume=folder)
    finally:
        signal.signal(signal.SIGTERM, before)


def fleet_run(settings, optimizer, *middle, prepare=lambda program: program):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        x, y = static.data("x", [None, 4]), static.data("y", [None], "int64")
        scores = network(*middle)(x)
        loss = nn.functional.cross_entropy(scores, y)
        test = main.clone(for_test=True)
        fleet.init(fleet.PaddleCloudRoleMaker(is_collective=True))
        fleet.distributed_optimizer(optimizer, settings).minimize(loss)
    executor = static.Executor(ONE_THREAD)
    executor.run(startup)
    program, losses = prepare(main), []
    for step, count in enumerate((13, 1, 6, 11)):
        shares = [np.array_split(field, RANKS)[RANK] for field in samples(count, step)]
        feed = dict(zip("xy", shares, strict=True))
        value, own_scores = executor.run(program, feed, [loss, scores])
        assert len(own_scores) == len(feed["x"])
        losses.append(value)
    return {"losses": losses, "scores": executor.run(test, {"x": samples()[0]}, [scores])[0]}


@case
def fleet_with_uneven_feeds(_):
    return fleet_run(None, ol.optimizer.Momentum(0.1))


@case
def fleet_in_a_compiled_clone(_):
    def prepare(program):
        return static.CompiledProgram(program.clone())

    return fleet_run(None, ol.optimizer.Momentum(0.1), prepare=prepare)


@case
def fleet_with_a_strategy(_):
    settings = fleet.DistributedStrategy()
    settings.gradient_merge = True
    settings.gradient_merge_configs = {"k_steps": 2, "avg": True}
    settings.build_strategy = strategy(reduce=True, sync_batch_norm=True)
    optimizer = ol.optimizer.Momentum(0.1, grad_clip=nn.ClipGradByGlobalNorm(0.3))
    return fleet_run(settings, optimizer, batch_norm)


@case
def amp_in_fleet(_):
    settings = fleet.DistributedStrategy(amp=True, amp_configs={"custom_black_list": ["tanh"]})
    return fleet_run(settings, ol.optimizer.Momentum(0.1))


def with_a_frozen_float16_weight(loads):
    model = classifier()
    first = model.network[0]
    if loads:
        weight = np.linspace(-1 - RANK, 1, 32).reshape(4, 8)
        first.set_state_dict({"weight": weight.astype("float16"), "bias": np.zeros(8)})
    first.freeze()
    return fitted(model)


@case
def float16_weights_on_every_rank(_):
    return with_a_frozen_float16_weight(True)


@case
def float16_weights_on_some_ranks(_):
    return with_a_frozen_float16_weight(RANK != 1)


def run_case(name, folder):
    with static.scope_guard(static.Scope()):
        return CASES[name](folder)


def refusal(action):
    try:
        action()
    except ol.Error as error:
        return str(error)
    return "no error"


class ScaleByRank(nn.Layer):
    def forward(self, x):
        return x * ol.mean(ol.to_tensor(np.full(100, RANK, "float32")))


def refusals(folder):
    """After each of these, the job goes on."""
    is_last = RANK == RANKS - 1
    batches = [[i] for i in range(8)][:: -1 if is_last else 1]
    return {
        "data": refusal(lambda: fitted(classifier(), data(SAMPLES + is_last))),
        "values": refusal(lambda: fitted(classifier(), data(SAMPLES, int(is_last)))),
        "shard": refusal(
            lambda: fitted(classifier(), ol.io.Subset(data(), range(RANK, 24, RANKS)))
        ),
        "held out": refusal(lambda: classifier().evaluate(data(9, int(is_last)), verbose=0)),
        "rate": refusal(lambda: fitted(classifier(optimizer=ol.optimizer.SGD(0.1 + is_last)))),
        "sampler": refusal(
            lambda: fitted(classifier(), ol.io.DataLoader(data(), batch_sampler=batches))
        ),
        "file": refusal(lambda: classifier().load(folder / "missing")),
        "network": refusal(lambda: classifier(*[batch_norm] * is_last).evaluate(data(), verbose=0)),
        "table": refusal(with_a_shared_table),
        "constant": refusal(lambda: fitted(classifier(ScaleByRank))),
        "program": refusal(lambda: fitted(classifier(nn.ReLU if is_last else nn.Sigmoid))),
    }


def run_all(folder):
    results = {name: run_case(name, folder) for name in CASES}
    for name, reduce in (("even", RANKS % 2 == 0), ("odd", RANKS % 2 == 1)):
        results[f"leg {name}"] = leg(folder.parent / name, reduce, updates=2)
    results["refusals"] = refusals(folder)
    (folder / f"{RANK}.pickle").write_bytes(pickle.dumps(results))


FAULTS = {
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "stalled": signal.pause,
    "raising": lambda: 1 / 0,
    "leaving": lambda: sys.exit(0),
}


def run_until_fault(folder, fault):
    def act(_, updates):
        if updates == 4 and fault == "stalled":
            ol.distributed.set_timeout(1)
        if updates == 5 and RANK == 1:
            FAULTS[fault]()

    fitted(classifier(), act=act, resume=folder, checkpoint_every=1)


if __name__ == "__main__":
    where, what = Path(sys.argv[1]), sys.argv[2]
    run_all(where) if what == "all" else run_until_fault(where, what)
