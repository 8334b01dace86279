"""Causal language models from Transformers folders. `docs/generation.md` is the manual."""

from __future__ import annotations

import json
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from oarlock import _core
from oarlock._framework import CPUPlace, ReferencePlace
from oarlock._types import Array, Path
from oarlock.io._text import Tokenizer
from oarlock.nn._layer import Layer, NativeLayer
from oarlock.nn._loss import LabelledLoss
from oarlock.static._executor import Executor

__all__ = ["Completion", "GenerateOptions", "LanguageModel", "load"]

_Finish: TypeAlias = Literal["stop", "length", "context", "cancelled"]
#: A user's turn, a row of data, a conversation, or ids.
_Prompt: TypeAlias = str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Sequence[int] | Array


class Completion(str):
    """The new text, without special tokens.

    Attributes:
        ids: Its tokens, without a stop token.
        finish: Why it ended: "stop", "length", "context" or "cancelled".
    """

    ids: list[int]
    finish: _Finish

    def __new__(cls, text: str, ids: Iterable[int] = (), finish: _Finish = "stop") -> Self:
        """From its three parts."""
        completion = super().__new__(cls, text)
        completion.ids, completion.finish = list(ids), finish
        return completion


class GenerateOptions(TypedDict, total=False):
    """The keywords of generation. None is no value."""

    max_new_tokens: int | None
    #: By default these four are the folder's. A temperature of 0 is greedy.
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    #: By default each call has a new one.
    seed: int | None
    stop_ids: Sequence[int] | None
    batch_size: int | None
    #: Keeps the keys and values for the next such call, as a chat should.
    keep_cache: bool
    #: Takes the index of a prompt and each new piece of its text. Returning False cancels.
    on_text: Callable[[int, str], object] | None


class _NextTokenLoss(NativeLayer, LabelledLoss):
    def __init__(self, handle: _core.Handle) -> None:
        self._attach(handle)


class LanguageModel(NativeLayer):
    """A layer from ids [rows, length] to logits, with the weight names of Transformers.

    It trains like any other, and `generate` and `save` use its latest weights.
    """

    @property
    def tokenizer(self) -> Tokenizer:
        """The folder's."""
        return Tokenizer(_core.language_tokenizer(self))

    @property
    def stop_ids(self) -> list[int]:
        """The tokens that end an answer."""
        return _core.language_stop_ids(self)

    @property
    def max_positions(self) -> int:
        """The most tokens of a prompt and its completion together."""
        return _core.language_max_positions(self)

    def prompt_ids(self, prompt: _Prompt) -> list[int]:
        """What `generate` gives the model, up to and with the opening of the answer."""
        if isinstance(prompt, bytes | bytearray):
            raise TypeError("a prompt cannot be bytes: decode them first")
        if isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        if not isinstance(prompt, Mapping):
            items: list[Any] = list(prompt)
            if not items or not isinstance(items[0], Mapping):
                return list(map(operator.index, items))
            prompt = {"messages": items}
        return _core.language_row_prompt(self, json.dumps(prompt))

    def add_lora(
        self,
        rank: int = 8,
        alpha: float | None = None,
        *,
        dropout: float = 0,
        rslora: bool = False,
        targets: str | None = None,
    ) -> Self:
        """Freezes the model's own weights, and adds an adapter to train instead.

        `alpha` is twice the rank by default. `targets` is a regular expression for the whole names
        of the layers to adapt: by default every linear layer but the head.
        """
        options = {"rank": rank, "alpha": alpha, "dropout": dropout, "rslora": rslora}
        _core.language_add_lora(self, options | {"targets": targets or ""})
        self._attach(self._handle)
        return self

    def loss(self) -> Layer:
        """The loss for a `Model` of this layer, whose labels are the next ids or -100.

        That model then packs its batches, and never holds all the logits.
        """
        return _NextTokenLoss(_core.language_loss(self))

    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: _Prompt, **options: Unpack[GenerateOptions]
    ) -> Completion: ...

    @overload
    def generate(
        self, prompt: Sequence[_Prompt], **options: Unpack[GenerateOptions]
    ) -> list[Completion]: ...

    def generate(self, prompt: Any, **options: Any) -> Completion | list[Completion]:
        """The completion of one prompt, or a list of them for a list of prompts.

        A prompt is a user's turn as a string, a list of messages, a row of data as a dict, or a
        list of ids to continue. As in a row of data, a last turn of the assistant is left out.
        """
        is_one = _is_one_prompt(prompt)
        prompts = [self.prompt_ids(one) for one in ([prompt] if is_one else prompt)]
        call = self._call(options)
        made = [Completion(*one) for one in _core.language_generate(self, prompts, call)]
        return made[0] if is_one else made

    def generate_file(
        self,
        data: Path,
        out: Path,
        *,
        encoding: str | None = None,
        columns: Sequence[str] = (),
        **options: Unpack[GenerateOptions],
    ) -> list[Completion]:
        """Answers each row of `data`, and writes `out` with a JSON line for each."""
        file = {"data": os.fspath(data), "encoding": encoding or "", "columns": columns}
        made = _core.language_generate_file(self, os.fspath(out), self._call(options) | file)
        return [Completion(*one) for one in made]

    def save(
        self,
        path: Path,
        *,
        merged: bool = False,
        dtype: Literal["float32", "float16", "bfloat16", "q8_0"] | None = None,
    ) -> None:
        """Writes the adapter as a PEFT folder, if there is one, or else a model folder.

        With `merged` or a `dtype`, and for a .gguf file, it writes the whole model with the adapter
        merged in.
        """
        if merged or dtype:
            _core.language_save_merged(self, os.fspath(path), dtype or "")
        else:
            _core.language_save(self, os.fspath(path))

    def _call(self, options: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := options.keys() - GenerateOptions.__annotations__.keys():
            raise TypeError(f"unknown option(s): {', '.join(sorted(unknown))}")
        for note in _core.language_notes(self):
            warnings.warn(note, stacklevel=3)
        return {name: value for name, value in options.items() if value is not None}


def _is_one_prompt(prompt: Any) -> bool:
    if isinstance(prompt, str | Mapping):
        return True
    first = prompt[0] if len(prompt) else None
    return isinstance(first, int | np.integer) or (isinstance(first, Mapping) and "role" in first)


def load(
    folder: Path,
    *,
    adapter: Path | None = None,
    quantize: Literal["int8", "int4"] | None = None,
    place: CPUPlace | ReferencePlace | None = None,
) -> LanguageModel:
    """Reads a Transformers folder of a causal language model.

    Args:
        folder: As `save_pretrained` writes it, or as the hub's cache holds it.
        adapter: A PEFT folder, whose weights are then the ones that train.
        quantize: Keeps the matrices, frozen, in so many bits.
        place: Where `generate` runs.
    """
    paths = os.fspath(folder), os.fspath(adapter or "")
    return LanguageModel(_core.language_load(*paths, quantize or "", Executor(place)))
