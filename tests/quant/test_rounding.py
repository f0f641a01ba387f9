import keras
import numpy as np
import pytest

from w2l.quant import FakeQuant, Mode, QuantConv1D, calibrate, use_mode
from w2l.quant.quality.rounding import round_kernels


@pytest.mark.parametrize("per_channel", [True, False])
def test_compensated_rounding_stays_on_the_grid_and_halves_the_error(per_channel):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(6, 16))  # sixteen channels that hold six signals, and an offset
    seen, unseen = np.float32(rng.normal(size=(2, 4, 200, 6)) @ mixing + 3)
    first, kernel = FakeQuant(), FakeQuant(4, per_channel=per_channel)
    layer = QuantConv1D(8, 3, input_quant=first, weight_quant=kernel, output_quant=FakeQuant())
    model = keras.Sequential([keras.Input([None, 16]), first, layer])
    calibrate(model, seen)
    with use_mode(model, Mode.FLOAT):
        wanted = model(unseen)

    before = np.std(model(unseen) - wanted)
    round_kernels(model, [layer], [seen[:2], seen[2:]])
    assert np.sqrt(np.mean(np.square(model(unseen) - wanted))) < before / 2
    np.testing.assert_allclose(kernel(layer.kernel.value), layer.kernel, atol=1e-7)
