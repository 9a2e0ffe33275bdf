"""The papers' experiments. Only here may an estimator look at the clean signal."""
