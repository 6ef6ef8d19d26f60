import json
import os

import pytest


def follow(scheduler, clock, task_id, offsets):
    """Move the clock to each next run, at these offsets from UTC, and give the times at which the runs were due."""
    for count, offset in enumerate(offsets, 1):
        clock.set(scheduler.task(task_id)["next_run"] + offset)
        runs = scheduler.finished(task_id, count)
    return [run["due"] for run in runs]


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 8 * * 0", [10, 17]),
        ("0 8 * * 7", [10, 17]),
        ("0 8 * * 1-5", [5, 6, 7, 8, 11]),
        ("0 8 20 * 2", [5, 12, 19, 20, 26]),
        (" 0\t8 * jan  sat\n", [9, 16]),
    ],
)
def test_cron_days_are_those_of_crontab(scheduler, clock, cron, days):
    task_id = scheduler("create_cron", name="n", cron=cron, prompt="p")["task_id"]
    assert follow(scheduler, clock, task_id, "Z" * len(days)) == [f"2027-01-{day:02} 08:00" for day in days]


def test_a_time_in_springs_gap_runs_right_after_it(scheduler, clock):
    clock.set("2027-03-27 00:00Z")
    task_id = scheduler("create_cron", name="n", cron="30 2 * * *", prompt="p", timezone="Europe/Berlin")["task_id"]
    dues = follow(scheduler, clock, task_id, ["+01:00", "+02:00", "+02:00"])
    assert dues == ["2027-03-27 02:30", "2027-03-28 03:00", "2027-03-29 02:30"]


@pytest.mark.parametrize("woken", ["02:30+02:00", "02:10+01:00", "02:30+01:00"])
def test_a_time_that_autumn_repeats_runs_once(scheduler, clock, woken):
    clock.set("2027-10-30 12:00Z")
    task_id = scheduler("create_daily", name="n", time="2:30", prompt="p", timezone="Europe/Berlin")["task_id"]
    clock.set(f"2027-10-31 {woken}")
    scheduler.finished(task_id)
    assert scheduler.task(task_id)["next_run"] == "2027-11-01 02:30"
    clock.set("2027-11-01 02:30+01:00")
    assert [run["due"] for run in scheduler.finished(task_id, 2)] == ["2027-10-31 02:30", "2027-11-01 02:30"]


def test_an_hourly_cron_runs_in_both_passes_of_the_repeated_hour(scheduler, clock):
    clock.set("2027-10-31 01:30+02:00")
    task_id = scheduler("create_cron", name="n", cron="@hourly", prompt="p", timezone="Europe/Berlin")["task_id"]
    dues = follow(scheduler, clock, task_id, ["+02:00", "+01:00", "+01:00"])
    assert [due[-5:] for due in dues] == ["02:00", "02:00", "03:00"]


@pytest.mark.parametrize(
    "schedule", [{"command": "create_interval", "minutes": 60}, {"command": "create_cron", "cron": "0 * * * *"}]
)
@pytest.mark.parametrize(("woken", "following"), [("18:20:00", "19:00"), ("13:00:03", "14:00")])
def test_a_late_host_catches_up_once_and_keeps_the_beat(open_scheduler, clock, model, schedule, woken, following):
    before = open_scheduler()
    task_id = before(**schedule, name="n", prompt="p")["task_id"]
    before.host.close()
    clock.set(f"2027-01-04 {woken}Z")
    after = open_scheduler()
    [run] = after.finished(task_id)
    assert (run["due"], run["started"]) == ("2027-01-04 13:00", f"2027-01-04 {woken[:5]}")
    assert (after.task(task_id)["next_run"], len(model.requests)) == (f"2027-01-04 {following}", 1)


def test_weekdays_count_from_monday(scheduler, clock):
    one = scheduler("create_weekly", name="n", weekday=0, time="09:05", prompt="p")
    assert (one["next_run"], one["weekdays"], one["task_id"]) == ("2027-01-11 09:05", ["Monday"], "t0001")
    two = scheduler("create_weekly", name="n", weekday="[6, 2]", time=" 9：05", prompt="p")
    assert (two["time"], two["weekdays"]) == ("09:05", ["Wednesday", "Sunday"])
    assert follow(scheduler, clock, two["task_id"], "ZZ") == ["2027-01-06 09:05", "2027-01-10 09:05"]


def test_the_default_zone_is_the_machines_and_stays_with_the_task(home):
    arguments = ("call", "scheduler.create_daily", "name=n", "time=08:00", "prompt=p")
    created = json.loads(home.cli(*arguments, env=os.environ | {"TZ": "Asia/Shanghai"}).stdout)
    assert "cellhost scheduler" in created["message"]
    [task] = home.host().call("scheduler", {"command": "list"})["tasks"]
    assert (task["timezone"], task["next_run"][-5:]) == ("Asia/Shanghai", "08:00")


def test_bad_schedules_are_refused_with_their_cause(scheduler, home):
    refusals = [
        ("create_cron", {"cron": "* * * * * *"}, "five fields"),
        ("create_cron", {"cron": "61 * * * *"}, "Bad minute"),
        ("create_cron", {"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ("create_cron", {"cron": "0 0 */30 2 1#5"}, "no day that will come"),
        ("create_daily", {"time": "24:00"}, "HH:MM"),
        ("create_daily", {"time": "8:00 pm"}, "24-hour"),
        ("create_daily", {"time": "08:00", "timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ("create_daily", {"time": "08:00", "timezone": "../Europe"}, "time zone"),
        ("create_daily", {"time": "08:00", "timezone": "Europe"}, "time zone"),
        ("create_weekly", {"time": "08:00", "weekday": 7}, "weekday"),
        ("create_weekly", {"time": "08:00", "weekday": []}, "weekday"),
        ("create_interval", {"minutes": 0}, "minutes"),
        ("create_interval", {"minutes": 1e300}, "minutes"),
    ]
    for command, arguments, cause in refusals:
        result = scheduler(command, name="n", prompt="p", **arguments)
        assert (result["error_type"], cause in result["error"]) == ("invalid_arguments", True), result
    assert scheduler("list")["count"] == 0
    assert [path for path in (home.path / ".cellhost/data").rglob("*") if path.is_file()] == []
