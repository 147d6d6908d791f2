{{- if not .Values.command }}
{{- fail "set command to the program and its arguments, as in --set 'command={train.py,--lr=3e-4}'" }}
{{- end }}
{{- /* YAML has made 8 of 010, and 1.1 of 1.10, before a template sees them. */}}
{{- range $index, $word := .Values.command }}
{{- if not (kindIs "string" $word) }}
{{- fail (printf "command[%d] was read as %s, which may not be what you typed; put it in quotes, or use --set-string" $index (toJson $word)) }}
{{- end }}
{{- end }}
{{- if and .Values.store.caSecret (not (hasPrefix "tls://" (trim .Values.store.addr | lower))) }}
{{- fail "store.caSecret is set, but store.addr asks for no TLS; write it as tls://NAME.NAMESPACE.svc" }}
{{- end }}
{{- $resources := deepCopy .Values.resources }}
{{- with .Values.gpuResource }}
{{- $resources = merge $resources (dict "limits" (dict . $.Values.workersPerNode)) }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: muster-job
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
spec:
  completionMode: Indexed
  completions: {{ int .Values.nodes }}
  parallelism: {{ int .Values.nodes }}
  # A podFailurePolicy would hold back a pod's replacement until that pod has ended, which on a dead
  # machine it never does.
  backoffLimit: {{ int .Values.backoffLimit }}
  template:
    metadata:
      labels: {{ toJson .Values.podLabels }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      # The launcher needs a moment after its workers, to tell the store.
      terminationGracePeriodSeconds: {{ add .Values.shutdownSeconds 10 }}
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      serviceAccountName: {{ quote .Values.serviceAccountName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: trainer
          image: {{ required "set image to one that has your trainer and muster-run" .Values.image | quote }}
          command:
            - muster-run
            - --nnodes={{ int .Values.nodes }}
            - --node-rank=$(NODE_RANK)
            - --nproc-per-node={{ int .Values.workersPerNode }}
            - --max-restarts={{ int .Values.maxRestarts }}
            - --shutdown-timeout={{ int .Values.shutdownSeconds }}
          # Kubernetes would expand $(NAME) and $$.
          args: {{ toJson .Values.command | replace "$" "$$" }}
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            # Errors then name the machine to look at, which outlasts the pod.
            - name: MUSTER_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Pods of another Job never join these, even under the same name.
            - name: MUSTER_SCHEDULER_JOB
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            {{- with .Values.topologyLabels }}
            {{- $levels := list }}
            {{- range $index, $label := . }}
            {{- $levels = append $levels (printf "$(TOPOLOGY_LABEL_%d)" $index) }}
            - name: TOPOLOGY_LABEL_{{ $index }}
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['{{ $label }}']
            {{- end }}
            - name: MUSTER_POD_TOPOLOGY
              value: {{ join "/" $levels }}
            {{- end }}
            - name: MUSTER_ADDR
              value: {{ quote .Values.store.addr }}
            - name: MUSTER_JOB
              value: {{ .Values.name | default (print .Release.Namespace "." .Release.Name) | replace "$" "$$" | quote }}
            - name: MUSTER_TOKEN_FILE
              value: /etc/muster/token/token
            {{- if .Values.store.caSecret }}
            - name: MUSTER_TLS_CA
              value: /etc/muster/ca/ca.crt
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $resources }}
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: muster-token, mountPath: /etc/muster/token, readOnly: true}
            {{- if .Values.store.caSecret }}
            - {name: muster-ca, mountPath: /etc/muster/ca, readOnly: true}
            {{- end }}
            - {name: shared-memory, mountPath: /dev/shm}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: muster-token
          secret:
            secretName: {{ .Values.store.tokenSecret | default (print .Release.Name "-token") | quote }}
        {{- with .Values.store.caSecret }}
        # It may be the store's own Secret, whose private key is not for trainers.
        - name: muster-ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        # NCCL needs more than a container's 64 MiB.
        - name: shared-memory
          emptyDir: {medium: Memory}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
