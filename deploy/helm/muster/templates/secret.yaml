{{- if not .Values.tokenSecret }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "muster.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
  annotations:
    # Like the volume, it outlives the release: every job's token derives from it.
    helm.sh/resource-policy: keep
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
