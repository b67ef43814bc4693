//! EC2's query API. Each call is sent once: when to try again is the core's decision.

use std::time::Duration;

use holdfast_core::api::{Cause, Failure, Json, clip};
use serde_json::Value;

use crate::aws::Service;
use crate::web::{self, MOST_PAGES};

const VERSION: &str = "2016-11-15";
const DEEPEST_REPLY: usize = 16;

pub type Parameters = Vec<(String, String)>;

pub struct Api(pub(crate) Service);

impl Api {
    pub async fn call(&self, action: &str, parameters: &[(String, String)]) -> Result<Value, Failure> {
        let named = [("Action", action), ("Version", VERSION)];
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(named)
            .extend_pairs(parameters)
            .finish();
        let head = http::Request::post(self.0.url("ec2") + "/")
            .header("content-type", "application/x-www-form-urlencoded; charset=utf-8");
        let (status, body) = self.0.send(head, body.into()).await?;
        let answer = judge(action, status, &web::text(body).await?);
        if answer == Err(Failure::Unauthorized) {
            self.0.forget_credentials().await;
        }
        answer
    }

    /// The items of `set` from every page. A page may be empty and still not be the last.
    pub async fn pages(
        &self,
        action: &str,
        parameters: Parameters,
        set: &str,
    ) -> Result<Vec<Value>, Failure> {
        let (mut items, mut next) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page =
                self.call(action, &parameters.iter().cloned().chain(next).collect::<Parameters>()).await?;
            items.extend_from_slice(page[set].items());
            match page["nextToken"].text() {
                "" => return Ok(items),
                token => next = Some(("NextToken".into(), token.into())),
            }
        }
        Err(Failure::Unknown(format!("{action} has no last page").into()))
    }
}

/// Elements named `item` become an array, others an object, and the rest text.
fn as_json(element: roxmltree::Node, depth: usize) -> Value {
    let children: Vec<_> = element.children().filter(|child| child.is_element() && depth > 0).collect();
    match children.first() {
        None => element.text().unwrap_or("").trim().into(),
        Some(first) if first.has_tag_name("item") => {
            children.iter().map(|item| as_json(*item, depth - 1)).collect()
        }
        Some(_) => {
            children.iter().map(|child| (child.tag_name().name(), as_json(*child, depth - 1))).collect()
        }
    }
}

fn judge(action: &str, status: u16, body: &str) -> Result<Value, Failure> {
    let document = roxmltree::Document::parse(body.trim()).ok();
    let root = document.as_ref().map(roxmltree::Document::root_element);
    let answer = root.map(|root| as_json(root, DEEPEST_REPLY)).unwrap_or_default();
    // A proxy's page must not pass for an empty listing.
    if status == 200 && root.is_some_and(|root| root.tag_name().name() == format!("{action}Response")) {
        return Ok(answer);
    }
    let error = answer.pointer("/Errors/Error").unwrap_or(&answer["Error"]);
    let (code, message) = (error["Code"].text(), clip(error["Message"].text(), 300));
    let said: std::sync::Arc<str> = format!("{code}: {message}").into();
    Err(match code {
        "" => Failure::Unknown(format!("the reply, with HTTP status {status}, is not EC2's").into()),
        "InvalidInstanceID.NotFound" | "InvalidInstanceID.Malformed" | "InvalidVolume.NotFound" => {
            Failure::NotFound
        }
        "RequestLimitExceeded" | "Throttling" | "RequestThrottled" => {
            Failure::Throttled(Duration::from_secs(1))
        }
        "AuthFailure" | "ExpiredToken" | "InvalidClientTokenId" | "RequestExpired" => Failure::Unauthorized,
        // A lack of capacity comes as a server error, though nothing was launched.
        _ if status < 500 || code == "InsufficientInstanceCapacity" => cause(code).refuses(said),
        _ => Failure::Unknown(said),
    })
}

fn cause(code: &str) -> Cause {
    // Permissions and credentials come and go, and an image can be withdrawn under an instance, so those are not here.
    const INVALID: [&str; 4] = ["InvalidParameter", "InvalidGroup", "InvalidSubnet", "InvalidBlockDevice"];
    match code {
        "InsufficientInstanceCapacity"
        | "InsufficientFreeAddressesInSubnet"
        | "InstanceLimitExceeded"
        | "MaxSpotInstanceCountExceeded"
        | "SpotMaxPriceTooLow"
        | "UnfulfillableCapacity"
        | "Unsupported"
        | "VcpuLimitExceeded" => Cause::OutOfRoom,
        "IdempotentParameterMismatch" => Cause::TokenSpent,
        _ if INVALID.iter().any(|fault| code.starts_with(fault)) => Cause::InvalidLaunch,
        _ => Cause::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ec2s_own_word_is_an_answer() {
        let error = |status, code| {
            let body = format!(
                "<Response><Errors><Error><Code>{code}</Code><Message>m</Message></Error></Errors></Response>"
            );
            judge("RunInstances", status, &body).unwrap_err()
        };
        assert_eq!(error(400, "InvalidInstanceID.NotFound"), Failure::NotFound);
        assert!(matches!(error(503, "RequestLimitExceeded"), Failure::Throttled(_)));
        for (status, code, cause) in [
            (500, "InsufficientInstanceCapacity", Cause::OutOfRoom),
            (400, "InvalidSubnetID.NotFound", Cause::InvalidLaunch),
            (400, "IdempotentParameterMismatch", Cause::TokenSpent),
            (403, "UnauthorizedOperation", Cause::Other),
        ] {
            assert_eq!(error(status, code), cause.refuses(format!("{code}: m")));
        }
        assert!(matches!(error(500, "InternalError"), Failure::Unknown(_)));
        for (status, page) in [(200, "<html><p>sign in</p></html>"), (200, ""), (404, "not found")] {
            assert!(matches!(judge("DescribeInstances", status, page), Err(Failure::Unknown(_))));
        }
    }
}
