"""Run an exported file as a user would: by LiteRT alone, in real values."""

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from w2l.export import export_model
from w2l.quant import quantize


def run_file(content, *inputs):
    """Each input is one example. The outputs have a batch axis."""
    interpreter = Interpreter(model_content=content)
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], [1, *x.shape])
    interpreter.allocate_tensors()
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        scale, zero = detail["quantization"]
        limits = np.iinfo(detail["dtype"]) if scale else None
        codes = np.clip(np.rint(x / scale) + zero, limits.min, limits.max) if scale else x
        interpreter.set_tensor(detail["index"], codes[None].astype(detail["dtype"]))
    interpreter.invoke()
    found = [
        (interpreter.get_tensor(each["index"]).astype("f"), *each["quantization"])
        for each in interpreter.get_output_details()
    ]
    return [(codes - zero) * (scale or 1) for codes, scale, zero in found]


def decibels(expected, found):
    expected, found = np.asarray(expected), np.asarray(found)
    assert expected.shape == found.shape
    return 10 * np.log10(np.square(expected).sum() / (np.square(found - expected).sum() + 1e-30))


def kept(expected, found):
    """The same without the mean of each channel, as w2l reports it."""
    mean = np.mean(np.reshape(expected, (-1, np.shape(expected)[-1])), axis=0)
    return decibels(np.asarray(expected) - mean, np.asarray(found) - mean)


def file_decibels(model, content, rows):
    """Of the worst output, against the float model. `rows` is a batch."""
    found = [
        np.concatenate(each) for each in zip(*(run_file(content, x) for x in rows), strict=True)
    ]
    return min(map(decibels, keras.tree.flatten(model(rows)), found))


def tensor_types(content):
    details = Interpreter(model_content=content).get_tensor_details()
    return {np.dtype(detail["dtype"]).name for detail in details}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def through_a_file(model, examples, unseen, scheme="u8", **options):
    file = export_model(quantize(model, examples, scheme, **options), examples[:2])
    return file, file_decibels(model, file.content, unseen)
