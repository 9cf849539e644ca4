"""The scripts that users run work, and count rightly. Nothing here depends on a time."""

import csv
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from launch import BUILD, ROOT, TRAIN, run


def table_of(script, arguments):
    output = run([ROOT / "benchmarks" / script, *arguments.split()], program=sys.executable)
    return list(
        csv.DictReader(line for line in output.splitlines() if line.count(",") > 2 and not line.startswith("["))
    )


def test_scaling_gives_a_table_and_a_plot():
    rows = table_of("scaling.py", f"--train {TRAIN} --ranks 1 2 --updates 3 --rounds 1 --batch-size 8")
    assert [(row["scaling"], row["ranks"], row["global_batch"]) for row in rows] == [
        *(("strong", "1", "16"), ("strong", "2", "16"), ("weak", "1", "8"), ("weak", "2", "16"))
    ]
    one, two = (float(row["samples_per_second"]) for row in rows[2:])
    assert float(rows[3]["efficiency"]) == pytest.approx(two / one / 2, rel=1e-4)
    assert len(ElementTree.parse("scaling/scaling.svg").findall(".//{*}circle")) == 8


def test_collectives_give_latency_and_bus_bandwidth():
    rows = table_of("collectives.py", f"--program {BUILD}/benchmarks/collectives_bench --rounds 1 --sizes 4096")
    assert [row["operation"] for row in rows] == ["allreduce", "reduce-scatter", "all-gather"]
    for row, crossing in zip(rows, (4096, 2048, 2048), strict=True):
        for each in ("lockstep", "mpi", "gloo"):
            assert 1e3 * float(row[f"{each}_microseconds"]) * float(row[f"{each}_bus_gb_per_second"]) == pytest.approx(
                crossing, rel=0.01
            )


def test_the_projection_on_a_case_worked_by_hand():
    timing = {"data_ms": 0, "forward_ms": 100, "backward_ms": 200, "optimizer_ms": 40}
    Path("summary.json").write_text(json.dumps({"ranks": 1, "timing": timing, "gradient_bytes": 250e6}))
    flags = "--ranks 2 --ranks-per-node 1 --gbit 1 --payload 1 --latency-us 0 --message-us 0 --bucket-mb 120"
    (row,) = table_of("projection.py", f". {flags}")
    # Each way takes a second; half of backward hides some of one, and half of the optimizer's 20 ms some of the other.
    assert (float(row["projected_step_ms"]), row["largest_cost_beside_compute"]) == (
        320 + 900 + 990,
        "the link's bandwidth",
    )
    # Sharded, the weights cross in forward and again in backward; within nodes, nothing hides the two ways.
    for mode, expected in (("full", 320 + 900 + 1800), ("node", 340 + 2000)):
        (row,) = table_of("projection.py", f". {flags} --memory-gb 1e9 --sharding {mode}")
        assert float(row["projected_step_ms"]) == expected


def test_the_gpu_benchmark_runs_on_a_cpu():
    flags = "--device cpu --tiny --updates 3 --rounds 1 --samples 8 --sequences 2 --contenders lockstep eager"
    rows = table_of("gpu.py", f"--train {TRAIN} {flags}")
    tokens = [float(row["milliseconds"]) * float(row["tokens_per_second"]) / 1e3 for row in rows]
    assert tokens == pytest.approx([8, 8, 32, 32], rel=0.05)
