"""Read an ONNX file into the float graph. This needs the extra `onnx`."""

from w2l.errors import InputError

try:
    import onnx  # noqa: F401
    import onnxruntime  # noqa: F401
except ImportError:
    raise InputError(
        "reading ONNX needs an extra; run: pip install onnx onnxruntime (or install w2l[onnx])"
    ) from None

from w2l.readers.from_onnx.source import OnnxSource

__all__ = ["OnnxSource"]
