"""From torch modules to the ONNX files that cars serve."""
