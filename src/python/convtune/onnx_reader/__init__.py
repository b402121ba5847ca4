"""Finds the convolutions and matrix products of an ONNX model, and folds what follows each into its epilogue.

The convtune program holds this package's source and runs it, so it imports only itself, onnx and NumPy.
"""
