"""The shape checks are on, and can fail."""

import numpy as np
import pytest
import shape_checks

from jaxhmm import clips, numerics


def test_a_false_annotation_is_found_in_a_call_and_in_a_field():
    with pytest.warns(UserWarning, match=r"false annotation: .*safe_log: values is int32\[2\]"):
        numerics.safe_log(np.ones(2, np.int32))
    with pytest.warns(UserWarning, match=r"false annotation: Noisy.noise is float64\[3, 8\]"):
        shape_checks.check_value("", clips.Noisy(np.ones(5), np.ones((3, 8))), None)
