"""Learning from good images, in one pass and bounded memory."""
