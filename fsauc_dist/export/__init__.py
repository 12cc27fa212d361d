"""A score in other languages: SQL, ONNX and plain Python."""
