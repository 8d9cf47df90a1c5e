import pytest


@pytest.fixture
def write(tmp_path):
    """Write a file in the test's folder, and return its path."""

    def write_file(text, name="k.cl"):
        path = tmp_path / name
        path.write_text(text)
        return path

    return write_file
