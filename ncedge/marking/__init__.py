"""The page of `ncedge mark`, and the settings file that it edits."""
