{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
  endpoints:
    # Only one of the two Services has a port of this name, so each replica is scraped once.
    - port: metrics
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      # The alerts take the targets of one scrape job for the replicas of one store.
      relabelings:
        - targetLabel: job
          replacement: {{ .Release.Namespace }}/{{ include "muster.name" . }}
      authorization:
        credentials:
          name: {{ .Values.serviceMonitor.tokenSecret | default (include "muster.tokenSecret" .) | quote }}
          key: token
      {{- with .Values.tlsSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "muster.host" $ }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
{{- end }}
