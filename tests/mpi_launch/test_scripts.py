import os
import re
import shutil
import time
from pathlib import Path

import pytest
from launch import CLUSTER, DIGITS, ROOT, TRAIN, WITHOUT_HOSTFILE, assert_same_run, run, summary

SCRIPTS = ROOT / "mpi_launch"
FLAGS = "--model-option hidden=8 --model-option dropout=0.1 --log-every 50 --checkpoint-every 500"
ENV = {"TRAIN": str(TRAIN)}


@pytest.fixture
def slurm(cluster):
    """Runs a script on the head of a real two-node Slurm cluster, and returns what it printed."""
    if not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])):
        pytest.skip("Slurm is not installed; run scripts/setup cluster")
    return lambda script: run(["--slurm", "--", "bash", "-euc", script], program=CLUSTER, env=ENV, timeout=200)


def test_one_machine():
    run("--max-steps 2 --output out", program=SCRIPTS / "local.sh", env=ENV)
    assert summary("out")["ranks"] == 2


def test_hosts_with_a_host_file(cluster):
    env = {**ENV, "HOSTFILE": str(SCRIPTS / "hostfile.example")}
    run("--max-steps 2 --output out", program=SCRIPTS / "hosts.sh", prefix=[*cluster, *WITHOUT_HOSTFILE], env=env)
    assert (summary("out")["ranks"], summary("out")["nodes"]) == (4, 2)


def test_restart_is_bounded_and_only_for_crashes():
    def tries(status):
        Path("tries").write_text("")
        run(
            ["sh", "-c", f"echo >>tries; exit {status}"],
            code=status,
            program=SCRIPTS / "restart.sh",
            env={"PAUSE": "0"},
        )
        return len(Path("tries").read_text())

    assert [tries(status) for status in (0, 2, 75, 137)] == [1, 1, 1, 4]


def test_ctrl_c_is_no_crash():
    like_mpirun = "echo >>tries; kill -INT $PPID; exit 1"
    run(["sh", "-c", like_mpirun], code=130, program=SCRIPTS / "restart.sh", env={"PAUSE": "0"})
    assert Path("tries").read_text() == "\n"


def test_restart_finishes_a_job_that_was_killed():
    crashing = f"""[ -e crashed ] || {{ touch crashed; {TRAIN} {FLAGS} --max-steps 9999999 --output out &
        until ls -d out/checkpoints/step-* >/dev/null 2>&1; do sleep 0.01; done; kill -9 $!; wait $!; exit; }}
        exec {TRAIN} {FLAGS} --max-steps 5000 --output out"""
    run(["sh", "-c", crashing], program=SCRIPTS / "restart.sh", env={"PAUSE": "0"})
    assert summary("out")["resumed_from_step"] >= 500 and summary("out")["steps"] == 5000


def test_sbatch_for_cpus_and_gpus_and_the_jobs_own_end(slurm):
    # This cluster has no GPUs, so the GPU script asks for none and is told to use the CPUs.
    Path("gpu.sbatch").write_text(re.sub(r"#SBATCH --gpus-per-node.*\n", "", (SCRIPTS / "gpu.sbatch").read_text()))
    slurm(f"""
        sbatch --wait -o cpu.log --time 10 {SCRIPTS}/cpu.sbatch --max-steps 3 --output cpu
        sbatch --wait -o none.log --ntasks-per-node 1 -c 1 gpu.sbatch || test $? = 2
        sbatch --wait -o gpu.log --ntasks-per-node 1 -c 1 gpu.sbatch --device cpu --max-steps 3 --output gpu
        srun --mpi=pmix -N 2 $TRAIN doctor >doctor.log""")
    assert [summary("cpu")[key] for key in ("ranks", "nodes", "threads")] == [4, 2, 2]
    assert re.search(r"Limit: +8 min", Path("cpu.log").read_text())
    assert "--device cuda needs a GPU" in Path("none.log").read_text()
    assert summary("gpu")["nodes"] == 2
    assert "rank 1 on node2" in Path("doctor.log").read_text()


def test_srun_without_pmix_is_refused_but_one_process_runs(slurm):
    output = slurm("""
        srun -n 4 $TRAIN --output four || echo "status $?"
        srun -n 1 $TRAIN --max-steps 1 --output one >/dev/null
        sbatch --wait -n 4 --wrap "$TRAIN --max-steps 1 --output batch" """)
    assert output.count("error: srun started 4 tasks") == 1 and "--mpi=pmix" in output and "status 2" in output
    assert not Path("four").exists()
    assert summary("one")["ranks"] == summary("batch")["ranks"] == 1


def test_srun_with_pmi2_never_trains_alone(slurm):
    output = slurm('srun --mpi=pmi2 -n 2 $TRAIN --max-steps 1 --output out || echo "refused"')
    assert not Path("out").exists() if "refused" in output else summary("out")["ranks"] == 2


def test_a_task_of_an_array_requeues_only_itself(slurm):
    # The last task has the array's own id.
    Path("train").write_text(
        "#!/bin/sh\necho >>starts-$SLURM_ARRAY_TASK_ID\n[ $SLURM_ARRAY_TASK_ID = 1 ] && exec sleep 4\n"
        '[ "$SLURM_RESTART_COUNT" = 1 ] || exit 75\n'
    )
    Path("train").chmod(0o755)
    slurm(f"""
        TRAIN=$PWD/train sbatch --array 1-2 -N 1 --ntasks-per-node 1 -c 1 --mem 100 {SCRIPTS}/requeue.sbatch
        until [ -e starts-2 ] && [ $(wc -l <starts-2) = 2 ] && [ -z "$(squeue --noheader)" ]; do sleep 0.2; done""")
    assert Path("starts-1").read_text() == "\n"


def test_a_job_requeued_twice_ends_with_the_same_bits(slurm):
    flags = f"{FLAGS} --max-steps 4000 --threads 1"
    slurm(f"""
        job=$(sbatch --parsable -o job.log --ntasks-per-node 1 {SCRIPTS}/requeue.sbatch {flags} \\
          --output out --resume never)
        for start in 1 2; do
          until [ "$(grep -cs ^Length job.log)" = $start ]; do sleep 0.05; done
          sleep 0.3
          scancel --signal USR1 $job
        done
        until grep -q ^Finished job.log; do sleep 0.2; done
        while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done
        srun --mpi=pmix -N 2 $TRAIN {flags} --output whole >/dev/null""")
    assert Path("job.log").read_text().count("Saved after update") == 2 and not list(Path("out").glob("crashes-*"))
    assert summary("out")["nodes"] == 2 and summary("out")["resumed_from_step"] > 0
    assert_same_run("out", "whole")


def test_a_supervised_job_goes_on_without_its_second_node(slurm):
    slurm(f"""
        job=$(sbatch --parsable -o job.log {SCRIPTS}/supervised.sbatch {FLAGS} --max-steps 99999999 --output out)
        until ls -d out/checkpoints/step-* >/dev/null 2>&1; do sleep 0.05; done
        kill -STOP $(ip netns pids node2)
        until grep -q ^Restart job.log || [ -z "$(squeue --noheader)" ]; do sleep 0.05; done
        kill -CONT $(ip netns pids node2)
        scancel --batch --signal USR1 $job
        until [ -e out/summary.json ] || [ -z "$(squeue --noheader)" ]; do sleep 0.2; done""")
    first = summary("out")["restarts"][0]
    assert (first["cause"], first["nodes"], summary("out")["global_batch"]) == ("node2 fell silent", 1, 128)


def test_commands_that_need_no_job_work_in_the_first_task_of_a_step(slurm):
    commands = f"$TRAIN --version && $TRAIN --help && $TRAIN inspect {DIGITS}"
    for mpi in ("none", "pmix"):
        output = slurm(f"srun --mpi={mpi} -n 2 sh -c '[ $SLURM_PROCID != 0 ] || {{ {commands}; }}'")
        assert "LibTorch" in output and "Usage:" in output and "10 classes" in output


def test_one_machine_in_an_allocation_of_one_task(slurm):
    slurm(f"sbatch --wait -n 1 -c 2 --wrap '{SCRIPTS}/local.sh --max-steps 2 --output out' || cat slurm-*.out")
    assert summary("out")["ranks"] == 2


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_the_batch_shell_passes_the_signal_on_and_names_are_literal(slurm, launcher):
    script = (SCRIPTS / "requeue.sbatch").read_text()
    assert "--signal=B:USR1" in script
    Path("job.sbatch").write_text(
        re.sub(r"^srun .*", "mpirun \\\\", script, flags=re.M) if launcher == "mpirun" else script
    )
    run(f"{FLAGS} --global-batch 32 --max-steps 5 --output base")
    slurm(f"""
        job=$(sbatch --parsable -o job.log -N 1 -c 1 job.sbatch {FLAGS} --max-steps 99999999 --resume base \\
          --output '-lr[0.1]')
        for start in 1 2; do
          until [ "$(grep -cs ^Length job.log)" = $start ] || grep -qs ^error job.log; do sleep 0.05; done
          [ $start = 2 ] || {{ sleep 0.3; scancel --batch --signal USR1 $job; }}
        done
        scancel $job""")
    saved = re.search(r"Saved after update (\d+)", Path("job.log").read_text())[1]
    assert re.findall(r"resuming after update (\d+)", Path("job.log").read_text()) == ["5", saved]


def test_a_time_limit_that_was_raised_is_asked_for_again():
    Path("squeue").write_text("#!/bin/sh\necho 7 1:00:00\n")
    Path("squeue").chmod(0o755)
    env = {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": str(int(time.time()) + 2), "PATH": f".:{os.environ['PATH']}"}
    assert "more time" in run(f"{FLAGS} --max-steps 20000 --output out", env=env)
    assert summary("out")["status"] == "finished"


def test_scaling_under_sbatch(slurm):
    options = "--updates 2 --rounds 1 --batch-size 4 --ranks 2 4"
    slurm(f"SCALING={ROOT}/benchmarks/scaling.py sbatch --wait {SCRIPTS}/scaling.sbatch {options} || cat slurm-*.out")
    rows = [line.split(",") for line in Path("scaling/scaling.csv").read_text().splitlines()[1:]]
    assert [(row[1], row[4]) for row in rows] == [("2", "1"), ("4", "2")] * 2
