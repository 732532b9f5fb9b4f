"""A running station: frames in; HTTP, PLC, MQTT and a record out. Nothing here imports PyTorch."""
