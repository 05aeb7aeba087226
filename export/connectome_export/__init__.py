"""From checkpoints to a bundle of ONNX graphs and TensorRT engines."""
