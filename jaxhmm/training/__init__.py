"""From waveforms to models: batches, the EM step, and the recipes that loop over it."""
