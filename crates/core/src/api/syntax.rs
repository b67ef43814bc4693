//! Kubernetes' rules for names and labels.

/// What lies between the dots of a name.
fn is_part(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(plain) && !text.starts_with('-') && !text.ends_with('-')
}

pub fn is_name(text: &str) -> bool {
    // Unlike a host name, an object's name may have a part of over 63 characters.
    text.len() <= 253 && text.split('.').all(is_part)
}

pub(crate) fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let inner = text.len() <= 63 && text.chars().all(|c| edge(c) || "-_.".contains(c));
    text.is_empty() || (inner && text.starts_with(edge) && text.ends_with(edge))
}

pub(crate) fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_name) && !name.is_empty() && is_label_value(name)
}

/// Whether `text` is a DNS label, as a namespace's name or a host name must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_part(text)
}

/// Whether a name that nobody has checked can stand in a path as it is.
pub(crate) fn is_safe_in_url(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.bytes().all(plain)
}
