//! A third backend, whose twin is a custom resource on the remote. It knows nothing of the other two.

use std::sync::Arc;

use holdfast_core::Config;
use holdfast_core::api::{Json, Key, Kind, Patch, Query, Record, Request, Resource, Side, Start, marks};
use holdfast_core::backend::{Backend, Desk};
use holdfast_core::engine::{Flow, Note, Reach, Turn, Update, Watcher};
use holdfast_core::model::{Class, Owner, Remote, Twin, World};
use holdfast_core::node::Offering;
use holdfast_core::pod::{Life, TwinBackend};
use holdfast_core::proof::{Proof, Survey};
use holdfast_core::translate::identify;
use serde_json::{Value, json};

#[derive(Clone, Hash)]
pub struct Sandboxes;

pub fn kind() -> Kind {
    let [group, version, resource, kind] =
        ["test.holdfast.dev", "v1", "sandboxes", "Sandbox"].map(Into::into);
    Resource { group, version, resource, kind }.into_kind()
}

fn read(sandbox: &Value) -> Option<Twin> {
    let gates = (sandbox["spec"]["paused"] == true).then(|| json!([{"name": marks::GATE}]));
    Twin::read(
        &json!({"metadata": sandbox["metadata"], "spec": {"schedulingGates": gates}, "status": sandbox["status"]}),
    )
}

impl Backend for Sandboxes {
    type Subject = std::convert::Infallible;

    fn remote(&self, config: &Config) -> Remote {
        let ours = Query::default().label(marks::NODE, &config.node);
        let watcher = Watcher::new(Side::Remote, None).watching(kind(), "", ours, Start::List);
        Remote::new(watcher, Reach::Everywhere, Reach::Nothing)
    }

    fn file(&mut self, desk: &mut Desk<Self::Subject>, _: Kind, update: Update) {
        desk.file_twins(update, read);
    }

    fn offering(&self, _: &World) -> Offering {
        Offering { architecture: Some("wasm32".into()), ..Offering::default() }
    }
}

impl TwinBackend for Sandboxes {
    fn obtain(&self, life: &mut Life, record: &Record, twins: Vec<Arc<Twin>>) -> Flow {
        if let Some(twin) = twins.iter().find(|twin| life.serves(twin)) {
            return life.follow(record, twin, &twins);
        }
        life.make_way(record, &twins, |_| None)?;
        let mut metadata = Owner::marks(life.world.config, &life.pod.meta.key);
        identify(&mut metadata, life.pod);
        let mut spec = json!({"image": life.pod.spec.unpack()["containers"][0]["image"]});
        spec.set("paused", life.pod.class != Class::Movable);
        let sandbox = json!({"metadata": metadata, "spec": spec});
        life.turn.write(Request::create(Side::Remote, kind(), &record.place(), sandbox), None)
    }

    fn ungate(&self, life: &mut Life, twin: &Twin, _: &[Arc<Twin>]) -> Flow {
        let resume = json!({"spec": {"paused": false}});
        life.turn.attempt(Request::patch(Side::Remote, kind(), &twin.meta, Patch::Merge, resume), None)
    }

    fn survey(&self, life: &mut Life, _: &Key) -> Flow<Survey> {
        let of_pod = Query::default().label(marks::POD_UID, &life.pod.meta.uid);
        let list = Request::list(Side::Remote, kind(), "", of_pod);
        Survey::of_list(&life.world, life.turn, life.pod, list, read)
    }

    fn delete(&self, turn: &mut Turn, _: &Twin, proof: &Proof, grace: Option<u64>, note: Note) -> Flow {
        turn.attempt(proof.of_kind(kind()).delete(grace), Some(note))
    }
}
