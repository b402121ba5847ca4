import pytest
from fake_gpu import FakeGpu, install_driver


@pytest.fixture(scope="session")
def installed_driver(tmp_path_factory):
    return install_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def gpu(installed_driver, tmp_path):
    fake = FakeGpu(installed_driver, tmp_path)
    yield fake
    fake.close()
