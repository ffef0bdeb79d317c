"""The GPU check's own workings, which need no GPU."""

import json

from tests.gpu import table
from tests.gpu.check import check
from tests.gpu.jobs import STAGES, Job

TESTS = """
import time

def test_timed(benchmark):
    benchmark.pedantic(time.time)
    benchmark.extra_info["ratio"] = 2

def test_wrong():
    assert False

def test_stuck():
    time.sleep(600)
"""


def test_failures_and_time_limits_are_recorded_with_what_came_before(tmp_path):
    (file := tmp_path / "test_some.py").write_text(TESTS)
    arguments = str(file), "-m", "", "--rootdir", str(tmp_path)
    stages = [[Job("short", 60, (*arguments, "-k", "not stuck"))], [Job("long", 10, arguments)]]
    out = tmp_path / "out/record.json"
    assert not check(stages, {"commit": "abc"}, out)
    record = json.loads(out.read_text())
    assert [job["status"] for job in record["jobs"].values()] == ["failed", "timed out"]
    for job in record["jobs"].values():
        assert job["tests"] == {"passed": 1, "failed": 1}
        assert job["failed"] == ["test_some.py::test_wrong"]
    assert record["commit"] == "abc" and record["benchmarks"] == {"test_timed": {"ratio": 2}}


def test_the_time_limits_add_up_to_eight_minutes_at_most():
    assert sum(max(job.seconds for job in stage) for stage in STAGES) <= 480


def test_the_docs_show_the_committed_record():
    for path, text in table.pages(json.loads(table.RECORD.read_text())):
        assert path.read_text() == text, "run `python -m tests.gpu.table`"
