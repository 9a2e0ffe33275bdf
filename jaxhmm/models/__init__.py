"""Parameter pytrees and the scores that they give to frames."""
