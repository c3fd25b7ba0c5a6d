import json
import os
import subprocess
import sys
from pathlib import Path


def test_ranks_stop_at_one_step_and_rank_0_reports(jobs):
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = []
    for rank in "01":
        with Path(f"rank{rank}.log").open("w") as log:
            environment = os.environ | group | {"RANK": rank, "LOCAL_RANK": rank}
            ranks.append(
                subprocess.Popen([sys.executable, jobs.__file__, "ranks"], env=environment, stdout=log, stderr=log)
            )
    try:
        statuses = [rank.wait(jobs.MOST_SECONDS) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    said = [Path(f"rank{rank}.log").read_text() for rank in "01"]
    assert statuses == [0, 0], said
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in "01")

    assert (first.pop("healthy"), second.pop("healthy")) == (
        [200, "training, rank 0", []],
        [200, "training, rank 1", []],
    )
    assert first == second
    assert first["one rank"] == first["the other errs"] == [90, "training, rank 1", ["zero-loss"]]
    for name in ("transformers", "keras"):
        steps, _, errors = first[name]
        assert steps <= 90
        assert "nan" in errors
    assert [said[0].count(words) for words in ("HEALTHY", "FAILED", "failed on rank 1", "may be unguarded")] == [
        1,
        4,
        2,
        1,
    ]
    assert "lossdoctor" not in said[1].replace(str(Path(jobs.__file__).parents[2]), "").replace(sys.prefix, "")
