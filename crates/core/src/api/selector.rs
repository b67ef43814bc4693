//! Label selectors.

use serde_json::Value;

use super::Json;

/// The one label that a remote namespace is sure to have.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A missing selector selects nothing, and an empty one everything.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].text()];
        let number = |value: &Value| value.text().parse::<i64>().ok();
        let against = || number(value).zip(number(&expression["values"][0]));
        match expression["operator"].text() {
            "Gt" => against().is_some_and(|(value, bound)| value > bound),
            "Lt" => against().is_some_and(|(value, bound)| value < bound),
            "In" => expression["values"].items().contains(value),
            "NotIn" => !expression["values"].items().contains(value),
            "Exists" => !value.is_null(),
            "DoesNotExist" => value.is_null(),
            _ => false,
        }
    };
    !selector.is_null()
        && selector["matchLabels"].entries().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(holds)
}
