import numpy as np
import pytest

from tests.quant.files import file_decibels, noise, run_file
from tests.quant.stock_models import random_model
from w2l.export import export_model
from w2l.quant import Mode, quantize, use_mode
from w2l.runtime.model.network import Runner


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 36))]
)
def test_a_random_graph_matches_keras_in_float_and_litert_in_codes(seed):
    model, examples = random_model(seed)
    quantized = quantize(model, examples, "int8" if seed % 3 == 1 else "u8")
    for example in examples:
        expected = model(example[None]).numpy()
        with use_mode(quantized, Mode.FLOAT):
            np.testing.assert_allclose(quantized(example[None]), expected, atol=1e-4, rtol=1e-3)
        assert np.abs(quantized(example[None]) - expected).max() < 0.2 * np.abs(expected).max()
    file = export_model(quantized, examples)
    unseen = noise(1, *examples[0].shape, seed=seed)
    found, trained = run_file(file.content, unseen[0])[0], quantized(unseen).numpy()
    # An op that may be a code off moves the output by a few of its own, at most.
    step = Runner(file.content).outputs[0]["quantization"][0]
    assert np.abs(found - trained).max() <= step * (3.01 if file.inexact_ops else 1e-3)
    assert file_decibels(model, file.content, examples[0][None]) > 18
