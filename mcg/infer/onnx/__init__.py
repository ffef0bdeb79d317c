"""Exporting to ONNX, and running an export."""
