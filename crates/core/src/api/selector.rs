//! Label selectors.

use serde_json::Value;

use super::Json;

/// The one label that a remote namespace is sure to have.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A missing selector selects nothing, and an empty one everything.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].text()];
        match expression["operator"].text() {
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
