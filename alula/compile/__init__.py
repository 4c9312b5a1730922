"""ONNX in, module out."""
