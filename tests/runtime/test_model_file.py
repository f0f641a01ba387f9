import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import DIGITS, assert_one_error_line
from w2l.errors import InputError
from w2l.export.flatbuffer import pack
from w2l.runtime.audio.features import FeatureStream
from w2l.runtime.model.file import Metadata, ModelFile, unpack
from w2l.schema import flatten

SHIPPED = ModelFile.read("an4")
FIELDS = json.loads(SHIPPED.metadata.to_json())


def with_metadata(fields):
    model = unpack(SHIPPED.content)
    if fields is None:
        model.metadata.pop()
    else:
        content = np.frombuffer(json.dumps(fields).encode(), np.uint8)
        model.buffers[model.metadata[-1].buffer].data = content
    return pack(model)


@pytest.mark.parametrize("command", [("transcribe", DIGITS), ("inspect",)])
@pytest.mark.parametrize(
    "content, cause",
    [
        (lambda: DIGITS.read_bytes(), "not a TFLite model"),
        (lambda: b"", "not a TFLite model"),
        (lambda: SHIPPED.content[:100], "truncated"),
        (lambda: SHIPPED.content[:400_000], "truncated"),
        (lambda: SHIPPED.content[:-40], "truncated"),
        (lambda: with_metadata({"format_version": 5}), "format version 5"),
        (lambda: with_metadata(FIELDS | {"look_ahead": 10**9}), "look_ahead must be between"),
        (lambda: with_metadata(FIELDS | {"alphabet": " ab"}), "does not fit"),
        (lambda: with_metadata([1]), "damaged"),
    ],
)
def test_a_bad_model_file_gets_one_line_that_says_which(cli, tmp_path, command, content, cause):
    (tmp_path / "m.tflite").write_bytes(content())
    result = cli(command[0], tmp_path / "m.tflite", *command[1:])
    assert_one_error_line(result, "m.tflite", cause)


def test_a_file_without_metadata_can_be_inspected_but_not_transcribe(cli, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(with_metadata(None))
    assert_one_error_line(cli("transcribe", path, DIGITS), "m.tflite", "without w2l's metadata")
    assert "CONV_2D" in cli("inspect", path)[1]


KEYS = sorted(
    {key for key in flatten(FIELDS) if all(p == "0" for p in key.split(".") if p.isdigit())}
)
VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.floats())


@given(st.sampled_from(KEYS), st.integers(1, 5), VALUES)
def test_any_value_in_the_metadata_is_refused_or_usable(key, depth, value):
    fields = place = json.loads(json.dumps(FIELDS))
    *parents, last = [int(part) if part.isdigit() else part for part in key.split(".")[:depth]]
    for part in parents:
        place = place[part]
    place[last] = value
    try:
        metadata = Metadata.from_json(json.dumps(fields).encode())
    except InputError as error:
        assert "\n" not in str(error)
    else:
        features = FeatureStream(metadata.front_end, 16000).feed(np.ones(4000), last=True)
        assert np.isfinite(features).all()
