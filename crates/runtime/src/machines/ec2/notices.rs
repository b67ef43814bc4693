//! What EC2 says of the instances that it is about to take away.

use holdfast_core::api::{Failure, Json, Timestamp};
use holdfast_core::model::fleet::Notice;
use serde_json::Value;

use super::{Ec2, Notices, numbered, one};

/// From the notice of a spot interruption to the interruption.
const WARNING_MILLIS: i64 = 120_000;
/// A reboot ends a pod as surely as a stop.
const EVENTS: [&str; 4] = ["instance-retirement", "instance-stop", "instance-reboot", "system-reboot"];

impl Ec2 {
    /// By instance, for the whole account: neither call can choose instances by their tags.
    pub(super) async fn notices(&self) -> Result<Notices, Failure> {
        let filter = |name: &str, values: &[&str]| {
            let values: Vec<String> = values.iter().map(|value| (*value).into()).collect();
            [vec![one("Filter.1.Name", name)], numbered("Filter.1.Value", &values)].concat()
        };
        let marked = ["marked-for-termination", "marked-for-stop"];
        let (requests, statuses) = futures::try_join!(
            self.api.pages(
                "DescribeSpotInstanceRequests",
                filter("status-code", &marked),
                "spotInstanceRequestSet"
            ),
            self.api.pages("DescribeInstanceStatus", filter("event.code", &EVENTS), "instanceStatusSet"),
        )?;
        let spot = requests.iter().filter(|it| marked.contains(&it["status"]["code"].text())).filter_map(
            |request| {
                let at = Timestamp::parse(&request["status"]["updateTime"])?.0 + WARNING_MILLIS;
                Some((request["instanceId"].text().into(), Notice { is_spot: true, at }))
            },
        );
        // One that is over stays for days, as [Completed] or [Canceled].
        let is_open = |event: &&Value| {
            EVENTS.contains(&event["code"].text()) && !event["description"].text().starts_with('[')
        };
        let retired = statuses.iter().filter_map(|status| {
            let times = status["eventsSet"]
                .items()
                .iter()
                .filter(is_open)
                .filter_map(|event| Timestamp::parse(&event["notBefore"]));
            Some((status["instanceId"].text().into(), Notice { is_spot: false, at: times.min()?.0 }))
        });
        Ok(spot.chain(retired).collect())
    }
}
