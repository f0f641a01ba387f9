import logging
import os
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import export, train

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Or random weights would depend on which tests a worker ran before, its fixtures' too."""
    import keras

    keras.utils.set_random_seed(zlib.crc32(item.nodeid.encode()))


@pytest.fixture(autouse=True)
def logs_as_in_a_new_process():
    """A command prints its logs, and would go on doing so for the tests that come after it."""
    logger = logging.getLogger("w2l")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session", autouse=True)
def own_feature_cache(tmp_path_factory):
    os.environ["W2L_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("W2L_CORPORA"):
        pytest.skip("set W2L_CORPORA to a folder with an4, librispeech and audio-formats")
    return Path(os.environ["W2L_CORPORA"]).resolve()


@pytest.fixture(scope="session")
def u8_run(tmp_path_factory):
    """A finished run of ten float and twenty quantized steps."""
    return train(tmp_path_factory.mktemp("u8") / "run")


@pytest.fixture(scope="session")
def int8_run(tmp_path_factory, u8_run):
    folder = tmp_path_factory.mktemp("int8") / "run"
    return train(folder, "quant=int8", f"init_from={u8_run}", "train.float_steps=0")


@pytest.fixture(scope="session")
def exported(request):
    """Export's report by target name, each made once."""
    reports = {}

    def report(name):
        if name not in reports:
            run = request.getfixturevalue("u8_run" if name.startswith("u8") else "int8_run")
            reports[name] = export(run, f"export={name}")
        return reports[name]

    return report


@pytest.fixture(params=["eager", "graph", "xla"])
def in_mode(request):
    """Wraps a function to run eagerly, in tf.function, or under XLA."""
    import tensorflow as tf

    if request.param == "eager":
        return lambda fn: fn
    return lambda fn: tf.function(fn, jit_compile=request.param == "xla", autograph=False)


@pytest.fixture
def cli(capsys):
    """Runs `w2l ...` in this process, and returns (status, stdout, stderr)."""
    from w2l.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
