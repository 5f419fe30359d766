"""Turn texts into the token ids, attention mask and token types that a model takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tfsh._errors import InputError, listed
from tfsh._formats.tokenizer import Text, TextTokenizer
from tfsh._graph.dtypes import INT32, TensorSpec
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import declared_feed
from tfsh._model.token_inputs import TokenRole, same_sequence, token_role
from tfsh._notes import note
from tfsh._values.conform import conform
from tfsh._values.tensor import Array, Tensor


class TokenRows(NamedTuple):
    """Some encoded texts, one after the other and without padding."""

    ids: Array
    types: Array
    lengths: Array  # the number of tokens in each text


class TokenInputs:
    """The input `ids_name`, which takes token ids, and those of the inputs in `specs` that are its mask and types."""

    def __init__(self, tokenizer: TextTokenizer, ids_name: str, specs: Mapping[str, TensorSpec]) -> None:
        self.ids_name = ids_name
        self.roles: dict[str, TokenRole] = {ids_name: "ids"}
        for name, spec in specs.items():
            role = token_role(name, spec)
            if name != ids_name and role in ("mask", "types") and same_sequence(name, ids_name):
                self.roles[name] = role
        self._tokenizer = tokenizer
        self._specs = specs
        self._noted_truncation = False
        self.has_mask = "mask" in self.roles.values()
        shape = specs[ids_name].shape
        self.fixed_length = shape[-1] if shape else None
        if self.fixed_length is None and not self.has_mask:  # with a mask, more padding would change nothing
            self.fixed_length = tokenizer.padding.length
        self._max_length = min(filter(None, [self.fixed_length, tokenizer.max_length]), default=None)

    def encode(self, texts: Sequence[Text]) -> TokenRows:
        """Encode texts, and truncate those that are too long if the tokenizer says how."""
        encodings = self._tokenizer.encode(texts)
        for at, encoding in enumerate(encodings):
            if self._tokenizer.truncates and self.too_long_error(len(encoding)):
                (encodings[at],) = self._tokenizer.encode([texts[at]], self._max_length)
                self._note_truncation()
        ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32)
        types = np.fromiter(chain.from_iterable(each.type_ids for each in encodings), np.int32)
        return TokenRows(ids, types, np.array([len(each) for each in encodings], np.int64))

    def too_long_error(self, length: int) -> InputError | None:
        """Return the error for a text of this many tokens, if the model cannot take it."""
        if self._max_length is None or length <= self._max_length:
            return None
        setting = f'{{"max_length": {self._max_length}, "strategy": "LongestFirst", "direction": "Right", "stride": 0}}'
        return InputError(
            f"the text has {length:,} tokens, but the model takes at most {self._max_length:,}",
            f'shorten it, or set "truncation" in {self._tokenizer.path} to {setting}',
        )

    def feeds(self, rows: TokenRows) -> dict[str, Tensor]:
        """Return each input's tensor, with the rows padded to the longest or to the input's fixed length."""
        padding = self._tokenizer.padding
        width = self.fixed_length or int(rows.lengths.max(initial=0))
        is_token = np.arange(width) < rows.lengths[:, np.newaxis]
        if padding.on_left:
            is_token = is_token[:, ::-1]
        arrays: dict[TokenRole, Array] = {
            "ids": np.full(is_token.shape, padding.token_id, np.int32),
            "types": np.full(is_token.shape, padding.type_id, np.int32),
            "mask": is_token.astype(np.int32),
        }
        arrays["ids"][is_token] = rows.ids
        arrays["types"][is_token] = rows.types
        return {name: self._fit(name, arrays[role]) for name, role in self.roles.items()}

    def batch_feeds(self, texts: Sequence[Text], *, for_model: bool = True) -> dict[str, Tensor]:
        """Encode texts as one batch. Raise if one is too long, or if the model could not tell padding from text."""
        rows = self.encode(texts)
        if error := self.too_long_error(int(rows.lengths.max(initial=0))):
            raise error
        expects_padding = self.has_mask or self.fixed_length or self._tokenizer.padding.is_configured
        if len(set(rows.lengths.tolist())) > 1 and for_model and not expects_padding:
            raise InputError(
                "the texts differ in length, and the model has no attention mask to mark their padding",
                "give one text at a time, or score a file of them with --text COLUMN",
            )
        return self.feeds(rows)

    def _fit(self, name: str, array: Array) -> Tensor:
        """Convert a batch to an input's dtype. An input with one axis takes a single text."""
        spec = self._specs[name]
        is_single = len(spec.shape or ()) == 1 and len(array) == 1
        return conform(Tensor(INT32, array[0] if is_single else array), spec, name)

    def _note_truncation(self) -> None:
        if not self._noted_truncation:
            self._noted_truncation = True
            note(f"text beyond {self._max_length:,} tokens is cut off, as {self._tokenizer.path} says")


def token_ids_input(specs: Mapping[str, TensorSpec]) -> str:
    """Return the input that is named like token ids, or else the only one for several integers that is no mask."""
    named = [name for name, spec in specs.items() if token_role(name, spec) == "ids"]
    integers = [name for name, spec in specs.items() if spec.dtype and spec.dtype.kind == "int" and spec.shape != ()]
    found = named or [name for name in integers if token_role(name, specs[name]) is None]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"the text could go to any of {listed(found)}", "give the others a value, as NAME=VALUE")
    described = listed(f"{name} {spec}" for name, spec in specs.items()) or "none"
    hint = "an input that takes strings gets text as it is: name the column after that input"
    raise InputError(f"no input is left that takes token ids; those without a value are: {described}", hint)


def model_token_feeds(
    names: NameResolver, ids_name: str, texts: Sequence[Text], tokenizer: TextTokenizer
) -> dict[str, Tensor]:
    """Return the feeds for texts: their token ids for `ids_name`, and its mask and token types if the model has any."""
    specs = {name: declared_feed(names, name) for name in [ids_name, *names.inputs]}
    return TokenInputs(tokenizer, ids_name, specs).batch_feeds(texts)


def texts_to_encode(columns: Sequence[Tensor]) -> list[Text]:
    """Return the strings in the one argument of `tokens(...)`, or pair up those in its two arguments."""
    if len(columns) not in (1, 2) or any(len(column.shape) > 1 or not column.array.size for column in columns):
        hint = 'write tokens("a text"), tokens(["one", "another"]) for a batch, or tokens("question", "context")'
        raise InputError("tokens takes a text or a list of texts, and optionally a second one to pair it with", hint)
    try:
        firsts, *others = [[each.decode() for each in column.array.flat] for column in columns]
    except UnicodeDecodeError:
        raise InputError("tokens takes text, and this is not valid UTF-8") from None
    if not others:
        return [*firsts]
    if len(firsts) != len(others[0]):
        raise InputError(f"tokens cannot pair lists of {len(firsts):,} and {len(others[0]):,} texts")
    return [*zip(firsts, others[0], strict=True)]
