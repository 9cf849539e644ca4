import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import SCENARIOS, assert_close, assert_same_run, run, summary, weights

FLAGS = "--model-option hidden=40 --model-option dropout=0.2 --global-batch 100 --batch-size 20 --valid-fraction 0.1"


def read_checkpoint(folder):
    tensors = {}
    for shard in Path(folder).glob("shard-*.h5"):
        with h5py.File(shard) as file:
            file.visititems(
                lambda name, item: tensors.update({name: item[()]} if isinstance(item, h5py.Dataset) else {})
            )
    return tensors


def test_a_run_stopped_in_mid_epoch_ends_with_the_same_bits():
    run(f"{FLAGS} --max-steps 40 --output whole", 2)
    run(f"{FLAGS} --max-steps 17 --output broken", 2)
    run(f"{FLAGS} --max-steps 40 --output broken", 2)
    assert summary("broken")["resumed_from_step"] == 17
    assert_same_run("broken", "whole")
    assert_close(weights("broken", "best"), weights("whole", "best"), 0)
    assert summary("broken")["test"] == summary("whole")["test"]


def test_another_rank_count_keeps_the_global_batch():
    flags = "--precision fp64 --model-option hidden=40 --model-option dropout=0.2 --accumulate 2 --batch-size 8"
    run(f"{flags} --max-steps 30 --output whole", 3)
    run(f"{flags} --max-steps 11 --output moved", 3)
    assert "global batch 48" in run(f"{flags} --max-steps 30 --output moved", 2)
    assert_close(weights("moved"), weights("whole"))


def test_h5py_reads_whole_tensors_from_the_shards():
    run("--max-steps 3 --shard-size 64KB --output out", 3)
    folder = Path("out/checkpoints/step-00000003")
    assert len(list(folder.glob("shard-*.h5"))) > 2
    tensors = read_checkpoint(folder)
    for name, values in weights("out").items():
        np.testing.assert_array_equal(tensors[f"model/{name}"], values)
        assert tensors[f"optimizer/exp_avg_sq/{name}"].shape == values.shape
    assert set(json.loads((folder / "manifest.json").read_text())["tensors"]) == set(tensors)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_state_from_four_ranks_opens_on_fewer(ranks):
    def own_loop(arguments, ranks):
        output = run(f"own-loop {arguments}", ranks, program=SCENARIOS)
        return [int(row) for line in output.splitlines() if line.startswith("rows ") for row in line.split()[1:]]

    before = own_loop("- 2 four", 4)
    assert own_loop("four 2 copied", ranks) == []
    saved = read_checkpoint("four/step-00000002")
    assert abs(saved["optimizer/exp_avg/seven"]).min() > 0
    assert_close(read_checkpoint("copied/step-00000002"), saved, 0)
    assert len(before) == 16
    assert sorted(before + own_loop("four 5 rest", ranks)) == list(range(37))
