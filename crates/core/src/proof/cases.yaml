# The evidence that each proof needs. A row is a verdict, and then changes to merge into `usual`. The changes of a
# proof's first row hold for all its rows. A verdict is a reason, `no`, `waits`, or what a survey has found.
#
# `pod`, `twin` and `node` are in the caches, unless `uncached` names them. `home` and `remote` are what consistent
# reads find, by kind or by name. `machine`, `report` and three flags make the fleet's one entry. `seconds` pass before the verdict.
words:
  - &record {format: 1, pod: p, remote: r, namespace: shop, name: web, uid: t}
  - &pod {metadata: {namespace: shop, name: web, uid: p}, spec: {nodeName: v}, status: {phase: Running}, record: *record}
  - &labels {holdfast.dev/home: h, holdfast.dev/node: v, holdfast.dev/pod-uid: p}
  - &twin {metadata: {namespace: shop, name: web, uid: t, labels: *labels, annotations: {holdfast.dev/format: "1",
      holdfast.dev/home-namespace: shop, holdfast.dev/home-name: web, holdfast.dev/home-created: "2025-01-01T00:00:00Z"}}}
  - &copy {type: Opaque, metadata: {namespace: shop, name: s, uid: c, labels: *labels, annotations: {holdfast.dev/format: "1",
      holdfast.dev/home-namespace: shop, holdfast.dev/home-name: s, holdfast.dev/home-volume: pv}}}
  - &volume {metadata: {name: pv, annotations: {holdfast.dev/format: "1", holdfast.dev/remote-id: r}}, status: {phase: Released},
      spec: {persistentVolumeReclaimPolicy: Delete, csi: {driver: remote.holdfast.dev, volumeHandle: shop/s}, claimRef: {namespace: shop, name: s, uid: k}}}
  - &going {metadata: {deletionTimestamp: "2025-01-01T00:00:00Z"}}
  - &failed {status: {phase: Failed}}
  - &anothers {metadata: {labels: {holdfast.dev/pod-uid: q}}}
  - &strangers {metadata: {labels: {holdfast.dev/home: x}}}
  - &reserving {metadata: {labels: {holdfast.dev/pod-uid: null, holdfast.dev/reserves: p}}}
  - &once {spec: {restartPolicy: Never}}
  - &unrecorded {record: {uid: null}}
  - &tainted {spec: {taints: [{key: node.kubernetes.io/out-of-service}]}}
  - &draining {metadata: {annotations: {holdfast.dev/unpeering: drain}}}
  - &condemning {metadata: {annotations: {holdfast.dev/verdict: t}}}
  - &untagged {tags: {holdfast.dev/pod-uid: null}}
  - &cpu {containers: [{resources: {requests: {cpu: "1"}}}]}
  - &heir {metadata: {namespace: shop, name: heir, uid: e, labels: {holdfast.dev/home: h, holdfast.dev/node: v, holdfast.dev/pod-uid: u},
      annotations: {holdfast.dev/format: "1", holdfast.dev/home-namespace: shop, holdfast.dev/home-created: "2025-01-01T00:00:00Z"}},
      spec: {containers: [{resources: {requests: {cpu: "2"}}}]}, status: {nominatedNodeName: one}}
  - &preempting
    preemptor: {metadata: {namespace: shop, name: urgent, uid: u, annotations: {holdfast.dev/remainder: "m.05g8X6G9TaU2qQr4iRJe1niwffohV+p7StTQS3uR77M="}},
      spec: {priority: 1}}
    other: *heir
    twin: {spec: {nodeName: one}}
    remainder: {spec: {nodeName: one}, metadata: {namespace: shop, name: rest, uid: m, labels: {holdfast.dev/home: h, holdfast.dev/node: v,
      holdfast.dev/reserves: u}, annotations: {holdfast.dev/format: "1", holdfast.dev/home-namespace: shop, holdfast.dev/preempting: "true",
      holdfast.dev/victims: '{"one":[{"namespace":"shop","name":"web","twin":"t"}]}'}}}
  - &replica {metadata: {ownerReferences: [{kind: ReplicaSet, name: set, uid: s, controller: true}]}}

usual:
  pod: *pod
  twin: *twin
  copy: *copy
  node: {metadata: {name: v, annotations: {holdfast.dev/remote-id: r}}}
  ids: {home: h, remote: r}
  machine: {id: t, state: running, type: small, addresses: [10.0.0.1, 10.0.0.2], interrupted: false, tags: {holdfast.dev/pod-uid: p}}

proofs:
  would_make_room:
    - ["true", *preempting, {remote: {heir: *heir, web: {metadata: {uid: t}, spec: *cpu}, rest: {metadata: {uid: m}, spec: *cpu}}},
        {remote: {web: {spec: {nodeName: one}}, rest: {spec: {nodeName: one}}}}]
    - ["false", {remote: {web: null}}]
    - ["false", {remote: {web: *failed}}]
    - ["false", {remote: {web: {metadata: {uid: x}}}}]
    - ["false", {remote: {web: {spec: {nodeName: two}}}}]
    - ["false", {remote: {rest: {spec: {containers: []}}}}]
    - ["false", {remote: {heir: {status: null}}}]
    - ["false", {pod: {spec: {priority: 1}}}]
    - ["false", {uncached: [twin]}]
  preempted:
    - [Preempted, *preempting, {home: {Pod: {metadata: {name: urgent, uid: u}}}}]
    - ["no", {home: {Pod: *going}}]
    - ["no", {home: {Pod: {metadata: {uid: x}}}}]
    - ["no", {pod: {spec: {priority: 1}}}]
    - ["no", {pod: {metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}}}]
    - ["no", {preemptor: {spec: {preemptionPolicy: Never}}}]
    - ["no", {preemptor: {metadata: {annotations: null}}}]
    - ["no", {remainder: {metadata: {annotations: {holdfast.dev/preempting: null}}}}]
    - ["no", {remainder: *going}]
    - ["no", {remainder: {metadata: {annotations: {holdfast.dev/victims:
        '{"one":[{"namespace":"shop","name":"web","twin":"t"},{"namespace":"shop","name":"more","twin":"x"}]}'}}}}]
    - ["no", {preemptor: {status: {phase: Running, containerStatuses: [{name: main, state: {running: {}}}]}}}]
    - ["no", {other: {status: null}}]
    - ["no", {other: *going}]
    - ["no", {twin: {metadata: {uid: x}}}]
    - ["no", {twin: {spec: {nodeName: two}}}]
    - ["no", {twin: *anothers}]
    - ["no", {twin: *going}]
  drifted:
    - [Drifted, {pod: *replica, home: {Pod: *pod}}, {home: {Pod: *replica, ReplicaSet: {metadata: {uid: s, generation: 2}, spec: {replicas: 3},
        status: {observedGeneration: 2, replicas: 3, availableReplicas: 3}}}}]
    - ["no", {home: {ReplicaSet: null}}]
    - ["no", {pod: {spec: {terminationGracePeriodSeconds: 0}}}]
    - ["no", {home: {ReplicaSet: *going}}]
    - ["no", {home: {ReplicaSet: {metadata: {uid: x}}}}]
    - ["no", {home: {ReplicaSet: {metadata: {generation: 3}}}}]
    - ["no", {home: {ReplicaSet: {status: {replicas: 4}}}}]
    - ["no", {home: {ReplicaSet: {status: {availableReplicas: 2}}}}]
    - ["no", {home: {Pod: {metadata: {ownerReferences: null}}}}]
    - ["no", {home: {Pod: {metadata: {uid: x}}}}]
    - ["no", {pod: *once}]
    - ["no", {pod: {metadata: {labels: {holdfast.dev/gang: g}}}}]
    - ["no", {pod: {spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}}}]
  home_pod_terminating:
    - [PodDeleted, {pod: *going}]
    - ["no", {twin: *anothers}]
    - ["no", {pod: {metadata: {deletionTimestamp: null}}}]
  home_pod_finished:
    - [PodFinished, {pod: *failed}]
    - ["no", {twin: *anothers}]
    - ["no", {pod: {status: {phase: Running}}}]
    - ["no", {twin: *failed}]
  twin_ended:
    - [TwinEnded, {twin: *failed}]
    - ["no", {twin: *anothers}]
    - ["no", {pod: *once}]
    - ["no", {twin: {status: {phase: Running}}}]
    - ["no", {twin: {status: {reason: DeadlineExceeded}}}]
  superseded:
    - [Superseded, {other: *twin}, {other: {metadata: {uid: u}}}]
    - ["no", {pod: *unrecorded}]
    - ["no", {twin: *failed}]
    - ["no", {other: *anothers}]
    - ["no", {other: {metadata: {uid: t}}}]
  orphaned:
    - [OrphanReleased, {twin: {metadata: {annotations: {holdfast.dev/released: "true"}}}}]
    - ["no", {twin: {metadata: {annotations: {holdfast.dev/verdict: adopt}}}}]
    - [OrphanCondemned, {twin: {metadata: {annotations: {holdfast.dev/verdict: delete}}}}]
    - [NameReused, {home: {Pod: *pod}}, {home: {Pod: {metadata: {uid: q, resourceVersion: "8", creationTimestamp: "2026-01-01T00:00:00Z"}}}}]
    - ["no", {home: {Pod: *pod}}]
    - [waits, {ids: {home: x}}]
  twin_gone:
    - [TwinGone, {pod: *going}]
    - ["no", {remote: {Pod: *twin}}]
    - ["no", {pod: {metadata: {deletionTimestamp: null}}}]
  out_of_service:
    - [OutOfService, {pod: *going, home: {Node: *tainted}}]
    - ["no", {home: {Node: {spec: null}}}]
    - ["no", {pod: {metadata: {deletionTimestamp: null}}}]
  failover:
    - [Failover, {cut: true, seconds: 30}]
    - ["no", {seconds: 29}]
    - ["no", {pod: *once}]
  spent:
    - [TemplateSpent, {seconds: 600}]
    - ["no", {seconds: 599}]
    - ["no", {copy: {metadata: {annotations: {holdfast.dev/armed: "true"}}}}]
    - [TemplateSpent, {copy: {metadata: {annotations: {holdfast.dev/armed: "true", holdfast.dev/released: "true"}}}}]
  unused:
    - [Unused, {home: {Pod: *pod}, remote: {Pod: *twin}}]
    - [waits, {pod: {spec: {imagePullSecrets: [{name: s}]}}}]
    - [waits, {twin: {spec: {imagePullSecrets: [{name: s}]}}}]
    - [waits, {uncached: [pod]}]
    - [waits, {uncached: [twin]}]
    - [waits, {pod: {record: null}}]
  outdated:
    - [Outdated, {remote: {Secret: *copy}, home: {Secret: {type: other}}}]
    - ["no", {home: {Secret: {type: Opaque}}}]
    - [Outdated, {home: {Secret: {type: Opaque}}, remote: {Secret: {immutable: true}}}]
    - ["no", {remote: {Secret: {metadata: {uid: d}}}}]
  unlisted:
    - [KindUnlisted, {copy: {kind: Widget}}]
    - ["no", {copy: {kind: Secret}}]
    - ["no", {copy: *strangers}]
    - ["no", {copy: {metadata: {name: child}}}]
    - ["no", {copy: *going}]
  withdrawn:
    - [SourceDeleted]
    - [waits, {home: {Service: {metadata: {name: s}}}}]
    - [SourceUnreflected, {home: {Service: {metadata: {name: s, annotations: {holdfast.dev/reflect: "false"}}}}}]
  claim_deleted:
    - [ClaimDeleted, {volume: *volume, home: {PersistentVolume: *volume}, remote: {PersistentVolumeClaim: *copy}}]
    - [waits, {home: {PersistentVolume: {status: {phase: Bound}}}}]
    - [waits, {home: {PersistentVolume: {metadata: {uid: new}}}}]
    - [waits, {home: {PersistentVolumeClaim: {metadata: {uid: k}}}}]
    - [ClaimDeleted, {home: {PersistentVolumeClaim: {metadata: {uid: new}}}}]
    - ["no", {remote: {PersistentVolumeClaim: *going}}]
    - [DataGone, {remote: {PersistentVolumeClaim: *strangers}}]
    - [DataGone, {remote: {PersistentVolumeClaim: {metadata: {annotations: {holdfast.dev/home-volume: other}}}}}]
    - ["no", {remote: {PersistentVolumeClaim: null}, volume: *going, home: {PersistentVolume: *going}}]
  relay_left:
    - [RelayLeft]
    - ["no", {remote: {Pod: {status: {conditions: [{type: Ready, status: "True"}]}}}}]
  own_slice:
    - [SliceWithdrawn]
    - ["no", {pod: {metadata: {name: another}}}]
  obsolete:
    - [StandInObsolete, {obsolete: true, seconds: 600}]
    - ["no", {seconds: 599}]
    - ["no", {obsolete: false}]
  room_unwanted:
    - [RoomUnwanted, {placeholder: *twin}, {placeholder: *reserving}]
    - ["no", {placeholder: *going}]
  room_taken:
    - [RoomTaken, {placeholder: *twin}, {placeholder: *reserving}]
    - ["no", {placeholder: *going}]
    - ["no", {pod: {metadata: {uid: q}}}]
  of_pods:
    - [1 twins, {remote: {Pod: *twin}}]
    - ["0 twins, estranged", {remote: {Pod: *strangers}}]
    - [0 twins, {remote: {Pod: *anothers}}, {remote: {Pod: {metadata: {uid: u}}}}]
    - [0 twins, {remote: {Pod: null}, pod: *unrecorded}]
    - [waits, {ids: {remote: x}}]
    - [0 twins, {layout: "single:elsewhere"}]
    - [0 twins, {confined: true}]
    - ["0 twins, estranged", {confined: true, remote: {Namespace: {metadata: {name: shop}}}}]
    - [0 twins, {confined: true, remote: {Namespace: {metadata: {name: shop}}}, pod: *unrecorded}]
  of_list:
    - [1 twins, {remote: {Pod: *twin}}]
    - [0 twins, {remote: {Pod: *strangers}}]
    - [0 twins, {remote: {Pod: *anothers}}]
  covers:
    - ["true", {other: *twin}]
    - ["false", {other: {metadata: {namespace: elsewhere}}}]
    - ["true", {pod: *once}]
    - ["false", {pod: *once, other: {metadata: {name: another}}}]

  surplus:
    - [Surplus, {machine: *untagged, report: {}, answers: true, uncached: [pod], seconds: 5}]
    - ["no", {seconds: 4}]
    - [Surplus, {seconds: 0, node: *draining}]
    - ["no", {answers: false}]
    - ["no", {machine: {tags: {holdfast.dev/pod-uid: p}}}]
  logs_kept:
    - [FinishedWhileUnpeering, {pod: *failed, twin: *failed, node: *draining}]
    - ["no", {twin: *anothers}]
    - [LogsExpired, {seconds: 300}]
    - ["no", {pod: {status: {phase: Running}}}]
    - ["no", {twin: {status: {phase: Running}}}]
  spoilt:
    - [Spoilt, {twin: *failed, pod: *unrecorded}, {pod: {status: {phase: Pending}}}]
    - ["no", {twin: *anothers}]
    - ["no", {twin: {metadata: {uid: u}}}]
    - ["no", {twin: {status: {phase: Running}}}]
    - ["no", {pod: {record: {uid: t}}}]
    - ["no", {pod: {status: {phase: Running}}}]
    - ["no", {report: {allowed: true}}]
  machine_spent:
    - ["no", {machine: *untagged, uncached: [pod]}]
    - ["no", {report: {stop: 5}, seconds: 19}]
    - [GraceOver, {report: {stop: 5}, seconds: 20}]
    - [MachineCondemned, {node: *condemning, home: {Node: *condemning}}]
    - [waits, {node: *condemning, home: {Node: {}}}]
    - [MachineCondemned, {silent: true, node: *draining, home: {Node: *draining}}]
    - ["no", {node: *draining, home: {Node: *draining}}]
    - ["no", {silent: true}]
    - [PowerLost, {machine: {state: stopped}}]
    - ["no", {machine: {state: stopped, tags: {holdfast.dev/pod-uid: p}}}]
  of_machines:
    - [1 twins]
    - ["1 twins, estranged", {estranged: true}]
    - [1 twins, {estranged: true, machine: {state: gone}}]
    - [1 twins, {estranged: true, pod: {record: {uid: null, attempt: {claim: t}}}}]
    - ["1 twins, estranged", {estranged: true, machine: *untagged}]
    - ["1 twins, by asking its guest", {report: {}, answers: true}]
    - [1 twins, {report: {allowed: true}, answers: true}]
    # Its tags may only lag.
    - [waits, {machine: *untagged}]
    - [waits, {machine: *untagged, silent: true}]
    - ["1 twins, estranged", {machine: *untagged, seconds: 600}]
    - [waits, {machine: *untagged, seconds: 600, report: {}}]
    - [1 twins, {machine: *untagged, seconds: 600, report: {allowed: true}}]
    - [1 twins, {machine: *untagged, seconds: 600}, {machine: {state: stopped}}]
    - [1 twins, {machine: *untagged}, {machine: {state: gone}}]
    # A claim that no tag shows.
    - [waits, {machine: *untagged, pod: {record: {uid: null, attempt: {claim: t}}}}]
    - [waits, {machine: *untagged, pod: {record: {uid: null, attempt: {claim: t}}}, silent: true}]
    - [1 twins, {machine: *untagged, pod: {record: {uid: null, attempt: {claim: t}}}, seconds: 600}]
    - [waits, {machine: *untagged, pod: {record: {uid: null, attempt: {claim: t}}}, seconds: 600, listed: 0}]
    - [waits, {machine: *untagged, pod: {record: {uid: null, attempt: {claim: t}}}, silent: true}, {machine: {state: stopped}}]
    # A report from before the start.
    - [waits, {pod: *once}, {report: {}}]
    - [1 twins, {pod: *once}, {report: {}, machine: {state: stopped}}]
    - [1 twins, {pod: *once}, {report: {}, pod: {status: {phase: Pending}}}]
    # A run whose record was lost.
    - [waits, {pod: *once}, {pod: *unrecorded}, {report: {}}]
    - [1 twins, {pod: *once}, {pod: *unrecorded}, {report: {allowed: true}}]
    - [1 twins, {pod: *once}, {pod: *unrecorded}, {report: {}, seconds: 600}]
    - [waits, {pod: *once}, {pod: *unrecorded}, {seconds: 600}]
    - [1 twins, {pod: *once}, {pod: *unrecorded}, {seconds: 600, machine: {state: stopped}}]
    - [1 twins, {pod: *once}, {pod: *unrecorded}, {pod: *failed}]
    - [1 twins, {pod: *once}, {pod: *unrecorded}, {pod: {status: {phase: Pending}}}]
    - [1 twins, {pod: *once}]
    - [1 twins, {pod: *unrecorded}]
