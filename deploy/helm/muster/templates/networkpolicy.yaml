{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # `storectl` on a standby follows it to the leader.
    - ports: [{port: store}]
      from:
        - podSelector:
            matchLabels:
              {{- include "muster.selector" . | nindent 14 }}
    {{- /* An empty `from` would admit everyone. */}}
    {{- with .Values.networkPolicy.clients }}
    - ports: [{port: store}]
      from: {{ toJson . }}
    {{- end }}
    {{- with .Values.networkPolicy.monitors }}
    - ports: [{port: http}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
