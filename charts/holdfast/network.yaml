# The defaults of `network` in values.yaml, which `helm upgrade --reuse-values` withholds from a release that lacks them.
enabled: true
podRange: ""
drainSeconds: 3600
direct: {type: "", address: "", found: "", annotations: {}, sourceRanges: []}
gateway:
  resources:
    requests: {cpu: 20m, memory: 48Mi}
  nodeSelector: {}
  priorityClassName: ""
  podAnnotations: {}
capture:
  enabled: false
  resources:
    requests: {cpu: 20m, memory: 48Mi}
  nodeSelector: {}
  priorityClassName: ""
  podAnnotations: {}
relay:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 48Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
