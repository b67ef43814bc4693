//! One virtual Node of an agent, whatever its backend.

use std::hash::{Hash, Hasher};

use super::account::Accountable;
use super::ingest::Ingesting;
use super::running::Running;
use super::turns::Deciding;
use crate::backend::Backend;
use crate::config::Config;
use crate::engine::Wire;

pub trait Member: Ingesting + Deciding + Accountable + Send + Sync {
    fn config(&self) -> &Config;
    fn wire(&mut self) -> &mut Wire;
    fn boxed(&self) -> Box<dyn Member>;
    fn digest(&self, state: &mut dyn Hasher);
}

impl Clone for Box<dyn Member> {
    fn clone(&self) -> Self {
        self.boxed()
    }
}

impl Hash for dyn Member {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest(state);
    }
}

impl<B: Backend> Member for Running<B> {
    fn config(&self) -> &Config {
        &self.config
    }

    fn wire(&mut self) -> &mut Wire {
        &mut self.engine.wire
    }

    fn boxed(&self) -> Box<dyn Member> {
        Box::new(self.clone())
    }

    fn digest(&self, mut state: &mut dyn Hasher) {
        self.hash(&mut state);
    }
}
