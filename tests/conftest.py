import pytest
from launch import CLUSTER, can_make_namespaces


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cluster():
    """The start of a command that runs on two nodes."""
    if not can_make_namespaces():
        pytest.skip("network namespaces cannot be made here (that needs root)")
    return [CLUSTER, "--"]


def pytest_sessionfinish(session, exitstatus):
    """CTest shows nothing of a file that passes, so one with any skipped test reports itself as skipped."""
    if exitstatus == 0 and session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = 77
