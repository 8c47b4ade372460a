import pytest

from tests.capture.checks.ways import eagerly, in_dataset, in_function, in_session


@pytest.fixture(params=[eagerly, in_function, in_dataset, in_session], ids=lambda way: way.__name__)
def execute(request):
    return request.param
