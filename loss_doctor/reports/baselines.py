"""A run's comparison with its baselines, as a table and in sentences."""

from __future__ import annotations

from collections.abc import Sequence

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import counted, distance, listed, number, step_label
from loss_doctor.model.results import Comparison, Diagnosis, curves_of
from loss_doctor.reports.diff.base import changes

TITLES = ("Series", "Value", "Baseline", "Change", "Limit", "Compared over", "Result")
NUMBER_COLUMNS = range(1, 5)
_NEAR_THE_END = 0.9  # of the baseline's steps; a comparison that ends sooner is shown as partial


def comparison_cells(comparison: Comparison) -> tuple[str, ...]:
    """Returns a cell for each of `TITLES`."""
    value, baseline, limit = _levels(comparison)
    return comparison.series, value, baseline, _change(comparison), limit, _steps(comparison), _result(comparison)


def comparison_sentences(diagnosis: Diagnosis) -> list[str]:
    """Returns the table in sentences, for reports that have none. The notices say what could not be compared."""
    lines = [
        f"{series} is {value} over {steps}; baseline {baseline}, limit {limit}: {result}."
        for series, value, baseline, _, limit, steps, result in map(comparison_cells, diagnosis.comparison)
    ]
    return [baselines_heading([diagnosis]), *lines, *table_notes(diagnosis), *diagnosis.notices] if lines else []


def table_notes(diagnosis: Diagnosis) -> list[str]:
    """Returns the sentences under the table: what the limits allow, what changed, and where to look."""
    notes = []
    allowed = [_allowance(comparison) for comparison in diagnosis.comparison if not is_exact(comparison)]
    if allowed:
        notes.append(f"The limit allows {' and '.join(allowed)}: the tolerance, noise and another seed together.")
    if diff := diagnosis.diff:
        if changed := changes(diff):
            notes.append(f"What changed: {'; '.join(changed)}.")
        if diff.points_to and diff.same_batches:
            notes.append(f"Look at: {diff.points_to}")
    return notes


def baselines_heading(runs: Sequence[Diagnosis]) -> str:
    used = (curve.run for run in runs for comparison in run.comparison for curve in curves_of(comparison)[1:])
    names = list(dict.fromkeys(map(masked, used)))
    if len(names) == 1:
        return f"Against the baseline {names[0]}"
    return f"Against {counted(len(names), 'baseline')}: {listed(names)}"


def is_exact(comparison: Comparison) -> bool:
    """Whether it is the determinism check of `--tolerance 0`, which stops comparing at the first difference."""
    return comparison.limit == comparison.baseline


def _allowance(comparison: Comparison) -> str:
    direction = "lower" if comparison.higher_is_better else "higher"
    return f"{comparison.series} to be {distance(comparison.limit, comparison.baseline)} {direction}"


def _result(comparison: Comparison) -> str:
    if comparison.passed:
        return "passes"
    return "differs" if is_exact(comparison) else "worse"


def _levels(comparison: Comparison) -> tuple[str, ...]:
    """Returns the value, baseline and limit, with more digits where a failing value would look like its limit."""
    levels = (comparison.value, comparison.baseline, comparison.limit)
    is_close = not comparison.passed and number(comparison.value) == number(comparison.limit)
    return tuple(f"{level:.9g}" if is_close else number(level) for level in levels)


def _change(comparison: Comparison) -> str:
    text = distance(comparison.value, comparison.baseline)
    sign = "-" if comparison.value < comparison.baseline else "+"
    return text if text.endswith("x") else sign + text


def _steps(comparison: Comparison) -> str:
    first, last = step_label(comparison.first_step), step_label(comparison.last_step)
    text = f"{comparison.unit} {last}" if first == last else f"{comparison.unit}s {first}-{last}"
    is_partial = comparison.last_step < _NEAR_THE_END * comparison.baseline_last_step and not is_exact(comparison)
    return f"{text} of {step_label(comparison.baseline_last_step)}" if is_partial else text
