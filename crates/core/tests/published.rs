//! What users and stored objects rely on stays in step with the code.

use std::path::Path;

use holdfast_core::Config;
use holdfast_core::api::{Kind, Record, Recorded, Side};
use holdfast_core::config::{Driver, Settings};
use holdfast_core::guest::Guest;
use holdfast_core::guest::volumes::{Step, Tree};
use holdfast_core::model::Twin;
use holdfast_core::model::fleet::Machine;
use holdfast_core::ops::rbac::{
    CHECKUP_RULES, CONFINED_KEEPER_RULES, CONFINED_RULES, DEVICE_RULES, DISK_RULES, DOOR_RULES, DRIFT_RULES,
    GATEWAY_RULES, HOME_DEVICE_RULES, HOME_RULES, HOME_SNAPSHOT_RULES, INVENTORY_RULES, KEEPER_RULES,
    LIMITER_RULES, LINK_RULES, LIQO_RULES, POD_GROUP_RULES, POLICY_RULES, PolicyRule, RELAY_RULES,
    REMOTE_RULES, ROOT_KEY_RULE, SIGNING_RULES, SINGLE_RULES, SNAPSHOT_RULES, STAND_IN_RULES, STATS_RULES,
    USAGE_RULES, beyond_admin, needed, needed_in_place, rare_rules,
};
use holdfast_core::translate::fields::{RULES, Rule};
use k8s_openapi::api::core::v1::PodSpec;
use serde::de::value::Error;
use serde::de::{Deserialize, Deserializer, Error as _, Visitor};
use serde_json::json;

/// Checks that a file holds `generated` between two marker lines. `UPDATE_DOCS=1` puts it there.
fn assert_generated(file: &str, (open, close): (&str, &str), generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file);
    let text = std::fs::read_to_string(&path).unwrap();
    let (head, rest) = text.split_once(open).expect("the opening marker");
    let tail = if close.is_empty() { "" } else { rest.split_once(close).expect("the closing marker").1 };
    let wanted = format!("{head}{open}{generated}{close}{tail}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert_eq!(text, wanted, "{file} is out of date; run this test with UPDATE_DOCS=1");
}

/// A deserializer that only learns which fields a struct has.
struct Fields<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for Fields<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("only the field names are wanted"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[test]
fn every_field_of_the_api_has_a_rule() {
    let mut fields: &[&str] = &[];
    PodSpec::deserialize(Fields(&mut fields)).unwrap_err();
    assert_eq!(RULES.iter().map(|(name, _)| *name).collect::<Vec<_>>(), fields);
}

#[test]
fn the_docs_list_the_rules() {
    let copied: Vec<String> =
        RULES.iter().filter(|(_, rule)| *rule == Rule::Copied).map(|(name, _)| format!("`{name}`")).collect();
    let mut table =
        format!("| Field | Rule | Detail |\n|---|---|---|\n| {} | copied | |\n", copied.join(", "));
    for (name, rule) in RULES {
        let (verdict, detail) = match rule {
            Rule::Copied => continue,
            Rule::Rewritten(how) => ("rewritten", *how),
            Rule::Home(why) => ("stays at home", *why),
            Rule::Host => ("refused", "unless the agent has `--allow-host-access`"),
        };
        table += &format!("| `{name}` | {verdict} | {detail} |\n");
    }
    assert_generated(
        "docs/pods.md",
        ("<!-- generated from translate/fields.rs -->\n", "<!-- end -->"),
        &table,
    );
}

fn rule(rule: &PolicyRule) -> String {
    let (group, resource, verbs) = (rule.kind.names().0, rule.resource(), rule.verbs.join(", "));
    // In YAML a bare star begins an alias.
    let resource = resource.replace('*', "\"*\"");
    format!("  - {{apiGroups: [\"{group}\"], resources: [{resource}], verbs: [{verbs}]}}\n")
}

#[test]
fn the_chart_grants_what_the_preflight_asks_for() {
    let installed = Config { secret_reader: Some(Default::default()), ..Config::new("", "") };
    let (home, lease): (Vec<PolicyRule>, Vec<PolicyRule>) =
        needed(&installed, Side::Home).into_iter().partition(|rule| rule.namespace.is_empty());
    let secrets: Vec<PolicyRule> =
        HOME_RULES.iter().filter(|rule| rule.kind == Kind::Secret).copied().collect();
    let single = needed(&Config { layout: "single:any".parse().unwrap(), ..installed }, Side::Remote);
    let mut twins = needed_in_place(&holdfast_core::Config::new("", ""));
    // The keeper shares this role, and needs more of that kind.
    twins.retain(|rule| rule.kind != Kind::PodTemplate);
    twins.extend(KEEPER_RULES.iter().filter(|rule| rule.kind == Kind::PodTemplate));
    twins.extend([DEVICE_RULES, USAGE_RULES, SNAPSHOT_RULES].concat());
    let mut fleet = Config::new("", "");
    fleet.use_machines(Settings::new(Driver::Ec2));
    let mut machines = [&needed(&fleet, Side::Home), DISK_RULES].concat();
    machines.retain(|rule| rule.namespace.is_empty());
    let lists = [
        ("home", &[&home, HOME_DEVICE_RULES].concat()[..]),
        ("machines", &machines),
        ("rootKey", &[ROOT_KEY_RULE]),
        ("lease", &lease),
        ("secrets", &secrets),
        ("single", &single),
        ("beyondAdmin", &beyond_admin()),
        ("usage", USAGE_RULES),
        ("policies", &[POLICY_RULES, DRIFT_RULES, POD_GROUP_RULES].concat()),
        ("liqo", LIQO_RULES),
        ("homeSnapshots", HOME_SNAPSHOT_RULES),
        ("signing", SIGNING_RULES),
        ("confined", CONFINED_RULES),
        ("checkup", CHECKUP_RULES),
        ("twins", &twins),
        ("inventory", INVENTORY_RULES),
        ("keeper", CONFINED_KEEPER_RULES),
        ("keeping", &KEEPER_RULES[1..]),
        ("within", &SINGLE_RULES[..1]),
        ("limiter", LIMITER_RULES),
        ("stats", STATS_RULES),
        ("gateway", GATEWAY_RULES),
        ("links", LINK_RULES),
        ("relay", RELAY_RULES),
        ("doors", DOOR_RULES),
        ("standIns", STAND_IN_RULES),
    ];
    let text = lists
        .map(|(name, rules)| format!("{name}:\n{}", rules.iter().map(rule).collect::<String>()))
        .concat();
    assert_generated(
        "charts/holdfast/rules.yaml",
        ("# Generated from crates/core/src/ops/rbac.rs.\n", ""),
        &text,
    );
}

#[test]
fn so_do_the_tenant_chart_and_the_role_for_one_namespace() {
    let mut config =
        holdfast_core::Config { layout: "single:any".parse().unwrap(), ..holdfast_core::Config::new("", "") };
    let rules = |rules: &[PolicyRule]| rules.iter().map(rule).collect::<String>();
    let (mark, head) = (
        ("# Generated from crates/core/src/ops/rbac.rs.\n", ""),
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: holdfast-single}",
    );
    assert_generated(
        "deploy/roles-single.yaml",
        mark,
        &format!("{head}\nrules:\n{}", rules(&[needed(&config, Side::Remote), beyond_admin()].concat())),
    );
    let owners = head.replace("single", "single-owner");
    assert_generated(
        "deploy/roles-single-owner.yaml",
        mark,
        &format!("{owners}\nrules:\n{}", rules(&beyond_admin())),
    );
    config.tenant = true;
    let text = format!(
        "usual:\n{}rare:\n{}usage:\n{}",
        rules(&needed(&config, Side::Remote)),
        rules(&rare_rules()),
        rules(USAGE_RULES)
    );
    assert_generated("charts/holdfast-tenant/rules.yaml", mark, &text);
}

#[test]
fn the_shipped_roles_grant_what_the_preflight_asks_for() {
    let role = |kind: &str, metadata: &str, rules: &mut dyn Iterator<Item = &PolicyRule>| {
        let rules: String = rules.map(rule).collect();
        format!(
            "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: {kind}\nmetadata: {{{metadata}}}\nrules:\n{rules}"
        )
    };
    let mut config = Config::new("", "");
    config.use_machines(Settings::new(Driver::Local));
    let for_machines = [&needed(&config, Side::Home), DISK_RULES, &[ROOT_KEY_RULE]].concat();
    for (name, rules) in [
        ("home", HOME_RULES),
        ("machines", &for_machines),
        ("remote", &[REMOTE_RULES, USAGE_RULES].concat()),
        ("inventory", INVENTORY_RULES),
        ("keeper", KEEPER_RULES),
        ("stats", STATS_RULES),
        ("signing", SIGNING_RULES),
    ] {
        let mut roles = role(
            "ClusterRole",
            &format!("name: holdfast-{name}"),
            &mut rules.iter().filter(|rule| rule.namespace.is_empty()),
        );
        for rule in rules.iter().filter(|rule| !rule.namespace.is_empty()) {
            roles += &role(
                "Role",
                &format!("name: holdfast-{name}, namespace: {}", rule.namespace),
                &mut [rule].into_iter(),
            );
        }
        assert_generated(
            &format!("deploy/roles-{name}.yaml"),
            ("# Generated from crates/core/src/ops/rbac.rs.\n", ""),
            &roles,
        );
    }
}

#[test]
fn a_record_of_format_1_opens_whole() {
    let stored = r#"{"format":1,"pod":"p","remote":"r","namespace":"shop-0123456789","name":"web-twin1","uid":"t","losses":2,"restarts":{"main":3},"tolerationSeconds":{"1":300}}"#;
    let record = Record {
        format: 1,
        pod: "p".into(),
        remote: "r".into(),
        namespace: "shop-0123456789".into(),
        name: "web-twin1".into(),
        uid: Some("t".into()),
        losses: 2,
        restarts: [("main".into(), 3)].into(),
        toleration_seconds: [(1, 300)].into(),
        attempts: 0,
        attempt: None,
    };
    assert_eq!(record.annotation(), stored);
    assert_eq!(Recorded::read(stored, "p"), Recorded::Yes(record));
    assert_eq!(Recorded::read(stored, "a copy of the manifest"), Recorded::No);
    assert_eq!(Recorded::read(&stored.replace("shop-0123456789", "../x"), "p"), Recorded::No);
    assert_eq!(Recorded::read(r#"{"format":2,"anything":"else"}"#, "p"), Recorded::Newer(2));
}

#[test]
fn what_is_stored_of_a_machine_in_format_1_opens_whole() {
    for attempt in [
        r#"{"claim":"i-1"}"#,
        r#"{"launch":{"shape":{"type":"t3.nano","spot":true,"image":"ami-1","subnet":"s","groups":["sg-1"],"disk":30},"version":7}}"#,
    ] {
        let stored = format!(
            r#"{{"format":1,"pod":"p","remote":"r","namespace":"shop","name":"web","attempts":2,"attempt":{attempt}}}"#
        );
        let Recorded::Yes(record) = Recorded::read(&stored, "p") else { panic!("{stored}") };
        assert_eq!(record.annotation(), stored);
    }
    let machine = r#"{"id":"m-1","state":"running","type":"local","addresses":["10.0.0.2","10.0.0.3"],"interrupted":false,"tags":{"a":"b"}}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Machine>(machine).unwrap()).unwrap(), machine);

    let ledger = |format: u8, epoch: u8| {
        json!({
            "format": format, "epoch": epoch, "wiring": {"address": "10.0.0.3", "gateway": "10.0.0.2", "domain": "d"},
            "claim": {"holdfast.dev/pod-uid": "p"}, "allowed": true, "started": "boot", "ran": true, "stop": 3, "cutShort": true,
            "result": {"phase": "Failed"},
        })
        .to_string()
    };
    assert!(
        Guest::recover(Some(&ledger(1, 4)), "boot").unwrap().step(&Tree::default())
            == [Step::Save(ledger(1, 5))]
    );
    assert!(Guest::recover(Some(&ledger(2, 4)), "boot").is_err());
}

#[test]
fn a_twin_of_format_1_opens_whole() {
    let stored = |format: &str| {
        json!({
            "metadata": {
                "namespace": "shop-0123456789", "name": "web", "uid": "t",
                "labels": {"holdfast.dev/home": "h", "holdfast.dev/node": "edge", "holdfast.dev/pod-uid": "p"},
                "annotations": {
                    "holdfast.dev/format": format, "holdfast.dev/class": "movable",
                    "holdfast.dev/home-namespace": "shop", "holdfast.dev/home-name": "web",
                    "holdfast.dev/home-created": "1970-01-01T00:00:07Z", "holdfast.dev/home-version": "42",
                    "holdfast.dev/released": "true", "holdfast.dev/verdict": "adopt",
                },
            },
            "spec": {
                "schedulingGates": [{"name": "holdfast.dev/recorded"}],
                "volumes": [{"secret": {"secretName": "web-holdfast-tokens"}}, {"configMap": {"name": "holdfast-home-root-ca.crt"}}],
            },
        })
    };
    let twin = Twin::read(&stored("1")).unwrap();
    assert_eq!(
        (&*twin.owner.home_id, &*twin.owner.node, twin.owner.home.to_string()),
        ("h", "edge", "shop/web".into())
    );
    assert_eq!((&*twin.pod_uid, twin.pod_created.0, twin.pod_version), ("p", 7000, 42));
    assert!(twin.keepable && twin.released && twin.gates.is_some() && twin.verdict.is_some());
    assert_eq!(
        format!("{:?}", twin.uses),
        r#"[(Secret, "web-holdfast-tokens"), (ConfigMap, "holdfast-home-root-ca.crt")]"#
    );
    assert!(Twin::read(&stored("2")).is_none());
}
