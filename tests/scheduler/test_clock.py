"""A clock that is wrong for a while, or is set back."""

import pytest

from support import wait_until
from support.tasks import prompt_of

HOURLY = {"command": "create_interval", "minutes": 60}
ON_THE_HOUR = {"command": "create_cron", "cron": "0 * * * *"}
DAILY = {"command": "create_daily", "time": "13:00"}


def next_run(scheduler, task_id):
    return scheduler.task(task_id)["next_run"]


@pytest.mark.parametrize("schedule", [HOURLY, ON_THE_HOUR, DAILY])
def test_tasks_run_on_time_once_a_jump_ahead_is_corrected(scheduler, clock, schedule):
    task_id = scheduler(**schedule, name="n", prompt="p")["task_id"]
    clock.set("2028-01-04 12:10Z")
    scheduler.finished(task_id)
    clock.set("2027-01-04 12:20Z")
    assert next_run(scheduler, task_id) == "2027-01-04 13:00"
    clock.set("2027-01-04 13:00Z")
    assert scheduler.finished(task_id, 2)[1]["started"] == "2027-01-04 13:00"


def test_the_ticker_finds_the_correction_by_itself_after_a_restart(open_scheduler, clock, model):
    clock.set("2028-01-04 12:00Z")
    before = open_scheduler(running=False)
    before.hourly("due")
    before("run_now", task_id=before.hourly("asked for"))
    before.host.close()
    clock.set("2027-01-04 12:30Z")
    open_scheduler()
    wait_until(lambda: model.requests)
    clock.set("2027-01-04 13:00Z")
    wait_until(lambda: len(model.requests) == 3)
    assert sorted(map(prompt_of, model.requests)) == ["asked for", "asked for", "due"]


@pytest.mark.parametrize(
    ("schedule", "set_to", "following"),
    [
        (HOURLY, "12:59:30", "04 14:00"),
        (ON_THE_HOUR, "12:59:30", "04 14:00"),
        (DAILY, "12:59:30", "05 13:00"),
        (DAILY, "10:30:00", "05 13:00"),
        (ON_THE_HOUR, "10:30:00", "04 11:00"),
        (HOURLY, "10:30:00", "04 11:00"),
    ],
)
def test_a_small_step_back_repeats_no_run_and_holds_up_no_frequent_task(scheduler, clock, schedule, set_to, following):
    task_id = scheduler(**schedule, name="n", prompt="p")["task_id"]
    clock.set("2027-01-04 13:00Z")
    scheduler.finished(task_id)
    clock.set(f"2027-01-04 {set_to}Z")
    assert next_run(scheduler, task_id) == f"2027-01-{following}"


def test_a_small_step_back_doesnt_bring_an_intervals_first_run_forward(scheduler, clock):
    task_id = scheduler.hourly()
    clock.now -= 5
    assert next_run(scheduler, task_id) == "2027-01-04 13:00"


@pytest.mark.parametrize("schedule", [HOURLY, DAILY])
def test_a_wrong_date_at_boot_causes_no_run(scheduler, clock, schedule):
    task_id = scheduler(**schedule, name="n", prompt="p")["task_id"]
    clock.set("1970-01-01 00:00:30Z")
    assert next_run(scheduler, task_id).startswith("1970-01-01")
    clock.set("2027-01-04 12:30Z")
    assert (next_run(scheduler, task_id), scheduler.runs(task_id)) == ("2027-01-04 13:00", [])


def test_a_task_disabled_meanwhile_stays_disabled(scheduler, clock):
    task_id = scheduler.hourly()
    clock.set("2020-01-01 00:00Z")
    scheduler("list")
    scheduler("disable", task_id=task_id)
    clock.set("2027-01-04 12:30Z")
    assert next_run(scheduler, task_id) is None
