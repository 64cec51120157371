"""A Slurm batch script that requeues itself."""

import shlex
from collections.abc import Sequence

from ernie_jax.errors import Status, UserError, require_at_least
from ernie_jax.launch.job import (
    COORDINATOR,
    FINAL_PATTERN,
    PROCESS_ID,
    PROCESSES,
    Job,
    assignments,
    long_options,
)

_BODY = f"""
# Slurm also requeues by itself, after preemption or a node's failure.
restarts=${{SLURM_RESTART_COUNT:-0}}
if ((restarts > max_restarts)); then
  echo "launch: no restarts are left." >&2
  exit {Status.FAILED}
fi

unset {COORDINATOR}
if ((SLURM_NTASKS > 1)); then
  host=127.0.0.1 port=$((20000 + SLURM_JOB_ID % 10000))
  if ((SLURM_JOB_NUM_NODES > 1)); then
    host=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
  fi
  export {COORDINATOR}=$host:$port {PROCESSES}=$SLURM_NTASKS
fi

# Slurm signals the whole job at once. This shell stays until the tasks have saved.
trap : TERM
# Some versions of srun do not inherit --cpus-per-task.
srun ${{SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"}} \\
  --export=ALL --kill-on-bad-exit=0 --wait="$grace" bash -c '
  export {PROCESS_ID}=$SLURM_PROCID
  # Tasks that share a node and see several GPUs take one each.
  if ((SLURM_NTASKS > SLURM_JOB_NUM_NODES)) && [[ ${{CUDA_VISIBLE_DEVICES-,}} == *,* ]]; then
    export JAX_LOCAL_DEVICE_IDS=$SLURM_LOCALID
  fi
  exec "$@"' task "${{command[@]}}"
status=$?

case $status in {FINAL_PATTERN}) exit $status ;; esac
if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) != RUNNING ]]; then
  echo "launch: Slurm cancelled or requeued the job." >&2
elif ((restarts == max_restarts)); then
  echo "launch: pretrain ended with status $status; no restarts are left." >&2
else
  echo "launch: pretrain ended with status $status; restart $((restarts + 1)) of $max_restarts." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


def script(job: Job, *, name: str, nodes: int | None, options: Sequence[str]) -> str:
    require_at_least(1, {"--nodes": nodes})
    processes = job.processes or nodes or 1
    if nodes and processes % nodes:
        raise UserError(f"--processes {processes} is not a multiple of --nodes {nodes}.")
    directives = [
        *long_options("--name", [f"job-name={name}"]),
        f"--ntasks={processes}",
        *([f"--nodes={nodes}", f"--ntasks-per-node={processes // nodes}"] if nodes else []),
        "--requeue",
        "--open-mode=append",
        f"--signal=TERM@{job.grace}",  # Sent to the tasks before the time limit.
        *long_options("--sbatch", options),  # Last, so that they override ours.
    ]
    lines = [
        "#!/usr/bin/env bash",
        *(f"#SBATCH {shlex.quote(directive)}" for directive in directives),
        *assignments({"max_restarts": job.max_restarts, "grace": job.grace}),
        *(f"export {assignment}" for assignment in assignments(job.env)),
        f"command=({shlex.join(job.command)})",
        _BODY,
    ]
    return "\n".join(lines)
