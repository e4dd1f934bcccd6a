"""The free memory, under the limits of containers and batch schedulers."""

from types import SimpleNamespace

import pytest

from overparam import _memory

GB = 10**9
VERSION_1 = {
    "self": "5:cpu:/other\n4:memory:/job/step",
    "memory/job/memory.limit_in_bytes": 8 * GB,
    "memory/job/memory.usage_in_bytes": 7 * GB,
    "memory/job/memory.stat": f"total_rss {6 * GB}\ntotal_inactive_file {GB}",
    "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
}
VERSION_2 = {
    "self": "0::/job/step",
    "job/memory.max": 8 * GB,
    "job/memory.current": 7 * GB,
    "job/memory.stat": f"anon {6 * GB}\ninactive_file {GB}",
    "job/step/memory.max": "max",
}
# In a container, the root is the group itself, and its path on the host does not exist.
CONTAINER = {name.removeprefix("job/"): value for name, value in VERSION_2.items()}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2, CONTAINER])
def test_a_groups_other_processes_count_and_its_caches_do_not(tmp_path, monkeypatch, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(_memory, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(_memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    _memory.require_memory(1.9 * GB, "The job", "shrink it")
    with pytest.raises(MemoryError, match=r"needs about 3\.0 GB .* 2\.0 GB is available; shrink"):
        _memory.require_memory(3 * GB, "The job", "shrink it")
