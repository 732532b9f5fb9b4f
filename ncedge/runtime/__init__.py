"""What a station runs. Nothing here imports PyTorch."""
