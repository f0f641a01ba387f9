"""Write the small ONNX files beside this script, with both of PyTorch's exporters.

pip install torch transformers onnxscript
python tests/quant/onnx/make.py
"""

import math
from pathlib import Path

import onnx
import torch
import transformers
from torch import nn
from torch.nn import functional as F

HERE = Path(__file__).parent


class Gated(nn.Module):
    """As NeMo's Citrinet: masks made from a length, and squeeze-and-excitation."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(6, 8, 5, 2, 2)
        self.depthwise = nn.Conv1d(8, 8, 3, padding=2, dilation=2, groups=8)
        self.norm, self.groups = nn.BatchNorm1d(8), nn.GroupNorm(2, 8)
        self.gate = nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 8), nn.Sigmoid())
        self.wide, self.last = nn.Conv1d(8, 16, 1, groups=2), nn.Conv1d(8, 5, 1)

    def forward(self, x, length):
        x, length = F.silu(self.stem(x)), (length + 1) // 2
        padding = torch.arange(x.shape[2]) >= length[:, None, None]
        y = self.norm(self.depthwise(x.masked_fill(padding, 0)))
        y = y * self.gate(y.sum(2) / length[:, None]).unsqueeze(2)
        x = x + F.glu(self.wide(self.groups(F.hardswish(y))), 1)
        return self.last(x).transpose(1, 2).log_softmax(-1), length


class Attending(nn.Module):
    """PyTorch's own transformer layer, then causal attention and a norm written by hand."""

    def __init__(self):
        super().__init__()
        self.stem, self.last = nn.Linear(6, 8), nn.Linear(8, 5)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.heads = nn.Linear(8, 24)

    def forward(self, x):
        x = self.layer(self.stem(x))
        batch, frames, _ = x.shape
        q, k, v = self.heads(x).view(batch, frames, 3, 2, 4).permute(2, 0, 3, 1, 4)
        later = torch.arange(frames)[:, None] < torch.arange(frames)
        scores = (q @ k.transpose(2, 3) / math.sqrt(4)).masked_fill(later, -math.inf)
        x = x + (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, frames, 8)
        centred = x - x.mean(-1, keepdim=True)
        return self.last(centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt())


class Picture(nn.Module):
    """A spectrogram as an image, down and up again."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            *(nn.Conv2d(1, 4, 3, padding=1), nn.PReLU(4), nn.MaxPool2d(3, 2, 1)),
            *(nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), nn.ReLU6(), nn.AvgPool2d(2)),
        )
        self.up = nn.Sequential(nn.ConvTranspose1d(4, 6, 4, 2, 1), nn.Tanh(), nn.Upsample(None, 2))

    def forward(self, x):
        y = self.up(self.down(x.unsqueeze(1)).permute(0, 1, 3, 2).flatten(1, 2))
        return y, y.mean(2)


def speech():
    config = transformers.Wav2Vec2Config(
        **{"vocab_size": 8, "hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1},
        **{"conv_dim": [8] * 3, "conv_kernel": [10, 8, 8], "conv_stride": [5, 8, 8]},
        **{"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        **{"num_attention_heads": 2, "initializer_range": 0.4},
    )
    return transformers.Wav2Vec2ForCTC(config)


def export(model, inputs, time, path, dynamo, outputs=("logits",), **options):
    free = {0: "batch", time: "time"}
    axes = {"dynamic_axes": {name: {0: "batch"} if "len" in name else free for name in inputs}}
    if dynamo:
        shapes = [None if "len" in name else {time: torch.export.Dim.DYNAMIC} for name in inputs]
        axes = {"dynamic_shapes": shapes, "external_data": False}
    names = {"input_names": list(inputs), "output_names": outputs}
    torch.onnx.export(model, (*inputs.values(),), path, dynamo=dynamo, **names, **axes, **options)
    written = onnx.load(path)
    for node in written.graph.node:  # the other notes hold paths of the machine that made it
        kept = [note for note in node.metadata_props if note.key.endswith("name_scopes")]
        node.ClearField("metadata_props")
        node.metadata_props.extend(kept)
    for field in ("metadata_props", "value_info"):
        written.graph.ClearField(field)
    onnx.save(written, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    features = {"audio/mel": torch.randn(1, 6, 40), "length": torch.tensor([40])}
    cases = {
        "gated": (Gated(), features, 2, ["logits", "lengths"], 11),
        "attending": (Attending(), {"frames": torch.randn(1, 40, 6)}, 1, ["logits"], 14),
        "picture": (Picture(), {"frames": torch.randn(1, 40, 4)}, 1, ["again", "summary"], 13),
        "wav2vec2": (speech(), {"input_values": torch.randn(1, 8000)}, 1, ["logits"], 14),
    }
    for name, (model, inputs, time, outputs, opset) in cases.items():
        model.eval()
        export(model, inputs, time, HERE / f"{name}_dynamo.onnx", True, outputs)
        traced = HERE / f"{name}_traced.onnx"
        export(model, inputs, time, traced, False, outputs, opset_version=opset)
    model, inputs, time, *_ = cases["attending"]
    export(model, inputs, time, HERE / "attending_opset23.onnx", True, opset_version=23)
