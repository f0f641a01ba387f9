"""How ranges move: switching, calibrating and watching quantizers, and their optimizer."""
