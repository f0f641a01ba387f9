import pytest

from tests.support import assert_one_error_line, run_config
from w2l.assets import asset
from w2l.cli.hydra_commands import compose
from w2l.config import ExportConfig

OPTIONS = [f"{path.parent.name}={path.stem}" for path in sorted(asset("conf").glob("*/*.yaml"))]


@pytest.mark.parametrize("option", OPTIONS)
def test_every_shipped_config_composes(option, request):
    if option.startswith("export="):
        assert compose(ExportConfig, "export", [option]).export.name in (None, option[7:])
    else:
        start = [f"init_from={request.getfixturevalue('u8_run')}"] if option == "start=run" else []
        assert run_config(option, *start, "data.root=here").data.root == "here"


@pytest.mark.parametrize(
    "override, message",
    [
        ("train.learning_rat=0.1", "did you mean train.learning_rate?"),
        ("+train.learning_rat=0.1", "did you mean learning_rate?"),
        ("model=smal", "did you mean small?"),
        ("quant.weight_bits=9", "between 2 and 8"),
        ("quant.rule=magic", "one of learned, clipped, ema, frozen"),
        ("train.float_steps=many", "a whole number"),
        ("train.learning_rate=nan", "between"),
        ("model.look_ahead=35", "multiple of the stride"),
        ("data.alphabet=abc", "must hold a space"),
        ("data=an4", "pass data.root="),
        ("data=custom", "data.train="),
        ("quant.rule=(é)", "write it as 'quant.rule=\"(é)\"'"),
        ("init_from=nowhere", "no float weights"),
        ("data.train=nowhere.csv", "No such file"),
    ],
)
def test_a_bad_setting_fails_at_once_in_one_line(cli, tmp_path, monkeypatch, override, message):
    monkeypatch.chdir(tmp_path)
    assert_one_error_line(cli("train", override), message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("folder", ["données (v2), e=1", "~/it's [a] #1 & 2", "2026"])
def test_any_folder_name_needs_no_inner_quotes(folder):
    config = run_config(f"data.train={folder}", f"run_dir={folder}")
    assert config.data.train == config.run_dir == folder


def test_export_says_when_there_is_no_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_one_error_line(cli("export"), "no run under runs/")
    assert_one_error_line(cli("export", "run_dir=."), "not a run folder")
