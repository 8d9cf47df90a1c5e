"""Build wheels, and check them without hotfold's own reader."""

import base64
import csv
import hashlib
import io
import warnings
import zipfile

NAME = "demo-1.0-py3-none-linux_x86_64.whl"
INFO = "demo-1.0.dist-info"
RECORD = f"{INFO}/RECORD"


def row(name, data, algorithm="sha256"):
    digest = base64.urlsafe_b64encode(hashlib.new(algorithm, data).digest()).decode().rstrip("=")
    return [name, f"{algorithm}={digest}", str(len(data))]


def complete(files, tag="py3-none-linux_x86_64", ending="\n", algorithm="sha256"):
    """With metadata and a RECORD."""
    files = {
        f"{INFO}/METADATA": b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        f"{INFO}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
        **files,
    }
    rows = [row(name, data, algorithm) for name, data in files.items() if not name.endswith("/")]
    csv.writer(text := io.StringIO(), lineterminator=ending).writerows([*rows, [RECORD, "", ""]])
    return {**files, RECORD: text.getvalue().encode()}


def pack(path, files, attributes=None):
    """`files` may be pairs, so that a name can come twice. `attributes` are those of `ZipInfo`, by the file's name."""
    with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, data in files.items() if isinstance(files, dict) else files:
            entry, own = zipfile.ZipInfo(name, (2021, 3, 4, 5, 6, 8)), (attributes or {}).get(name, {})
            entry.external_attr, entry.compress_type = 0o100644 << 16, zipfile.ZIP_DEFLATED
            for again in (False, True):  # Writing resets some.
                for key, value in own.items():
                    setattr(entry, key, value)
                if not again:
                    archive.writestr(entry, data)
    return path


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {entry.filename: archive.read(entry) for entry in archive.infolist()}


def headers(path):
    with zipfile.ZipFile(path) as archive:
        keys = ("filename", "date_time", "external_attr", "create_system", "compress_type", "comment", "extra")
        return [[getattr(entry, key) for key in keys] for entry in archive.infolist()]


def assert_recorded(path):
    files = {name: data for name, data in contents(path).items() if not name.endswith("/")}
    rows = [each for each in csv.reader(io.StringIO(files.pop(RECORD).decode(), newline="")) if each[0] != RECORD]
    assert sorted(name for name, _, _ in rows) == sorted(files)
    assert rows == [row(name, files[name], digest.partition("=")[0]) for name, digest, _ in rows]
