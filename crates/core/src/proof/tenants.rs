//! The reasons to delete a part of a tenant.

use super::Proof;
use crate::api::{Kind, Side};
use crate::object::Meta;

impl Proof {
    /// A Service that was made only to learn of a free address.
    pub fn reservation(service: &Meta) -> Self {
        Self {
            versioned: false,
            ..Self::new(Side::Remote, Kind::Service, service, "it only reserved an address")
        }
    }

    pub fn misaddressed(api: &Meta) -> Self {
        Self::new(Side::Home, Kind::Service, api, "it shows an address that does not lead to this API server")
    }

    /// The operator has confirmed `holdfast tenant pause`, `restore` or `delete`.
    pub fn tenant_ordered(kind: Kind, of: &Meta) -> Self {
        Self {
            versioned: false,
            ..Self::new(Side::Remote, kind, of, "the operator has ordered it of its tenant")
        }
    }
}
