"""The numerics: a range's integer grid, rounding onto it, and the gradients of that."""
