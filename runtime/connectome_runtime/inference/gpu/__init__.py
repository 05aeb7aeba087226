"""The networks on NVIDIA GPUs: TensorRT, and ONNX Runtime on CUDA."""
