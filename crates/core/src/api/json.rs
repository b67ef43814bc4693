//! Reading and editing JSON without trusting its shape.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// Accessors that give an empty answer, never a panic, when the shape is not the expected one.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// A copy of this object with the entries whose keys pass `keep`.
    fn only(&self, keep: impl Fn(&str) -> bool) -> Value;
    /// The element of this array whose `field` is `value`.
    fn item(&self, field: &str, value: &str) -> &Value;
    /// The elements of the array in `field`.
    fn items_mut(&mut self, field: &str) -> &mut [Value];
    /// The value in `field`, made null if it is missing. Anything but an object becomes one.
    fn slot(&mut self, field: &str) -> &mut Value;
    /// Sets `field`, or removes it if `value` is null.
    fn set(&mut self, field: &str, value: impl Into<Value>);
    fn remove(&mut self, field: &str) -> Value;
    /// Adds to the array in `field`, which is made if that is needed.
    fn append(&mut self, field: &str, items: impl IntoIterator<Item = Value>);
    /// Likewise, at its start.
    fn prepend(&mut self, field: &str, items: impl IntoIterator<Item = Value>);
    /// Drops from the array in `field` what fails `keep`.
    fn retain(&mut self, field: &str, keep: impl FnMut(&Value) -> bool);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or("")
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn only(&self, keep: impl Fn(&str) -> bool) -> Value {
        self.entries().filter(|(key, _)| keep(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn item(&self, field: &str, value: &str) -> &Value {
        self.items().iter().find(|item| item[field] == value).unwrap_or(&Value::Null)
    }

    fn items_mut(&mut self, field: &str) -> &mut [Value] {
        self.get_mut(field).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn slot(&mut self, field: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        &mut self[field]
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.remove(field)),
            value => *self.slot(field) = value,
        }
    }

    fn remove(&mut self, field: &str) -> Value {
        self.as_object_mut().and_then(|object| object.remove(field)).unwrap_or_default()
    }

    fn append(&mut self, field: &str, items: impl IntoIterator<Item = Value>) {
        let mut all = if let Value::Array(all) = self.remove(field) { all } else { Vec::new() };
        all.extend(items);
        self.set(field, Some(all).filter(|all| !all.is_empty()));
    }

    fn prepend(&mut self, field: &str, items: impl IntoIterator<Item = Value>) {
        let rest = if let Value::Array(rest) = self.remove(field) { rest } else { Vec::new() };
        self.append(field, items.into_iter().chain(rest));
    }

    fn retain(&mut self, field: &str, keep: impl FnMut(&Value) -> bool) {
        if let Some(items) = self.get_mut(field).and_then(Value::as_array_mut) {
            items.retain(keep);
        }
    }
}

/// The JSON merge patch that turns `from` into `to`, or nothing if they are equal.
pub fn merge_diff(from: &Value, to: &Value) -> Option<Value> {
    if from == to {
        return None;
    }
    if !from.is_object() || !to.is_object() {
        return Some(to.clone());
    }
    let removed =
        from.entries().filter(|(key, _)| to.get(key).is_none()).map(|(key, _)| (key.clone(), Value::Null));
    let changed = to.entries().filter_map(|(key, new)| Some((key.clone(), merge_diff(&from[key], new)?)));
    Some(Value::Object(removed.chain(changed).collect()))
}

/// Whether `whole` has everything that `part` has. A server may have added defaults to it.
pub fn includes(whole: &Value, part: &Value) -> bool {
    lacking(whole, part).is_none()
}

/// The path of the first thing in `part` that `whole` lacks.
pub fn lacking(whole: &Value, part: &Value) -> Option<String> {
    match part {
        Value::Null => None,
        Value::Object(fields) => {
            fields.iter().find_map(|(key, value)| Some(format!(".{key}{}", lacking(&whole[key], value)?)))
        }
        Value::Array(items) if items.len() == whole.items().len() => {
            whole.items().iter().zip(items).find_map(|(whole, part)| lacking(whole, part))
        }
        _ => (whole != part).then(String::new),
    }
}

/// A digest for comparisons within one process. It is never stored.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Ten hex digits of SHA-256, for names and marks. These are stored, so they must never change.
pub fn short_hash(text: &str) -> String {
    let digest = Sha256::digest(text);
    format!("{:010x}", digest[..5].iter().fold(0u64, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// The first `limit` bytes of `text`, or fewer so as not to split a character.
pub fn clip(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}
