"""Estimators of clean speech, one a file, and the pipeline that runs them."""
