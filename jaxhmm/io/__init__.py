"""Audio files and model files."""
