import pytest

from tests.quant.family import FAMILY, WITH_FLOAT, F, glu_network, wavenet
from tests.quant.files import noise, tensor_types, through_a_file
from tests.quant.stock_models import as_if_trained

QUICK = [(WITH_FLOAT[1], "u8"), (glu_network, "int8"), (wavenet, "u8")]
CASES = [
    pytest.param(build, scheme, marks=[] if (build, scheme) in QUICK else [pytest.mark.slow])
    for build in FAMILY
    for scheme in ("u8", "int8", "w8a8")
    if scheme != "w8a8" or build in FAMILY[::3]
]


@pytest.mark.parametrize("build, scheme", CASES)
def test_each_network_quantizes_in_one_call_and_its_file_is_near_float(build, scheme):
    model = as_if_trained(build())
    frames, *rest = model.inputs[0].shape[1:] if hasattr(model, "inputs") else (None, F)
    examples, unseen = noise(48, frames or 50, *rest), noise(6, frames or 83, *rest, seed=1)
    file, decibels = through_a_file(model, examples, unseen, scheme)
    assert decibels > 26
    assert bool(file.float_ops) == (build in WITH_FLOAT or scheme == "w8a8")
    if scheme == "u8" and not file.float_ops:
        assert tensor_types(file.content) == {"uint8", "int32"}
    assert file.equal_codes >= file.codes * (0.9 if file.inexact_ops else 1)
