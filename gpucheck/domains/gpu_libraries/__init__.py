"""CuPy, ONNX Runtime and Numba."""
