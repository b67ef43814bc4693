//! The steps of a pod's life that are particular to a twin which is a pod.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{edits, start, takeover};
use crate::api::{Json, Key, Kind, Meta, Packed, Patch, Phase, Record, Request, Side, marks};
use crate::engine::{Flow, Note, Turn};
use crate::model::{Class, Cluster, Dependency, HomePod, Supply, Template, Twin, World};
use crate::pod::{Life, Status, TwinBackend};
use crate::proof::{Proof, Survey};
use crate::supply::{devices, storage};
use crate::translate;

impl TwinBackend for Cluster {
    fn obtain(&self, life: &mut Life, record: &Record, mut twins: Vec<Arc<Twin>>) -> Flow {
        let mut name_taken = false;
        if twins.is_empty() && life.turn.collided(Kind::Pod) {
            Survey { twins, name_taken, .. } = self.survey(life, &record.place())?;
        }
        match twins.iter().find(|twin| life.serves(twin)) {
            Some(twin) => life.follow(record, twin, &twins),
            None => start::start(&self.on(&life.world), life, record, &twins, name_taken),
        }
    }

    fn ungate(&self, life: &mut Life, twin: &Twin, _: &[Arc<Twin>]) -> Flow {
        devices::supply(&life.world, life.turn, life.pod, &twin.meta)?;
        takeover::await_room(self, life.turn, life.pod, twin)?;
        let patch = translate::ungate(&twin.gates.as_ref().map(Packed::unpack).unwrap_or_default());
        life.turn.attempt(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Merge, patch), None)
    }

    fn has_edits(&self, pod: &HomePod, spec: &Value, twin: &Twin) -> bool {
        translate::edits::are_followed(pod, spec, twin)
    }

    fn survey(&self, life: &mut Life, place: &Key) -> Flow<Survey> {
        Survey::of_pods(&life.world, life.turn, life.pod, place)
    }

    /// A keeper arms a template only if it then finds the twin unmarked. So once the mark is on, any
    /// template that could ever be armed exists already, and releasing that one ends the matter.
    fn delete(&self, turn: &mut Turn, twin: &Twin, proof: &Proof, grace: Option<u64>, note: Note) -> Flow {
        let hasten = twin.grace.zip(grace).is_some_and(|(given, wanted)| wanted.max(1) < given.seconds);
        if twin.meta.terminating && !hasten {
            return Ok(());
        }
        if twin.keepable {
            if !twin.released {
                release(turn, Kind::Pod, &twin.meta)?;
            }
            release_template(turn, &twin.template())?;
        }
        turn.attempt(proof.delete(grace), Some(note))
    }

    /// It counts only if the keeper's template was released before it, or is still absent after it.
    fn last_survey(&self, life: &mut Life, place: &Key) -> Flow<Survey> {
        let template = (life.pod.class == Class::Movable).then(|| place.sibling(life.pod.meta.uid.clone()));
        let released =
            |turn: &mut Turn| template.as_ref().map_or(Ok(false), |key| release_template(turn, key));
        let released_before = released(life.turn)?;
        let survey = self.survey(life, place)?;
        if survey.is_empty() && !released_before && released(life.turn)? {
            return life.turn.retry_soon();
        }
        Ok(survey)
    }

    /// The keeper may keep the pod's template.
    fn discard(&self, life: &mut Life, twin: &Twin, proof: &Proof) -> Flow {
        life.turn.attempt(proof.delete(None), Some(life.deleted(twin, proof)))
    }

    fn mirror(&self, life: &Life, status: &mut Status, twin: &Twin, record: Option<&Record>) {
        status.mirror(twin, record, life.world.config);
        let obstacle =
            (twin.phase == Phase::Pending).then(|| storage::obstacle(&self.on(&life.world), life.pod));
        obstacle.flatten().inspect(|why| status.explain(("AwaitingDependency", why)));
    }

    fn follow_edits(&self, life: &mut Life, status: &Status, twin: &Twin) -> Flow {
        edits::follow_edits(&self.on(&life.world), life, status, twin)?;
        if twin.node.is_none() && twin.gates.is_none() {
            devices::supply(&life.world, life.turn, life.pod, &twin.meta)?;
        }
        Ok(())
    }

    fn adopt(&self, turn: &mut Turn, twin: &Twin, heir: &HomePod) -> Flow {
        release_template(turn, &twin.template())?;
        let mut patch =
            json!({"metadata": {"annotations": {marks::VERDICT: Value::Null, marks::RELEASED: Value::Null}}});
        translate::identify(patch.slot("metadata"), heir);
        let message = format!("adopted the orphan {}", twin.meta.key);
        let note = Note::normal(Kind::Pod, &heir.meta, "TwinAdopted", message);
        turn.write(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Merge, patch), Some(note))
    }

    fn barred(&self, world: &World, pod: &HomePod) -> Option<String> {
        let place = Some(&pod.record()?.namespace).filter(|place| world.remote.twins.is_barred(place))?;
        match self.supplies.get(&Dependency::Place(place.clone()))? {
            Supply::Blocked(why) => Some(why.clone()),
            _ => None,
        }
    }
}

/// Tells the keeper not to make it again, and goes on only if the remote refuses that.
fn release(turn: &mut Turn, kind: Kind, meta: &Meta) -> Flow {
    turn.insist(Request::annotate(Side::Remote, kind, meta, marks::RELEASED, "true"), None)
}

/// Goes on once the keeper's template is released or absent, and says whether there is one.
fn release_template(turn: &mut Turn, key: &Key) -> Flow<bool> {
    let get = Request::get(Side::Remote, Kind::PodTemplate, key);
    if turn.refusal(&get).is_some() {
        return Ok(false);
    }
    let Some(template) = turn.read(get)?.as_deref().and_then(Template::read) else { return Ok(false) };
    if !template.released {
        release(turn, Kind::PodTemplate, &template.meta)?;
    }
    Ok(true)
}
