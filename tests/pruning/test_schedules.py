import json

import numpy as np
import pytest

import bitwright as bw

GRADUAL = bw.GradualSchedule(100, 1000, 0.0, 0.5, 100)
EVERY = [
    GRADUAL,
    bw.GradualSchedule(0, 100, 0.1, 0.5, 30),
    bw.GradualSchedule(np.int64(10), 20, 0.1, np.float32(0.5), 0),
    bw.CubicSchedule(0, 100, 0.7),
    bw.OneShotSchedule(5, 0.3),
]


def events(schedule):
    return [step for step in range(2000) if schedule.should_prune_at_step(step)]


def test_sparsity_follows_each_curve():
    assert [GRADUAL.sparsity_at_step(step) for step in (50, 550, 1000, 5000)] == [0, 0.25, 0.5, 0.5]
    cubic = [EVERY[3].sparsity_at_step(step) for step in (0, 25, 50, 75, 100)]
    assert cubic == pytest.approx([0, 0.4047, 0.6125, 0.6891, 0.7], abs=1e-4)
    assert [EVERY[4].sparsity_at_step(step) for step in (4, 5, 6)] == [0, 0.3, 0.3]
    assert EVERY[2].sparsity_at_step(0) == 0.1


def test_the_end_always_prunes_and_is_counted():
    assert [events(schedule) for schedule in EVERY[1:3]] == [[0, 30, 60, 90, 100], [10, 20]]
    assert [schedule.num_pruning_steps() for schedule in EVERY] == [10, 5, 2, 101, 1]
    for schedule in EVERY:
        steps = events(schedule)
        assert len(steps) == schedule.num_pruning_steps()
        assert not schedule.is_complete(steps[-1])
        assert schedule.is_complete(steps[-1] + 1)


@pytest.mark.parametrize("schedule", EVERY)
def test_a_schedule_survives_json(schedule):
    values = json.loads(json.dumps(schedule.to_dict()))
    assert bw.Schedule.from_dict(values) == type(schedule).from_dict(values) == schedule


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bw.GradualSchedule(5, 5, 2.0, 0.5, 1), "end_step .* not 5"),
        (lambda: bw.GradualSchedule(0, 5, -0.1, 2.0, 1), "initial_sparsity .* not -0.1"),
        (lambda: bw.GradualSchedule(0, 5, 0.0, float("nan"), 1), "final_sparsity .* not nan"),
        (lambda: bw.GradualSchedule(0, 5, 0.6, 0.5, 1), "at least initial_sparsity"),
        (lambda: bw.GradualSchedule(0, 5, 0.0, 0.5, -1), "frequency"),
        (lambda: bw.CubicSchedule(0.5, 5), "start_step"),
        (lambda: bw.OneShotSchedule(0, 50), "sparsity .* not 50"),
        (lambda: bw.Schedule.from_dict({"type": "sine"}), "'sine'"),
        (lambda: bw.Schedule.from_dict({"type": "cubic"}), "start_step"),
    ],
)
def test_the_first_bad_field_is_named(make, message):
    with pytest.raises(bw.BitwrightError, match=message):
        make()
