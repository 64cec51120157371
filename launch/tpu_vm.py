"""A script that keeps a command running on a Cloud TPU VM or slice, from the user's machine."""

import hashlib
import os
import shlex
from collections.abc import Sequence

from ernie_jax.errors import Status, UserError, require_at_least
from ernie_jax.launch import cloud
from ernie_jax.launch.job import (
    COORDINATOR,
    FINAL_PATTERN,
    Job,
    assignments,
    long_options,
)
from ernie_jax.train.planning.topology import Topology

RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5e": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}

_BODY = f"""
set -o pipefail
say() {{ echo "launch: $*" >&2; }}
tpu() {{ gcloud compute tpus tpu-vm "$@" "${{place[@]}}" --quiet; }}
# The keep-alive notices a worker that vanished. gcloud exits with the first failed worker's status.
everywhere() {{ tpu ssh "$name" --worker=all --ssh-flag=-oServerAliveInterval=30 --command="$1"; }}

# Sets state and owner. Unlike describe, list tells a missing TPU from a failed request.
look() {{
  local found
  state=UNKNOWN owner=
  found=$(tpu list --format='value(name.basename(),state,labels.ernie_jax)' |
    awk -v name="$name" '$1 == name {{ print $2, $3 }}') &&
    read -r state owner <<<"${{found:-ABSENT}}"
}}

begin() {{
  look || return
  if [[ $owner && $owner != "$id" ]]; then
    say "$name belongs to a launch with another --out. Choose another --name."
    running=
    exit {Status.MISTAKE}
  fi
  case $state in
    READY) ;;
    ABSENT) tpu create "$name" "${{create[@]}}" || return ;;
    PREEMPTED | TERMINATED) tpu delete "$name" && tpu create "$name" "${{create[@]}}" || return ;;
    *) say "$name is $state."; return 1 ;;
  esac
  # Workers of the last attempt would hold the run folder.
  if ((restarts)); then everywhere "$stop" || return; fi
  everywhere "$start"
}}

finish() {{
  trap '' INT TERM HUP
  look
  if [[ $state == READY && $running ]]; then everywhere "$stop"; fi
  if [[ $state == UNKNOWN ]]; then
    say "$name may still be running, and billed."
  elif [[ $owner == "$id" && ! $keep ]]; then
    tpu delete "$name" || say "$name was not deleted, and is still billed."
  elif [[ $state != ABSENT ]]; then
    say "$name is left $state."
  fi
}}
trap finish EXIT
trap 'exit {Status.STOPPED}' INT TERM HUP

for ((restarts = 0; ; restarts++)); do
  running=yes
  if begin; then
    # In the background, since bash holds a signal back until a foreground command ends.
    everywhere "$follow" &
    wait $!
    status=$?
    case $status in {FINAL_PATTERN}) running=; exit $status ;; esac
  else
    status={Status.FAILED}
    # What has never worked is a wrong flag, image or quota, unless the TPU was taken meanwhile.
    look
    if ((restarts == 0)) && [[ $state != PREEMPTED ]]; then
      say "pretrain could not be started on $name."
      exit {Status.MISTAKE}
    fi
  fi
  if ((restarts == max_restarts)); then
    say "pretrain ended with status $status; no restarts are left."
    exit $status
  fi
  say "pretrain ended with status $status; restart $((restarts + 1)) of $max_restarts."
  sleep "$pause" >/dev/null 2>&1 &
  wait $!
done
"""


def script(
    job: Job,
    topology: Topology,
    *,
    name: str,
    image: str,
    zone: str,
    project: str | None,
    spot: bool,
    keep: bool,
    pause: int,
    options: Sequence[str],
) -> str:
    if topology.family not in RUNTIMES or topology.slices > 1:
        raise UserError("launch tpu-vm runs one TPU slice. For GPUs or several, use launch gke.")
    cloud.slice_shape(topology)
    cloud.check(job, name=name, image=image, hosts=topology.hosts)
    require_at_least(0, {"--pause": pause})
    # Marks the TPU and containers of this run, so that a repeated command finds them again.
    id_ = "ernie-jax-" + hashlib.sha256(os.fsencode(job.out.rstrip("/"))).hexdigest()[:12]
    family = topology.family.replace("v5e", "v5litepod")
    place = [f"--zone={zone}", *([f"--project={project}"] if project else [])]
    create = [
        f"--accelerator-type={family}-{topology.chips * topology.chip.cores}",
        f"--version={RUNTIMES[topology.family]}",
        *(["--spot"] if spot else []),
        *_with_label(long_options("--create", options), f"ernie_jax={id_}"),
    ]
    settings = {
        "name": name,
        "id": id_,
        "max_restarts": job.max_restarts,
        "pause": pause,
        "keep": "yes" if keep else "",
    }
    lines = [
        "#!/usr/bin/env bash",
        *assignments(settings),
        f"place=({shlex.join(place)})",
        f"create=({shlex.join(create)})",
        *assignments(_worker_commands(job, image, id_)),
        _BODY,
    ]
    return "\n".join(lines)


def _with_label(options: list[str], label: str) -> list[str]:
    """Joins the user's labels to ours, since gcloud keeps only the last --labels."""
    labels = [o.removeprefix("--labels=") for o in options if o.startswith("--labels=")]
    others = [o for o in options if not o.startswith("--labels=")]
    return [*others, "--labels=" + ",".join([*labels, label])]


def _worker_commands(job: Job, image: str, container: str) -> dict[str, str]:
    """Returns idempotent shell commands, since gcloud repeats one when a connection drops."""
    run = [
        *("sudo", "docker", "run", "--detach", f"--name={container}", "--pull=always", "--init"),
        *("--privileged", "--network=host", "--ulimit=memlock=-1", f"--stop-timeout={job.grace}"),
        *(f"--env={name}={value}" for name, value in {COORDINATOR: "auto", **job.env}.items()),
        *("--entrypoint=ernie-jax", image, *job.arguments),
    ]
    start = [
        f"sudo docker top {container} >/dev/null 2>&1 && echo Joining the run in progress. && exit",
        f"sudo docker rm {container} >/dev/null 2>&1",
        shlex.join(run),
    ]
    registry = image.split("/")[0]
    if registry.endswith(("-docker.pkg.dev", "gcr.io")):
        start.insert(1, f"sudo gcloud auth configure-docker {registry} --quiet")
    return {
        "start": "\n".join(start),
        "follow": f"sudo docker logs --follow --tail=100 {container}\n"
        f'status=$(sudo docker wait {container}) && exit "$status"',
        "stop": f"sudo docker stop {container} >/dev/null 2>&1 || true",
    }
