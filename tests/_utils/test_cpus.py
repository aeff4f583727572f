import os

import pytest
from isal import igzip_threaded

from mrisr_tf._utils import cpus
from tests.jobs.study.scans import write_scan

V1 = {"cpu,cpuacct/job/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000\n"}, 8),
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "1600000 100000"}, 3),
        ("1:cpu,cpuacct:/job", V1 | {"cpu,cpuacct/job/cpu.cfs_quota_us": "50000\n"}, 1),
        ("1:cpu,cpuacct:/job", V1 | {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1\n"}, 8),
    ],
)
def test_cpus_follow_affinity_and_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"own": f"4:memory:/x\n{membership}\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpus, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(cpus, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    assert cpus.count_usable_cpus() == expected


def test_threads_reach_gzip(mrisr, tmp_path, monkeypatch):
    thread_counts, real = [], igzip_threaded.open

    def record_open(*arguments, threads):
        thread_counts.append(threads)
        return real(*arguments, threads=threads)

    monkeypatch.setattr(igzip_threaded, "open", record_open)
    scan = write_scan(tmp_path / "in" / "t1.nii.gz")
    mrisr("upscale", scan, tmp_path / "out.nii.gz", "--threads", 3)
    mrisr("upscale", scan.parent, tmp_path / "out", "--threads", 5)
    assert thread_counts == [3, 5]
