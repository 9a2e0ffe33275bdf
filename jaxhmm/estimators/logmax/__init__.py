"""The log-max estimator, which tracks the noise and the speaker's level as it goes."""
