"""The marking page, which is a step of the studio and all of `ncedge mark`, and the settings file that it edits."""
