//! Buckets as operands, and the flags that say how they are reached, which are the AWS CLI's.

use std::path::PathBuf;

#[cfg(feature = "bucket")]
pub use offcopy_bucket::{Operands, Url};

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Buckets (keys and defaults come from where the AWS CLI has them)")]
pub struct BucketFlags {
    /// The service, if it is not AWS [default: $AWS_ENDPOINT_URL]
    #[arg(long, value_name = "URL")]
    endpoint_url: Option<String>,
    /// The bucket's region [default: $AWS_REGION]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// Take keys and settings from this profile [default: $AWS_PROFILE]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Trust the authorities in this PEM file [default: $AWS_CA_BUNDLE]
    #[arg(long, value_name = "FILE")]
    ca_bundle: Option<PathBuf>,
    /// Put the bucket in the path, or in a virtual host name
    #[arg(long, value_name = "STYLE", value_parser = ["auto", "path", "virtual"])]
    addressing_style: Option<String>,
    /// Use no keys, for a public bucket
    #[arg(long)]
    no_sign_request: bool,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct StorageFlags {
    /// Store new objects in this class, such as STANDARD_IA
    #[arg(long, value_name = "CLASS")]
    storage_class: Option<String>,
    /// Have the server encrypt new objects
    #[arg(long, value_name = "HOW", value_parser = ["AES256", "aws:kms", "aws:kms:dsse"])]
    #[arg(num_args = 0..=1, default_missing_value = "AES256")]
    sse: Option<String>,
    /// Encrypt them with this key of KMS
    #[arg(long, value_name = "KEY")]
    sse_kms_key_id: Option<String>,
}

#[cfg(feature = "bucket")]
impl BucketFlags {
    pub fn settings(
        &self,
        storage: &StorageFlags,
        timeout: std::time::Duration,
    ) -> offcopy_bucket::Settings {
        let Self { endpoint_url, region, profile, ca_bundle, addressing_style, no_sign_request } =
            self.clone();
        let StorageFlags { storage_class, sse, sse_kms_key_id } = storage.clone();
        offcopy_bucket::Settings {
            endpoint_url,
            region,
            profile,
            ca_bundle,
            addressing_style,
            no_sign_request,
            storage_class,
            sse,
            sse_kms_key_id,
            timeout: Some(timeout),
        }
    }
}

/// Fails with a message if a flag would follow the links of a source that is a bucket.
#[cfg(feature = "bucket")]
pub fn check_links(operands: &Operands, links: &crate::choices::LinkFlags) -> Result<(), String> {
    let following = [
        ("--copy-links", links.copy_links),
        ("--copy-dirlinks", links.copy_dirlinks),
        ("--copy-unsafe-links", links.copy_unsafe_links),
    ];
    let is_source = !matches!(operands, Operands::Upload(..));
    refuse(following.map(|(name, is_given)| (name, is_given && is_source)), "from a bucket")?;
    refuse(
        [("--keep-dirlinks", links.keep_dirlinks && !matches!(operands, Operands::Download(..)))],
        "into a bucket",
    )
}

/// Fails with a message that names the first of the flags that was given.
#[cfg(feature = "bucket")]
pub fn refuse(
    flags: impl IntoIterator<Item = (&'static str, bool)>,
    place: &str,
) -> Result<(), String> {
    flags
        .into_iter()
        .find(|flag| flag.1)
        .map_or(Ok(()), |(name, _)| Err(format!("{name} cannot be used {place}")))
}
