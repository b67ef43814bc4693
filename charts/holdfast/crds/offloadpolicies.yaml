apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: offloadpolicies.holdfast.dev
  labels: {holdfast.dev/side: home}
  # `holdfast peer` never replaces a definition that has a higher number here.
  annotations: {holdfast.dev/format: "3"}
spec:
  group: holdfast.dev
  scope: Namespaced
  names: {kind: OffloadPolicy, plural: offloadpolicies, singular: offloadpolicy}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pods, type: string, jsonPath: .spec.pods}
        - {name: Order, type: string, jsonPath: .spec.order}
        - {name: Nodes, type: string, jsonPath: .spec.nodes}
        - {name: Remote namespace, type: string, jsonPath: .spec.remoteNamespace}
        - {name: On partition, type: string, jsonPath: .spec.onPartition}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Where the new pods of a namespace run. Without driftBack, it touches no running pod.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name == 'default'
              message: a namespace has one OffloadPolicy, and its name must be default
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: has(self.pods) || has(self.order)
                  message: give pods or order
                - rule: >-
                    !has(self.pods) || !has(self.order) ||
                    self.pods == (!('home' in self.order) ? 'Remote' : self.order.size() > 1 ? 'Both' : 'Local')
                  message: pods contradicts order; leave pods out
              properties:
                pods:
                  description: Local keeps new pods at home, Remote puts them on a virtual node, and Both tries home first.
                  type: string
                  enum: [Local, Remote, Both]
                order:
                  description: The places to try, first to last. Each is home or a virtual node.
                  type: array
                  minItems: 1
                  maxItems: 100
                  items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'}
                  x-kubernetes-validations:
                    - rule: self.all(place, self.exists_one(other, other == place))
                      message: name each place once
                waitForRoom:
                  description: By place, how long its autoscaler has to make room before the next place is tried, as in 5m.
                  type: object
                  maxProperties: 100
                  additionalProperties: {type: string, maxLength: 26, pattern: '^(0|([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h))+)$'}
                limits:
                  description: By virtual node, what the namespace's pods may request there together.
                  type: object
                  maxProperties: 100
                  x-kubernetes-validations:
                    - rule: "!('home' in self)"
                      message: a ResourceQuota limits a namespace at home
                  additionalProperties:
                    type: object
                    maxProperties: 20
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      anyOf: [{type: integer}, {type: string}]
                      minimum: 0
                      pattern: '^[0-9]{1,18}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE])?$'
                driftBack:
                  description: How long home must have had room before replicas are evicted to run there, as in 5m. By default, none is.
                  type: string
                  maxLength: 26
                  pattern: '^(0|([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h))+)$'
                nodes:
                  description: The virtual nodes that may take them. By default, all.
                  type: array
                  maxItems: 100
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'}
                nodeSelector:
                  description: Labels that those virtual nodes must have.
                  type: object
                  maxProperties: 20
                  additionalProperties: {type: string, maxLength: 63, pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'}
                remoteNamespace:
                  description: The namespace of new twins. By default, the agent's layout names it.
                  type: string
                  maxLength: 63
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                onPartition:
                  description: hold, or failover:DURATION as in failover:5m. By default, the agent's choice.
                  type: string
                  maxLength: 26
                  pattern: '^(hold|failover:(0|([0-9]{1,9}(\.[0-9]+)?(ms|s|m|h))+))$'
                partitionReadiness:
                  description: The pods' readiness while the link is down. By default, the agent's choice.
                  type: string
                  enum: [unready, last-known]
