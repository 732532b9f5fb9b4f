"""GigE Vision and USB3 Vision cameras. `device.py` leads every make, and a driver only carries features and frames."""
