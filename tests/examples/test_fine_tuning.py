"""The examples that start from the hub's weights. LOCKSTEP_DATA names the folder that has their files."""

import os
import re
import sys

import pytest
from launch import ROOT, command, records, run, summary

DATA = os.environ.get("LOCKSTEP_DATA")
pytestmark = [pytest.mark.skipif(not DATA, reason="LOCKSTEP_DATA is not set"), pytest.mark.timeout(900)]


def fine_tune(script, file):
    arguments = [ROOT / "examples" / script, f"{DATA}/{file}", ".", *command("", 2)]
    output = run(arguments, program=sys.executable, env={"PYTHONPATH": str(ROOT / "python")}, timeout=None)
    missing, gap = re.search(r"with (\d+) missing keys; .* differ by (\S+)\.", output).groups()
    print(script, gap, records("run", "valid"), summary("run")["test"])
    assert int(missing) == 0 and float(gap) < 1e-4


def test_distilbert_finds_spam():
    fine_tune("distilbert_sms.py", "sms_spam.csv")
    assert summary("run")["test"]["samples"] == 1114 and summary("run")["test"]["accuracy"] >= 0.98


def test_distilgpt2_improves():
    fine_tune("distilgpt2_shakespeare.py", "shakespeare.txt")
    before, *_, after = records("run", "valid")
    assert after["loss"] < before["loss"] - 0.1
