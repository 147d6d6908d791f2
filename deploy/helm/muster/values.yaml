image:
  # Where you have pushed the image of deploy/docker/Dockerfile. Required.
  repository: ""
  # The chart's appVersion if empty. Quote one that looks like a number.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs etcd. One serves, and the others stand by.
replicas: 1

# The volume of a store without etcd.
persistence:
  # Without a volume the state is in memory, and a restart of the store loses all jobs and keys.
  enabled: true
  size: 8Gi
  # The cluster's default if empty.
  storageClass: ""

etcd:
  # Such as [https://etcd-0.etcd:2379, https://etcd-1.etcd:2379]. Not Kubernetes' own etcd.
  endpoints: []
  # /muster/NAMESPACE/NAME/ if empty.
  prefix: ""
  # Secrets: with ca.crt; with tls.crt and tls.key; with USER:PASSWORD under the key login.
  caSecret: ""
  certSecret: ""
  loginSecret: ""

# A Secret whose key `token` is the store's token file. If empty, the chart makes one and keeps it
# across upgrades. Tools that only run `helm template`, such as Argo CD, must name their own.
tokenSecret: ""

# A Secret with tls.crt, tls.key and ca.crt, as cert-manager makes. The certificate must be good
# for NAME.NAMESPACE.svc and *.NAME-replicas.NAMESPACE.svc. If empty, nothing is encrypted.
tlsSecret: ""

# Listen on IPv6 too.
ipv6: false

# More flags for musterd, such as [--job-ttl=24h]. Each word reaches it as typed.
extraArgs: []

networkPolicy:
  enabled: true
  # Who may reach the store's port, and who its HTTP port. By default, this namespace.
  clients:
    - podSelector: {}
  monitors:
    - podSelector: {}

# For the Prometheus Operator. Add its namespace to networkPolicy.monitors.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # A Secret whose key `token` is one token that may see every job. If empty, the store's own,
  # which will do for as long as that has a single line.
  tokenSecret: ""

# The store lets its jobs hold half of its memory limit.
resources:
  requests:
    cpu: "1"
    memory: 1Gi
  limits:
    memory: 4Gi
priorityClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# OpenShift chooses the ids itself: there, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 29600
  runAsGroup: 29600
  fsGroup: 29600
  seccompProfile:
    type: RuntimeDefault
