//! Who gets into a range that addresses are translated into.

use holdfast_net::capture::Callers;

use crate::node::{HOST, Node, POD, at, flow};

#[tokio::test]
async fn only_the_translated_caller_arrives() {
    for callers in [Callers::Local, Callers::Routed { pod: POD, port: 1, address: HOST }] {
        let Some(node) = Node::new() else { return };
        let (capture, mut arrivals) = node.gateway().await;
        let mut translator = capture.translator(callers).await.unwrap();
        translator.set([([10, 1, 2, 3].into(), [100, 70, 0, 9].into())].into()).unwrap();

        // Once this is answered, its datagram has been through the host.
        node.outside.sh(&format!("ip route add default via {HOST}"));
        node.outside.udp_to("100.70.0.9:666").await.send(b"stranger").await.unwrap();
        node.outside.connect(&format!("{HOST}:2")).await.unwrap().unwrap_err();

        let caller = if matches!(callers, Callers::Local) { &node.host } else { &node.pod };
        caller.udp_to("10.1.2.3:53").await.send(b"own").await.unwrap();
        assert_eq!(flow(&mut arrivals).await.to(), at("100.70.0.9:53"), "{callers:?}");
    }
}
