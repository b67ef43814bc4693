//! Sends a pod's new connections to other addresses than it has dialled.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;

use super::nftables::{Nftables, Table};
use super::{Capture, Context, rules};

/// Whose connections are translated.
#[derive(Clone, Copy, Debug)]
pub enum Callers {
    /// Those of the host's network namespace itself.
    Local,
    /// Those of the one pod that it routes for. Calls to `port` of that pod come to the host's `address` instead.
    Routed { pod: Ipv4Addr, port: u16, address: Ipv4Addr },
}

/// It ends with this value. Its methods wait for the kernel.
pub struct Translator {
    table: Table,
    _guard: Table,
    held: BTreeMap<Ipv4Addr, Ipv4Addr>,
}

impl Capture {
    /// It translates nothing yet. From now on, nobody else gets into the range from outside the host.
    pub async fn translator(&self, callers: Callers) -> io::Result<Translator> {
        let add = async |chain| {
            let table = self.host.run(|| Table::add(Nftables::open()?, chain)).await;
            table.context("adding a rule, for which the kernel needs nft_nat")
        };
        Ok(Translator {
            _guard: add(rules::guard(self.porch.port, self.range)).await?,
            table: add(rules::translate(self.porch.port, callers)).await?,
            held: BTreeMap::new(),
        })
    }
}

impl Translator {
    /// Connections that are open stay as they are. After an error, it is of no more use.
    pub fn set(&mut self, wanted: BTreeMap<Ipv4Addr, Ipv4Addr>) -> io::Result<()> {
        let held = std::mem::replace(&mut self.held, wanted);
        let added = self.held.keys().filter(|key| !held.contains_key(key));
        let changes =
            held.keys().chain(added).map(|key| (*key, held.get(key).copied(), self.held.get(key).copied()));
        self.table.change_map(&changes.filter(|(_, old, new)| old != new).collect::<Vec<_>>())
    }
}
