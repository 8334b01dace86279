"""Text as token ids. `docs/data.md` lists the parts of `tokenizer.json` that are understood."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from oarlock import _core
from oarlock._types import ArrayLike, Path
from oarlock.io._dataset import NativeDataset

TokenField: TypeAlias = Literal["input_ids", "attention_mask", "token_type_ids"]


@dataclass(frozen=True)
class Encoding:
    """The ids, and for each the number of its text: usually 0 in the first, and 1 in the second."""

    ids: list[int]
    type_ids: list[int]


class Tokenizer:
    """WordPiece, with the ids that Hugging Face's `tokenizers` gives. It never pads."""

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

    def token_to_id(self, token: str) -> int | None:
        """None if there is no such token."""
        return _core.tokenizer_token_to_id(self, token)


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
    ) -> None:
        options = {
            "tokenizer": tokenizer,
            "fields": fields,
            "max_length": max_length,
            "fixed_length": fixed_length,
        }
        super().__init__(_core.texts_dataset(text_columns(texts, pairs), labels, options))


def text_columns(texts: Sequence[str], pairs: Sequence[str] | None) -> list[list[str]]:
    """One list, or two for pairs."""
    if isinstance(texts, str) or isinstance(pairs, str):
        raise TypeError("expected a list of texts, not one text")
    return [list(texts)] if pairs is None else [list(texts), list(pairs)]
