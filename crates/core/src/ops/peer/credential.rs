//! The agent's credential for the remote: issuing it, carrying it home, and revoking earlier ones.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::Peering;
use crate::api::Side::{Home, Remote};
use crate::api::{Json, Key, Kind, Meta, Request, Side, is_terminating, marks, name_of, version_of};
use crate::config::flags;
use crate::model::{Token, stored_text};
use crate::naming::home_endpoints;
use crate::naming::installed::{self, ANCHOR};
use crate::ops::peering::docks::{self, LinkKey};
use crate::ops::peering::{self, receipt};
use crate::ops::plan::{Go, Seen, Step, write};
use crate::proof::Succession;

pub struct Credential {
    /// A kubeconfig's entry for the remote.
    pub(super) cluster: Value,
    token: String,
    pub claims: Token,
    /// For a remote that dials home.
    pub link_key: Option<LinkKey>,
}

impl Credential {
    pub fn new(cluster: Value, token: String) -> Option<Self> {
        Some(Self { claims: Token::read(&token)?, cluster, token, link_key: None })
    }

    /// What the remote's owner gives to home's.
    pub fn kubeconfig(&self) -> Value {
        let mut kubeconfig = peering::kubeconfig(&self.cluster, &self.token);
        self.link_key.iter().for_each(|key| key.put_in(&mut kubeconfig));
        kubeconfig
    }
}

impl Peering {
    fn authority<'a>(&self, seen: &'a Seen) -> Go<&'a str> {
        let namespace = self.order.config.layout.only().map_or("kube-system", |only| only);
        Ok(seen.get(Remote, Kind::ConfigMap, &Key::new(namespace, "kube-root-ca.crt"))?["data"]["ca.crt"]
            .text())
    }

    /// Goes on once the remote refuses the agent's identity what lies outside its own namespaces.
    pub(super) fn verify_guard(&mut self, seen: &Seen) -> Go {
        let Key { namespace, name } = installed::agent_account(&self.order.config);
        let trespass =
            Request::create(Remote, Kind::Namespace, &Key::global("kube-holdfast-probe"), json!({}));
        let outcome =
            seen.outcome(&trespass.rehearsed(Some(format!("system:serviceaccount:{namespace}:{name}"))))?;
        // Only its words tell which policy has refused.
        let policy = format!("ValidatingAdmissionPolicy '{namespace}'");
        let is_guarded = outcome.as_ref().is_err_and(|failure| failure.to_string().contains(&policy));
        let remedy = "no credential is issued, since it would not be confined. The remote's half of the chart must be installed, \
            ValidatingAdmissionPolicy enabled there, and you allowed to impersonate a service account";
        let awaited = (!is_guarded).then(|| "the remote's admission policy to take effect".into());
        seen.wait_within(Duration::from_secs(60), remedy, awaited)
    }

    /// Oldest first.
    pub(super) fn anchors<'a>(&self, seen: &'a Seen) -> Go<Vec<&'a Value>> {
        let namespace = installed::remote_namespace(&self.order.config);
        let secrets = seen.list_in(Remote, Kind::Secret, &namespace, self.ours(Remote).metadata())?;
        let mut anchors: Vec<_> =
            secrets.iter().filter(|secret| name_of(secret).starts_with(ANCHOR)).collect();
        anchors.sort_by_key(|anchor| version_of(anchor));
        Ok(anchors)
    }

    /// How a pod at home is to reach and recognise the remote. `earlier` is how it has done so.
    fn way(&self, seen: &Seen, earlier: Option<Value>) -> Go<Value> {
        let ((mut entry, host), mut server) = (self.order.way.clone(), self.order.server.clone());
        let is_local = host == "localhost"
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified());
        if is_local && server.is_none() {
            let read = Request::get(Remote, Kind::EndpointSlice, &home_endpoints());
            let slice = match &earlier {
                _ if !seen.is_forbidden(read.clone())? => seen.read(read)?,
                Some(earlier) => return Ok(earlier.clone()),
                None => &Value::Null,
            };
            let port = slice["ports"][0]["port"].as_u64().and_then(|port| port.try_into().ok());
            let advertised = slice["endpoints"][0]["addresses"][0].as_str().map(String::from).zip(port);
            let unreachable = format!("home's pods cannot reach the remote at {host}; pass --remote-server");
            server = Some(advertised.ok_or(Step::Refuse(unreachable))?);
        }
        const AUTHORITY: &str = "certificate-authority-data";
        if let Some(server) = &server {
            entry = json!({"server": flags::url(server), AUTHORITY: entry[AUTHORITY]});
        }
        // The agent always verifies the server, even if the operator's kubeconfig does not.
        let is_insecure = !entry.remove("insecure-skip-tls-verify").is_null();
        if entry[AUTHORITY].is_null() && (is_insecure || server.is_some()) {
            entry.set(AUTHORITY, STANDARD.encode(self.authority(seen)?));
        }
        // An address that was given once holds until another is.
        let holds = |earlier: &Value| {
            self.order.server.is_none()
                && earlier[AUTHORITY] == entry[AUTHORITY]
                && earlier["server"] != docks::server(&self.dock())
        };
        Ok(earlier.filter(holds).unwrap_or(entry))
    }

    /// A token under the newest anchor or, to rotate, under a new one. Home's own is kept if that is what it is.
    pub(super) fn issue(&mut self, seen: &Seen) -> Go {
        let (config, (random, pair)) = (&self.order.config, &self.order.spare);
        let stored = if self.order.sides[Home as usize] {
            seen.get(Home, Kind::Secret, &self.secret())?
        } else {
            &Value::Null
        };
        let dials = !seen.get(Remote, Kind::Deployment, &docks::dialler(config))?.is_null();
        let cluster = match dials {
            true => docks::cluster(&self.dock(), self.authority(seen)?),
            false => self.way(seen, peering::stored_cluster(stored))?,
        };
        let create = peering::anchor(config, *random);
        let mut anchors = self.anchors(seen)?.into_iter().map(name_of);
        let Some(anchor) = anchors.rfind(|name| !self.order.rotate || **name == *create.key.name) else {
            return write("", [create]);
        };
        let kept = stored_text(stored, "token").and_then(|token| Credential::new(cluster.clone(), token));
        let is_good = |it: &Credential| {
            it.claims.anchor.as_deref() == Some(anchor) && !it.claims.is_due(seen.time(Remote))
        };
        let mut credential = match kept.filter(is_good) {
            Some(kept) => kept,
            None => {
                let account = installed::agent_account(config);
                let token = &seen.read(peering::token_request(&account, Some(anchor)))?["status"]["token"];
                let missing =
                    format!("the remote has no service account {account}; install its half of the chart");
                Credential::new(cluster, token.text().into()).ok_or(Step::Refuse(missing))?
            }
        };
        if dials {
            let held =
                LinkKey::held(seen.get(Remote, Kind::Secret, &docks::dialler(config))?, &credential.claims);
            credential.link_key = Some(held.unwrap_or(LinkKey::new(pair)));
        }
        self.order.credential = Some(credential);
        Ok(())
    }

    pub(super) fn store(&mut self, seen: &Seen) -> Go {
        let (key, Some(credential)) = (self.secret(), &self.order.credential) else { return Ok(()) };
        let wanted = peering::credential(&self.order.config.node, &credential.cluster, &credential.token);
        let request = Request::upsert(Home, Kind::Secret, &key, seen.get(Home, Kind::Secret, &key)?, wanted);
        self.deliver(seen, Home, &format!("storing the agent's credential in Secret {key}"), request)
    }

    /// Changes a Secret, and then once touches the pods, since that makes their kubelets read it again at once.
    pub(super) fn deliver(&mut self, seen: &Seen, side: Side, doing: &str, change: Option<Request>) -> Go {
        self.is_untold |= change.is_some();
        write(doing, change)?;
        if !self.is_untold {
            return Ok(());
        }
        let pods =
            seen.list_in(side, Kind::Pod, &self.release(side).namespace, self.ours(side).metadata())?;
        self.is_untold = false;
        let now = seen.time(side).micro_json();
        let touch = |pod| Request::annotate(side, Kind::Pod, &Meta::read(pod), marks::MINTED_AT, now.clone());
        write("", pods.iter().map(touch))
    }

    pub(super) fn revoke_now(&mut self, seen: &Seen) -> Go {
        self.revoke(seen, self.order.credential.as_ref().and_then(|it| Succession::ordered(&it.claims)))
    }

    /// Revokes all other credentials, once the agent has shown that it uses this one.
    pub(super) fn succeed(&mut self, seen: &Seen) -> Go {
        let own = self.order.credential.as_ref().and_then(|it| it.claims.anchor.as_deref());
        if self.anchors(seen)?.iter().all(|anchor| Some(name_of(anchor)) == own) {
            return Ok(());
        }
        let remedy = "earlier credentials are still valid. See `holdfast doctor`, then run this again without --rotate; \
            if one has leaked, pass --rotate --revoke-now";
        self.revoke(seen, self.acknowledged(seen, "use its new credential", remedy)?)
    }

    /// Waits for the agent's receipt.
    pub(super) fn acknowledged(&self, seen: &Seen, deed: &str, remedy: &str) -> Go<Option<Succession>> {
        let Some(Credential { claims, .. }) = &self.order.credential else { return Ok(None) };
        let shown = Succession::acknowledged(claims, seen.read(receipt(claims))?);
        self.wait_for(seen, shown.is_none().then(|| format!("the agent to {deed}")), remedy)?;
        Ok(shown)
    }

    fn revoke(&self, seen: &Seen, by: Option<Succession>) -> Go {
        let staying = self.anchors(seen)?.into_iter().filter(|anchor| !is_terminating(anchor));
        write("revoking the earlier credentials", staying.filter_map(|anchor| by.as_ref()?.revoke(anchor)))
    }
}
