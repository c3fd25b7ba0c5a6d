"""The records of TensorBoard's HParams plugin, which PyTorch, Lightning and Keras write."""

from __future__ import annotations

from loss_doctor.readers.protowire import FIXED64, VARINT, Spans, Wire, tag

HPARAMS_TAG = b"_hparams_/session_start_info"
# The numbers of the fields from a summary's value down: metadata, plugin data, content, session start, entries.
_PATH_TO_ENTRIES = (9, 1, 2, 3, 1)


def hparams_in(wire: Wire, values: Spans) -> dict[str, object]:
    """Returns the hyperparameters that the plugin stored among these summary values."""
    (names,) = wire.fields(values, tag(1))
    names = names.take(names.end - names.start == len(HPARAMS_TAG))
    entries = values.take(names.owner[[name == HPARAMS_TAG for name in wire.texts(names)]])
    for number in _PATH_TO_ENTRIES:
        (entries,) = wire.fields(entries, tag(number))
    keys, entry_values = wire.fields(entries, tag(1), tag(2))
    numbers, texts, booleans = wire.fields(entry_values, tag(2, FIXED64), tag(3), tag(4, VARINT))
    found: dict[int, object] = {}
    for kind, settings in (
        (numbers, wire.floats(numbers.start, "<f8").tolist()),
        (texts, [text.decode(errors="replace") for text in wire.texts(texts)]),
        (booleans, (wire.varints(booleans.start)[0] > 0).tolist()),
    ):
        found |= zip(entry_values.owner[kind.owner].tolist(), settings, strict=True)
    named = zip(keys.owner.tolist(), wire.texts(keys), strict=True)
    return {key.decode(errors="replace"): found.get(owner) for owner, key in named}
