"""Every setting, with its type and bounds. The values are in `conf/`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from w2l.errors import InputError
from w2l.runtime.alphabet import Alphabet
from w2l.runtime.settings import BeamSettings, WordShift
from w2l.schema import Between, added

Bits = Annotated[int, Between(2, 8)]
Share = Annotated[float, Between(0, 1)]
Count = Annotated[int, Between(1, 10**9)]
Steps = Annotated[int, Between(0, 10**9)]
Rate = Annotated[float, Between(0, 1)]
Decibels = Annotated[float, Between(0, 60)]

DERIVED_ALPHABET = "auto"
MAX_STRIDE = 64
KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
MODEL_SUFFIXES = (*KERAS_SUFFIXES, ".onnx")


def is_hub_folder(path: Path) -> bool:
    """One with a model and its JSON files as Hugging Face saves them, or with a part of those."""
    return any((path.expanduser() / name).is_file() for name in ("config.json", "model.onnx"))


@dataclass(frozen=True)
class DataConfig:
    root: str | None  # a corpus whose splits serve wherever train, dev or test is unset
    train: str | None  # its own dev and test splits, if it has them, serve in the same way
    dev: str | None
    test: str | None  # only export reads it
    dev_share: Annotated[float, Between(0.001, 0.5)]  # held out when there is no dev set
    alphabet: str  # the characters, space included, or "auto" to take them from the text
    max_seconds: Annotated[float, Between(0.1, 120)]  # longer clips are left out
    max_clips: Count | None  # use only this many of each split, for quick trials
    blank: Steps | None = added(None)  # a Keras model's class for CTC's blank; null is the last
    # With "optional", train may be plain audio. The float model of init_from then labels it.
    transcripts: Literal["required", "optional"] = added("required", 3)
    # Speech that init_from knows and is not to forget. For english, null takes bundled sentences.
    earlier: str | None = added(None, 4)

    def __post_init__(self) -> None:
        if not (self.root or self.train):
            raise InputError("no corpus is set; pass data.root=FOLDER or data.train=MANIFEST")
        if self.alphabet != DERIVED_ALPHABET and self.transcripts == "required":
            Alphabet.from_setting(self.alphabet)


@dataclass(frozen=True)
class FeatureConfig:
    sample_rate: Annotated[int, Between(4_000, 48_000)]
    window_ms: Annotated[float, Between(5, 100)]
    hop_ms: Annotated[float, Between(5, 100)]
    mel_bands: Annotated[int, Between(4, 256)]
    cepstra: Annotated[int, Between(1, 256)] | None  # MFCCs to keep; null gives log-mel
    fft_size: Annotated[int, Between(16, 8192)] | None = added(None)  # null: the next power of 2
    # How frames lie: from sample 0, or as librosa has them with center=True or center=False.
    framing: Literal["plain", "centred", "uncentred"] = added("plain")
    lowest_hz: Annotated[float, Between(0, 24_000)] = added(20.0)
    highest_share: Share = added(0.95)  # of the Nyquist frequency; resamplers disagree near it
    mel_scale: Literal["slaney", "htk"] = added("slaney")
    equal_area: bool = added(False)  # of the mel filters, as librosa's norm="slaney"
    floor: Annotated[float, Between(1e-20, 1)] = added(1e-7)  # about the noise of 16-bit audio
    decibels: bool = added(False)  # 10 log10(max(energy, floor)), in place of ln(energy + floor)
    top_db: Annotated[float, Between(1, 400)] | None = added(None)  # kept below the loudest value
    deltas: Annotated[int, Between(0, 2)] = added(0)  # how many orders of them follow the features
    delta_width: Annotated[int, Between(3, 51)] = added(9)  # in frames
    # To mean 0 and deviation 1: over the training set; not at all; over the utterance, with the
    # features and each order of deltas as a whole; or over the utterance, feature by feature.
    normalise: Literal["corpus", "none", "utterance", "utterance_by_feature"] = added("corpus")
    waveform: bool = added(False, 3)  # the samples themselves, for a model that learns its features
    emphasis: Share = added(0.0, 4)  # of the sample before, which each sample loses
    # Whose ways it follows in the window's shape, the last frame, and an utterance's deviation.
    style: Literal["librosa", "wav2vec2", "nemo"] = added("librosa", 4)

    def __post_init__(self) -> None:
        if self.hop_ms > self.window_ms:
            raise InputError("features.hop_ms is above features.window_ms; lower it")
        if self.delta_width % 2 == 0:
            raise InputError("features.delta_width is even; make it odd")
        if self.top_db and not self.decibels:
            raise InputError("features.top_db needs features.decibels=true; set both or neither")
        if self.lowest_hz >= self.highest_share * self.sample_rate / 2:
            raise InputError("features.lowest_hz is above the highest frequency; lower it")
        if (self.cepstra or 0) > self.mel_bands:
            raise InputError("features.cepstra is above features.mel_bands; lower it")


@dataclass(frozen=True)
class BlockConfig:
    channels: Annotated[int, Between(1, 8192)]
    kernel: Annotated[int, Between(1, 256)]
    stride: Annotated[int, Between(1, 8)] = 1
    dilation: Annotated[int, Between(1, 64)] = 1
    separable: bool = False  # a depthwise convolution over time, then a 1x1 over channels
    residual: bool = False  # add the block's input to its output
    delay: Annotated[int, Between(0, 1000)] = 0  # frames by which the residual path lags
    repeat: Annotated[int, Between(1, 100)] = 1
    # Depthwise over time, a 1x1 up to this many channels, ReLU, and a 1x1 back, with no last ReLU.
    expand: Annotated[int, Between(1, 8192)] | None = added(None)

    @property
    def reach(self) -> int:
        """How many earlier frames the block reads."""
        return (self.kernel - 1) * self.dilation

    def __post_init__(self) -> None:
        if self.stride > 1 and (self.dilation > 1 or self.residual or self.kernel < self.stride):
            raise InputError(
                "a block with a stride cannot be dilated, residual or narrower than its stride; "
                "change model.blocks"
            )
        if self.expand and not self.residual:
            raise InputError("a block with expand must be residual; change model.blocks")
        if self.delay > (self.reach if self.residual else 0):
            raise InputError("delay needs residual: true and must be within the kernel; lower it")


@dataclass(frozen=True)
class ModelConfig:
    blocks: Annotated[tuple[BlockConfig, ...], Between(1, 100)]  # a 1x1 to the classes follows
    look_ahead: Annotated[int, Between(0, 1000)]  # input frames by which the output is delayed

    trim = 0  # causal padding keeps every frame
    blank = None  # it is the last class

    @property
    def unrolled(self) -> list[BlockConfig]:
        return [block for block in self.blocks for _ in range(block.repeat)]

    @property
    def stride(self) -> int:
        return self._geometry()[0]

    @property
    def receptive_field(self) -> int:
        return self._geometry()[1]

    def _geometry(self) -> tuple[int, int]:
        stride, frames = 1, 1
        for block in self.unrolled:
            frames += block.reach * stride
            stride *= block.stride
        return stride, frames

    def __post_init__(self) -> None:
        blocks = self.unrolled
        for below, block in zip([None, *blocks], blocks, strict=False):
            if block.residual and (below is None or below.channels != block.channels):
                raise InputError(
                    "a residual block needs a block with as many channels below it; "
                    "change model.blocks"
                )
        if self.stride > 64 or self.receptive_field > 20_000:
            raise InputError("the model's stride is over 64 or its reach over 20,000; shrink it")
        if self.look_ahead % self.stride or self.look_ahead >= self.receptive_field:
            raise InputError(
                f"model.look_ahead must be a multiple of the stride ({self.stride}) "
                f"below the receptive field ({self.receptive_field}); change it"
            )


@dataclass(frozen=True)
class StockModel:
    """Stands for `model` in a run that starts from a user's model, and is measured from it."""

    stride: Annotated[int, Between(1, MAX_STRIDE)]
    trim: Annotated[int, Between(0, 20_000)]  # input frames that unpadded layers use up
    blank: Steps | None  # its class, unless that is the last
    look_ahead = 0  # its output is not delayed


@dataclass(frozen=True)
class QuantConfig:
    per_channel: bool  # symmetric int8 weights with a range per channel, in place of uint8
    weight_bits: Bits
    activation_bits: Bits
    edge_bits: Bits  # for the input, the logits, and the weights of the first and last layer
    rule: Literal["learned", "clipped", "ema", "frozen"]  # how ranges move
    init: Literal["calibrate", "unit"]  # start from data, or at 0..1
    init_scale: Annotated[float, Between(1e-3, 1e3)]  # multiplies the start, to study bad ones
    range_rate: Rate  # scales each step of an end, as a share of its range's width
    local_weight: Annotated[float, Between(0, 1e3)]  # multiplies a lost end's steps
    distill: Share  # how much of the loss is matching the float model, in place of CTC
    bits: dict[str, Bits] = field(default_factory=dict)  # by quantizer, or by layer for its weights
    # Choose 8, 4 or 2 bits for each kernel, by what its rounding costs, so that the file fits this.
    budget_bytes: Count | None = added(None)
    pointwise_bits: Bits | None = added(None, 3)  # for dense layers and 1x1 convolutions alone
    products_only: bool = added(False, 3)  # all but convolutions and dense layers stays in float
    keep_float: tuple[str, ...] = added((), 3)  # layers that stay in float, by name
    sweep_steps: Steps | None = added(None, 4)  # for each block, before the quantized steps

    def __post_init__(self) -> None:
        if self.budget_bytes and not self.per_channel:
            raise InputError("quant.budget_bytes needs 4-bit kernels; add quant=int8")

    @property
    def has_narrow_kernels(self) -> bool:
        """Those are rounded with care, and learn block by block, before the first step."""
        return bool(self.budget_bytes or self.pointwise_bits)


@dataclass(frozen=True)
class AugmentConfig:
    speeds: Annotated[tuple[Annotated[float, Between(0.5, 2)], ...], Between(0, 9)]  # besides 1
    tempo: Annotated[float, Between(0, 0.5)]  # stretch time by up to this share, at the same pitch
    gain_db: Decibels  # up to this much louder or quieter
    colour_db: Decibels  # the spread of a random, smooth frequency response
    trim: Share  # of clips that lose some or all of the quiet at their ends
    noise: Share  # of clips that get coloured noise, at 5 to 35 dB SNR
    reverb: Share  # of clips that get a decaying tail
    narrowband: Share  # of clips that lose everything above 4 kHz
    silence: Share  # of clips that are followed by noise or silence with no words
    join: bool  # fill what would be padding with further clips
    frequency_masks: Annotated[int, Between(0, 20)]  # SpecAugment, each up to 1/6 of the features
    time_masks: Annotated[float, Between(0, 10)]  # SpecAugment, per second, each up to 70 ms


@dataclass(frozen=True)
class TrainConfig:
    float_steps: Steps  # the warm-up; 0 quantizes from the first step
    quant_steps: Steps  # 0 only converts the float model
    hold_steps: Steps  # the first of the quantized steps, in which only ranges move
    optimizer: Literal["muon", "adam", "lamb"]  # lamb's rate is a share of each tensor's size
    learning_rate: Rate  # the peak in the warm-up
    quant_learning_rate: Rate  # the peak in the quantized steps
    weight_decay: Annotated[float, Between(0, 10)]
    batch_seconds: Annotated[float, Between(0.1, 1e5)]  # padding included, over all devices
    buckets: Annotated[int, Between(1, 64)]  # batch shapes; XLA compiles each one
    xla: bool  # compile the step, or on a CPU with depthwise layers the parts that gain by it
    strategy: Literal["single", "mirrored", "multi_worker"]
    log_every: Count  # steps between rows of ranges.csv and TensorBoard
    eval_every: Count  # steps between scores on the dev set
    checkpoint_every: Count
    augment: AugmentConfig
    # After the float steps, move the weights this share of the way back to those of init_from.
    keep_start: Share = added(0.0)
    rehearse: Annotated[float, Between(0, 100)] = added(1.0, 4)  # the weight of data.earlier
    workers: Annotated[int, Between(0, 256)] | None = added(None)  # processes that build batches

    @property
    def steps(self) -> int:
        return self.float_steps + self.quant_steps

    def __post_init__(self) -> None:
        if self.float_steps and not self.quant_steps:
            raise InputError("train.quant_steps is 0 after a warm-up; set it to at least 1")
        if self.hold_steps > self.quant_steps:
            raise InputError("train.hold_steps is above train.quant_steps; lower it")


@dataclass(frozen=True)
class RunConfig:
    data: DataConfig
    features: FeatureConfig
    model: ModelConfig | StockModel
    quant: QuantConfig
    train: TrainConfig
    seed: Annotated[int, Between(0, 2**31 - 1)]
    init_from: str | None  # a run, an4, english, a Keras or ONNX file, a hub folder, or an .npz
    run_dir: str | None  # null makes a new folder under runs/


@dataclass(frozen=True)
class TargetConfig:
    name: str | None  # of the file; null takes the run's scheme
    per_channel: bool | None  # a run of the other kind is calibrated anew; null takes either
    streaming: bool  # explicit state for each layer
    chunk_frames: Annotated[int, Between(1, 3000)] | None  # output frames a call, if static


@dataclass(frozen=True)
class ExportConfig:
    export: TargetConfig
    run_dir: str | None  # null takes the latest run under runs/
    clips: str | None  # a corpus to verify and score on; null takes the run's test or dev set
    max_clips: Count | None
    shipped: Literal["english", "an4"] | None = None  # a shipped model, in place of a run
    # best is by the dev score. So is auto, but for the last step of a run from before format 4.
    checkpoint: Literal["auto", "last", "best"] = "auto"
    beam: BeamSettings | None = None  # search settings for the file to carry
    word_shift: WordShift | None = None  # corrects the times of its words
