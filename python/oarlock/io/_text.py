"""Text as token ids. `docs/data.md` lists the parts of `tokenizer.json` that are understood."""

import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self, SupportsIndex, TypeAlias

from oarlock import _core
from oarlock._types import ArrayLike, Path
from oarlock.io._dataset import NativeDataset

TokenField: TypeAlias = Literal[
    "input_ids", "attention_mask", "token_type_ids", "position_ids", "key_padding_mask"
]
PaddingSide: TypeAlias = Literal["right", "left"]


@dataclass(frozen=True)
class Encoding:
    """The ids, and for each its type and where it lies in its text.

    The type is usually 0 in the first text, and 1 in the second. `text[begin:end]` is what a token
    with the offsets `(begin, end)` covers. Those that `add_special_tokens` adds have `(0, 0)`.
    """

    ids: list[int]
    type_ids: list[int]
    offsets: list[tuple[int, int]]


class Tokenizer:
    """WordPiece, BPE or Unigram, with the results of Hugging Face's `tokenizers`. It never pads."""

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """From a `tokenizer.json`, or a folder that has one."""
        return cls(_core.tokenizer_from_file(os.fspath(path)))

    @classmethod
    def from_json(cls, json: str) -> Self:
        """From the text of such a file."""
        return cls(_core.tokenizer_from_json(json))

    def encode(
        self,
        text: str,
        pair: str | None = None,
        *,
        add_special_tokens: bool = True,
        max_length: int | None = None,
    ) -> Encoding:
        """Of one text or a pair. `max_length` is by default the file's, and 0 for no limit."""
        return Encoding(*_core.tokenizer_encode(self, text, pair, add_special_tokens, max_length))

    def decode(self, ids: Iterable[SupportsIndex], skip_special_tokens: bool = True) -> str:
        """The text of the ids. An id without a token is left out."""
        return _core.tokenizer_decode(self, list(map(operator.index, ids)), skip_special_tokens)

    def token_to_id(self, token: str) -> int | None:
        """None if there is no such token."""
        return _core.tokenizer_token_to_id(self, token)

    def id_to_token(self, id: int) -> str | None:
        """None if no token has this id."""
        return _core.tokenizer_id_to_token(self, id)

    @property
    def pad_id(self) -> int:
        """The id that `Texts` pads with."""
        return _core.tokenizer_padding(self)[0]

    @property
    def padding_side(self) -> PaddingSide:
        """The file's, or the right if it names none."""
        return "left" if _core.tokenizer_padding(self)[1] else "right"


class Texts(NativeDataset):
    """Texts as int64 `fields`, then their labels. A batch is padded to its longest text."""

    def __init__(
        self,
        texts: Sequence[str],
        labels: ArrayLike | None = None,
        *,
        tokenizer: Tokenizer,
        pairs: Sequence[str] | None = None,
        fields: Sequence[TokenField] = ("input_ids", "attention_mask"),
        max_length: int | None = None,
        fixed_length: bool = False,
        padding_side: PaddingSide | None = None,
    ) -> None:
        options = {
            "tokenizer": tokenizer,
            "fields": fields,
            "max_length": max_length,
            "fixed_length": fixed_length,
            "padding_side": padding_side,
        }
        super().__init__(_core.texts_dataset(text_columns(texts, pairs), labels, options))


def text_columns(texts: Sequence[str], pairs: Sequence[str] | None) -> list[list[str]]:
    """One list, or two for pairs."""
    if isinstance(texts, str) or isinstance(pairs, str):
        raise TypeError("expected a list of texts, not one text")
    return [list(texts)] if pairs is None else [list(texts), list(pairs)]
