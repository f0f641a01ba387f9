# For study below 8 bits, from a trained float model. TFLite cannot run it.
defaults: [u8, _self_]

weight_bits: 3
activation_bits: 3
