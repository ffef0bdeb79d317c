"""A pytest plugin that writes a line of JSON as each test ends, so that a time limit loses none."""

import json
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, required=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" or not report.passed:
        benchmark = (item.funcargs or {}).get("benchmark")
        line = {"test": item.nodeid, "outcome": report.outcome}
        line["figures"] = benchmark.extra_info if benchmark else {}
        with item.config.getoption("--outcomes").open("a") as file:
            file.write(json.dumps(line) + "\n")
    return report
