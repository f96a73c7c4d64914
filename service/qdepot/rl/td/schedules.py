"""Decay schedules for the learning rate alpha and the exploration rate epsilon, in compiled code."""

from typing import NamedTuple

from qdepot.rl.jit.decorators import jit_inline

CONSTANT, LINEAR, EXPONENTIAL, VISITS = 0.0, 1.0, 2.0, 3.0


class ScheduleConfig(NamedTuple):
    """Every field must be a float: another type compiles the kernels again."""

    kind: float
    start: float
    end: float
    span: float = 1.0
    """The duration of a time schedule, or the scale of a visit schedule."""
    power: float = 1.0


@jit_inline
def evaluate_time_schedule(schedule: ScheduleConfig, time: float) -> float:
    """Return the rate after `time` steps or episodes, or `end` for a constant or visit schedule."""
    if schedule.kind == LINEAR and time < schedule.span:
        return schedule.start + (schedule.end - schedule.start) * time / schedule.span
    if schedule.kind == EXPONENTIAL and time < schedule.span:
        return float(schedule.start * (schedule.end / schedule.start) ** (time / schedule.span))
    return schedule.end


@jit_inline
def evaluate_visit_schedule(schedule: ScheduleConfig, visit_count: float) -> float:
    """Return max(end, start · (span / (span + visit_count)) ** power)."""
    ratio = schedule.span / (schedule.span + visit_count)
    rate = schedule.start * (ratio if schedule.power == 1 else float(ratio**schedule.power))
    return rate if rate > schedule.end else schedule.end
