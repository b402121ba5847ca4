import gc

import browser
import pytest
from fake_gpu import FakeGpu, install_driver

# Importing PyTorch and its libraries makes millions of objects. Collecting them as often as usual is slow.
gc.set_threshold(1_000_000)


def pytest_collection_finish():
    gc.freeze()  # or every later collection would walk them all again


def pytest_sessionfinish():
    gc.freeze()  # pytest and Python collect several times as they exit


@pytest.fixture(scope="session")
def installed_driver(tmp_path_factory):
    return install_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def gpu(installed_driver, tmp_path):
    fake = FakeGpu(installed_driver, tmp_path)
    yield fake
    fake.close()


@pytest.fixture(scope="module")
def chromium():
    if not browser.PROGRAM:
        pytest.skip("Chromium is not installed")
    with browser.launched() as launched:
        yield launched


@pytest.fixture
def report(chromium, gpu):
    def opened(*flags):
        assert gpu.printed("report", *flags) == ["report.html"]
        chromium.open(gpu.folder / "report.html")
        return chromium

    yield opened
    assert chromium.complaints() == []
