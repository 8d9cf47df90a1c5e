"""Reading, unpacking and writing wheels."""

import hashlib
import os
import struct
import zipfile
from contextlib import suppress

import pytest
from application.wheels import INFO, NAME, RECORD, assert_recorded, complete, contents, headers, pack, row
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import tool

from hotfold import HotfoldError
from hotfold.application.wheel import open_wheel

ELF = b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x03\x00\x3e\x00"
FILES = {"demo/__init__.py": b"x = 1\n", "demo/core.so": ELF}
GOOD = complete(FILES)
CORE_ROW = ",".join(row("demo/core.so", ELF)).encode()

parts = st.text("ab ,\"'é\u2028=#.", min_size=1, max_size=5).filter(lambda part: part not in (".", ".."))
names = st.builds("{}{}.f".format, st.sampled_from(["", "pkg/", "pkg/a b/", "demo-1.0.data/data/"]), parts)
attributes = st.fixed_dictionaries(
    {
        "date_time": st.datetimes().map(lambda time: (1980 + time.year % 128, *time.timetuple()[1:6])),
        "external_attr": st.sampled_from([0, 0x20, 0o644 << 16, 0o100755 << 16, 0o100400 << 16]),
        "create_system": st.sampled_from([0, 3]),
        "compress_type": st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
        "comment": st.binary(max_size=3),
        "extra": st.sampled_from([b"", struct.pack("<HHBI", 0x5455, 5, 1, 1_600_000_001)]),
    }
)


def rewrite(source, replacements):
    files = {name: source.with_name(f"new-{number}") for number, name in enumerate(replacements)}
    for name, file in files.items():
        file.write_bytes(replacements[name])
    with open_wheel(source) as wheel:
        wheel.write(output := source.with_name("out.whl"), files)
    return output


@settings(max_examples=60)
@given(
    st.dictionaries(names, st.tuples(st.binary(), st.none() | st.binary(), attributes), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["sha256", "sha512"]),
    st.randoms(use_true_random=False),
)
def test_only_replaced_files_and_their_rows_change(tmp_path_factory, files, ending, algorithm, random):
    folder, replaced = tmp_path_factory.mktemp("w"), {name: new for name, (_, new, _) in files.items() if new}
    before = complete({"pkg/": b""} | {name: each[0] for name, each in files.items()}, "a-b-any", ending, algorithm)
    order = random.sample(list(before.items()), len(before))
    source = pack(folder / NAME, order, {name: each[2] for name, each in files.items()})
    first = rewrite(source, replaced).read_bytes()
    output = rewrite(source, replaced)
    after = contents(output)
    assert output.read_bytes() == first and headers(output) == headers(source)
    assert after == {**before, **replaced, RECORD: after[RECORD]}
    assert len(set(after[RECORD].splitlines(True)) - set(before[RECORD].splitlines(True))) <= len(replaced)
    assert after[RECORD].count(ending.encode()) == before[RECORD].count(ending.encode())
    assert_recorded(output)
    with open_wheel(output) as wheel:
        wheel.unpack(folder / "site")
    assert all((folder / "site" / name).read_bytes() == data for name, data in after.items() if name != "pkg/")


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 1 << 16), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_archive_is_refused_or_gives_the_same_files(tmp_path_factory, damage):
    source = pack(tmp_path_factory.getbasetemp() / NAME, GOOD)
    data = bytearray(source.read_bytes())
    for place, value in damage:
        data[place % len(data)] = value
    source.write_bytes(data)
    with suppress(HotfoldError):
        assert contents(rewrite(source, {})) == GOOD


def without(name):
    return {key: data for key, data in GOOD.items() if key != name}


def with_row(line):
    return {**GOOD, RECORD: GOOD[RECORD].replace(CORE_ROW, line)}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (FILES, "no .dist-info folder"),
        ({**GOOD, "other-1.dist-info/RECORD": b""}, "more than one .dist-info"),
        (without(RECORD), "no RECORD file"),
        (without(f"{INFO}/WHEEL"), "no WHEEL file"),
        (without("demo/core.so"), "lists 'demo/core.so', which is missing"),
        ({**GOOD, "extra.py": b""}, "no hash of 'extra.py'"),
        ({**GOOD, "demo/core.so": ELF[::-1]}, "another hash for 'demo/core.so'"),
        (with_row(CORE_ROW + b"0"), "another size for 'demo/core.so'"),
        (with_row(CORE_ROW + b"\ndemo/core.so,sha256=a,20"), "another hash for 'demo/core.so'"),
        (with_row(b"demo/core.so,,"), "no hash of 'demo/core.so'"),
        (with_row(CORE_ROW + b",more"), "in line 4"),
        (with_row(b"\xff"), "not CSV in UTF-8, at line 4"),
        (complete(FILES, algorithm="md5"), "no SHA-256 or stronger"),
        (complete({**FILES, "../out": b""}), "'../out' leads out"),
        (complete({**FILES, "/out": b""}), "'/out' leads out"),
        (complete({**FILES, "demo-1.0.data/platlib//out": b""}), "not a plain path"),
        (complete({**FILES, "..\\out": b""}), "not a plain path"),
        (complete({**FILES, "a\nb": b""}), "not a plain path"),
        (complete({**FILES, "a" * 256: b""}), "too long a name"),
        ([*GOOD.items(), ("demo/core.so", ELF)], "'demo/core.so' twice"),
        (complete({**FILES, "demo-1.0.data/platlib/demo/core.so": ELF}), "'demo/core.so' twice"),
        (complete({**FILES, "demo": b""}), "'demo' is both a file and a folder"),
        (complete({**FILES, f"{INFO}/WHEEL": b"Wheel-Version: 2.0\n"}), "version '2.0'"),
        (complete({"demo.py": b""}, "py3-none-any"), "is pure Python"),
        (complete(FILES, "cp311-abi3-macosx_11_0_x86_64"), "is built for macosx_11_0_x86_64"),
        (complete({"demo/core.so": ELF[:18] + b"\xb7\x00"}), "holds no x86-64 module"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_wheel_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(HotfoldError) as refusal, open_wheel(pack(tmp_path / NAME, files)) as wheel:
        wheel.native_files()
    assert NAME in str(refusal.value) and cause in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"external_attr": 0o120777 << 16}, "is a link"),
        ({"external_attr": 0o010644 << 16}, "not a regular file"),
        ({"flag_bits": 1}, "is encrypted"),
        ({"file_size": 17 << 30}, "limit of 16 GiB"),
        ({"CRC": 1}, "'demo/core.so' is damaged"),
    ],
)
def test_a_bad_entry_is_refused(tmp_path, own, cause):
    with pytest.raises(HotfoldError, match=cause), open_wheel(pack(tmp_path / NAME, GOOD, {"demo/core.so": own})):
        pass


@pytest.mark.parametrize(
    "record",
    [
        b"\xef\xbb\xbf" + GOOD[RECORD],
        b"\n" + GOOD[RECORD].replace(b"\n", b"\r\n \r\n"),
        GOOD[RECORD].rstrip(),
        GOOD[RECORD] + b"demo/,,\ndemo/__pycache__/x.pyc,,\n" + CORE_ROW,
        with_row(CORE_ROW.replace(b",20", b"=,"))[RECORD],
        with_row(f'"demo/core.so","sha256={hashlib.sha256(ELF).hexdigest()}", 20'.encode())[RECORD],
    ],
    ids=range(6),
)
def test_records_as_build_tools_write_them(tmp_path, record):
    output = rewrite(pack(tmp_path / NAME, {**GOOD, RECORD: record}), {"demo/core.so": b"new"})
    lines = zip(record.splitlines(), contents(output)[RECORD].splitlines(), strict=True)
    expected = ",".join(row("demo/core.so", b"new")).encode()
    assert all(new == (expected if b"core.so" in old else old) for old, new in lines)


def test_signatures_are_left_out(tmp_path):
    signed = {**complete({**FILES, f"{INFO}/RECORD.p7s": b"listed"}), f"{INFO}/RECORD.jws": b"{}"}
    assert contents(rewrite(pack(tmp_path / NAME, signed), {})) == GOOD


def test_old_zip64_sizes_are_not_carried_over(tmp_path):
    source = pack(tmp_path / NAME, GOOD, {"demo/core.so": {"extra": struct.pack("<HHQ", 1, 8, len(ELF))}})
    assert [each[-1] for each in headers(rewrite(source, {"demo/core.so": b"new"}))] == [b""] * len(GOOD)


def test_data_folders_are_found_where_an_installer_puts_them(tmp_path):
    data = {"platlib/": b"", "platlib/demo/more.so": ELF, "purelib/top.py": b"y", "scripts/go": b"#!/bin/sh\necho hi\n"}
    files = complete(FILES | {f"demo-1.0.data/{name}": each for name, each in data.items()})
    with open_wheel(pack(tmp_path / NAME, files)) as wheel:
        wheel.unpack(site := tmp_path / "site")
        assert wheel.native_files() == ["demo/core.so", "demo-1.0.data/platlib/demo/more.so"]
    assert os.path.realpath(site / "demo-1.0.data/platlib/demo/more.so") == str(site / "demo/more.so")
    assert (site / "top.py").read_bytes() == b"y" and tool(site / "bin/go") == "hi\n"


@pytest.mark.parametrize(
    ("wanted", "is_fit"),
    [
        ("Demo-1.0-1fast-py3-none-linux_x86_64.whl", True),
        ("fast.whl", False),
        ("other-1.0-py3-none-linux_x86_64.whl", False),
        ("demo-1.0-py3-none-linux_x86_64-fast.whl", False),
        ("demo-1.0-py3-none-linux_x86_64.WHL", False),
    ],
)
def test_names_that_installers_take(tmp_path, wanted, is_fit):
    with open_wheel(pack(tmp_path / NAME, GOOD)) as wheel:
        assert wheel.file_name(wanted) == (wanted if is_fit else NAME)
