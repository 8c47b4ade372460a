import pytest

pytest.register_assert_rewrite("tests.capture.origins.programs")
