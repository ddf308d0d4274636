//! The signature and the policy of an upload by HTML form.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use s3s::post_policy::{PostPolicy, PostPolicyCondition as Condition};
use s3s::{S3Error, S3Result, s3_error};
use time::OffsetDateTime;

use super::signature::{ALGORITHM, Signer, find_key, is_same, mismatch};
use crate::access::{AccessKey, Keyring};

/// The fields before the file, with their names in lowercase.
pub type Fields = BTreeMap<String, String>;

pub fn required<'a>(fields: &'a Fields, name: &str) -> S3Result<&'a str> {
    let missing =
        || s3_error!(InvalidArgument, "The form needs the field {name}, before the file.");
    fields.get(name).map(String::as_str).ok_or_else(missing)
}

/// The key that has signed the form's policy. `None` is a form that claims no signature.
///
/// Version 2 is accepted here alone. It is boto3's default for forms, and its weakness elsewhere is
/// that it leaves parts of a request unsigned, whereas a policy covers every field.
pub fn authenticate(fields: &Fields, keys: &Keyring) -> S3Result<Option<Arc<AccessKey>>> {
    let field = |name| required(fields, name);
    let (key, computed, sent) = if fields.contains_key("x-amz-credential") {
        if field("x-amz-algorithm")? != ALGORITHM {
            return Err(s3_error!(InvalidArgument, "The only signing algorithm is {ALGORITHM}."));
        }
        let signer = Signer::new(keys, field("x-amz-credential")?, field("x-amz-date")?)?;
        let computed = signer.sign_text(field("policy")?);
        (signer.key, computed, field("x-amz-signature")?)
    } else if let Some(access) = fields.get("awsaccesskeyid") {
        let key = find_key(keys, access)?;
        let mac = Hmac::<sha1::Sha1>::new_from_slice(key.secret.as_bytes());
        let mac = mac.expect("HMAC takes a key of any length").chain_update(field("policy")?);
        let computed = base64_simd::STANDARD.encode_to_string(mac.finalize().into_bytes());
        (key, computed, field("signature")?)
    } else {
        return Ok(None);
    };
    if is_same(&computed, sent) { Ok(Some(key)) } else { Err(mismatch()) }
}

/// Whether a field may be sent although the policy does not name it. A checksum can only make an
/// upload fail.
fn needs_no_condition(name: &str) -> bool {
    matches!(name, "awsaccesskeyid" | "policy" | "signature" | "x-amz-signature")
        || name.starts_with("x-ignore-")
        || name.starts_with("x-amz-checksum-")
}

fn against_policy(what: String) -> S3Error {
    s3_error!(AccessDenied, "Invalid according to Policy: {what}")
}

/// Checks all fields, `bucket` among them, and returns the sizes that the file may have.
pub fn enforce(fields: &Fields) -> S3Result<RangeInclusive<u64>> {
    // Some encoders break Base64 into lines.
    let encoded: String = required(fields, "policy")?.split_ascii_whitespace().collect();
    let policy = PostPolicy::from_base64(&encoded)
        .map_err(|error| s3_error!(InvalidPolicyDocument, "The policy is not valid: {error}"))?;
    if OffsetDateTime::from(policy.expiration) <= OffsetDateTime::now_utc() {
        return Err(against_policy("Policy expired.".into()));
    }
    let (mut sizes, mut named) = (0..=u64::MAX, Vec::new());
    let sent = |field: &str| fields.get(field).map_or("", String::as_str);
    for condition in &policy.conditions {
        let (field, holds) = match condition {
            Condition::ContentLengthRange { min, max } => {
                sizes = *sizes.start().max(min)..=*sizes.end().min(max);
                continue;
            }
            Condition::Eq { field, value } => (field, sent(field) == value),
            // Browsers take the last of several types.
            Condition::StartsWith { field, prefix } if field == "content-type" => {
                (field, sent(field).split(',').all(|one| one.trim_start().starts_with(prefix)))
            }
            Condition::StartsWith { field, prefix } => (field, sent(field).starts_with(prefix)),
        };
        if !holds {
            return Err(against_policy(format!("The condition on {field} does not hold.")));
        }
        named.push(field);
    }
    match fields.keys().find(|name| !named.contains(name) && !needs_no_condition(name)) {
        Some(name) => Err(against_policy(format!("It has no condition on the field {name}."))),
        None => Ok(sizes),
    }
}
