import pytest
import torch
from ranks import Ranks


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    pool = Ranks(tmp_path_factory)
    yield pool
    pool.stop()


def pytest_terminal_summary(terminalreporter):
    """Counts PyTorch's own cases."""
    counts = {
        outcome: sum("test_optim_db" in report.nodeid for report in reports)
        for outcome, reports in terminalreporter.stats.items()
        if outcome in ("passed", "xfailed", "failed")
    }
    terminalreporter.write_line(f"optim_db of PyTorch {torch.__version__}: {counts}")
