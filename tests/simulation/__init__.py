"""A strict simulation of a GPU, with pycuda, TensorRT and CUDA graphs. It is not real hardware.

It keeps their rules on call order, contexts, addresses, sizes and types, and computes with ONNX
Runtime. A broken rule is recorded as well as raised, so that the code under test cannot swallow it.
"""
