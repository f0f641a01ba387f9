"""TensorBoard's view of each range against its tensor."""
