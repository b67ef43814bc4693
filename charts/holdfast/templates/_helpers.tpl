{{/* These names are also those of crates/core/src/naming/installed.rs. */}}

{{- define "holdfast.node" -}}
{{ required "set `node` to the virtual node's name" .Values.node }}
{{- end }}

{{- define "holdfast.suffix" -}}
{{- $id := .Values.homeId }}
{{- if and (not $id) (eq .Values.side "home") }}{{ $id = dig "metadata" "uid" "" (lookup "v1" "Namespace" "" "kube-system") }}{{ end -}}
{{ printf "%s/%s" (required "set `homeId` to the UID of home's kube-system namespace" $id) (include "holdfast.node" .) | sha256sum | trunc 10 }}
{{- end }}

{{- define "holdfast.name" -}}
{{- $node := include "holdfast.node" . }}
{{- if eq .Values.side "remote" -}}
holdfast-{{ include "holdfast.suffix" . }}-peer
{{- else if or (gt (len $node) 33) (contains "." $node) -}}
holdfast-{{ $node | trunc 33 | replace "." "-" }}-{{ sha256sum $node | trunc 10 }}
{{- else -}}
holdfast-{{ $node }}
{{- end }}
{{- end }}

{{/* `holdfast unpeer` finds what was installed by this label. */}}
{{- define "holdfast.peering" -}}
{{ if eq .Values.side "remote" }}{{ include "holdfast.suffix" . | quote }}{{ else if eq .Values.side "agent" }}""{{ else }}{{ include "holdfast.node" . | quote }}{{ end }}
{{- end }}

{{/* The driver, if this installs an agent for machines. */}}
{{- define "holdfast.driver" -}}
{{ if eq .Values.side "machines" }}{{ dig "driver" "" (default dict .Values.machines) }}{{ end }}
{{- end }}

{{/* Not empty if this installs a virtual Node. */}}
{{- define "holdfast.hasNode" -}}
{{ if or (eq .Values.side "home") (include "holdfast.driver" .) }}true{{ end }}
{{- end }}

{{/* Not empty for a peering that the shared agent serves. A kubelet port gives the usage figures of only one node. */}}
{{- define "holdfast.shares" -}}
{{ if and .Values.agent.shared (not .Values.remote.stats) (ne .Values.side "machines") }}true{{ end }}
{{- end }}

{{/* The one remote namespace of the layout `single`, or else nothing. */}}
{{- define "holdfast.only" -}}
{{ if hasPrefix "single:" .Values.layout }}{{ trimPrefix "single:" .Values.layout }}{{ end }}
{{- end }}

{{/* Not empty if the owner of that namespace has no more than the role `admin`. */}}
{{- define "holdfast.plainAdmin" -}}
{{ if and (include "holdfast.only" .) (eq (toString .Values.remote.rights) "admin") }}true{{ end }}
{{- end }}

{{- define "holdfast.remoteNamespace" -}}
{{ default (printf "holdfast-%s-peer" (include "holdfast.suffix" .)) (include "holdfast.only" .) }}
{{- end }}

{{- define "holdfast.snapshots" -}}
{{ if .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" }}true{{ end }}
{{- end }}

{{- define "holdfast.openshift" -}}
{{ if or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* OpenShift assigns IDs from the namespace's range, and refuses any other. */}}
{{- define "holdfast.user" -}}
runAsNonRoot: true
{{- if not (include "holdfast.openshift" .) }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
{{- end }}

{{/* Takes the root, a service account and the name of one of OpenShift's security context constraints. */}}
{{- define "holdfast.constraint" -}}
{{- if include "holdfast.openshift" (first .) }}
{{- $use := dict "apiGroups" (list "security.openshift.io") "resources" (list "securitycontextconstraints") "resourceNames" (list (last .)) "verbs" (list "use") }}
{{ include "holdfast.role" (list (first .) (print (index . 1) ".scc") (first .).Release.Namespace (list $use) (index . 1)) }}
{{- end }}
{{- end }}

{{/* AKS would otherwise edit a webhook's namespace selector, and Helm 4 then refuses to upgrade it. */}}
{{- define "holdfast.unenforced" -}}
annotations: {admissions.enforcer/disabled: "true"}
{{- end }}

{{- define "holdfast.labels" -}}
app.kubernetes.io/name: holdfast
holdfast.dev/side: {{ ternary "remote" "home" (eq .Values.side "remote") }}
holdfast.dev/peering: {{ include "holdfast.peering" . }}
{{- end }}

{{/* Takes the root, an API version, a kind, a name, a namespace or "", and perhaps more labels. */}}
{{- define "holdfast.object" -}}
---
apiVersion: {{ index . 1 }}
kind: {{ index . 2 }}
metadata:
  name: {{ index . 3 | quote }}
  {{- with index . 4 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "holdfast.labels" (first .) | nindent 4 }}
    {{- range slice . 5 }}{{ with . }}{{ toYaml . | nindent 4 }}{{ end }}{{ end }}
{{- end }}

{{/* Takes the root, a name, a namespace or "", the rules, and the service account to bind them to or "". */}}
{{- define "holdfast.role" -}}
{{- $root := first . }}{{ $name := index . 1 }}{{ $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{ include "holdfast.object" (list $root "rbac.authorization.k8s.io/v1" $kind $name $namespace) }}
rules:
  {{- range index . 3 }}
  - {{ toJson . }}
  {{- end }}
{{- with index . 4 }}
{{ include "holdfast.object" (list $root "rbac.authorization.k8s.io/v1" (print $kind "Binding") $name $namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote $root.Release.Namespace }}, name: {{ . }}}
{{- end }}
{{- end }}

{{/* Takes the root and the verbs. Gives the rules for `reflect`, as JSON. */}}
{{- define "holdfast.reflected" -}}
{{- $rules := list }}
{{- range (first .).Values.reflect }}
{{- $parts := splitList "." . }}
{{- $rules = append $rules (dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (first $parts)) "verbs" (last $)) }}
{{- end }}
{{- toJson $rules }}
{{- end }}

{{/* Takes the root and a policy's name. */}}
{{- define "holdfast.enforce" -}}
{{ include "holdfast.object" (list (first .) "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" (index . 1) "") }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
{{- end }}

{{- define "holdfast.any" -}}
{{ ternary "[::]" "0.0.0.0" (eq .Values.ipFamily "IPv6") }}
{{- end }}

{{/* The values under `network` as they take effect, as JSON. The default range is also that of crates/core/src/ops/peering/range.rs. */}}
{{- define "holdfast.network" -}}
{{- $network := mergeOverwrite (.Files.Get "network.yaml" | fromYaml) (deepCopy (default dict .Values.network)) }}
{{- $isRouted := regexMatch "(^| )--home-pod-cidr" (join " " .Values.agent.extraArgs) }}
{{- $_ := set $network "enabled" (and $network.enabled (not $isRouted) (not (include "holdfast.plainAdmin" .)) (eq .Values.ipFamily "IPv4")) }}
{{- $part := mod (print "0x" (.Values.node | sha256sum | trunc 1) | int) 8 }}
{{- $_ := set $network "podRange" (default (printf "198.%d.%d.0/18" (add 18 (div $part 4)) (mul 64 (mod $part 4))) $network.podRange) }}
{{- toJson $network }}
{{- end }}

{{/* The flags that a relay and a forwarder have in common, as JSON. */}}
{{- define "holdfast.naming" -}}
{{- list
  (print "--node-name=" .Values.node)
  (print "--home-id=" .Values.homeId)
  (print "--layout=" .Values.layout)
  (printf "--listen=%s:5353" (include "holdfast.any" .))
  (print "--cluster-domain=" .Values.clusterDomain)
  (print "--remote-cluster-domain=" .Values.remoteClusterDomain) | toJson }}
{{- end }}

{{- define "holdfast.dnsPorts" -}}
[{"name": "tcp", "containerPort": 5353}, {"name": "udp", "containerPort": 5353, "protocol": "UDP"}]
{{- end }}

{{- define "holdfast.image" -}}
image: {{ required "set `image`, or pass --image to `holdfast peer`; no image is published, so push your own" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- end }}

{{- define "holdfast.registry" -}}
{{ if eq .Values.side "agent" }}holdfast{{ else }}{{ include "holdfast.name" . }}{{ end }}.registry
{{- end }}

{{- define "holdfast.pulling" -}}
{{- $secrets := default list .Values.imagePullSecrets }}
{{- if .Values.registryLogin }}{{ $secrets = append $secrets (include "holdfast.registry" .) }}{{ end }}
{{- with $secrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "holdfast.realNodes" -}}
# No toleration can put it on a virtual node, where it would depend on itself.
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: holdfast.dev/node, operator: DoesNotExist}
          - {key: type, operator: NotIn, values: [virtual-kubelet]}
          - {key: kubernetes.io/os, operator: NotIn, values: [windows]}
{{- end }}

{{/*
A Deployment. Takes a dict of root, name, component, replicas, args, ports, and perhaps account,
metrics (a port), secret or scratch, envFrom (a Secret), hostNetwork, lowPorts, grace and kept. Its other settings are `own`, or else the values under the component's name.
*/}}
{{- define "holdfast.deployment" -}}
{{- $root := .root }}{{ $values := .root.Values }}{{ $own := default (get $values .component) .own }}
{{- $selector := dict "holdfast.dev/peering" (include "holdfast.peering" $root | trimAll "\"") "app.kubernetes.io/component" .component }}
{{- $component := dict "app.kubernetes.io/component" .component }}
{{- if .hostNetwork }}{{ include "holdfast.constraint" (list $root .account "hostnetwork-v2") }}{{ end }}
{{ include "holdfast.object" (list $root "apps/v1" "Deployment" .name $root.Release.Namespace $component) }}
  {{- if .kept }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec:
  replicas: {{ .replicas }}
  revisionHistoryLimit: 3
  selector:
    matchLabels: {{ toJson $selector }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "holdfast.labels" $root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
        {{- if has .component (list "dns" "relay") }}
        holdfast.dev/resolver: {{ quote $values.node }}
        {{- end }}
      annotations: {{ toJson $own.podAnnotations }}
    spec:
      {{- with .account }}
      serviceAccountName: {{ . }}
      {{- end }}
      automountServiceAccountToken: {{ not (empty .account) }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int (default 15 .grace) }}
      {{- if .hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "holdfast.pulling" $root | nindent 6 }}
      {{- with $own.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      affinity:
        {{- include "holdfast.realNodes" $root | nindent 8 }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ toJson $selector }}
      securityContext:
        {{- include "holdfast.user" $root | nindent 8 }}
        seccompProfile: {type: RuntimeDefault}
        {{- if .lowPorts }}
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
        {{- end }}
      containers:
        - name: {{ .component }}
          {{- include "holdfast.image" $root | nindent 10 }}
          args:
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
            {{- with .metrics }}
            - "--metrics-listen={{ include "holdfast.any" $root }}:{{ . }}"
            {{- end }}
            - "--log-level={{ $values.logLevel }}"
            - "--log-format={{ $values.logFormat }}"
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- if eq .component "relay" }}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- end }}
          {{- with .envFrom }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            {{- range .ports }}
            - {{ toJson . }}
            {{- end }}
            {{- with .metrics }}
            - {name: metrics, containerPort: {{ . }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 10
            {{- else }}
          readinessProbe:
            tcpSocket: {port: {{ (first .ports).containerPort }}}
            periodSeconds: 2
            {{- end }}
          {{- if .ports }}
          # It goes on answering until its Service no longer leads to it.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- if .scratch }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
      {{- end }}
      {{- with .secret }}
          volumeMounts:
            - {name: remote, mountPath: /etc/holdfast/remote, readOnly: true}
      volumes:
        - name: remote
          secret: {secretName: {{ . }}}
      {{- end }}
{{- if gt (int .replicas) 1 }}
{{ include "holdfast.object" (list $root "policy/v1" "PodDisruptionBudget" .name $root.Release.Namespace $component) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}
