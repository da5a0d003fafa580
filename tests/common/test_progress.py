"""Long work says what it is doing."""

import re
import time

import pytest
from helpers import wait_for

from phantom_market.common import console, progress


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 0.02)


def heard(capsys, text):
    return wait_for(lambda: re.search(rf"(?m)^\[\d+:\d\d\] {text}$", capsys.readouterr().err), seconds=30)


def test_a_silence_is_filled_with_the_innermost_work(capsys):
    with progress.progress_bar(10, "Compiling") as update:
        assert heard(capsys, "Compiling")
        with progress.activity("Planning") as planning:
            assert heard(capsys, "Planning")
            planning.text = "Planning: 50%"
            assert heard(capsys, "Planning: 50%")
        update(5, "Training")
        assert heard(capsys, "Training")
    capsys.readouterr()
    time.sleep(0.1)
    assert capsys.readouterr() == ("", "")


def test_quiet_work_and_quick_work_say_nothing(capsys, monkeypatch):
    with console.quietly(), progress.activity("Planning"), progress.progress_bar(1, "Training"):
        time.sleep(0.1)
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 3600)
    with progress.activity("Planning"):
        time.sleep(0.1)
    assert capsys.readouterr() == ("", "")
