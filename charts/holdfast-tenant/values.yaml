# The tenant's name. By default, the release's, less a leading `tenant-`.
name: ""

# The holdfast image. None is published: see docs/install.md.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets in the release's namespace.
imagePullSecrets: []

# Of the control plane: 1, or 3 on three nodes of the host. It can grow, and never shrink.
replicas: 1

kubernetes:
  # Kubernetes' own images are REGISTRY/kube-apiserver:VERSION and so on.
  registry: registry.k8s.io
  version: v1.34.3
  etcdVersion: 3.6.5-0

# The tenant's cluster domain, and the host's.
clusterDomain: cluster.local
hostClusterDomain: cluster.local
# It must hold all of the host's Service addresses. By default, the /12 around the host's own API Service.
serviceRange: ""
ipFamily: IPv4
# The life of the serving certificate, and of the kubeconfig in the Secret. They are renewed after a thirtieth of it.
certificateLife: 720h

# Permissions that Kubernetes' `admin` role lacks, and so cannot give: for `kubectl debug`, resizing pods, readiness gates, and
# Services with hand-made endpoints. `holdfast tenant create` sets this by what you may do.
rareRights: false
# Likewise, reading the host's metrics API, for `kubectl top` and autoscalers.
usageRights: false

# Has the host's load balancers and ingress controllers serve the tenant's LoadBalancer Services and Ingresses.
expose: false

fromHost:
  # Shows each of the host's nodes as a Node. This makes a ClusterRole.
  nodes: false
  # As in [{namespace: infra, name: db, selector: {app: db}, ports: [{port: 5432}]}]. The last two are the Service's
  # selector and target ports, which the isolation opens.
  services: []
  storageClasses: []
  ingressClasses: []

sleep:
  # How long its API may have no connection before it goes to sleep. With 0 it never does.
  afterSeconds: 0
  # Leaves its pods running meanwhile.
  keepPods: false
  resources: {requests: {cpu: 5m, memory: 16Mi}, limits: {memory: 256Mi}}

snapshots:
  # claim://CLAIM, which you make in the release's namespace, or s3://BUCKET/FOLDER/. With none, none is taken.
  to: ""
  schedule: "@hourly"
  keep: 48
  # A Secret with AWS's environment variables: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and perhaps AWS_ENDPOINT_URL.
  secret: ""
  resources: {requests: {cpu: 20m, memory: 32Mi}, limits: {memory: 256Mi}}

storage:
  # The claim for etcd. These cannot be changed later. An empty class means the host's default.
  size: 4Gi
  className: ""

service:
  # The type of the API server's Service.
  type: ClusterIP
  annotations: {}

# For the control plane's pod and the DNS pods.
nodeSelector: {}
tolerations: []
priorityClassName: ""

etcd:
  extraArgs: []
  resources: {requests: {cpu: 20m, memory: 64Mi}, limits: {memory: 2Gi}}
apiServer:
  extraArgs: []
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 4Gi}}
controllerManager:
  extraArgs: []
  resources: {requests: {cpu: 20m, memory: 64Mi}, limits: {memory: 1Gi}}
scheduler:
  extraArgs: []
  resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 1Gi}}
agent:
  # Any other flags of `holdfast run`, as in [--remote-storage-class=gp3].
  extraArgs: []
  resources: {requests: {cpu: 20m, memory: 32Mi}, limits: {memory: 1Gi}}
dns:
  replicas: 2
  resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {memory: 128Mi}}

isolation:
  # Holds pods to the baseline Pod Security level, and keeps them from the host's other pods.
  pods: true
  # The same, with a quota and a limit range. Those cover the whole host namespace. Null leaves one out.
  enabled: false
  quota:
    requests.cpu: "10"
    requests.memory: 20Gi
    requests.storage: 100Gi
    pods: "50"
    services: "50"
    services.loadbalancers: "1"
    persistentvolumeclaims: "20"
  limitRange:
    defaultRequest: {cpu: 100m, memory: 128Mi}
    default: {memory: 512Mi}
  # Pods may reach their own tenant, and any IPv4 address outside these. They must cover the host's pods and nodes.
  privateRanges: [10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16, 198.18.0.0/15, 240.0.0.0/4]
