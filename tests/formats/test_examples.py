"""Every entry of the format tables does what its own examples say."""

import pytest

from loss_doctor.formats import built_in, document, table
from loss_doctor.model.log import Origin
from loss_doctor.readers.base import ReadOptions
from loss_doctor.readers.text.engine import TextEngine
from loss_doctor.sources.layout import is_named

FORMATS = built_in()
VOCABULARY = FORMATS.vocabulary
EVENTS = list(zip(table("endings", "endings") + table("markers", "milestones"), FORMATS.events, strict=True))
HEADINGS = list(zip(table("markers", "headings"), FORMATS.headings, strict=True))
DIALECTS = list(zip(table("dialects", "dialects"), FORMATS.dialects, strict=True))
NAMES = list(zip(table("names", "names"), VOCABULARY.rules, strict=True))
MARKERS = [
    *EVENTS,
    *HEADINGS,
    *DIALECTS,
    *zip(table("markers", "facts"), FORMATS.facts, strict=True),
    *zip(table("endings", "topics"), FORMATS.topics, strict=True),
]


def label(value):
    return getattr(value, "label", "")


def columns_of(line):
    engine = TextEngine(ReadOptions())
    engine.feed(f"{line}\n".encode())
    return {column.name: column.value[0] for column in engine.log(Origin("run.log")).columns}


def outcomes(entry, matches):
    """For each kind of example, what came of its examples. A kind with none gives an empty set, and so fails."""
    return [{bool(matches(example)) for example in entry.texts(key)} for key in ("matches", "ignores")]


@pytest.mark.parametrize(("entry", "marker"), MARKERS, ids=label)
def test_markers(entry, marker):
    assert outcomes(entry, marker.search) == [{True}, {False}]


@pytest.mark.parametrize(("entry", "rule"), NAMES, ids=label)
def test_names(entry, rule):
    assert outcomes(entry, lambda name: rule.matches(name, VOCABULARY.words_of(name))) == [{True}, {False}]


@pytest.mark.parametrize(("entry", "marker"), EVENTS, ids=label)
def test_no_earlier_entry_takes_an_events_lines(entry, marker):
    first = {next(other for other in FORMATS.events if other.search(line)) for line in entry.texts("matches")}
    assert first == {marker}


@pytest.mark.parametrize(("entry", "marker"), HEADINGS, ids=label)
def test_headings_reach_the_log(entry, marker):
    assert all(marker.means in columns_of(line) for line in entry.texts("matches"))


@pytest.mark.parametrize(("entry", "dialect"), DIALECTS, ids=label)
def test_dialects_read_their_lines(entry, dialect):
    if dialect.skip:
        assert all(set(columns_of(line)) <= {dialect.implies} for line in entry.texts("matches"))
    else:
        found, wanted = columns_of(entry.texts("matches")[0]), entry.keys["reads"]
        assert {name: found.get(name) for name in wanted} == pytest.approx(wanted, nan_ok=True)


@pytest.mark.parametrize("kind", document("folders")["patterns"])
def test_names_of_files(kind):
    found = [{is_named(name, kind) for name in document("folders")[key][kind]} for key in ("matches", "ignores")]
    assert found == [{True}, {False}]
