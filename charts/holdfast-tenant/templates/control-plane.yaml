{{- $name := include "tenant.name" . }}{{ $stem := include "tenant.stem" . }}{{ $values := .Values }}
{{- $selector := include "tenant.selector" (list . "control-plane") }}
{{- $files := "{name: files, mountPath: /run/tenant, readOnly: true}" }}
{{- $own := printf "[{name: files, mountPath: /run/tenant}, %s]" (include "tenant.identityMount" .) }}
{{- $isReplicated := gt (int $values.replicas) 1 }}
{{- if and (eq $values.ipFamily "IPv6") (not $values.serviceRange) }}{{ fail "on an IPv6 host, set serviceRange to the host's" }}{{ end }}
{{- if and (include "tenant.isolated" .) (has "--allow-host-access" $values.agent.extraArgs) }}{{ fail "--allow-host-access would undo the isolation; set isolation.pods=false as well" }}{{ end }}
{{ include "tenant.object" (list . "v1" "Service" "") }}
  # Pods outlive `helm uninstall`, and know this address.
  annotations: {{ merge (dict "helm.sh/resource-policy" "keep") $values.service.annotations | toJson }}
spec:
  type: {{ $values.service.type }}
  selector: {{ if $values.sleep.afterSeconds }}{{ include "tenant.selector" (list . "door") }}{{ else }}{{ $selector }}{{ end }}
  # A lone API server is of use while the agent beside it restarts.
  publishNotReadyAddresses: {{ not (or $isReplicated $values.sleep.afterSeconds) }}
  ports:
    - {name: https, port: 443, targetPort: 6443}
{{- if $isReplicated }}
{{- range until (int $values.replicas) }}
{{ include "tenant.object" (list $ "v1" "Service" (printf "-%d-etcd" .)) }}
spec:
  selector: {{ set (fromJson $selector) "statefulset.kubernetes.io/pod-name" (printf "%s-%d" $stem .) | toJson }}
  # No member is Ready before it has reached the others.
  publishNotReadyAddresses: true
  ports: [{name: peers, port: 2380}]
{{- end }}
{{ include "tenant.object" (list . "policy/v1" "PodDisruptionBudget" "") }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ $selector }}
{{- end }}
{{ include "tenant.object" (list . "apps/v1" "StatefulSet" "") }}
spec:
  replicas: {{ $values.replicas }}
  serviceName: {{ $stem }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ $selector }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ $values.storage.size }}}}
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
  template:
    metadata:
      labels: {{ if $isReplicated }}{{ set (fromJson $selector) "holdfast.dev/replicated" "true" | toJson }}{{ else }}{{ $selector }}{{ end }}
      annotations: {kubectl.kubernetes.io/default-container: agent}
    spec:
      {{- include "tenant.pod" . | nindent 6 }}
      serviceAccountName: {{ $stem }}
      {{- if $isReplicated }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {{ $selector }}}}
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {{ $selector }}}}}
      {{- end }}
      volumes:
        - {name: files, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        # Only holdfast's own containers get the identity on the host.
        - {{ include "tenant.identity" . }}
      initContainers:
        - {{ include "tenant.container" (list . "certify" $values.agent) | indent 10 | trim }}
          args: [tenant, inside, certify, {{ quote $name }}, --life={{ $values.certificateLife }}, --domain={{ $values.clusterDomain }}, --pod-ip=$(POD_IP){{ if $isReplicated }}, --member=$(POD_NAME){{ end }}]
          volumeMounts: {{ if $isReplicated }}{{ trimSuffix "]" $own }}, {name: data, mountPath: /data}]{{ else }}{{ $own }}{{ end }}
        # As sidecars, these two start first and stop last.
        - {{ include "tenant.container" (list . "etcd" $values.etcd) | indent 10 | trim }}
          restartPolicy: Always
          args:
            - --data-dir=/data/etcd
            - --listen-client-urls=http://127.0.0.1:2379
            - --advertise-client-urls=http://127.0.0.1:2379
            {{- if $isReplicated }}
            - --name=$(POD_NAME)
            - "--listen-peer-urls=https://{{ include "tenant.any" . }}:2380"
            - --initial-advertise-peer-urls=https://$(POD_NAME)-etcd:2380
            - --initial-cluster=$(MEMBERS)
            - --initial-cluster-state=$(STATE)
            - --initial-cluster-token=$(LINEAGE)
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/run/tenant/etcd-ca.crt
            - --peer-cert-file=/run/tenant/peer.pem
            - --peer-key-file=/run/tenant/peer.pem
            {{- else }}
            - --listen-peer-urls=http://127.0.0.1:2380
            {{- end }}
            {{- include "tenant.extra" $values.etcd | nindent 12 }}
          volumeMounts: [{name: data, mountPath: /data}{{ if $isReplicated }}, {{ $files }}{{ end }}]
        {{- if $isReplicated }}
        - {{ include "tenant.container" (list . "promote" $values.agent) | indent 10 | trim }}
          args: [tenant, inside, promote, {{ quote $name }}, --member=$(POD_NAME)]
          volumeMounts: [{{ include "tenant.identityMount" . }}]
        {{- end }}
        - {{ include "tenant.container" (list . "kube-apiserver" $values.apiServer) | indent 10 | trim }}
          restartPolicy: Always
          args:
            - --etcd-servers=http://127.0.0.1:2379
            - --advertise-address=$(POD_IP)
            - --service-cluster-ip-range={{ default "$(KUBERNETES_SERVICE_HOST)/12" $values.serviceRange }}
            - --tls-cert-file=/run/tenant/server.pem
            - --tls-private-key-file=/run/tenant/server.pem
            - --client-ca-file=/run/tenant/clients.crt
            - --authorization-mode=RBAC
            - --allow-privileged
            - --service-account-issuer=https://kubernetes.default.svc.{{ $values.clusterDomain }}
            - --service-account-key-file=/run/tenant/accounts.pub
            - --service-account-signing-key-file=/run/tenant/accounts.key
            - --kubelet-client-certificate=/run/tenant/client.pem
            - --kubelet-client-key=/run/tenant/client.pem
            - --kubelet-preferred-address-types=InternalIP
            - --requestheader-client-ca-file=/run/tenant/proxy-ca.crt
            - --requestheader-allowed-names=front-proxy
            - --requestheader-username-headers=X-Remote-User
            - --requestheader-group-headers=X-Remote-Group
            - --requestheader-extra-headers-prefix=X-Remote-Extra-
            - --proxy-client-cert-file=/run/tenant/proxy.pem
            - --proxy-client-key-file=/run/tenant/proxy.pem
            - --profiling=false
            - --shutdown-watch-termination-grace-period=1s
            {{- if $isReplicated }}
            # It goes on answering until the Service no longer leads to it.
            - --shutdown-delay-duration=3s
            {{- end }}
            {{- include "tenant.extra" $values.apiServer | nindent 12 }}
          ports: [{name: https, containerPort: 6443}]
          startupProbe:
            httpGet: {scheme: HTTPS, port: 6443, path: /readyz}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 6443, path: "/livez?exclude=etcd"}
            timeoutSeconds: 15
            failureThreshold: 8
          volumeMounts: [{{ $files }}]
      containers:
        - {{ include "tenant.container" (list . "agent" $values.agent) | indent 10 | trim }}
          args:
            - run
            - --tenant={{ $values.certificateLife }}
            - --node-name={{ $name }}
            - --kubeconfig=/run/tenant/kubeconfig
            - --client-ca-file=/run/tenant/clients.crt
            - --layout=single:{{ .Release.Namespace }}
            - --node-ip=$(POD_IP)
            - --cluster-domain={{ $values.clusterDomain }}
            - --remote-cluster-domain={{ $values.hostClusterDomain }}
            # Only the twins of finished pods wait this out. Running orphans are held.
            - --orphan-quarantine=10s
            - "--metrics-listen={{ include "tenant.any" . }}:9464"
            {{- if .Values.expose }}
            - --expose-all
            {{- end }}
            {{- if $values.fromHost.nodes }}
            - --host-nodes
            {{- end }}
            {{- range $values.fromHost.services }}
            - --host-service={{ .namespace }}/{{ .name }}
            {{- end }}
            {{- range $values.fromHost.storageClasses }}
            - --host-storage-class={{ . }}
            {{- end }}
            {{- range $values.fromHost.ingressClasses }}
            - --host-ingress-class={{ . }}
            {{- end }}
            {{- if include "tenant.isolated" . }}
            - --isolated
            {{- range $values.isolation.privateRanges }}
            - --private-ranges={{ . }}
            {{- end }}
            {{- end }}
            {{- include "tenant.extra" $values.agent | nindent 12 }}
          ports: [{name: metrics, containerPort: 9464}]
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 20
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts: {{ $own }}
        - {{ include "tenant.container" (list . "kube-controller-manager" $values.controllerManager) | indent 10 | trim }}
          args:
            - --kubeconfig=/run/tenant/kubeconfig
            - --leader-elect={{ $isReplicated }}
            - --secure-port=0
            - --root-ca-file=/run/tenant/ca.crt
            - --service-account-private-key-file=/run/tenant/accounts.key
            {{- range $signer, $authority := dict "kube-apiserver-client" "clients" "kubelet-client" "clients" "kubelet-serving" "ca" "legacy-unknown" "ca" }}
            - --cluster-signing-{{ $signer }}-cert-file=/run/tenant/{{ $authority }}.crt
            - --cluster-signing-{{ $signer }}-key-file=/run/tenant/{{ $authority }}.key
            {{- end }}
            - --flex-volume-plugin-dir=/run/tenant
            - --kube-api-qps=200
            - --kube-api-burst=400
            {{- include "tenant.extra" $values.controllerManager | nindent 12 }}
          volumeMounts: [{{ $files }}]
        - {{ include "tenant.container" (list . "kube-scheduler" $values.scheduler) | indent 10 | trim }}
          args:
            - --kubeconfig=/run/tenant/kubeconfig
            - --leader-elect={{ $isReplicated }}
            - --secure-port=0
            {{- include "tenant.extra" $values.scheduler | nindent 12 }}
          volumeMounts: [{{ $files }}]
