"""Small random versions of the CTC models in transformers."""

import torch
import transformers

WIDTHS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
WIDTHS |= {"num_attention_heads": 2, "vocab_size": 8, "initializer_range": 0.3}
STEM = {"conv_dim": [8] * 3, "conv_kernel": [10, 8, 8], "conv_stride": [5, 8, 8]}
POSITIONS = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
ON_WAVEFORM = WIDTHS | STEM | POSITIONS
BERT = WIDTHS | {"feature_projection_input_dim": 12, "conv_depthwise_kernel_size": 5}
PARAKEET = WIDTHS | {"num_key_value_heads": 2, "num_mel_bins": 80, "subsampling_conv_channels": 4}

FAMILIES = {
    "wav2vec2 with layer norms": (
        "Wav2Vec2",
        ON_WAVEFORM | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"},
    ),
    "relative conformer": ("Wav2Vec2Conformer", ON_WAVEFORM | {"max_source_positions": 900}),
    "rotary conformer": ("Wav2Vec2Conformer", ON_WAVEFORM | {"position_embeddings_type": "rotary"}),
    "hubert": ("Hubert", ON_WAVEFORM),
    "wavlm": ("WavLM", ON_WAVEFORM | {"num_buckets": 16, "max_bucket_distance": 40}),
    "sew": ("SEW", ON_WAVEFORM),
    "sew-d": ("SEWD", ON_WAVEFORM | {"position_buckets": 16}),
    "data2vec": ("Data2VecAudio", ON_WAVEFORM | {"conv_pos_kernel_size": 5}),
    "unispeech-sat": ("UniSpeechSat", ON_WAVEFORM),
    "bert": ("Wav2Vec2Bert", BERT | {"left_max_position_embeddings": 6}),
    "parakeet": ("Parakeet", {"vocab_size": 8, "pad_token_id": 7, "encoder_config": PARAKEET}),
}


def family(name):
    """The model, and the size of its frames unless it hears the waveform."""
    kind, settings = FAMILIES[name]
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}{'CTC' * (kind == 'Parakeet')}Config")(**settings)
    features = {"Wav2Vec2Bert": 12, "Parakeet": 80}.get(kind)
    return getattr(transformers, f"{kind}ForCTC")(config).eval(), features
