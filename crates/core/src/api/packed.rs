//! JSON that is kept for long and read seldom, in a small part of the memory that its tree would take.

use std::sync::Arc;

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde_json::Value;

/// Shorter text has too little in common with [`USUAL`] to be worth the time.
const WORTH_COMPRESSING: usize = 256;

/// What admission and kubelets put in nearly every pod, with keys in the order in which they are written here.
/// Nothing packed outlives the process, so this can change freely.
const USUAL: &str = concat!(
    r#"{"containers":[{"args":["#,
    r#""command":["env":[{"name":"","valueFrom":{"secretKeyRef":{"key":"","image":"","imagePullPolicy":"IfNotPresent","#,
    r#""name":"","ports":[{"containerPort":80,"protocol":"TCP"}],"resources":{"limits":{"memory":"Mi"},"requests":{"cpu":"m"}},"#,
    r#""terminationMessagePath":"/dev/termination-log","terminationMessagePolicy":"File","volumeMounts":[{"#,
    r#""mountPath":"/var/run/secrets/kubernetes.io/serviceaccount","name":"kube-api-access-","readOnly":true}]}],"#,
    r#""dnsPolicy":"ClusterFirst","enableServiceLinks":true,"nodeName":"","nodeSelector":{"holdfast.dev/node":""},"#,
    r#""preemptionPolicy":"PreemptLowerPriority","priority":0,"restartPolicy":"Always","schedulerName":"default-scheduler","#,
    r#""securityContext":{},"serviceAccount":"default","serviceAccountName":"default","terminationGracePeriodSeconds":30,"#,
    r#""tolerations":[{"key":"holdfast.dev/node","operator":"Exists"},"#,
    r#"{"effect":"NoExecute","key":"node.kubernetes.io/not-ready","operator":"Exists"},"#,
    r#"{"effect":"NoExecute","key":"node.kubernetes.io/unreachable","operator":"Exists"}],"#,
    r#""volumes":[{"name":"kube-api-access-","projected":{"defaultMode":420,"sources":["#,
    r#"{"serviceAccountToken":{"expirationSeconds":3607,"path":"token"}},"#,
    r#"{"configMap":{"items":[{"key":"ca.crt","path":"ca.crt"}],"name":"kube-root-ca.crt"}},"#,
    r#"{"downwardAPI":{"items":[{"fieldRef":{"apiVersion":"v1","fieldPath":"metadata.namespace"},"path":"namespace"}]}}]}}]}"#,
    r#"{"conditions":[{"lastProbeTime":null,"lastTransitionTime":"20Z","observedGeneration":1,"#,
    r#""status":"True","type":"PodReadyToStartContainers"},"type":"Initialized"},"type":"Ready"},"#,
    r#""type":"ContainersReady"},"type":"PodScheduled"}],"containerStatuses":[{"containerID":"containerd://","#,
    r#""image":"","imageID":"sha256:","lastState":{},"name":"","ready":true,"resources":{},"restartCount":0,"started":true,"#,
    r#""state":{"running":{"startedAt":"Z"}},"recursiveReadOnly":"Disabled"}]}],"hostIP":"10.","hostIPs":[{"ip":"10."}],"#,
    r#""phase":"Running","podIP":"10.","podIPs":[{"ip":"10."}],"qosClass":"BestEffort","startTime":"Z"}"#,
);

/// Equal values pack alike. The default holds nothing, and unpacks to null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Packed(Arc<[u8]>);

/// No JSON text starts with it.
const COMPRESSED: u8 = 0;

impl Packed {
    pub fn new(value: &Value) -> Self {
        let text = serde_json::to_vec(value).unwrap_or_default();
        if text.len() < WORTH_COMPRESSING {
            return Self(text.into());
        }
        let block = compress_prepend_size_with_dict(&text, USUAL.as_bytes());
        Self([COMPRESSED].into_iter().chain(block).collect())
    }

    pub fn unpack(&self) -> Value {
        let parse =
            |text: &[u8]| serde_json::from_str(str::from_utf8(text).unwrap_or("")).unwrap_or_default();
        match &*self.0 {
            [COMPRESSED, block @ ..] => {
                parse(&decompress_size_prepended_with_dict(block, USUAL.as_bytes()).unwrap_or_default())
            }
            text => parse(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_of_any_size_come_back_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..600).chain([100_000]) {
            let noise: String = std::iter::repeat_with(|| random.char(..)).take(length / 4).collect();
            for text in [&*noise, &USUAL[..length.min(USUAL.len())]] {
                let value = json!({"text": text, "length": length});
                assert_eq!(Packed::new(&value).unpack(), value);
            }
        }
    }
}
