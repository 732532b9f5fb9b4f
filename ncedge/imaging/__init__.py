"""Image files and pixels. Nothing here imports PyTorch."""
