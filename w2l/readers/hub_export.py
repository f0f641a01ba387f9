"""Export a CTC model of transformers to a folder with `model.onnx` and its JSON files.

It runs as a program of its own, so that PyTorch's memory is free again afterwards:
python -m w2l.readers.hub_export NAME FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers

SAFELY: dict[str, Any] = {"trust_remote_code": False}  # a model's own code never runs


def export(model: Any, features: int | None, path: Path) -> None:
    """`features` is the size of a frame, or None for a model that hears the waveform."""
    example = torch.randn((1, 200, features) if features else (1, 32000))
    model.set_attn_implementation("eager")  # PyTorch cannot export Parakeet's fused attention
    torch.onnx.export(
        model.eval(),
        (example,),
        path,
        input_names=[model.main_input_name],
        output_names=["logits"],
        dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}],
        optimize=False,  # it would copy each kernel, and w2l simplifies the graph itself
        verbose=False,
    )


def main(name: str, folder: Path) -> None:
    model = transformers.AutoModelForCTC.from_pretrained(
        name, dtype=torch.float32, use_safetensors=True, **SAFELY
    )
    processor = transformers.AutoProcessor.from_pretrained(name, **SAFELY)
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    heard = processor.feature_extractor(torch.randn(16000).numpy(), return_tensors="np")
    shape = heard[model.main_input_name].shape
    export(model, shape[2] if shape[2:] else None, folder / "model.onnx")


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:  # the hub, transformers and PyTorch share no other base
        print((str(error).strip().splitlines() or [type(error).__name__])[0][:300])
        raise
