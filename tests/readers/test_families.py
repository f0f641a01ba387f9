"""The CTC models of transformers, and their processors, against transformers itself."""

import json

import numpy as np
import pytest

from tests.quant.files import kept, noise, run_file
from tests.support import DIGITS
from w2l.export import export_model
from w2l.model.front_ends import build_front_end
from w2l.model.hub import HubFolder
from w2l.quant import quantize
from w2l.runtime import Recognizer, read_audio

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
from tests.readers.families import FAMILIES, family  # noqa: E402
from w2l.readers.hub_export import export  # noqa: E402

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_right_at_several_lengths(name, tmp_path):
    model, features = family(name)
    export(model, features, tmp_path / "m.onnx")
    content = export_model(quantize(tmp_path / "m.onnx", scheme="dynamic")).content
    for frames in (17, 64, 333):
        x = noise(frames, features) if features else noise(320 * frames + 7)
        with torch.no_grad():
            expected = model(torch.tensor(x[None])).logits.numpy()
        assert kept(expected, run_file(content, x)[0]) > 20, frames


def test_parakeet_hears_and_spells_as_in_transformers(cli, tmp_path):
    import tokenizers

    pieces = ["<unk>", "▁the", "▁", "s", "e", "▁on", "'", "<pad>"]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(pieces)}, []))
    inner.decoder = tokenizers.decoders.Metaspace()
    tokenizer = transformers.ParakeetTokenizer(
        tokenizer_object=inner, pad_token="<pad>", unk_token="<unk>"
    )
    processor = transformers.ParakeetProcessor(transformers.ParakeetFeatureExtractor(), tokenizer)
    model, folder, out = family("parakeet")[0], tmp_path / "hub", tmp_path / "m.tflite"
    for each in (model, processor):
        each.save_pretrained(folder)
    status, text, _ = cli("quantize", folder, "-o", out, "--json")
    assert status == 0 and json.loads(text)["scheme"] == "dynamic"

    recognizer, samples = Recognizer(out), read_audio(DIGITS)[0]
    heard = processor.feature_extractor(samples, sampling_rate=16000, return_tensors="pt")
    expected = heard.input_features[0, : int(heard.attention_mask.sum())].numpy()
    features = recognizer.features(samples, 16000)
    assert np.abs(features - expected).max() < 1e-3
    numbers = np.append(np.arange(1, 7), 7)[recognizer.logits(features).argmax(axis=1)]
    spelt = tokenizer.decode(numbers.tolist(), skip_special_tokens=True).split()
    assert len(spelt) > 2 and recognizer.transcribe(samples, 16000).text.split() == spelt


def test_very_quiet_audio_gets_the_gain_of_the_extractor(tmp_path):
    extractor = transformers.Wav2Vec2FeatureExtractor()
    extractor.save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text('{"<pad>": 0, "a": 1}')
    (tmp_path / "model.onnx").touch()
    front_end, samples = build_front_end(HubFolder.read(tmp_path).features), noise(3200) * 1e-4
    found = front_end.from_energies(front_end.energies(samples)).ravel()
    assert np.allclose(found, extractor(samples, sampling_rate=16000).input_values[0], atol=1e-4)
