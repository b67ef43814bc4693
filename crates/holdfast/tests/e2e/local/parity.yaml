# One application. The test fills in where it runs and its storage class, as a chart's values would.
apiVersion: v1
kind: Secret
metadata: {name: creds}
stringData: {key: open sesame}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {key: verbose}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{name: http, port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: $NODES
      tolerations: [{key: holdfast.dev/node, operator: Exists}]
      terminationGracePeriodSeconds: 1
      securityContext: {runAsUser: 1000, sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]}
      volumes:
        - {name: pages, emptyDir: {}}
        - {name: settings, configMap: {name: settings}}
        - {name: absent, configMap: {name: absent, optional: true}}
        - {name: secret, secret: {secretName: absent, optional: true}}
        - {name: token, projected: {defaultMode: 0400, sources: [{serviceAccountToken: {path: token, audience: vault}}]}}
        - name: about
          downwardAPI:
            items:
              - {path: name, fieldRef: {fieldPath: metadata.name}}
              - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
              - {path: labels, fieldRef: {fieldPath: metadata.labels}}
      initContainers:
        - name: reader
          image: lab.test/busybox:1
          command: [test, -s, /token/token, -a, -r, /token/token]
          volumeMounts: [{name: token, mountPath: /token}]
        - name: sidecar
          image: lab.test/busybox:1
          restartPolicy: Always
          command: [sh, -c, "echo web >/pages/index.html; echo published; exec sleep 9999"]
          volumeMounts: [{name: pages, mountPath: /pages}]
          startupProbe: {exec: {command: [test, -e, /pages/index.html]}, periodSeconds: 1, failureThreshold: 60}
      containers:
        - name: main
          image: lab.test/busybox:1
          command: [httpd, -f, -h, /pages]
          ports: [{name: http, containerPort: 80}]
          envFrom: [{secretRef: {name: creds}}]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: SPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          volumeMounts:
            - {name: pages, mountPath: /pages}
            - {name: settings, mountPath: /settings}
            - {name: about, mountPath: /about}
            - {name: settings, mountPath: /one, subPath: key}
            - {name: absent, mountPath: /absent}
            - {name: secret, mountPath: /secret}
          readinessProbe: {httpGet: {port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 2}
          livenessProbe: {tcpSocket: {port: http}, timeoutSeconds: 5}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      nodeSelector: $NODES
      tolerations: [{key: holdfast.dev/node, operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: lab.test/busybox:1
          command: [sh, -c, "echo run >>/data/index.html; exec httpd -f -h /data"]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: $CLASS
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: check}
spec:
  template:
    spec:
      nodeSelector: $NODES
      tolerations: [{key: holdfast.dev/node, operator: Exists}]
      restartPolicy: Never
      initContainers: [{name: first, image: lab.test/busybox:1, command: ["true"]}]
      containers:
        - name: main
          image: lab.test/busybox:1
          command: [sh, -c, "until timeout 2 wget -qO- http://web 2>/dev/null; do sleep 0.5; done"]
