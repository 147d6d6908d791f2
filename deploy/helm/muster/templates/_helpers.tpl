{{/* Short enough for the suffixes that we and the StatefulSet's controller add. */}}
{{- define "muster.name" -}}
{{- $name := contains "muster" .Release.Name | ternary .Release.Name (print .Release.Name "-muster") -}}
{{- if gt (len $name) 52 -}}
{{- fail "the release's name is too long for a StatefulSet; use at most 45 characters" -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "muster.labels" -}}
{{ include "muster.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "muster.metadata" -}}
name: {{ include "muster.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "muster.labels" . | nindent 2 }}
{{- end }}

{{- define "muster.host" -}}
{{ include "muster.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "muster.scheme" -}}
{{ if .Values.tlsSecret }}tls://{{ end }}
{{- end }}

{{- define "muster.tokenSecret" -}}
{{ .Values.tokenSecret | default (include "muster.name" .) }}
{{- end }}

{{/* A string that reaches a container as it is. Kubernetes would expand $(NAME) and $$ in it. */}}
{{- define "muster.literal" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}
