from pathlib import Path

import pytest

from capnoguard.batch import run_batch
from capnoguard.errors import InputError


def test_batch_continues_after_os_error(tmp_path):
    missing = tmp_path / "missing.txt"
    present = tmp_path / "present.txt"
    present.write_text("content")
    results = dict(run_batch(Path.read_text, [missing, present], parallel=False))
    assert isinstance(results[missing], InputError)
    assert str(results[missing]) == f"{missing}: No such file or directory"
    assert results[present] == "content"


@pytest.mark.slow
def test_dask_cluster_matches_local_results(command):
    distributed = pytest.importorskip("distributed", reason="pip install '.[cluster]'")
    files = [
        Path(f"{name}.csv").resolve() for name in ("sedation", "capnostat_apnea", "short_pause")
    ]
    for path in files:
        command("simulate", path.stem, "--out", path)
    jobs = [
        ["replay", *files, "--json"],
        ["hil", "capnostat_apnea", "masimo_garbled", "standby"],
        ["import", "logs", *files, "--out", "dataset"],
    ]

    def run_jobs(*options):
        outputs = [command(*options, *job)[:2] for job in jobs]
        return outputs, Path("dataset/states.csv").read_text()

    local = run_jobs()
    with (
        distributed.LocalCluster(
            2, host="127.0.0.1", threads_per_worker=1, dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert run_jobs("--cluster", cluster.scheduler_address) == local
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= len(jobs)
    assert [status for status, _ in local[0]] == [0, 0, 0]
