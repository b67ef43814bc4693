//! The complete list of reasons to destroy something.

use strum::{Display, VariantArray};

/// It prints as the words that follow "because" in the log and in Events.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, VariantArray)]
pub enum Reason {
    // Twins.
    #[strum(to_string = "its home pod is being deleted")]
    PodDeleted,
    #[strum(to_string = "its home pod has finished")]
    PodFinished,
    #[strum(to_string = "the remote has ended it, and its home pod must go on")]
    TwinEnded,
    #[strum(to_string = "its home pod has another twin")]
    Superseded,
    #[strum(to_string = "it is an orphan, and the operator said to delete it")]
    OrphanCondemned,
    #[strum(to_string = "its home pod was removed")]
    PodRemoved,
    #[strum(to_string = "a younger home pod has taken its name")]
    NameReused,
    #[strum(to_string = "it is an orphan whose deletion had already begun")]
    OrphanReleased,
    #[strum(to_string = "its home pod has been missing for the whole quarantine")]
    QuarantineOver,

    // Home pods.
    #[strum(to_string = "its twin is gone")]
    TwinGone,
    #[strum(to_string = "such a pod is never given a twin")]
    NeverOffloaded,
    #[strum(to_string = "the operator has marked the node out of service")]
    OutOfService,
    #[strum(to_string = "the remote is unreachable, and its policy is failover")]
    Failover,
    #[strum(to_string = "a pod of a higher priority needs its room")]
    Preempted,
    #[strum(to_string = "home has room for its replacement, and its policy has driftBack")]
    Drifted,

    // Copies, and the rest that a remote holds.
    #[strum(to_string = "it is a placeholder, and no pod waits for its room")]
    RoomUnwanted,
    #[strum(to_string = "it is a placeholder, and its pod's twin takes its room")]
    RoomTaken,
    #[strum(to_string = "it has no twin to keep")]
    TemplateSpent,
    #[strum(to_string = "no pod uses it")]
    Unused,
    #[strum(to_string = "its source was deleted")]
    SourceDeleted,
    #[strum(to_string = "it cannot be changed to match its source")]
    Outdated,
    #[strum(to_string = "its source may not leave home")]
    SourceWithheld,
    #[strum(to_string = "its kind is no longer reflected")]
    KindUnlisted,
    #[strum(to_string = "its source is no longer reflected")]
    SourceUnreflected,
    #[strum(to_string = "it cannot be changed to match its new source")]
    SourceReplaced,
    #[strum(to_string = "its home claim was deleted")]
    ClaimDeleted,
    #[strum(to_string = "its claim and its data are gone")]
    DataGone,
    #[strum(to_string = "its snapshot at home was deleted")]
    SnapshotDeleted,
    #[strum(to_string = "it is empty, and its home namespace is gone")]
    NamespaceDeleted,

    #[strum(to_string = "nothing in its namespace has needed a Secret for a while")]
    Ungranted,

    // Machines.
    #[strum(to_string = "the warm pool has no use for it")]
    Surplus,
    #[strum(to_string = "its pod has finished, and the time for reading its logs is over")]
    LogsExpired,
    #[strum(to_string = "its pod has finished, and another waits for its room")]
    RoomNeeded,
    #[strum(to_string = "its pod has finished, and the node is being unpeered")]
    FinishedWhileUnpeering,
    #[strum(to_string = "it ended before its pod began")]
    Spoilt,
    #[strum(to_string = "its guest has stopped, as it was told to")]
    GuestStopped,
    #[strum(to_string = "its guest was told to stop, and the grace period is over")]
    GraceOver,
    #[strum(to_string = "it lost its power while it was warm")]
    PowerLost,
    #[strum(to_string = "it does not answer, and the operator said to delete it")]
    MachineCondemned,
    #[strum(to_string = "the provider is about to take its machine away")]
    MachineDoomed,

    // What relays make.
    #[strum(to_string = "the relay that it leads to does not serve")]
    RelayLeft,
    #[strum(to_string = "the relay that wrote it withdraws it")]
    SliceWithdrawn,
    #[strum(to_string = "home has long had nothing for it to stand for")]
    StandInObsolete,

    // Peerings.
    #[strum(to_string = "the operator has run `holdfast unoffload`")]
    Unoffloaded,
    #[strum(to_string = "the operator is unpeering its node")]
    Unpeered,
    #[strum(to_string = "the operator is unpeering its release's node")]
    Uninstalled,
    #[strum(to_string = "the only node that it steers to is being unpeered")]
    PolicyStranded,
    #[strum(to_string = "it is empty, and the operator is unpeering its node")]
    Vacated,
    #[strum(to_string = "the agent uses a later credential")]
    Rotated,
    #[strum(to_string = "the operator has said to revoke it now")]
    Revoked,
    #[strum(to_string = "the operator has said to revoke its links")]
    LinksRevoked,
    #[strum(to_string = "relays answer in its place")]
    ForwarderReplaced,

    // Moves.
    #[strum(to_string = "the operator is moving its data")]
    Moving,
    #[strum(to_string = "its volume is retained, and the operator's move gives its name to another")]
    Switched,
    #[strum(to_string = "it has done its part of a move")]
    Served,

    // Tenants.
    #[strum(to_string = "it only reserved an address")]
    Reservation,
    #[strum(to_string = "it shows an address that does not lead to this API server")]
    Misaddressed,
    #[strum(to_string = "the operator has paused its tenant, which will start it again")]
    TenantPaused,
    #[strum(to_string = "it has served the operator's restore of its tenant")]
    TenantRestored,
    #[strum(to_string = "the operator has turned its tenant's isolation off")]
    TenantOpened,
    #[strum(to_string = "the operator has deleted its tenant")]
    TenantDeleted,
    #[strum(to_string = "it is a control plane of one replica, and its tenant is to have three")]
    TenantGrown,
    #[strum(to_string = "it belongs to the tenant that the operator has cloned")]
    TenantCloned,
}
