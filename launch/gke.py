"""A JobSet for Google Kubernetes Engine, with one pod per host, all restarted together."""

import json
from collections.abc import Mapping
from typing import Any

from ernie_jax.errors import FINAL_STATUSES, UserError
from ernie_jax.launch import cloud
from ernie_jax.launch.job import COORDINATOR, PROCESS_ID, PROCESSES, Job
from ernie_jax.train.planning.topology import Topology

ACCELERATORS = {
    "v4": "tpu-v4-podslice",
    "v5e": "tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
    "a100": "nvidia-a100-80gb",
    "h100": "nvidia-h100-80gb",
    "h200": "nvidia-h200-141gb",
    "b200": "nvidia-b200",
}
_LABEL = "cloud.google.com/gke-"
_GROUP, _CONTAINER, _PORT = "hosts", "pretrain", 8482


def manifest(
    job: Job,
    topology: Topology,
    *,
    name: str,
    image: str,
    namespace: str | None,
    service_account: str | None,
    spot: bool,
    node_selector: Mapping[str, str],
    volumes: Mapping[str, str],
) -> str:
    """Returns the JobSet as JSON. `volumes` maps persistent volume claims to mount paths."""
    tpu, hosts = topology.chip.platform == "tpu", topology.hosts
    if tpu and topology.chips == 8 and job.processes == 2:
        hosts = 2  # A node pool may have eight chips as two hosts.
    cloud.check(job, name=name, image=image, hosts=hosts, mounts=volumes.values())
    if tpu and topology.slices > 1 and topology.hosts_per_slice == 1:
        raise UserError("GKE joins only slices of two hosts or more.")

    resource = "google.com/tpu" if tpu else "nvidia.com/gpu"
    sources, mounts = _volumes(volumes)
    container = {
        "name": _CONTAINER,
        "image": image,
        "command": ["ernie-jax"],
        "args": [_escape(argument) for argument in job.arguments],
        "env": _environment(job, name, tpu, hosts),
        "resources": {"limits": {resource: str(topology.chips // hosts)}},
        "volumeMounts": mounts,
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": job.grace,
        "nodeSelector": {**_node_labels(topology, spot), **node_selector},
        **({"tolerations": [{"key": _LABEL + "spot", "operator": "Exists"}]} if spot else {}),
        **({"serviceAccountName": service_account} if service_account else {}),
        "containers": [container],
        "volumes": sources,
    }
    metadata: dict[str, Any] = {"name": name, **({"namespace": namespace} if namespace else {})}
    # A Job is a TPU slice, or all the GPU nodes.
    jobs = topology.slices if tpu else 1
    if tpu and hosts > 1:
        # A slice is a node pool, so a Job's pods must not be spread over two.
        exclusive = "alpha.jobset.sigs.k8s.io/exclusive-topology"
        metadata["annotations"] = {exclusive: _LABEL + "nodepool"}
    jobset = {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": metadata,
        "spec": _jobset_spec(pod, jobs, hosts // jobs, job.max_restarts),
    }
    return json.dumps(jobset, indent=2) + "\n"


def _jobset_spec(pod: dict[str, Any], jobs: int, pods: int, max_restarts: int) -> dict[str, Any]:
    """Any failed pod fails its Job, and the failure reason tells the JobSet whether to restart."""
    final = {
        "containerName": _CONTAINER,
        "operator": "In",
        "values": [s for s in FINAL_STATUSES if s],
    }
    job_spec = {
        "completionMode": "Indexed",
        "completions": pods,
        "parallelism": pods,
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": final}]},
        "template": {"spec": pod},
    }
    return {
        "failurePolicy": {
            "maxRestarts": max_restarts,
            # Waits for the old pods to end, since they would hold the run folder's lock.
            "restartStrategy": "BlockingRecreate",
            "rules": [
                {
                    "name": "finalStatus",
                    "action": "FailJobSet",
                    "onJobFailureReasons": ["PodFailurePolicy"],
                }
            ],
        },
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        "replicatedJobs": [{"name": _GROUP, "replicas": jobs, "template": {"spec": job_spec}}],
    }


def _node_labels(topology: Topology, spot: bool) -> dict[str, str]:
    accelerator = ACCELERATORS[topology.family]
    if topology.chip.platform == "tpu":
        labels = {"tpu-accelerator": accelerator, "tpu-topology": cloud.slice_shape(topology)}
    else:
        labels = {"accelerator": accelerator}
    if spot:
        labels["spot"] = "true"
    return {_LABEL + name: value for name, value in labels.items()}


def _environment(job: Job, name: str, tpu: bool, hosts: int) -> list[dict[str, Any]]:
    env: list[dict[str, Any]] = [{"name": n, "value": _escape(v)} for n, v in job.env.items()]
    if tpu:
        env.append({"name": COORDINATOR, "value": "auto"})
    elif hosts > 1:
        index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
        env += [
            {"name": COORDINATOR, "value": f"{name}-{_GROUP}-0-0.{name}:{_PORT}"},
            {"name": PROCESSES, "value": str(hosts)},
            {"name": PROCESS_ID, "valueFrom": {"fieldRef": {"fieldPath": index}}},
        ]
    return env


def _volumes(claims: Mapping[str, str]) -> tuple[list[dict[str, Any]], list[dict[str, str]]]:
    # NCCL needs more shared memory than a container's 64 MB.
    sources: list[dict[str, Any]] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
    for index, (claim, path) in enumerate(claims.items()):
        if not path.startswith("/"):
            raise UserError(f"--volume {claim} needs an absolute path, not {path!r}.")
        sources.append({"name": f"claim-{index}", "persistentVolumeClaim": {"claimName": claim}})
        mounts.append({"name": f"claim-{index}", "mountPath": path})
    return sources, mounts


def _escape(text: str) -> str:
    """Escapes dollar signs, since Kubernetes expands $(NAME) and reads $$ as $."""
    return text.replace("$", "$$")
