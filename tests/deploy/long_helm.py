"""deploy/helm, against a real API server. What the charts render is also run."""

import json
import re

import pytest

import muster
from support import ROOT, wait_until
from support.kubernetes import start_etcd
from support.launchers import wait_for_lines

STORE, JOB = ROOT / "deploy/helm/muster", ROOT / "deploy/helm/muster-job"
IMAGE = {"image": {"repository": "registry.test/muster"}}
STORE_POD = "app.kubernetes.io/name=muster"
INDEX = "batch.kubernetes.io/job-completion-index"

# Trains, then idles until the job's key "finish" is set. On SIGTERM, the ranks of the pod that
# is to be replaced take until the key "saved" is.
TRAINER = """
trap 'echo saving; [ $RANK -lt 2 ] || storectl wait saved; exit' TERM
data_parallel && echo "trained as rank $RANK with $MASTER_ADDR" || exit
storectl wait finish & wait $!
"""
TRAINING = {
    "image": "registry.test/trainer",
    "command": ["sh", "-c", TRAINER],
    "workersPerNode": 2,
    "env": [{"name": "MUSTER_BACKEND", "value": "store"}],
    "podSecurityContext": {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "runAsGroup": 1000,
        "fsGroup": 1000,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
PLACING = {
    "imagePullSecrets": [{"name": "registry"}],
    "priorityClassName": "system-cluster-critical",
    "podAnnotations": {"note": 'a: "b" # {{ c }}'},
    "nodeSelector": {"pool": "1"},
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "resources": {"limits": {"memory": "4Gi"}},
}


def dry_run(namespace, chart, values, release="muster"):
    """What the API server would store, by kind."""
    manifests = namespace.write(namespace.helm("template", release, chart, values=values).out)
    strictly = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    stored = json.loads(namespace.kubectl("apply", *strictly, "-f", manifests, "-o", "json").out)
    return {each["kind"]: each for each in stored.get("items", [stored])}


def run_store(kubelet, machine):
    pod = kubelet.run(machine, STORE_POD)
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        wait_until(lambda probe=probe: pod.passes(probe), f"the {probe} of {pod.name}")
    return pod


def install_job(namespace, store, values):
    """Follows docs/clusters.md. Returns the job's name."""
    job = f"{namespace.name}.llama"
    token = store.exec("storectl", "token", "--token-file", "/etc/muster/token/token", job)
    source = f"--from-file=token={namespace.write(token)}"
    namespace.kubectl("create", "secret", "generic", "llama-token", source)
    namespace.helm("install", "llama", JOB, values={**TRAINING, **values})
    return job


def run_job(kubelet, store, values):
    """The machines' names sort against the pods' indexes."""
    job = install_job(kubelet.namespace, store, values)
    pods = [kubelet.run("gpu-z", f"{INDEX}=0"), kubelet.run("gpu-a", f"{INDEX}=1")]
    for pod in pods:
        wait_for_lines(pod.process, "trained", 2)
        assert pod.process.out.count(f" with {pods[0].address}\n") == 2
    return job, pods


def ranks_of(pod):
    return sorted(map(int, re.findall(r"trained as rank (\d+)", pod.process.out)))


def status_of(store):
    (job,) = json.loads(store.exec("storectl", "status", "--json"))["jobs"]
    return job


def finish_job(namespace, store, job, pods):
    store.exec("storectl", "set", "--job", job, "finish", "now")
    for pod in pods:
        pod.finish()
    namespace.kubectl("wait", "--for=condition=Complete", "job/llama")


def test_the_api_server_takes_the_store_with_every_option(namespace):
    plain = dry_run(namespace, STORE, IMAGE)
    assert set(plain) == {"StatefulSet", "Service", "Secret", "NetworkPolicy"}
    (container,) = plain["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"registry.test/muster:{muster.__version__}"

    secrets = {"caSecret": "a", "certSecret": "b", "loginSecret": "c"}
    everything = {
        **IMAGE,
        **PLACING,
        "replicas": 3,
        "etcd": {
            "endpoints": ["https://a:2379", "https://[::1]:2379"],
            "prefix": "/a b/",
            **secrets,
        },
        "tokenSecret": "123",
        "tlsSecret": "tls",
        "ipv6": True,
        "extraArgs": ["--job-ttl", "600"],
        "networkPolicy": {"clients": [], "monitors": [{"namespaceSelector": {}}]},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    }
    full = dry_run(namespace, STORE, everything, release="x" * 45)
    assert set(full) == set(plain) - {"Secret"} | {"PodDisruptionBudget", "ServiceMonitor"}
    assert all(rule["from"] for rule in full["NetworkPolicy"]["spec"]["ingress"])
    (endpoint,) = full["ServiceMonitor"]["spec"]["endpoints"]
    own_job = {"targetLabel": "job", "replacement": f"{namespace.name}/{'x' * 45}-muster"}
    assert endpoint["relabelings"] == [own_job]


def test_the_api_server_takes_the_job_with_every_option(namespace):
    everything = {
        **TRAINING,
        **PLACING,
        "command": ["train.py", "--steps", "100", "a: b"],
        "store": {"addr": "tls://[::1]:1", "caSecret": "ca"},
        "podLabels": {"team": "1"},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    (container,) = dry_run(namespace, JOB, everything)["Job"]["spec"]["template"]["spec"][
        "containers"
    ]
    assert container["args"] == ["train.py", "--steps", "100", "a: b"]
    assert container["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": "2"}


def test_values_that_cannot_work_are_refused(namespace):
    for chart, values, advice in [
        (STORE, {}, "set image.repository"),
        (STORE, {**IMAGE, "replicas": 2}, "set etcd.endpoints"),
        (STORE, {**IMAGE, "replica": 2}, "'replica' not allowed"),
        (JOB, {"image": "a"}, "set command"),
        (JOB, {**TRAINING, "nodes": 0}, "nodes"),
        (JOB, {**TRAINING, "store": {"caSecret": "ca"}}, "write it as tls://"),
    ]:
        assert advice in namespace.helm("template", "x", chart, values=values, code=1).err


@pytest.mark.parametrize("typed", ["1000000", "1.10", "010", "no", "~", "{a: b}"])
def test_what_yaml_does_not_read_as_text_is_refused(namespace, typed):
    for chart, base, line, advice in [
        (JOB, TRAINING, "command: [a, %s]", r"command\[1\] was read as .* put it in quotes"),
        (JOB, TRAINING, "env: [{name: A, value: %s}]", "env.0.value.*string"),
        (JOB, TRAINING, "nodeSelector: {a: %s}", "nodeSelector.a.*string"),
        (STORE, IMAGE, "extraArgs: [a, %s]", r"extraArgs\[1\] was read as .* put it in quotes"),
    ]:
        values = {name: value for name, value in base.items() if not line.startswith(name)}
        words = "template", "x", chart, "-f", namespace.write(line % typed)
        assert re.search(advice, namespace.helm(*words, values=values, code=1).err)


def test_an_image_s_tag_is_text(namespace):
    values = {"image": {"repository": "a", "tag": 20260101}}
    refusal = namespace.helm("template", "x", STORE, values=values, code=1)
    assert re.search("image.tag.*string", refusal.err)


def test_a_store_without_a_volume_is_in_memory_and_its_flags_stay_as_typed(namespace):
    values = {**IMAGE, "persistence": {"enabled": False}, "extraArgs": ["$(POD_NAME)"]}
    pod = dry_run(namespace, STORE, values)["StatefulSet"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["args"][-2:] == ["--in-memory", "$$(POD_NAME)"]


def test_a_trainer_gets_its_words_as_typed_and_the_id_of_its_job(namespace, kubelet):
    namespace.helm("install", "muster", STORE, values=IMAGE)
    store = run_store(kubelet, "cpu-1")
    words = ["010", "1.10", "null", "", "$(NODE_RANK)", "$$", "a$", '"a" # \\b']
    script = 'printf "<%s>" "$MUSTER_SCHEDULER_JOB" "$@"; echo'
    install_job(namespace, store, {"nodes": 1, "command": ["sh", "-c", script, "sh", *words]})
    uid = namespace.get("job", "llama")["metadata"]["uid"]
    output = kubelet.run("gpu-a", f"{INDEX}=0").finish().out
    assert "".join(f"<{word}>" for word in [uid, *words]) in output


def test_a_pods_topology_labels_reach_the_store(namespace, kubelet):
    namespace.helm("install", "muster", STORE, values=IMAGE)
    store = run_store(kubelet, "cpu-1")
    labels = {"topology.kubernetes.io/zone": "west-a", "network.topology.nvidia.com/leaf": "s7"}
    install_job(namespace, store, {"nodes": 1, "command": ["true"], "podLabels": labels})
    kubelet.run("gpu-a", f"{INDEX}=0").finish()
    (node,) = status_of(store)["nodes"]
    assert (node["topology"], node["topology_source"]) == ("west-a/s7", "Kubernetes")


def test_a_job_outlives_its_store_s_pod_and_one_of_its_own(namespace, kubelet):
    namespace.helm("install", "muster", STORE, values=IMAGE)
    store = run_store(kubelet, "cpu-1")
    job, (first, evicted) = run_job(kubelet, store, {})
    assert (ranks_of(first), ranks_of(evicted)) == ([0, 1], [2, 3])
    assert [node["host"] for node in status_of(store)["nodes"]] == ["gpu-z", "gpu-a"]

    evicted.delete()
    wait_for_lines(evicted.process, "saving", 2)

    # Kubernetes takes ten seconds to replace that pod, in which the store moves too.
    secret = namespace.secret("muster")
    namespace.helm("upgrade", "muster", STORE, values=IMAGE)
    assert namespace.secret("muster") == secret
    store.delete()
    store.finish()
    store = run_store(kubelet, "cpu-2")

    replacement = kubelet.run("gpu-b", f"{INDEX}=1")
    replacement.process.wait_for_output("^muster-run: ")
    assert evicted.process.poll() is None
    store.exec("storectl", "set", "--job", job, "saved", "now")
    evicted.finish(143)
    wait_for_lines(replacement.process, "trained", 2)
    assert ranks_of(replacement) == [2, 3]
    status = status_of(store)
    assert [node["host"] for node in status["nodes"]] == ["gpu-z", "gpu-b"]
    assert (status["generation"], status["restarts"]) == (2, 0)
    finish_job(namespace, store, job, [first, replacement])


def test_a_job_outlives_the_leader_of_replicas_with_tls(processes, network, namespace, kubelet):
    folder, host = namespace.folder, f"muster.{namespace.name}.svc"
    names = f"DNS:{host},DNS:*.muster-replicas.{namespace.name}.svc"
    processes.run(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=store"),
        *("-addext", f"subjectAltName={names}", "-keyout", "tls.key", "-out", "tls.crt"),
        cwd=folder,
    )
    files = f"{folder}/tls.key,{folder}/tls.crt,ca.crt={folder}/tls.crt"
    namespace.kubectl("create", "secret", "generic", "tls", f"--from-file={files}")
    address, via = network.add_host()
    values = {
        **IMAGE,
        "replicas": 2,
        "etcd": {"endpoints": [start_etcd(processes, via, address, folder / "etcd")]},
        "tlsSecret": "tls",
        "serviceMonitor": {"enabled": True},
    }
    namespace.helm("install", "muster", STORE, values=values)
    leader = run_store(kubelet, "cpu-1")
    standby = run_store(kubelet, "cpu-2")
    job, pods = run_job(kubelet, standby, {"store": {"addr": f"tls://{host}", "caSecret": "tls"}})
    assert status_of(standby)["name"] == job

    leader.delete()
    leader.finish()
    successor = run_store(kubelet, "cpu-3")
    wait_until(lambda: not status_of(successor)["members"]["disconnected"], "the nodes to return")

    (endpoint,) = namespace.get("servicemonitor", "muster")["spec"]["endpoints"]
    credentials, tls = endpoint["authorization"]["credentials"], endpoint["tlsConfig"]
    ports = namespace.get("service", "muster-replicas")["spec"]["ports"]
    (port,) = (
        standby.port(each["targetPort"]) for each in ports if each["name"] == endpoint["port"]
    )
    token = namespace.secret(credentials["name"])[credentials["key"]].decode()
    scrape = standby.curl(
        *("--oauth2-bearer", token, "--cacert", folder / "tls.crt"),
        *("--connect-to", f"::{standby.address}:{port}"),
        f"{endpoint['scheme']}://{tls['serverName']}:{port}{endpoint['path']}",
    )
    assert job in scrape.out

    finish_job(namespace, successor, job, pods)
    assert [ranks_of(pod) for pod in pods] == [[0, 1], [2, 3]]
