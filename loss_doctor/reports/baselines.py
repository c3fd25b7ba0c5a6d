"""A run's comparison with its baselines, as a table and in sentences."""

from __future__ import annotations

from collections.abc import Sequence

from loss_doctor.display.masking import masked
from loss_doctor.display.wording import counted, distance, listed, number, step_label
from loss_doctor.model.results import Comparison, Diagnosis, curves_of
from loss_doctor.reports.diff.base import changes

TITLES = ("Series", "Value", "Baseline", "Change", "Limit", "Compared over", "Result")
NUMBERS = range(1, 5)  # the columns that hold one
_NEAR_THE_END = 0.9  # of the baseline's steps


def cells(one: Comparison) -> tuple[str, ...]:
    value, baseline, limit = _numbers(one)
    return one.series, value, baseline, _change(one), limit, _steps(one), _result(one)


def sentences(diagnosis: Diagnosis) -> list[str]:
    """For reports that have no tables. The notices say what could not be compared."""
    lines = [
        f"{series} is {value} over {steps}; baseline {baseline}, limit {limit}: {result}."
        for series, value, baseline, _, limit, steps, result in map(cells, diagnosis.comparison)
    ]
    return [against([diagnosis]), *lines, *beside_the_table(diagnosis), *diagnosis.notices] if lines else []


def beside_the_table(diagnosis: Diagnosis) -> list[str]:
    """What the limits allow, and what changed."""
    allowed = [
        f"{one.series} to be {distance(one.limit, one.baseline)} {'lower' if one.higher_is_better else 'higher'}"
        for one in diagnosis.comparison
        if not is_exact(one)
    ]
    lines = (
        [f"The limit allows {' and '.join(allowed)}: the tolerance, noise and another seed together."]
        if allowed
        else []
    )
    if diff := diagnosis.diff:
        lines += [f"What changed: {'; '.join(changed)}."] if (changed := changes(diff)) else []
        lines += [f"Look at: {diff.points_to}"] if diff.points_to and diff.same_batches else []
    return lines


def against(runs: Sequence[Diagnosis]) -> str:
    used = (curve.run for run in runs for one in run.comparison for curve in curves_of(one)[1:])
    names = list(dict.fromkeys(map(masked, used)))
    return f"Against {'the baseline' if len(names) == 1 else counted(len(names), 'baseline') + ':'} {listed(names)}"


def is_exact(one: Comparison) -> bool:
    """The determinism check, which stops comparing at the first difference."""
    return one.limit == one.baseline


def _result(one: Comparison) -> str:
    return "passes" if one.passed else "differs" if is_exact(one) else "worse"


def _numbers(one: Comparison) -> tuple[str, ...]:
    """With more digits where a failing value would look like its limit."""
    levels = (one.value, one.baseline, one.limit)
    is_close = not one.passed and number(one.value) == number(one.limit)
    return tuple(f"{level:.9g}" if is_close else number(level) for level in levels)


def _change(one: Comparison) -> str:
    text = distance(one.value, one.baseline)
    return text if text.endswith("x") else f"{'-' if one.value < one.baseline else '+'}{text}"


def _steps(one: Comparison) -> str:
    first, last = step_label(one.first_step), step_label(one.last_step)
    text = f"{one.unit} {last}" if first == last else f"{one.unit}s {first}-{last}"
    is_partial = one.last_step < _NEAR_THE_END * one.baseline_last_step and not is_exact(one)
    return f"{text} of {step_label(one.baseline_last_step)}" if is_partial else text
