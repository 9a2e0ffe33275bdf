"""The NumPy-facing layer: any rate, channels, scale and length, in constant memory."""
