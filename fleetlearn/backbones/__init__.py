"""The pretrained networks under `pyramid`: where they come from, and how they become one ONNX graph."""
