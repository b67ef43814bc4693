//! What a driver's refusal of a launch means. Every driver speaks in EC2's codes.

/// Whether a launch was refused for a reason that another type or subnet may not have.
pub(crate) fn is_out_of_room(refusal: &str) -> bool {
    const CODES: [&str; 8] = [
        "InsufficientInstanceCapacity",
        "InsufficientFreeAddressesInSubnet",
        "InstanceLimitExceeded",
        "MaxSpotInstanceCountExceeded",
        "SpotMaxPriceTooLow",
        "UnfulfillableCapacity",
        "Unsupported",
        "VcpuLimitExceeded",
    ];
    CODES.contains(&refusal.split(':').next().unwrap_or(""))
}

/// Whether the token has been used with other parameters, as after a restore or a change of flags.
pub(crate) fn is_token_spent(refusal: &str) -> bool {
    refusal.starts_with("IdempotentParameterMismatch")
}

/// Whether no earlier launch with the same token and parameters can have made a machine either.
///
/// Rights and credentials come and go, and an image can be withdrawn under an instance.
pub(crate) fn rules_out_a_machine(refusal: &str) -> bool {
    const FAULTS: [&str; 4] = ["InvalidParameter", "InvalidGroup", "InvalidSubnet", "InvalidBlockDevice"];
    is_out_of_room(refusal) || FAULTS.iter().any(|fault| refusal.starts_with(fault))
}
