import pytest
from launch import records, run, summary
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_tensorboard_finds_the_values_of_metrics_jsonl_after_a_resume():
    flags = "--tracker tensorboard --valid-fraction 0.1 --eval-every 10 --log-every 5 --model-option hidden=8"
    run(f"{flags} --max-steps 20 --output out", 2)
    run(f"{flags} --max-steps 23 --output out", 2)
    run(f"{flags} --max-steps 40 --output out", 2)
    expected = {}
    for line in records("out"):
        for name in line.keys() - {"split", "step", "epoch"}:
            expected.setdefault(f"{line['split']}/{name}", []).append((line["step"], pytest.approx(line[name])))

    events = EventAccumulator("out/tensorboard").Reload()
    assert {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]} == expected
    assert b"max-steps: 40" in events.Tensors("settings")[-1].tensor_proto.string_val[0]
    assert summary("out")["memory"]["peak_rank_mb"] > 10
