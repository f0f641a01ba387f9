"""Export a CTC speech model from the Hugging Face hub to a folder that `w2l train` takes.

pip install torch transformers onnxscript
python examples/hub_to_onnx.py facebook/wav2vec2-base-960h wav2vec2
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCTC, AutoProcessor

name, folder = sys.argv[1], Path(sys.argv[2])
model = AutoModelForCTC.from_pretrained(name).eval()
model.config.save_pretrained(folder)
AutoProcessor.from_pretrained(name).save_pretrained(folder)  # the alphabet and the front end
torch.onnx.export(
    model,
    (torch.randn(1, 32000),),
    folder / "model.onnx",
    input_names=["input_values"],
    output_names=["logits"],
    dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}],  # the time axis
)
