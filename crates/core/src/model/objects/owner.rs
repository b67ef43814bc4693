//! The marks that say whose a remote object is.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Key, marks};
use crate::config::Config;
use crate::naming::{hashed, suffix};

/// Whose a remote object is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub home_id: Arc<str>,
    pub node: Arc<str>,
    /// The home object that it stands for. A namespace has an empty name.
    pub home: Key,
    /// Whether it is of the layout `single`.
    pub hashed: bool,
}

impl Owner {
    /// Nothing for an object that is unmarked, or marked in a newer format.
    pub fn read(object: &Value) -> Option<Self> {
        let (labels, annotations) = (&object["metadata"]["labels"], &object["metadata"]["annotations"]);
        if annotations[marks::FORMAT].text().parse() != Ok(marks::CURRENT_FORMAT) {
            return None;
        }
        Some(Self {
            hashed: !labels[marks::SCOPE].is_null(),
            home_id: labels[marks::HOME].as_str()?.into(),
            node: labels[marks::NODE].as_str()?.into(),
            home: Key::new(
                annotations[marks::HOME_NAMESPACE].as_str()?,
                annotations[marks::HOME_NAME].text(),
            ),
        })
    }

    pub fn is(&self, config: &Config) -> bool {
        self.home_id == config.home_id && self.node == config.node
    }

    /// For an object that [is](Self::is) this agent's and is to be kept, saves two strings.
    pub fn share_with(&mut self, config: &Config) {
        (self.home_id, self.node) = (config.home_id.clone(), config.node.clone());
    }

    /// As [`Config::remote_name`], for whoever has only the marks.
    pub fn remote_name(&self, name: &Arc<str>) -> Arc<str> {
        if !self.hashed {
            return name.clone();
        }
        hashed::name(&suffix(&self.home_id, &self.node), &self.home.sibling(name.clone()))
    }

    /// Metadata that marks a remote object as this agent's, standing for `home`.
    pub fn marks(config: &Config, home: &Key) -> Value {
        let mut metadata = json!({
            "labels": {marks::HOME: config.home_id, marks::NODE: config.node},
            "annotations": {marks::FORMAT: marks::CURRENT_FORMAT.to_string(), marks::HOME_NAMESPACE: home.namespace},
        });
        metadata.slot("labels").set(marks::SCOPE, config.scope(&home.namespace));
        if !home.name.is_empty() {
            metadata.slot("annotations").set(marks::HOME_NAME, &*home.name);
        }
        metadata
    }
}
