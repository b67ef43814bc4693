//! Reads an API object in one pass, without the `managedFields` that are often half of it.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

pub struct Object(pub Value);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Level::Top.deserialize(from).map(Self)
    }
}

/// An object without its `spec`, which is most of the rest.
pub struct Specless(pub Value);

impl<'de> Deserialize<'de> for Specless {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Level::Specless.deserialize(from).map(Self)
    }
}

#[derive(Clone, Copy)]
enum Level {
    Top,
    Specless,
    Metadata,
}

impl<'de> DeserializeSeed<'de> for Level {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match (self, &*key) {
                (Self::Top | Self::Specless, "metadata") => fields.next_value_seed(Self::Metadata)?,
                (Self::Metadata, "managedFields") | (Self::Specless, "spec") => {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
                _ => fields.next_value()?,
            };
            kept.insert(key, value);
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_managed_fields_are_left_out() {
        let mut object = json!({"metadata": {"name": "a"}, "managedFields": 1, "spec": {"metadata": {"managedFields": 2}}});
        let expected = object.clone();
        object["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {}}}]);
        assert_eq!(serde_json::from_str::<Object>(&object.to_string()).unwrap().0, expected);
    }
}
