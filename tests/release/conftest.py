import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def job(tmp_path, no_java):
    with tarfile.open(Path(__file__).with_name("format1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path
