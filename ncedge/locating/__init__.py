"""Finding the pieces in a frame, and how they lie. Training and the station share this code."""
