import os

import pytest

from jaxlr.system import machine

V1 = "4:memory:/job\n1:cpu,cpuacct:/job\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    def forget():
        machine.memory_bytes.cache_clear()
        machine._core_caps.cache_clear()

    def enter(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        forget()
        return machine.cores(), machine.memory_bytes()

    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    yield enter
    forget()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"memory.max": "1000000\n", "cpu.max": "250000 100000\n"}),
        (
            "0::/pod/job\n",
            {"pod/memory.max": "1000000", "pod/job/memory.max": "max", "pod/job/cpu.max": "3 1"},
        ),
        (
            V1,
            {
                "memory/job/memory.limit_in_bytes": "1000000",
                "cpu/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_the_tightest_cap_around_the_process_holds(container, membership, files):
    assert container(membership, files) == (3, 1_000_000)


def test_without_a_cap_the_whole_machine_counts(container):
    whole = container("", {})
    assert whole[0] == 64
    assert container("0::/\n", {"memory.max": "max", "cpu.max": "max 100000"}) == whole
    files = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}
    assert container(V1, files | {"memory/memory.limit_in_bytes": str(2**63)}) == whole
