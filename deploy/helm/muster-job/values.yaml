# Your trainer's image, with muster-run on its PATH. Required.
image: ""
imagePullSecrets: []
# What follows muster-run's flags, such as [train.py, --lr=3e-4, --steps, "1000"]. Required.
# Each word reaches muster-run as typed, $(NAME) too. Quote what YAML would not take for text.
command: []

nodes: 2
workersPerNode: 8
# A pod asks for one of these for each worker, unless `resources` has a limit for it. May be empty.
gpuResource: nvidia.com/gpu
resources: {}

store:
  # With tls:// before it if the store has a certificate.
  addr: muster:29600
  # A Secret whose key `token` is this job's token. RELEASE-token if empty.
  tokenSecret: ""
  # A Secret with the ca.crt that the store's certificate is checked against.
  caSecret: ""

# The job's name in the store, which its token must be for. NAMESPACE.RELEASE if empty.
# A later job of this name finds its keys, until `storectl rm`.
name: ""

# Failures of workers or machines that the job restarts from, in the same pods. An eviction spends
# none, but with 0 the job would not wait for the pod's replacement.
maxRestarts: 3
# Pods that may fail or be evicted before Kubernetes gives the job up.
backoffLimit: 6
# The seconds that stopped workers have for saving a checkpoint.
shutdownSeconds: 30

# The pod's labels that tell its place in the network, the widest first. Those that it lacks are
# skipped. A pod cannot read its node's labels: from 1.35, Kubernetes copies the region and zone to
# it, and an admission policy must copy the others, which are Topograph's.
topologyLabels:
  - topology.kubernetes.io/region
  - topology.kubernetes.io/zone
  - network.topology.nvidia.com/core
  - network.topology.nvidia.com/spine
  - network.topology.nvidia.com/leaf

# As in a pod's spec, so $(NAME) stands for an earlier variable.
env: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
serviceAccountName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext: {}
securityContext: {}
