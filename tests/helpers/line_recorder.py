"""A pytest plugin that saves the lines of the product that each test function runs.

pytest -p line_recorder --lines FILE.json
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

lines_by_test = defaultdict(set)


def pytest_addoption(parser):
    parser.addoption("--lines", type=Path)


def pytest_collection():
    settings.register_profile("few", settings(), max_examples=5)
    settings.load_profile("few")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    lines = lines_by_test[item.originalname]

    def on_line(frame, event, argument):
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    def on_call(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("fedpob"):
            return on_line
        return None

    sys.settrace(on_call)
    try:
        return (yield)
    finally:
        sys.settrace(None)


def pytest_sessionfinish(session):
    session.config.option.lines.write_text(json.dumps(lines_by_test, default=list))
