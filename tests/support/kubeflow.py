"""A stand-in for the controllers of Kubeflow Trainer and JobSet. The Job that it makes is real."""

import json

JOBSET = "jobset.sigs.k8s.io"
ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
INDEX = "batch.kubernetes.io/job-completion-index"

# What the tests' namespaces ask of every pod.
POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 1000,
    "fsGroup": 1000,
    "seccompProfile": {"type": "RuntimeDefault"},
}
CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


class StandInTrainer:
    def __init__(self, namespace, runtime):
        self._namespace, self._runtime = namespace, runtime

    def submit(self, name, trainer):
        """Takes a TrainJob's name and its spec.trainer."""
        selector = {f"{JOBSET}/jobset-name": name}
        self._namespace.create("Service", name, spec={"clusterIP": "None", "selector": selector})
        self._create_job(name, trainer, attempt=0)

    def restart(self, name, trainer, attempt):
        """As JobSet does when the Job has failed. The old pods are left to the test."""
        self._namespace.kubectl("delete", "job", f"{name}-node-0", "--wait=false")
        self._create_job(name, trainer, attempt)

    def _create_job(self, name, trainer, attempt):
        as_json = "annotate", "--local", "-f", self._runtime, "-o", "json", "read=yes"
        runtime = json.loads(self._namespace.kubectl(*as_json).out)["spec"]
        (replicated,) = runtime["template"]["spec"]["replicatedJobs"]
        assert replicated["template"]["metadata"]["labels"][ANCESTOR] == "trainer"
        assert "torch" in runtime["mlPolicy"]
        job = replicated["template"]["spec"]
        pod = job["template"]["spec"]
        (container,) = (each for each in pod["containers"] if each["name"] == "node")

        nodes = trainer.get("numNodes", runtime["mlPolicy"]["numNodes"])
        container |= {key: trainer[key] for key in ("image", "command", "args") if key in trainer}
        env = [*container["env"], *trainer.get("env", ()), *torch_variables(name, nodes, trainer)]
        container["env"] = list({each["name"]: each for each in env}.values())

        labels = {f"{JOBSET}/jobset-name": name, f"{JOBSET}/restart-attempt": str(attempt)}
        job |= {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes}
        job["template"]["metadata"] = {"labels": labels}
        pod |= {"subdomain": name, "securityContext": POD_SECURITY}
        container["securityContext"] = CONTAINER_SECURITY
        job_name = f"{name}-{replicated['name']}-0"
        self._namespace.create("Job", job_name, apiVersion="batch/v1", spec=job)


def torch_variables(name, nodes, trainer):
    """What Trainer's torch plugin sets."""
    index = {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}
    return [
        {"name": "PET_NNODES", "value": str(nodes)},
        {"name": "PET_NPROC_PER_NODE", "value": str(trainer.get("numProcPerNode", "auto"))},
        {"name": "PET_NODE_RANK", "valueFrom": index},
        {"name": "PET_MASTER_ADDR", "value": f"{name}-node-0-0.{name}"},
        {"name": "PET_MASTER_PORT", "value": "29500"},
    ]
