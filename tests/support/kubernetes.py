"""A real API server with its Job and StatefulSet controllers, and a stand-in for the kubelet."""

import base64
import json
import os
import re
import signal
import uuid
from pathlib import Path

from support.installed import installed
from support.paths import BUILD
from support.waiting import wait_until


def start_etcd(processes, via, address, folder):
    """Returns its URL."""
    url = f"http://{address}:2379"
    etcd = installed("etcd") / "usr/bin/etcd"
    urls = f"--listen-client-urls={url}", f"--advertise-client-urls={url}"
    processes.start(*via, etcd, f"--data-dir={folder}", *urls).wait_for_output("ready to serve")
    return url


class ControlPlane:
    """On the loopback address of a network namespace, which `via` enters."""

    def __init__(self, processes, via, folder):
        self._processes, self._via = processes, via
        self._bin = installed("kubernetes") / "bin"
        self._config = folder / "kubeconfig"
        self._env = {"KUBECONFIG": self._config, "HOME": folder, "HELM_DRIVER": "secret"}
        token, key = uuid.uuid4().hex, folder / "accounts.key"
        (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
        processes.run("openssl", "ecparam", "-genkey", "-noout", "-name", "P-256", "-out", key)
        server = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": str(folder / "apiserver.crt"),
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(config))
        self._config.chmod(0o600)

        self._start(
            "kube-apiserver",
            f"--etcd-servers={start_etcd(processes, via, '127.0.0.1', folder / 'etcd')}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=198.51.100.0/24",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens'}",
            "--service-account-issuer=https://test.invalid",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount",
        ).wait_for_output("Serving securely")
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", code=None).out == "ok", "the API")
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self._config}",
            "--controllers=job-controller,statefulset-controller",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def _start(self, program, *words, **options):
        command = *self._via, self._bin / program, *words
        return self._processes.start(*command, env=self._env, **options)

    def kubectl(self, *words, code=0):
        return self._start("kubectl", f"--kubeconfig={self._config}", *words).finish(code)

    def helm(self, *words, code=0):
        return self._start("helm", f"--kubeconfig={self._config}", *words).finish(code)


class Namespace:
    """One that admits only pods that meet the `restricted` security standard."""

    def __init__(self, control_plane, folder):
        self._control_plane, self.folder = control_plane, folder
        self.name = f"n{uuid.uuid4().hex[:8]}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        self.create("Namespace", self.name, labels=labels)

    def kubectl(self, *words, **options):
        return self._control_plane.kubectl("--namespace", self.name, *words, **options)

    def helm(self, *words, values, **options):
        values = self.write(json.dumps(values))
        return self._control_plane.helm(*words, "-n", self.name, "-f", values, **options)

    def write(self, text):
        path = self.folder / uuid.uuid4().hex
        path.write_text(text)
        return path

    def create(self, kind, name, labels=None, **fields):
        metadata = {"name": name, "labels": labels}
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.kubectl("create", "-f", self.write(json.dumps(manifest)))

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json").out)

    def secret(self, name):
        return {
            key: base64.b64decode(text) for key, text in self.get("secret", name)["data"].items()
        }


class StandInKubelet:
    """Runs pods when told to, as their specs say, with the build's programs for an image.

    Each has namespaces of its own. A hosts file stands in for DNS and kube-proxy. A test may add
    to `image_folders` and `image_env`.
    """

    def __init__(self, processes, network, namespace):
        self.processes, self.network, self.namespace = processes, network, namespace
        self.hosts = namespace.folder / "hosts"
        self.image_folders = []
        self.image_env = {"PATH": "/image/bin:/image/examples:/usr/bin"}
        self._names = {}
        self.publish()

    def run(self, machine, label):
        """Waits for a new pod that has the label, and starts it on a machine."""

        def unbound():
            return self.namespace.get("pods", "-l", label, "--field-selector=spec.nodeName=")[
                "items"
            ]

        name = wait_until(unbound, f"a pod with {label}")[0]["metadata"]["name"]
        self.namespace.create("Binding", name, target={"kind": "Node", "name": machine})
        pod = Pod(self, self.namespace.get("pod", name))
        self._names[pod.address] = self._names_of(pod.manifest)
        self.publish()
        return pod

    def _names_of(self, pod):
        names = []
        for service in self.namespace.get("services")["items"]:
            name = service["metadata"]["name"]
            full = f"{name}.{self.namespace.name}.svc"
            if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items():
                names += [name, full]
                if pod["spec"].get("subdomain") == name:
                    names += [f"{pod['spec']['hostname']}.{each}" for each in (full, name)]
        return names

    def publish(self, gone=None):
        self._names.pop(gone, None)
        lines = [
            f"{address} {' '.join(names)}\n" for address, names in self._names.items() if names
        ]
        self.hosts.write_text("".join(["127.0.0.1 localhost\n", *lines]))


class Pod:
    def __init__(self, kubelet, manifest):
        self._kubelet, self._namespace = kubelet, kubelet.namespace
        self.manifest, self.name = manifest, manifest["metadata"]["name"]
        self._spec = manifest["spec"]
        (self._container,) = self._spec["containers"]
        self.address, self._via = kubelet.network.add_host()
        self._env = dict(kubelet.image_env)
        for each in self._container["env"]:
            source = each.get("valueFrom")
            value = self._field(source["fieldRef"]) if source else self._expand(each["value"])
            self._env[each["name"]] = value
        self._sandbox = self._prepare_sandbox()
        command = [*self._container["command"], *self._container.get("args", ())]
        self.process = self._start(*map(self._expand, command))

    def _field(self, reference):
        value = self.manifest
        for key, quoted in re.findall(r"(\w+)|\['(.*)'\]", reference["fieldPath"]):
            value = value[key] if key else value.get(quoted, "")  # A missing label is empty.
        return value

    def _expand(self, text):
        known = {"$$": "$"} | {f"$({name})": value for name, value in self._env.items()}
        return re.sub(r"\$\$|\$\(\w+\)", lambda match: known.get(match[0], match[0]), text)

    def _volume(self, name):
        (volume,) = (each for each in self._spec["volumes"] if each["name"] == name)
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self._namespace.folder / (claim or uuid.uuid4().hex)
        group = self._spec["securityContext"].get("fsGroup", 0)
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(0o2775)
        if secret := volume.get("secret"):
            data = self._namespace.secret(secret["secretName"])
            for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                (folder / item["path"]).write_bytes(data[item["key"]])
                (folder / item["path"]).chmod(secret["defaultMode"])
        return folder

    def _prepare_sandbox(self):
        words = ["bwrap", "--unshare-pid", "--as-pid-1", "--unshare-uts", "--clearenv"]
        words += ["--hostname", self._spec["hostname"], "--proc", "/proc", "--dev", "/dev"]
        for folder in "/usr", "/bin", "/lib", "/lib64":
            words += ["--ro-bind-try", folder, folder]
        for folder in "/image", "/etc", "/etc/muster", "/var/lib":
            words += ["--dir", folder]
        for folder in "bin", "examples":
            words += ["--ro-bind", BUILD / folder, f"/image/{folder}"]
        words += [
            "--ro-bind",
            self._kubelet.hosts,
            "/etc/hosts",
            "--perms",
            "1777",
            "--dir",
            "/tmp",
        ]
        for folder in self._kubelet.image_folders:
            words += ["--dir", folder, "--ro-bind", folder, folder]
        for mount in self._container["volumeMounts"]:
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            words += [bind, self._volume(mount["name"]), mount["mountPath"]]
        if self._container["securityContext"].get("readOnlyRootFilesystem"):
            words += ["--remount-ro", "/"]
        for name, value in self._env.items():
            words += ["--setenv", name, value]
        ids = self._spec["securityContext"]
        user = f"--reuid={ids['runAsUser']}", f"--regid={ids['runAsGroup']}"
        return [*words, "setpriv", *user, f"--groups={ids['fsGroup']}"]

    def _start(self, *command):
        return self._kubelet.processes.start(*self._via, *self._sandbox, *command)

    def exec(self, *command, code=0):
        """As kubectl exec, but among processes of its own. Returns the output."""
        return self._start(*command).finish(code).out

    def passes(self, probe):
        """Whether a probe, such as "readinessProbe", succeeds now."""
        get = self._container[probe]["httpGet"]
        url = f"{get['scheme'].lower()}://{self.address}:{self.port(get['port'])}{get['path']}"
        return self.curl("--insecure", url, code=None).returncode == 0

    def port(self, name):
        return next(
            each["containerPort"] for each in self._container["ports"] if each["name"] == name
        )

    def curl(self, *words, code=0):
        curl = "curl", "--fail", "--silent", "--show-error", "--noproxy", "*"
        return self._kubelet.processes.run(*self._via, *curl, *words, code=code)

    def delete(self):
        """Starts a graceful deletion, which finish() completes."""
        self._namespace.kubectl("delete", "pod", self.name, "--wait=false")
        sandbox = self.process.pid
        os.kill(int(Path(f"/proc/{sandbox}/task/{sandbox}/children").read_text()), signal.SIGTERM)

    def finish(self, code=0):
        """Waits for the container's end, and reports it."""
        self.process.finish(code)
        self._kubelet.publish(gone=self.address)
        status = json.dumps({"status": {"phase": "Failed" if code else "Succeeded"}})
        patch = "patch", "pod", self.name, "--subresource=status", "--patch", status, "-o", "json"
        if "deletionTimestamp" in json.loads(self._namespace.kubectl(*patch).out)["metadata"]:
            self._namespace.kubectl("delete", "pod", self.name, "--force", "--wait=false")
        return self.process
