apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "muster.selector" . | nindent 4 }}
  ports:
    - {name: store, port: 29600, targetPort: store}
    - {name: http, port: 29680, targetPort: http}
---
# Gives each replica the name under which standbys send clients to it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "muster.name" . }}-replicas
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "muster.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "muster.selector" . | nindent 4 }}
  ports:
    - {name: store, port: 29600, targetPort: store}
    - {name: metrics, port: 29680, targetPort: http}
