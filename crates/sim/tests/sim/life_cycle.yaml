# One pod's life, between the model API servers and the production agent. No kubelet runs: a scenario writes the twin's status.
#
#   pod, twin, other, node   Merges this into the object. `other` is a second twin. A pod or `other` is made if need be.
#   delete                   With this grace period.
#   wait                     Seconds. Every step also takes a tenth of one.
#   then                     What must hold. Null is absent, and a text need only be contained. `said` is in the agent's
#                            log or among its writes since the last `then`, and `unsaid` is not.
#
# The plain words are in life_cycle.rs. Conditions and containers go by name, and `record` is the pod's record.
words:
  - &yes {status: "True"}
  - &no {status: "False"}
  - &at "2027-01-15T08:00:00Z"
  - &up {state: {running: {startedAt: *at}}, ready: true, restartCount: 0}
  - &running {spec: {nodeName: w}, status: {phase: Running, startTime: *at, podIP: 10.1.0.7, podIPs: [{ip: 10.1.0.7}],
      containerStatuses: {c: *up}, conditions: {Ready: *yes, ContainersReady: *yes}}}
  - &exited {c: {state: {running: null, terminated: {exitCode: 0}}, ready: false}}
  - &succeeded {status: {phase: Succeeded, containerStatuses: *exited}}
  - &runs [{pod: {}}, start, {twin: *running}]
  - &runs-once [{pod: {spec: {restartPolicy: Never}}}, start, {twin: *running}]
  - &stateful {metadata: {ownerReferences: [{kind: StatefulSet}]}}
  - &fails-over {metadata: {annotations: {holdfast.dev/on-partition: "failover:30s"}}}
  - &out-of-service {spec: {taints: [{key: node.kubernetes.io/out-of-service}]}}
  - &lost {c: {state: {waiting: {reason: TwinLost}}}}

scenarios:
  # What home shows.
  a twin that no node has taken up costs no write:
    - [{pod: {}}, start, {twin: {status: {conditions: {Initialized: *yes}}}}, {wait: 5}]
    - then: {pod: {status: {conditions: null}}}
  one that has been taken up is shown within a second:
    - [{pod: {}}, start, {twin: {status: {startTime: *at, conditions: {Initialized: *yes}}}}]
    - wait: 1
    - then: {pod: {status: {startTime: "2027", hostIP: 127.0.0.1, conditions: {Initialized: *yes, PodReadyToStartContainers: null}}}}
  a twin that fits no node says so at once, and soon takes that back:
    - [{pod: {}}, start, {twin: {status: {conditions: {PodScheduled: {status: "False", reason: Unschedulable, message: full}}}}}]
    - then: {pod: {status: {reason: RemoteUnschedulable, message: full, startTime: null}}}
    - [{twin: {status: {conditions: {PodScheduled: {status: "False", reason: SchedulingGated}}}}}, {wait: 2}]
    - then: {pod: {status: {reason: null}}}
  the reasons and conditions of a running twin come home:
    - *runs
    - twin: {status: {reason: Odd, message: very, conditions: {PodResizePending: *yes, PodScheduled: *yes, Ready: {status: "False", reason: Probe}}}}
    - then: {pod: {status: {reason: Odd, message: very, conditions: {PodResizePending: *yes, Ready: {status: "False", reason: Probe}}}}}
  an init container that has done its work stays ready:
    - [{pod: {spec: {restartPolicy: Never, initContainers: [{name: i}]}}}, start, {twin: *running}]
    - twin: {status: {initContainerStatuses: {i: {state: {terminated: {exitCode: 0}}, ready: true, restartCount: 0}}}}
    - twin: *succeeded
    - then: {pod: {status: {phase: Succeeded, initContainerStatuses: {i: {ready: true}}, containerStatuses: {c: {ready: false}}}}}
  a generation is observed once the twin's kubelet has seen the pod's new size:
    - [{pod: {metadata: {generation: 1}, spec: {resources: {limits: {cpu: "1"}}}}}, start, {twin: *running}]
    - then: {pod: {status: {observedGeneration: 1, conditions: {Ready: {observedGeneration: 1}}}}}
    - twin: {metadata: {generation: 2}, status: {observedGeneration: 1}}
    - pod: {metadata: {generation: 2}, spec: {resources: {limits: {cpu: "2"}}}}
    - then: {twin: {spec: {resources: {limits: {cpu: "2"}}}}, pod: {status: {observedGeneration: 1}}}
    - [{twin: {status: {observedGeneration: 2, resources: {limits: {cpu: "2"}}}}}, {wait: 1}]
    - then: {pod: {status: {observedGeneration: 2, resources: {limits: {cpu: "2"}}}}}
  a twin that waits only for its own readiness gate has ready containers:
    - pod: {spec: {readinessGates: [{conditionType: g}]}}
    - [start, {twin: *running}, {twin: {status: {conditions: {Ready: {status: "False", reason: ReadinessGatesNotReady}}}}}]
    - then: {pod: {status: {conditions: {ContainersReady: *yes, Ready: *no}}}}
    - twin: {status: {conditions: {Ready: {reason: NodeNotReady}}}}
    - then: {pod: {status: {conditions: {ContainersReady: *no}}}}
    - twin: {status: {conditions: {Ready: {reason: ReadinessGatesNotReady}, ContainersReady: *no}}}
    - then: {pod: {status: {conditions: {ContainersReady: *no}}}}
  a debug container that is refused waits and then ends, and leaves the others alone:
    - [isolated, {pod: {spec: {ephemeralContainers: [{name: fine}]}}}, start, {twin: *running}]
    - twin: {status: {ephemeralContainerStatuses: {fine: *up}}}
    - pod: {spec: {ephemeralContainers: [{name: fine}, {name: debug, securityContext: {privileged: true}}]}}
    - then: {pod: {status: {ephemeralContainerStatuses: {fine: *up, debug: {state: {waiting: {reason: NotOffloaded}}}}}}}
    - wait: 2
    - then: {pod: {status: {ephemeralContainerStatuses: {fine: *up, debug: {state: {terminated: {exitCode: 128}}}}}}}
  a caveat on names goes once it is untrue:
    - *runs
    - pod: {status: {conditions: {holdfast.dev/HomeNames: *no}}}
    - then: {pod: {status: {conditions: {holdfast.dev/HomeNames: null}}}}
  an address is shown only if home can reach it:
    - [routed, {pod: {}}, start, {twin: {status: {podIP: 10.1.0.7, podIPs: [{ip: 10.1.0.7}]}}}]
    - then: {pod: {status: {podIP: null}}}
    - twin: *running
    - then: {pod: {status: {podIP: 10.1.0.7, conditions: {holdfast.dev/Routable: null}}}}
    - twin: {status: {podIP: 10.2.0.7, podIPs: [{ip: 10.2.0.7}]}}
    - then: {pod: {status: {podIP: null, conditions: {holdfast.dev/Routable: {reason: NoRoute}}}}}
    - twin: {status: {podIP: null, podIPs: null}}
    - then: {pod: {status: {conditions: {holdfast.dev/Routable: null}}}}
  a relayed pod has its address as soon as its twin has one, and is not Ready with no gateway:
    - [{pod: {}}, start, relayed, start, {twin: {status: {conditions: {Initialized: *yes}}}}]
    - then: {pod: {status: {podIP: null, conditions: null}}}
    - twin: {status: {podIP: 10.9.0.7}}
    - then: {pod: {status: {podIP: "10.1."}}}
    - twin: {status: {conditions: {Initialized: *no}}}
    - then: {pod: {status: {conditions: {Initialized: *yes}}}}
    - [{twin: *running}, {wait: 3}]
    - then: {pod: {status: {conditions: {ContainersReady: *yes, Ready: {status: "False", reason: PathDown}}}}}
    - pod: {status: {conditions: {Ready: {lastTransitionTime: *at}}}}
    - then: {pod: {status: {conditions: {Ready: {lastTransitionTime: *at}}}}}
    - pod: {metadata: {annotations: {holdfast.dev/partition-readiness: last-known}}}
    - then: {pod: {status: {conditions: {Ready: *yes}}}}
  a pod that served before the network came stays Ready until that is up:
    - *runs
    - [relayed, start, {wait: 3}]
    - then: {pod: {status: {podIP: null, conditions: {Ready: *yes}}}}
  a status that home refuses leaves the pod Ready only while it serves at that address:
    - [routed, {pod: {}}, start, {twin: *running}, statuses refused, {twin: {status: {containerStatuses: {c: {restartCount: 1}}}}}]
    - then: {pod: {status: {conditions: {Ready: *yes, holdfast.dev/StatusCurrent: *no}}}}
    - [{twin: {status: {podIPs: [{ip: 10.1.0.8}]}}}, {wait: 5}]
    - then: {pod: {status: {conditions: {Ready: {status: "False", reason: StatusRefused}}}}}
  a status that home refuses still tells of the end:
    - *runs-once
    - [statuses refused, {delete: {twin: 0}}, {wait: 5}]
    - then: {pod: {status: {phase: Failed, conditions: {DisruptionTarget: *yes, Ready: *no}}}}

  # Starting.
  a namespace that is not offloaded gets no record:
    - [no namespaces, {pod: {}}, start]
    - then: {pod: {record: null, status: {reason: NotOffloaded}}, twin: null}
  a pod that has run is recorded again although its spec is refused:
    - *runs-once
    - [stop, {delete: {twin: 0}}, {pod: {record: null, spec: {hostNetwork: true}}}, start]
    - then: {pod: {status: {phase: Failed, reason: TwinLost}}}
  a record that home refuses is explained:
    - [{pod: {}}, stop, records refused, start]
    - then: {pod: {status: {reason: RecordRefused, message: refuses to let the agent record}}, twin: null}
  a twin is followed even if home will not have its record back:
    - [{pod: {}}, start, stop, {pod: {record: null}}, records refused, {twin: *running}, start]
    - then: {pod: {status: {phase: Running, reason: null}}}
  a lost run is told even if home will not have the record back:
    - *runs-once
    - [stop, {delete: {twin: 0}}, {pod: {record: null}}, records refused, start]
    - then: {pod: {status: {phase: Failed}}}
  a stand-in neither takes nor refuses a new pod:
    - [start, {node: {metadata: {annotations: {holdfast.dev/unpeering: drain}}}}, stop]
    - [{pod: {}}, stand-in, {then: {}}, start]
    - then: {pod: {record: null, status: {reason: null}}, said: patches home Node}
  a remote that locks the agent out is named:
    - [confined, {pod: {}}, start, {wait: 5}, {twin: *running}, locked out, {wait: 60}]
    - then: {pod: {status: {phase: Running, reason: RemoteRefused}}}
  marks outrank a record that has been spoilt:
    - *runs-once
    - pod: {record: {uid: null, name: wrong}}
    - then: {pod: {record: {name: a, uid: r}, status: {phase: Running}}}
  but not once a read has shown that the twin is gone:
    - *runs-once
    - [deaf, {delete: {twin: 0}}, {pod: {record: {uid: null}}}]
    - then: {pod: {status: {phase: Failed}}}

  # Lost twins.
  a lost twin counts as a restart, and ends as a kubelet would say it:
    - *runs
    - delete: {twin: 0}
    - then: {pod: {record: {losses: 1}, status: {containerStatuses: {c: {state: {waiting: {message: was evicted}}, lastState: {terminated: {exitCode: 137}}}}}}}
    - twin: *running
    - then: {pod: {status: {containerStatuses: {c: {restartCount: 1, lastState: {terminated: {exitCode: 137}}}}}}}
    - twin: {status: {containerStatuses: {c: {lastState: {terminated: {exitCode: 2}}}}}}
    - then: {pod: {status: {containerStatuses: {c: {lastState: {terminated: {exitCode: 2}}}}}}}
  a container that was backing off counts as a restart, and one that had never run does not:
    - pod: {spec: {containers: [{name: c}, {name: looping}, {name: pulling}], ephemeralContainers: [{name: debug}]}}
    - [start, {twin: *running}]
    - twin: {status: {ephemeralContainerStatuses: {debug: *up}, containerStatuses: {
        looping: {state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1}}},
        pulling: {state: {waiting: {reason: ErrImagePull}}, lastState: {terminated: {exitCode: 1}}}}}}
    - delete: {twin: 0}
    - then: {pod: {record: {restarts: {c: 1, looping: 1, pulling: null, debug: null}}, status: {ephemeralContainerStatuses: {debug: {state: {terminated: {}}}}}}}
  a twin that the keeper has made is a new one:
    - *runs
    - [stop, {other: *running}, {delete: {twin: 0}}, start]
    - then: {pod: {record: {name: a-twin1, losses: 1}}, twin: null}
  a second twin goes:
    - *runs
    - other: {}
    - then: {twin: {metadata: {deletionTimestamp: null}}, other: {metadata: {deletionGracePeriodSeconds: 2}}}
  a loss is told although the record was erased:
    - *runs
    - [{twin: {status: {containerStatuses: *exited, conditions: {Ready: *no}}}}, stop, {delete: {twin: 0}}, {pod: {record: null}}, start]
    - then: {pod: {record: {losses: 1}, status: {containerStatuses: *lost}}}
  a loss that only the record knows is told, if a container is shown to run:
    - *runs
    - [stop, {delete: {twin: 0}}, {pod: {record: {uid: null, losses: 1}, status: {conditions: {ContainersReady: *no}}}}, start]
    - then: {pod: {status: {containerStatuses: *lost}}}
  a twin that the remote has ended is named, and replaced after a pause:
    - [{pod: *stateful}, start, {twin: *running}, {twin: {status: {phase: Failed, reason: Evicted}}}, {wait: 3}]
    - then: {pod: {status: {message: the remote ended twin}}, twin: {status: {phase: Failed}}}
    - wait: 3
    - then: {twin: {status: {phase: Pending}}}
  a movable pod waits for its old twin only until that is stuck:
    - *runs
    - [{delete: {twin: 2}}, {wait: 3}]
    - then: {pod: {status: {reason: AwaitingOldTwin}}, other: null}
    - wait: 60
    - then: {other: {}}
  a stateful pod waits for its old twin for ever:
    - [{pod: *stateful}, start, {twin: *running}, {delete: {twin: 2}}, {wait: 90}]
    - then: {pod: {status: {reason: AwaitingOldTwin}}, unsaid: "it already exists"}

  # Ends.
  a run that succeeds is no disruption:
    - *runs-once
    - twin: {status: {phase: Succeeded, conditions: {DisruptionTarget: *yes}}}
    - then: {pod: {status: {phase: Succeeded, conditions: {DisruptionTarget: null}}}}
  a run that the remote disrupts says so:
    - *runs-once
    - twin: {status: {phase: Failed, conditions: {DisruptionTarget: {status: "True", reason: Preempted}}}}
    - then: {pod: {status: {phase: Failed, conditions: {DisruptionTarget: {status: "True", reason: Preempted}}}}}
  a run that is cut short is no success:
    - *runs-once
    - [{delete: {twin: 30}}, {twin: *succeeded}]
    - then: {pod: {status: {phase: Failed, reason: TwinLost, message: was deleted on the remote}}}
  a run that is deleted as its deadline passes has failed by that:
    - *runs-once
    - [{delete: {twin: 30}}, {twin: {status: {phase: Failed, reason: DeadlineExceeded}}}]
    - then: {pod: {status: {phase: Failed, reason: DeadlineExceeded, conditions: {DisruptionTarget: null}}}}
  a result is taken from the last that was seen of the twin:
    - *runs-once
    - [deaf to edits, {twin: *succeeded}, {delete: {twin: 0}}]
    - then: {pod: {status: {phase: Succeeded}}}

  # A cut link.
  a held pod turns unready only after the grace:
    - [{pod: *stateful}, {pod: *fails-over}, start, {twin: *running}, cut, {wait: 13}]
    - then: {pod: {status: {conditions: {Ready: *yes, holdfast.dev/RemoteReachable: {message: is held}}}}}
    - wait: 90
    - then: {pod: {metadata: {deletionTimestamp: null}, status: {conditions: {Ready: *no}}}}
  a movable pod fails over when its time is up:
    - [{pod: *fails-over}, start, {twin: *running}, cut, {wait: 35}]
    - then: {pod: {metadata: {deletionTimestamp: null}, status: {conditions: {holdfast.dev/RemoteReachable: {message: fails over after 30s}}}}}
    - wait: 10
    - then: {pod: {metadata: {deletionGracePeriodSeconds: 2}}}
  a malformed policy is told of early:
    - [{pod: {metadata: {annotations: {holdfast.dev/on-partition: soon}}}}, start]
    - then: {said: it counts as the default}

  # Deleting.
  a deleted pod shows how its twin stops, and ends as that did:
    - *runs
    - [{pod: {metadata: {finalizers: [held]}}}, {delete: {pod: 30}}, {twin: {status: {conditions: {Ready: *no}}}}]
    - then: {pod: {status: {conditions: {Ready: *yes}}}}
    - wait: 1
    - then: {pod: {status: {phase: Running, conditions: {Ready: *no}}}}
    - [{twin: *succeeded}, {delete: {twin: 0}}]
    - then: {pod: {metadata: {deletionGracePeriodSeconds: 0}, status: {phase: Succeeded}}}
    - start
    - then: {unsaid: deletes home Pod}
  a twin that was lost before the deletion does not give the pod its end:
    - [{pod: *stateful}, {pod: {metadata: {finalizers: [held]}}}, start, {twin: *running}, {delete: {twin: 30}}, {delete: {pod: 30}}]
    - [{twin: *succeeded}, {delete: {twin: 0}}]
    - then: {pod: {status: {phase: Failed}}}
  the twin that came after a loss does:
    - [{pod: *stateful}, {pod: {metadata: {finalizers: [held]}}}, start, {twin: *running}, {delete: {twin: 0}}, {twin: *running}]
    - [{delete: {pod: 30}}, {twin: *succeeded}, {delete: {twin: 0}}]
    - then: {pod: {record: {losses: 1}, status: {phase: Succeeded}}}
  and so does one that was never recorded:
    - [{pod: *stateful}, {pod: {metadata: {finalizers: [held]}}}, start, stop, {pod: {record: {uid: null}}}, {twin: *running}]
    - [{delete: {pod: 30}}, start, {twin: *succeeded}, {delete: {twin: 0}}]
    - then: {pod: {status: {phase: Succeeded}}}
  a twin that goes with no end fails its pod:
    - *runs
    - [{pod: {metadata: {finalizers: [held]}}}, {delete: {pod: 30}}, {delete: {twin: 0}}]
    - then: {pod: {status: {phase: Failed}}}
  a pod waits for the orphan that it is about to adopt:
    - *runs
    - [stop, {delete: {pod: 0}}, {pod: {metadata: {annotations: {holdfast.dev/adopts: r3}}}}, {delete: {pod: 2}}, start, {wait: 5}]
    - then: {pod: {}, twin: {metadata: {uid: r3}}}
  a twin whose pod went unseen stays for its quarantine, and no longer:
    - *runs
    - [stop, {delete: {pod: 0}}, start, {wait: 290}]
    - then: {twin: {metadata: {deletionTimestamp: null}}}
    - wait: 15
    - then: {twin: {metadata: {deletionGracePeriodSeconds: 2}}}
  a node that is out of service lets a twin stop in good order, but not for ever:
    - *runs
    - [{node: *out-of-service}, {delete: {pod: 2}}, {wait: 3}]
    - then: {pod: {}, twin: {metadata: {deletionGracePeriodSeconds: 2}}}
    - wait: 60
    - then: {pod: null, said: removed without proof}
  it needs no word of the operator's for a twin that is gone:
    - *runs
    - [stop, {node: *out-of-service}, {delete: {twin: 0}}, {delete: {pod: 2}}, start]
    - then: {pod: null, unsaid: removed without proof}
  and with the link down it goes by that word alone:
    - *runs
    - [cut, {wait: 13}, {delete: {pod: 2}}, {wait: 1}]
    - then: {pod: {}}
    - node: *out-of-service
    - then: {pod: null, twin: {}}
