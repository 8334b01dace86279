"""A model with its head, its loss and its data. `docs/fine-tuning.md` is the manual."""

import json
import os
import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Literal, Unpack

from oarlock import _core
from oarlock._checkpoint import Layout, save
from oarlock._framework import CPUPlace, ReferencePlace
from oarlock._model import Model
from oarlock._types import Array, ArrayLike, Path
from oarlock.io._dataset import NativeDataset
from oarlock.io._readers import Data, DataOptions, _open
from oarlock.io._text import Tokenizer, text_columns
from oarlock.metric import _Ready
from oarlock.nn._layer import NativeLayer
from oarlock.optimizer import Optimizer
from oarlock.static._executor import Executor
from oarlock.static._program import InputSpec

__all__ = ["Tuner"]


class _NativeMetric(_Ready):
    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle


class Tuner:
    """A model, made ready to train. What is not given comes from `weights`, or from the file.

    Args:
        model: An ONNX file, a model folder, or the name of a ready network. The last two are built
            when they are first needed, to suit the data that is open by then.
        output: The value to cut the graph at. By default, its first output of floats.
        pool: Makes one vector for each sample, from a sequence or an image.
        classes: The outputs of a new head. Without `output`, it replaces a last linear layer.
        loss: By default "bce" for independent probabilities, and otherwise "cross_entropy".
        tokenizer: A tokenizer or its file. With it, the input of a table is its text.
        max_length: The most tokens of a text.
        update_statistics: Batch norm uses each batch's statistics, and updates the stored ones.
        trainable: Initializers to train although they look like constants.
        weights: A safetensors file to take the weights from.
        layout: That of weights which Oarlock did not write.
        resumes: The checkpoint that `fit` or `Model.load` will be given, if it exists. Whatever it
            has trained is made trainable.
        keep_head: Labels that do not fit a folder's head are an error, and get no new one.
        lora: The rank of a new adapter, which trains in the place of the model's own weights.
        lora_alpha: By default twice the rank.
        lora_dropout: Of the adapter's input.
        lora_targets: A regular expression for the whole names of the layers to adapt.
        rslora: Divides alpha by the root of the rank.
        adapter: A PEFT folder to take an adapter from.
        quantize: How the frozen matrices are stored.
        threads: 0 is the default, as in CPUPlace.
        place: Where it runs, instead of `CPUPlace(threads)`.

    Attributes:
        notes: What was assumed or changed.
    """

    def __init__(
        self,
        model: Path,
        *,
        output: str = "",
        pool: Literal["", "mean", "first"] = "",
        classes: int = 0,
        loss: Literal["", "cross_entropy", "mse", "bce", "contrastive"] = "",
        tokenizer: Tokenizer | Path | None = None,
        max_length: int | None = None,
        update_statistics: bool = False,
        trainable: Sequence[str] = (),
        weights: Path = "",
        layout: Layout | None = None,
        resumes: Path = "",
        keep_head: bool = False,
        lora: int = 0,
        lora_alpha: float | None = None,
        lora_dropout: float | None = None,
        lora_targets: str = "",
        rslora: bool = False,
        adapter: Path = "",
        quantize: Literal["", "int8", "int4"] = "",
        threads: int = 0,
        place: CPUPlace | ReferencePlace | None = None,
    ) -> None:
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = Tokenizer.from_file(tokenizer)
        ending = {"output": output, "pool": pool, "classes": classes, "loss": loss}
        ending["keep_head"] = keep_head
        text = {"tokenizer": tokenizer, "max_length": max_length}
        state = {"weights": os.fspath(weights), "layout": layout, "trainable": trainable}
        state["resumes"] = os.fspath(resumes)
        if place is not None and threads:
            raise _core.Error("give threads or a place, not both")
        self._place = CPUPlace(threads) if place is None else place
        running = {"update_statistics": update_statistics, "executor": Executor(self._place)}
        running["method"] = {
            "lora": lora,
            "lora_alpha": lora_alpha,
            "lora_dropout": lora_dropout,
            "lora_targets": lora_targets,
            "rslora": rslora,
            "adapter": os.fspath(adapter),
            "quantize": quantize,
            "executor": running["executor"],
        }
        self._handle = _core.new_tuner(os.fspath(model), {**ending, **text, **state, **running})
        self.notes = _core.tuner_take_notes(self)

    @cached_property
    def network(self) -> NativeLayer:
        """Gives what the loss takes, which is logits where the output is probabilities."""
        network = NativeLayer(_core.tuner_parts(self)[0])
        self.notes += _core.tuner_take_notes(self)
        return network

    @cached_property
    def inputs(self) -> list[InputSpec]:
        """In the order that the network takes them."""
        return [InputSpec(*spec) for spec in _core.tuner_inputs(self)]

    @cached_property
    def output_names(self) -> list[str]:
        """Of the export and of `predict`."""
        return _core.tuner_output_names(self)

    def describe(self) -> dict[str, Any]:
        """`inputs`, `outputs`, `initializers`, the `values` to cut at, `loss` and `schema`."""
        described: dict[str, Any] = json.loads(_core.tuner_describe(self))
        return described

    def doubts(self) -> list[str]:
        """A sentence for each value that the model's author may have trained or kept otherwise."""
        return _core.tuner_doubts(self)

    def freeze(self, pattern: str) -> None:
        """Freezes each weight whose whole name matches: the file's own names, and `head.*`."""
        _core.tuner_freeze(self, pattern)
        for note in _core.tuner_take_notes(self):
            warnings.warn(note, stacklevel=2)

    def open_data(self, path: Path, **options: Unpack[DataOptions]) -> Data:
        """As `io.open_data`, fitted to the model. The first labelled data settles the schema."""
        return _open(partial(_core.tuner_open_data, self, os.fspath(path)), options)

    def texts(
        self,
        texts: Sequence[str],
        labels: ArrayLike | None = None,
        *,
        pairs: Sequence[str] | None = None,
    ) -> NativeDataset:
        """Texts as the model's inputs, and then their labels."""
        return NativeDataset(_core.tuner_texts(self, text_columns(texts, pairs), labels))

    def model(self, optimizer: Optimizer | None = None, **options: Any) -> Model:
        """The network, prepared with its loss and metrics. The options go to `Model.prepare`."""
        _, loss, metrics = _core.tuner_parts(self)
        model = Model(self.network, self.inputs)
        options.setdefault("place", self._place)
        model.prepare(optimizer, NativeLayer(loss), list(map(_NativeMetric, metrics)), **options)
        return model

    def predict(self, data: NativeDataset, batch_size: int | None = None) -> dict[str, Array]:
        """What the export would give. Where batches differ in a size, zeros fill up the smaller.

        `batch_size` is by default the model's own: 32 for a file that fixes none.
        """
        if batch_size is None:
            batch_size = _core.tuner_batch_size(self)
        outputs = _core.tuner_predict(self, data, batch_size)
        return dict(zip(self.output_names, outputs, strict=True))

    def save_weights(self, path: Path) -> None:
        """A safetensors file that `weights` takes without any other option."""
        save(self.network.state_dict(), path, metadata=_core.tuner_checkpoint_metadata(self))

    def export_onnx(self, path: Path) -> None:
        """The class names, the scaling and the tokenizer go into the file's metadata."""
        _core.tuner_export(self, os.fspath(path))

    def save(self, path: Path) -> None:
        """By the path's ending: that export, the weights, or else a PEFT or a model folder."""
        _core.tuner_save(self, os.fspath(path))
