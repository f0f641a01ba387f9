import json
import os

import pytest

from tests.support import assert_one_error_line
from w2l.targets import comparison


def check(cli, model, target):
    """W2L_TARGETS=1 installs what is missing, and makes a target that is still missing fail."""
    required = os.environ.get("W2L_TARGETS")
    options = ["--only", target, "--clips", 2, "--json", *(["--install"] if required else [])]
    status, out, err = cli("targets", model, *options)
    (outcome,) = json.loads(out or pytest.fail(err))
    if outcome["status"] == "missing" and not required:
        pytest.skip(outcome["note"])
    assert (status, outcome["status"]) == (0, "ok"), outcome
    return outcome


def test_tflite_micro_runs_the_micro_file_like_the_reference_kernels(cli, exported):
    report = exported("micro")
    outcome = check(cli, report.file, "tflite-micro")
    assert outcome["agreement"] == check(cli, report.file, "reference")["agreement"]
    assert 1000 < report.arena_bytes < 100_000 and f"{report.arena_bytes:,}" in outcome["note"]


def test_vela_puts_every_op_on_the_npu(cli, exported):
    assert ", 0 on the CPU" in check(cli, exported("micro").file, "ethos-u55-128")["note"]


def test_int8_gives_the_same_codes_on_an_arm_core(cli, exported):
    agreement = check(cli, exported("int8_stream").file, "cortex-a53")["agreement"]
    assert agreement["equal_codes"] == agreement["codes"] > 1000


def test_a_target_that_differs_or_was_not_checked_fails_the_command(cli, monkeypatch):
    assert cli("targets", "an4", "--only", "tflite-micro")[0] == 1
    assert_one_error_line(cli("targets", "an4", "--only", "cortex-a5"), "did you mean cortex-a53")
    runner = comparison.Runner

    def other_on_two_threads(content, threads=1):
        return runner(content, 1, "reference") if threads == 2 else runner(content)

    monkeypatch.setattr(comparison, "Runner", other_on_two_threads)
    status, out, _ = cli("targets", "an4", "--only", "xnnpack", "--clips", 2)
    assert status == 1 and "should be equal" in out
