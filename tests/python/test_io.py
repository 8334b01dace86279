import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock as ol
from oarlock import io
from oarlock.io import transforms


class Noisy(io.Dataset):
    crop = transforms.RandomCrop(3, padding=2)

    def __getitem__(self, index):
        image = np.arange(9, dtype=np.uint8).reshape(1, 3, 3)
        return self.crop(image), io.sample_rng().random(), index

    def __len__(self):
        return 22


def test_workers_and_the_starting_batch_change_no_bit():
    def read(workers, first):
        loader = io.DataLoader(Noisy(), batch_size=4, shuffle=True, num_workers=workers, seed=3)
        return [[field.tolist() for field in batch] for batch in loader.epoch(1, first)]

    whole = read(0, 0)
    assert len({draw for batch in whole for draw in batch[1]}) == 22
    assert read(4, 0) == whole
    assert read(2, 3) == whole[3:]


def test_each_iteration_is_a_new_epoch():
    loader = io.DataLoader(io.TensorDataset([np.arange(50)]), batch_size=50, shuffle=True)
    [[first]], [[second]] = loader, loader()
    assert len(loader) == 1
    assert sorted(first) == list(range(50))
    assert first.tolist() != second.tolist()


def test_batches_keep_the_structure_of_samples():
    [batch] = io.DataLoader([{"x": 0.5, "y": 1}, {"y": 2, "x": 1.5}], batch_size=2)
    assert (batch["x"].dtype, batch["y"].tolist()) == (np.float32, [1, 2])
    loader = io.DataLoader(range(5), batch_sampler=[[4, 1], [2]], collate_fn=sum, num_workers=1)
    assert list(loader) == [5, 2]
    assert list(io.DataLoader([(7,)], feed_list=["x"], return_list=False)) == [{"x": [7]}]


def test_a_workers_exception_reaches_the_caller():
    with pytest.raises(IndexError):
        list(io.DataLoader(io.Subset(range(3), [0, 5]), num_workers=2))


def test_python_exits_while_workers_are_busy():
    script = """
import time, oarlock as ol
slow = ol.io.Transformed(range(1000), lambda x: time.sleep(0.01) or x)
next(iter(ol.io.DataLoader(slow, num_workers=3)))
unfinished = iter(ol.io.DataLoader(slow, batch_size=3, num_workers=3))
next(unfinished)
"""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    "code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_numpy_files_go_both_ways(tmp_path, code):
    values = (np.arange(24).reshape(2, 3, 4) * 5 - (0 if "u" in code else 60)).astype(code)
    arrays = {
        "plain": values,
        "swapped": values.astype(">" + code),
        "fortran": np.asfortranarray(values),
        "scalar": values[1, 1, 1],
        "empty": values[:0],
    }
    np.savez_compressed(tmp_path / "theirs.npz", **arrays)
    read = io.read_npz(tmp_path / "theirs.npz")
    io.write_npz(tmp_path / "ours.npz", read)
    with np.load(tmp_path / "ours.npz") as written:
        for name, array in arrays.items():
            assert_array_equal(written[name], np.asarray(array, read[name].dtype), strict=True)


def test_writing_to_a_mapped_array_leaves_its_file(tmp_path):
    io.write_npy(tmp_path / "a.npy", np.ones(300_000, np.float32))
    io.read_npy(tmp_path / "a.npy")[:] = 0
    assert np.load(tmp_path / "a.npy").all()


def test_pickled_arrays_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(ol.Error, match="pickled"):
        io.read_npy(tmp_path / "a.npy")


def test_a_table_and_its_schema(tmp_path):
    io.write_csv(tmp_path / "a.csv", {"a": [1, 3], "b": [0.5, 2], "kind": ["=é", "y"]})
    with pytest.warns(io.DataWarning, match="it is the column 'kind'"):
        data = io.open_data(tmp_path / "a.csv", standardize=True)
    assert data.classes == ["=é", "y"]
    (tmp_path / "b.txt").write_text("b;a\n2,0;5\n")
    [[row]] = io.read_table(tmp_path / "b.txt", labels="none", schema=data.schema)
    assert row.tolist() == [3, 1]


def test_transforms_scale_as_paddles_do():
    image = np.full((1, 4, 8), 255, np.uint8)
    steps = [transforms.Resize(2), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    assert_array_equal(transforms.Compose(steps)(image), np.full((1, 2, 4), 2))
    assert transforms.Normalize([127.5], [127.5])(image).max() == 1
