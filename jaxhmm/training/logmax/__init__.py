"""Training the log-max model: Baum on clean speech, then gradient refinement on fresh mixtures."""
