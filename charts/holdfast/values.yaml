# Both halves of a peering take the same values. Each uses those that concern it.

# `home` installs the agent and the gateways. `remote` installs its identity, the keeper and the relays.
# `machines` installs gateways for machines and, with machines.driver, their agent.
# `agent` installs only the agent that several peerings share. Its release must be named holdfast.
# `holdfast peer` sets these three.
side: home
node: ""
# The UID of home's kube-system namespace.
homeId: ""

# No image is published: see docs/install.md.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets in the release's namespace.
imagePullSecrets: []
# Or a Docker config.json, of which the chart makes such a Secret. `holdfast peer --registry-login` sets it.
registryLogin: ""
logLevel: info
logFormat: text
ipFamily: IPv4
# Leaves user IDs to OpenShift, and lets gateways use its constraint `privileged`. Helm finds this out by itself if it can see the cluster.
openshift: false

# These are the flags of `holdfast run`: see docs/running.md.
layout: suffixed
# The home namespaces whose pods are taken, as in [shop, team-*]. Empty means all but kube-system.
# The agent can read no Secret outside these.
namespaces: []
nodeLabels: {}
# The labels that name the remote's node pools. Empty means the usual ones of the clouds and Karpenter.
poolLabels: []
onPartition: hold
partitionReadiness: unready
# Empty means the flag's default: 30s and 5m.
partitionGrace: ""
orphanQuarantine: ""
# The percentage of the remote's free room that the Node offers, as in 25%, and what it offers at least, as in {cpu: 64}.
share: ""
capacity: {}
# HOST[:PORT], where twins reach home's API server. By default, the addresses that it advertises.
homeApiServer: ""
liqo: false
allowExposure: false
# More kinds to reflect, as in [certificates.cert-manager.io]. The roles grow to match.
reflect: []
clusterDomain: cluster.local
remoteClusterDomain: cluster.local

# What every twin is given on the remote.
twins:
  nodeSelector: {}
  # As in [dedicated=guests:NoSchedule].
  tolerations: []
  priorityClassName: ""
  # For a pod that names none.
  runtimeClassName: ""

# The Pod Security level of the twins' namespaces. `privileged` also turns on --allow-host-access.
podSecurity: baseline

agent:
  # Leaves the node to the shared agent, whose own release has the settings below but for extraArgs and the two about TLS.
  # `holdfast peer` turns this on once home has a second peering. A peering with remote.stats keeps an agent of its own.
  shared: false
  replicas: 2
  # Any other flags of `holdfast run`, as in [--isolated].
  extraArgs: []
  kubeletPort: 10250
  webhookPort: 9443
  metricsPort: 9464
  # For a home whose API server cannot reach pod addresses. kubeletPort must then be another.
  hostNetwork: false
  # A signer for the kubelet port's certificate, if home's API server verifies that.
  tlsSigner: ""
  # Whether the agent may approve its own requests to that signer. See docs/credentials.md.
  tlsApprove: false
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# For a machine per pod: see docs/machines.md. `holdfast peer --machines` sets the first two.
machines:
  # ec2 or gce. With none, the agent is one that you start by hand.
  driver: ""
  # That driver's flags of `holdfast run`, as in [--ec2-subnets=subnet-0a, --ec2-images=ami-0d].
  flags: []
  # A Secret in the release's namespace with the agent's credentials: AWS's environment variables, or Google's key.json.
  secret: ""
  # Or else the annotations that give its service account a role, as in {eks.amazonaws.com/role-arn: ARN}.
  serviceAccountAnnotations: {}

storageClass:
  enabled: true
  # By default, holdfast-NODE.
  name: ""
  # The class of the remote claims. By default, the remote's default.
  remoteClass: ""

remote:
  # Namespaces that the agent may create besides those with its suffix, as in [shop, team-*] or ["*"].
  # The layout `same` and a policy's remoteNamespace need this. It never opens a namespace that exists.
  namespaces: []
  # Usage figures from the remote's kubelets, for a remote with no metrics-server. This opens their whole API.
  stats: false
  # For the layout `single`: `admin` if whoever installs has only that role in the namespace. `holdfast peer` sets it. See docs/single.md.
  rights: full
  # A cap on all of the agent's namespaces together, as in {cpu: 64, memory: 256Gi, nvidia.com/gpu: 8, storage: 1Ti}.
  # The limiter's pod, which enforces it, takes the keeper's settings. See docs/credentials.md.
  limits: {}

keeper:
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 48Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# The pod network: see docs/network.md. It is off with ipFamily IPv6, and with --home-pod-cidr in agent.extraArgs.
network:
  enabled: true
  # The addresses that home shows for this node's pods. By default, a /18 of 198.18.0.0/15 that follows from the node's name.
  podRange: ""
  # How long a gateway or a relay that is being replaced goes on carrying the connections that it has.
  drainSeconds: 3600
  # A path that does not go through the remote's API server, which stays the fall-back.
  direct:
    # LoadBalancer or NodePort, for the Service `direct` on the remote.
    type: ""
    # HOST:PORT, where gateways reach that Service, or a way of your own to port 7443 of the relays.
    address: ""
    # What they use with no `address`. `holdfast peer` sets it from the Service.
    found: ""
    annotations: {}
    # Who may reach the load balancer, as in [203.0.113.0/24].
    sourceRanges: []
  # One runs on every real Linux node at home, whatever its taints. Pods on a node with none are off the network.
  gateway:
    resources:
      requests: {cpu: 20m, memory: 48Mi}
    nodeSelector: {}
    priorityClassName: ""
    podAnnotations: {}
  # A privileged pod on each of the remote's nodes, with which twins can dial a bare ClusterIP or pod address of home's.
  # Both halves need it.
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

# For a remote that home cannot reach: it dials the docks at home. Either of the first two turns this on.
dialHome:
  # LoadBalancer or NodePort, for the Service `dock-NODE` at home. Otherwise it is a ClusterIP, for a way in of your own.
  type: ""
  # HOST:PORT, where the remote's pods reach that Service.
  address: ""
  # What they use with no `address`. `holdfast peer` sets it from the Service.
  found: ""
  # By default, home chooses one.
  nodePort: 0
  annotations: {}
  # Who may reach the load balancer, as in [203.0.113.0/24].
  sourceRanges: []
  # Each takes resources, nodeSelector, tolerations, priorityClassName and podAnnotations.
  dock: {}
  dialler: {}

dns:
  # The address of the twins' name server, in the remote's Service range. By default, the remote chooses one.
  # Twins use it for life, so it cannot be changed, and only `holdfast unpeer` removes that Service.
  # With the pod network off, twins use it only if it is set here, and `holdfast dns` answers, with the settings below.
  clusterIP: ""
  resources:
    requests: {cpu: 10m, memory: 16Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

monitoring:
  # These two need the Prometheus operator's definitions.
  podMonitor: false
  alerts: false
  # Each alert links to its section of this page. Give the URL of your copy.
  runbook: docs/alerts.md
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Labels by which those find the objects.
  labels: {}
