{{- $name := include "muster.name" . }}
{{- $etcd := .Values.etcd }}
{{- if and (gt (int .Values.replicas) 1) (not $etcd.endpoints) }}
{{- fail "replicas that share no etcd would be unrelated stores; set etcd.endpoints, or replicas=1" }}
{{- end }}
{{- /* YAML has made 8 of 010, and 1.1 of 1.10, before a template sees them. */}}
{{- range $index, $word := .Values.extraArgs }}
{{- if not (kindIs "string" $word) }}
{{- fail (printf "extraArgs[%d] was read as %s, which may not be what you typed; put it in quotes, or use --set-string" $index (toJson $word)) }}
{{- end }}
{{- end }}
{{- $volume := and .Values.persistence.enabled (not $etcd.endpoints) }}
{{- $everywhere := .Values.ipv6 | ternary "[::]" "0.0.0.0" }}
{{- $self := printf "$(POD_NAME).%s-replicas.%s.svc:29600" $name .Release.Namespace }}
{{- $scheme := .Values.tlsSecret | empty | ternary "HTTP" "HTTPS" }}
{{- /* Each of these Secrets that has a name is mounted at /etc/muster/KEY. */}}
{{- $secrets := dict "token" (include "muster.tokenSecret" .) "tls" .Values.tlsSecret
      "etcd-ca" $etcd.caSecret "etcd-cert" $etcd.certSecret "etcd-login" $etcd.loginSecret }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ $name }}-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "muster.selector" . | nindent 14 }}
      containers:
        - name: musterd
          {{- $repository := required "build and push deploy/docker/Dockerfile, and set image.repository" .Values.image.repository }}
          image: {{ print $repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [musterd]
          args:
            - --listen={{ $everywhere }}:29600
            - --http={{ $everywhere }}:29680
            - --log-format=json
            - --token-file=/etc/muster/token/token
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/muster/tls/tls.crt
            - --tls-key=/etc/muster/tls/tls.key
            {{- end }}
            {{- if $volume }}
            - --data-dir=/var/lib/muster/data
            {{- else if not $etcd.endpoints }}
            - --in-memory
            {{- end }}
            {{- if $etcd.endpoints }}
            - {{ print "--etcd=" (join "," $etcd.endpoints) | include "muster.literal" }}
            - {{ print "--etcd-prefix=" ($etcd.prefix | default (printf "/muster/%s/%s/" .Release.Namespace $name)) | include "muster.literal" }}
            - --advertise={{ $self }}
            {{- end }}
            {{- if $etcd.caSecret }}
            - --etcd-ca=/etc/muster/etcd-ca/ca.crt
            {{- end }}
            {{- if $etcd.certSecret }}
            - --etcd-cert=/etc/muster/etcd-cert/tls.crt
            - --etcd-key=/etc/muster/etcd-cert/tls.key
            {{- end }}
            {{- if $etcd.loginSecret }}
            - --etcd-login-file=/etc/muster/etcd-login/login
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ include "muster.literal" . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            # These are for `kubectl exec POD -- storectl`.
            - name: MUSTER_ADDR
              value: {{ include "muster.scheme" . }}{{ $self }}
            - name: MUSTER_TOKEN_FILE
              value: /etc/muster/token/token
            {{- if .Values.tlsSecret }}
            - name: MUSTER_TLS_CA
              value: /etc/muster/tls/ca.crt
            {{- end }}
          ports:
            - {name: store, containerPort: 29600}
            - {name: http, containerPort: 29680}
          # Reading a large journal holds up the event loop, and is no reason to start again.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          # A standby is ready too: it tells clients where the leader is.
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            {{- if $volume }}
            - {name: data, mountPath: /var/lib/muster}
            {{- end }}
            {{- range $key, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $key }}, mountPath: /etc/muster/{{ $key }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- range $key, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $key }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
        {{- end }}
  {{- if $volume }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.persistence.size }}
  {{- end }}
