"""Public audio to train a log-max model on. jaxhmm/data/CREDITS.md has its authors and licences."""
