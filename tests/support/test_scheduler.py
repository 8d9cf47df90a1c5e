"""Jobs side by side, within the memory."""

import os

import pytest

from hotfold.support.memory import available_bytes
from hotfold.support.scheduler import Job, run_jobs


@pytest.mark.parametrize(("memory", "most_at_once"), [(1000, 3), (100, 2), (10, 1)])
def test_jobs_overlap_only_as_far_as_memory_allows(monkeypatch, memory, most_at_once):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)
    sizes, seen = [30, 60, 40, 50], []
    jobs = [Job(lambda size=size: size, size, 0) for size in sizes]
    assert dict(run_jobs(jobs, memory, seen.append)) == dict(enumerate(sizes))
    assert max(map(len, seen)) == most_at_once and seen[0][0] == 1
    assert all(len(running) == 1 or sum(sizes[number] for number in running) <= memory for running in seen)


def test_a_job_that_barely_fits_gets_one_core():
    assert list(run_jobs([Job(lambda: len(os.sched_getaffinity(0)), 80, 15)], 100, lambda _: None)) == [(0, 1)]


@pytest.mark.parametrize(("limit", "expected"), [("max", 4 << 20), ("3000", 2000)])
def test_the_limit_of_an_enclosing_control_group_counts(tmp_path, limit, expected):
    files = {
        "proc/meminfo": "MemTotal: 9999 kB\nMemAvailable: 4096 kB\n",
        "proc/self/cgroup": "0::/outer/inner\n",
        "sys/fs/cgroup/outer/memory.max": limit,
        "sys/fs/cgroup/outer/memory.stat": "anon 1000\nfile 1500\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == expected
