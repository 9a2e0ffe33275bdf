"""Run each from the repository's root, as in `python -m benchmarks.chain`. Each prints Markdown."""
