"""The annotations of a scan, and the sweep's answers in the job's log."""

from __future__ import annotations

from loss_doctor.model.ranking import Sweep
from loss_doctor.reports import Screen, github
from loss_doctor.reports.ranking.base import winner_sentence


def render(sweep: Sweep, screen: Screen) -> str:
    ranking = sweep.ranking
    answers = [winner_sentence(ranking, ranking.runs[0].name)] if ranking.runs else []
    answers += [*(f"{pattern.message}." for pattern in ranking.patterns), *ranking.notes]
    return github.render(sweep, screen) + "".join(f"lossdoctor: {answer}\n" for answer in answers)
