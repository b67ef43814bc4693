//! The names that holdfast puts on objects. Stored objects carry them, so they never change.

pub const DOMAIN: &str = "holdfast.dev";

/// Label and taint of the Node, and label of everything remote: the node's name.
pub const NODE: &str = "holdfast.dev/node";
/// Label of everything remote: the UID of home's `kube-system`.
pub const HOME: &str = "holdfast.dev/home";
/// Label of a twin and its template: the home pod's UID.
pub const POD_UID: &str = "holdfast.dev/pod-uid";

/// Label of everything remote under the layout `single`: a hashed name for its home namespace.
pub const SCOPE: &str = "holdfast.dev/scope";
/// On a twin under that layout: by hashed name, what its references are called at home.
pub const HOME_REFERENCES: &str = "holdfast.dev/home-references";
/// On the Node: the one remote namespace of that layout.
pub const REMOTE_NAMESPACE: &str = "holdfast.dev/remote-namespace";
/// Label of what the tenant chart installs, and of pods that run `holdfast dns`: the node's name.
pub const TENANT: &str = "holdfast.dev/tenant";
pub const RESOLVER: &str = "holdfast.dev/resolver";

/// On a claim of a cloned tenant: it is to get an empty volume, since the one that it names is the original's.
pub const CLONED: &str = "holdfast.dev/cloned";
/// On a Service of a cloned tenant, while it has no address: its spec.
pub const PARKED: &str = "holdfast.dev/parked";

/// Annotation of everything remote: the format of these marks.
pub const FORMAT: &str = "holdfast.dev/format";
pub const CURRENT_FORMAT: u64 = 1;
pub const HOME_NAMESPACE: &str = "holdfast.dev/home-namespace";
pub const HOME_NAME: &str = "holdfast.dev/home-name";
/// When the home pod was created, and its resource version when the twin was made.
pub const HOME_CREATED: &str = "holdfast.dev/home-created";
pub const HOME_VERSION: &str = "holdfast.dev/home-version";
pub const HOME_ACCOUNT: &str = "holdfast.dev/home-service-account";
/// The home pod's labels and annotations as the downward API prints them, if it asks for them whole.
pub const HOME_LABELS: &str = "holdfast.dev/home-labels";
pub const HOME_ANNOTATIONS: &str = "holdfast.dev/home-annotations";
/// By remote claim, the home claim that it stands for.
pub const HOME_CLAIMS: &str = "holdfast.dev/home-claims";
/// A digest of the container resources that the twin was last given.
pub const SIZED: &str = "holdfast.dev/sized";
/// On a remote claim: the name of its volume at home.
pub const HOME_VOLUME: &str = "holdfast.dev/home-volume";
/// Before the hash of a label's key, where the key itself must stay at home.
pub const RENAMED: &str = "label.holdfast.dev/";
/// How long the home pod had been running when the twin was made, which counts against its deadline.
pub const SECONDS_USED: &str = "holdfast.dev/seconds-used";
/// `movable`, `stateful` or `run-once`.
pub const CLASS: &str = "holdfast.dev/class";
/// Which labels and annotations came from home, so that the remote's own are left alone.
pub const SYNCED: &str = "holdfast.dev/synced";
/// The token projections that a twin's token Secret stands in for.
pub const TOKENS: &str = "holdfast.dev/tokens";
/// On a twin or its template: the keeper must not revive it.
pub const RELEASED: &str = "holdfast.dev/released";
/// On a template: the keeper has seen its twin alive since writing it.
pub const ARMED: &str = "holdfast.dev/armed";
/// On an orphan: the operator's word, `delete` or `adopt`.
pub const VERDICT: &str = "holdfast.dev/verdict";
/// On a remote namespace: its home namespace is gone.
pub const ABANDONED: &str = "holdfast.dev/abandoned";
/// On a token Secret.
pub const MINTED_FOR: &str = "holdfast.dev/minted-for";
pub const MINTED_AT: &str = "holdfast.dev/minted-at";
pub const EXPIRES_AT: &str = "holdfast.dev/expires-at";
/// The readiness gate of a twin whose pod has some, and on the keeper's twins how it last stood.
pub const HOME_READY: &str = "holdfast.dev/HomeReady";
pub const WAS_READY: &str = "holdfast.dev/was-ready";
/// The scheduling gate of a twin that may not start yet.
pub const GATE: &str = "holdfast.dev/recorded";

/// On a home pod.
pub const RECORD: &str = "holdfast.dev/record";
/// On a home pod: the UID of the orphan that it takes over. On a claim and its volume: the remote claim's name.
pub const ADOPTS: &str = "holdfast.dev/adopts";
/// On a home pod or namespace.
pub const ON_PARTITION: &str = "holdfast.dev/on-partition";
pub const PARTITION_READINESS: &str = "holdfast.dev/partition-readiness";
/// On a home pod: `remote` makes in-cluster clients talk to the remote's API server.
pub const API_SERVER: &str = "holdfast.dev/api-server";
/// `false` keeps an object at home. `true` on a namespace reflects it even with no pod offloaded.
pub const REFLECT: &str = "holdfast.dev/reflect";
/// `true` on a Service or an Ingress makes it public on the remote.
pub const EXPOSE: &str = "holdfast.dev/expose";
/// The provisioner of the virtual storage classes, and the driver of their volumes.
pub const PROVISIONER: &str = "remote.holdfast.dev";
/// On a home volume: the UID of the remote claim that holds its data.
pub const CLAIM_UID: &str = "holdfast.dev/claim-uid";
/// Conditions of a home pod, False where it differs from a local one.
pub const ROUTABLE: &str = "holdfast.dev/Routable";
pub const HOME_NAMES: &str = "holdfast.dev/HomeNames";
/// Condition of a home pod while home refuses its status.
pub const STATUS_CURRENT: &str = "holdfast.dev/StatusCurrent";
/// Condition of a home pod while the link is down.
pub const POD_REACHABLE: &str = "holdfast.dev/RemoteReachable";
/// Of that condition, and of a running pod that has it.
pub const UNREACHABLE_REASON: &str = "RemoteUnreachable";

/// On the Node: the percentage of the remote that the operator gave it.
pub const SHARE: &str = "holdfast.dev/share";
/// Label of a pool Node: its pool's name. As a taint, it has the scheduler prefer the peering's own Node.
pub const POOL: &str = "holdfast.dev/pool";
/// On a pool Node: what its pool's nodes last had in common, and which of its labels and taints the agent has set.
pub const POOL_SHAPE: &str = "holdfast.dev/pool-shape";
pub const APPLIED: &str = "holdfast.dev/applied";
/// On the Node and on a volume: the UID of the remote's `kube-system`.
pub const REMOTE_ID: &str = "holdfast.dev/remote-id";
pub const FINALIZER: &str = "holdfast.dev/protect-pods";
pub const UNREACHABLE: &str = "holdfast.dev/unreachable";
/// Conditions of the Node.
pub const REMOTE_REACHABLE: &str = "RemoteReachable";
pub const PATH_UP: &str = "PathUp";
pub const ORPHANS_HELD: &str = "OrphansHeld";
pub const DELETION_HELD: &str = "DeletionHeld";

/// On a remote namespace that was there before us.
pub const LENT: &str = "holdfast.dev/lent";
/// Label of all that the chart installs: at home the node's name, and on the remote its suffix.
pub const PEERING: &str = "holdfast.dev/peering";
/// Label of all that the chart installs: `home` or `remote`.
pub const SIDE: &str = "holdfast.dev/side";
/// Before a node's name, in the label of a home namespace whose pods are steered.
pub const STEERED: &str = "offloading.holdfast.dev/";
/// On the Node: the mode of `holdfast unpeer`, whether that cordoned it, and whether agents must keep off.
pub const UNPEERING: &str = "holdfast.dev/unpeering";
pub const CORDONED: &str = "holdfast.dev/cordoned";
pub const DISCONNECTED: &str = "holdfast.dev/disconnected";
/// On a home pod, claim, volume or workload: its own UID. As a label on the remote: the node's suffix.
pub const HANDED_OVER: &str = "holdfast.dev/handed-over";
/// On a home workload: what `replicas` or `suspend` was before the handover.
pub const BEFORE_HANDOVER: &str = "holdfast.dev/before-handover";
/// `true` on a home workload: the operator's word that nothing will scale it up again.
pub const PAUSED: &str = "holdfast.dev/paused";

/// On the Node: the range of its pods' addresses, where gateways and relays carry their traffic.
pub const POD_RANGE: &str = "holdfast.dev/pod-range";
/// Label of a relay's EndpointSlice: the relay's pod. Its annotation says where each port leads.
pub const RELAY: &str = "holdfast.dev/relay";
pub const DOORS: &str = "holdfast.dev/doors";
/// On a Service's copy: the remote's load balancers or ingress controllers send it callers who are no twins.
pub const PUBLIC: &str = "holdfast.dev/public";
/// Label of a stand-in, and the annotation that says what it stands for.
pub const STAND_IN: &str = "holdfast.dev/stand-in";

/// Tags of a machine: the idempotency token of its launch, and a digest of that launch's parameters.
pub const LAUNCH: &str = "holdfast.dev/launch";
pub const SHAPE: &str = "holdfast.dev/shape";
/// On a volume: where its disk is, or is about to be. As a tag of that disk, [`HOME_VOLUME`] leads back.
pub const SUBNET: &str = "holdfast.dev/subnet";
/// On a home pod: the architecture of its machine.
pub const ARCHITECTURE: &str = "holdfast.dev/architecture";
/// On the Node: a summary of its machines, and the warm pool's latest launch.
pub const FLEET: &str = "holdfast.dev/fleet";
pub const LAUNCHING: &str = "holdfast.dev/launching";
/// Condition of a home pod while its machine's guest is silent.
pub const GUEST_REACHABLE: &str = "holdfast.dev/GuestReachable";
/// Condition of a home pod that runs on a machine although a NetworkPolicy restricts it.
pub const POLICY_ENFORCED: &str = "holdfast.dev/NetworkPolicyEnforced";
/// Condition of a home claim while its remote claim has no volume, or is lost.
pub const REMOTE_BOUND: &str = "holdfast.dev/RemoteBound";

/// On the twin of an isolated tenant's pod whose own NetworkPolicies say where it may go.
pub const OWN_EGRESS: &str = "holdfast.dev/own-egress";
/// On the Node: the kinds of `--reflect` that may have copies.
pub const REFLECTED: &str = "holdfast.dev/reflected";

/// `false` on a home pod, as a label or an annotation: its namespace's policy leaves it alone.
pub const OFFLOAD: &str = "holdfast.dev/offload";
/// Label of a home pod: the name of its gang, or `none`. The size is a label or an annotation.
pub const GANG: &str = "holdfast.dev/gang";
pub const GANG_SIZE: &str = "holdfast.dev/gang-size";
/// The scheduling gate of a home pod that home's scheduler may not have yet.
pub const PLACING: &str = "holdfast.dev/placing";
/// On a home pod: the place that it was given when that gate was removed.
pub const PLACE: &str = "holdfast.dev/place";
/// Before a place's name, in the condition of a home pod that says why it has not gone there.
pub const ANSWER: &str = "place.holdfast.dev/";
/// On a home pod that an agent has bound: what home's scheduler had said, and the node selector terms of its twin.
pub const TURNED_AWAY: &str = "holdfast.dev/turned-away";
pub const REMOTE_AFFINITY: &str = "holdfast.dev/remote-affinity";
/// On a home namespace: the pods, by name or by `generateName`, that may be bound at home whatever its policy says.
pub const AT_HOME: &str = "holdfast.dev/at-home";
/// Labels of a placeholder: the UID of the home pod that it keeps room for, and a digest of its spec.
pub const RESERVES: &str = "holdfast.dev/reserves";
pub const SPEC: &str = "holdfast.dev/spec";
/// On a remainder: by remote node, the pods whose room it counts on, and whether their removal has begun.
pub const VICTIMS: &str = "holdfast.dev/victims";
pub const PREEMPTING: &str = "holdfast.dev/preempting";
/// On a placeholder that keeps only the devices of its pod.
pub const DEVICES: &str = "holdfast.dev/devices";
/// On a home pod that was bound in order to preempt: the UID of its remainder, and a digest of its victims.
pub const REMAINDER: &str = "holdfast.dev/remainder";
/// On a home pod that home's scheduler has turned away although home seemed to have room: it does not drift back.
pub const STAYS: &str = "holdfast.dev/stays";
/// The scheduling gate of a movable twin until it has taken its placeholder's room. The keeper leaves it alone.
pub const RESERVED: &str = "holdfast.dev/reserved";

/// Label of what a move makes: its ID, or on an admission policy its namespace. As an annotation: the round that last touched an object.
pub const MOVE: &str = "holdfast.dev/move";
/// On the claim that a move fills: the claim that it is to replace.
pub const REPLACES: &str = "holdfast.dev/replaces";
/// On the pod that serves a move's source: the UID of the pod whose node it shares.
pub const BESIDE: &str = "holdfast.dev/beside";
/// On a volume that a move retains: its own reclaim policy.
pub const RECLAIM_POLICY: &str = "holdfast.dev/reclaim-policy";
/// Label of the volume that a move has left behind: its namespace.
pub const MOVED_FROM: &str = "holdfast.dev/moved-from";

/// Whether a label or annotation key is in our domain. Users' objects cannot pass such keys on.
pub fn is_ours(key: &str) -> bool {
    key.strip_prefix(DOMAIN).is_some_and(|rest| rest.starts_with('/'))
}

/// How the name of a Secret begins that the agent's tokens are bound to. The rest of that name is secret.
pub const ANCHOR: &str = "anchor-";
