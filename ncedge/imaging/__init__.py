"""Image files, folders and pixels. Nothing here imports PyTorch."""
