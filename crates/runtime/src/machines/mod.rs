//! A fleet as the remote: carries the core's requests to a driver or to a guest.

pub mod bootstrap;
pub mod ec2;
pub mod gce;
pub mod keys;
pub(crate) mod link_keys;
pub mod local;
pub(crate) mod pinned;

use std::sync::Arc;
use std::time::Duration;

use bootstrap::Programs;
use ec2::Ec2;
use gce::Gce;
use holdfast_core::api::{Failure, Json, Key, Kind, Outcome, Request, Verb};
use holdfast_core::guest::protocol::{Marks, PORT};
use holdfast_core::model::fleet::catalogue::Catalogue;
use holdfast_core::model::fleet::{Attachment, Disk, Launch, Machine, NewDisk};
use http::Method;
use keys::Root;
use link_keys::LinkRoot;
use local::Local;
use pinned::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Connection, rest};

/// The field of an order that holds them.
pub(crate) const LINK_KEYS: &str = "linkKeys";

/// What launches, lists and terminates machines. Its answers may lag behind the truth.
pub trait Driver: Disks {
    /// Tells this fleet's place from every other.
    fn identify(&self) -> impl Future<Output = Result<String, Failure>> + Send;
    fn types(&self) -> impl Future<Output = Result<Catalogue, Failure>> + Send;
    /// At least those with these tags.
    fn list(&self, tags: &Marks) -> impl Future<Output = Result<Vec<Machine>, Failure>> + Send;
    fn get(&self, id: &str) -> impl Future<Output = Result<Machine, Failure>> + Send;
    /// A repeat with the same token gives the same machine.
    fn launch(
        &self,
        launch: &Launch,
        user_data: &str,
    ) -> impl Future<Output = Result<Machine, Failure>> + Send;
    fn tag(&self, id: &str, tags: &Marks) -> impl Future<Output = Result<(), Failure>> + Send;
    fn terminate(&self, id: &str) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// A driver's block volumes. A key holds a subnet and a name. A disk is detached when its machine is gone, and never before.
pub trait Disks {
    fn disk(&self, key: &Key) -> impl Future<Output = Result<Disk, Failure>> + Send;
    /// A repeat makes no second one.
    fn create(&self, key: &Key, disk: &NewDisk) -> impl Future<Output = Result<(), Failure>> + Send;
    /// These two are refused while a machine has it.
    fn attach(&self, key: &Key, to: &Attachment) -> impl Future<Output = Result<(), Failure>> + Send;
    fn delete(&self, key: &Key, id: &str) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub enum Backend {
    Local(Local),
    Ec2(Box<Ec2>),
    Gce(Box<Gce>),
}

pub struct Machines {
    pub backend: Backend,
    pub root: Root,
    pub programs: Programs,
    /// The tags that every machine of this node has.
    pub own: Marks,
    pub home: Arc<Connection>,
    /// The Secret that is there if home has gateways for this node.
    pub gateways: Key,
}

impl Backend {
    pub async fn identify(&self) -> Result<String, Failure> {
        match self {
            Self::Local(driver) => driver.identify().await,
            Self::Ec2(driver) => driver.identify().await,
            Self::Gce(driver) => driver.identify().await,
        }
    }
}

impl Machines {
    pub async fn send(&self, request: &Request, timeout: Duration) -> Outcome {
        let answer = async {
            match &self.backend {
                _ if request.kind == Kind::Guest => self.ask_guest(request).await,
                Backend::Local(driver) => self.ask_driver(driver, request).await,
                Backend::Ec2(driver) => self.ask_driver(&**driver, request).await,
                Backend::Gce(driver) => self.ask_driver(&**driver, request).await,
            }
        };
        rest::within(timeout, answer).await.map(Arc::new)
    }

    async fn ask_driver(&self, driver: &impl Driver, request: &Request) -> Result<Value, Failure> {
        let id = &request.key.name;
        Ok(match (request.kind, &request.verb) {
            (Kind::Namespace, _) => json!({"items": [{"metadata": {"uid": driver.identify().await?}}]}),
            (Kind::MachineType, _) => json!(driver.types().await?),
            (Kind::Machine, Verb::List(_)) => json!(driver.list(&self.own).await?),
            (Kind::Machine, Verb::Get) => json!(driver.get(id).await?),
            (Kind::Machine, Verb::Create(body)) => {
                let launch = Launch::deserialize(body).map_err(rest::unreadable)?;
                let identity = self.root.guest(&launch.token, !matches!(self.backend, Backend::Local(_)))?;
                json!(driver.launch(&launch, &bootstrap::user_data(&identity, &self.programs)).await?)
            }
            (Kind::Machine, Verb::Patch(_, tags)) => {
                let tags = Marks::deserialize(tags).map_err(rest::unreadable)?;
                driver.tag(id, &tags).await.map(|()| Value::Null)?
            }
            (Kind::Machine, Verb::Delete(_)) => driver.terminate(id).await.map(|()| Value::Null)?,
            (Kind::Disk, Verb::Get) => json!(driver.disk(&request.key).await?),
            (Kind::Disk, Verb::Create(body)) => json!(
                driver.create(&request.key, &NewDisk::deserialize(body).map_err(rest::unreadable)?).await?
            ),
            (Kind::Disk, Verb::Patch(_, body)) => json!(
                driver
                    .attach(&request.key, &Attachment::deserialize(body).map_err(rest::unreadable)?)
                    .await?
            ),
            (Kind::Disk, Verb::Delete(of)) => {
                json!(driver.delete(&request.key, of.options()["preconditions"]["uid"].text()).await?)
            }
            _ => return Err(Failure::refused(format!("a driver cannot {request}"))),
        })
    }

    async fn ask_guest(&self, request: &Request) -> Result<Value, Failure> {
        let guest = self.guest(&request.key)?;
        match &request.verb {
            Verb::Patch(_, order) => guest.exchange(Method::POST, "/orders", self.seal(order).await?).await,
            Verb::Delete(stop) => guest.exchange(Method::POST, "/orders", stop.options().to_string()).await,
            Verb::List(query) => {
                let after = query.field.as_ref().map_or("0", |(_, sequence)| sequence);
                guest.document(&format!("/report?after={after}")).await
            }
            _ => guest.document("/report").await,
        }
    }

    /// A manifest brings the keys for the gateways' links, which the core never holds.
    async fn seal(&self, order: &Value) -> Result<String, Failure> {
        let root = match order["manifest"].is_null() {
            true => None,
            false => LinkRoot::find(&self.home, &self.gateways).await?,
        };
        let Some(root) = root else { return Ok(order.to_string()) };
        let (keys, mut order) = (root.guest(order["pod"].text()), order.clone());
        order.set(LINK_KEYS, json!(keys.map_err(rest::unknown)?));
        Ok(order.to_string())
    }

    /// The key holds its address and the token of its launch.
    pub(crate) fn guest(&self, key: &Key) -> Result<Client, Failure> {
        let address: std::net::IpAddr = key.namespace.parse().map_err(rest::unknown)?;
        Client::new((address, PORT).into(), self.root.towards(&key.name)?).map_err(rest::unknown)
    }
}
