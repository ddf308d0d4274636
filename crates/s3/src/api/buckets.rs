//! Creating, finding and deleting buckets.

use s3s::{S3Response, dto, s3_error};

use super::reply::Reply;
use crate::store::{Code, Store};

pub const DEFAULT_REGION: &str = "us-east-1";

pub fn create(
    store: &Store,
    region: &str,
    input: dto::CreateBucketInput,
) -> Reply<dto::CreateBucketOutput> {
    let asked = input.create_bucket_configuration.and_then(|config| config.location_constraint);
    // `US` is the old name of the first region, and s3cmd's default.
    let is_here =
        |asked: &str| ["", region].contains(&asked) || (asked, region) == ("US", DEFAULT_REGION);
    if asked.is_some_and(|asked| !is_here(asked.as_str())) {
        return Err(s3_error!(InvalidLocationConstraint, "This gateway's region is {region}."));
    }
    match store.create_bucket(&input.bucket) {
        // S3 answers so in its first region alone.
        Err(error) if error.is(Code::BucketAlreadyOwnedByYou) && region == DEFAULT_REGION => {}
        created => created?,
    }
    Ok(S3Response::new(dto::CreateBucketOutput { location: Some(format!("/{}", input.bucket)) }))
}

pub fn head(
    store: &Store,
    region: &str,
    input: dto::HeadBucketInput,
) -> Reply<dto::HeadBucketOutput> {
    store.bucket(&input.bucket)?;
    let bucket_region = Some(region.into());
    Ok(S3Response::new(dto::HeadBucketOutput { bucket_region, ..Default::default() }))
}

pub fn locate(
    store: &Store,
    region: &str,
    input: dto::GetBucketLocationInput,
) -> Reply<dto::GetBucketLocationOutput> {
    store.bucket(&input.bucket)?;
    let location_constraint = (region != DEFAULT_REGION).then(|| region.to_owned().into());
    Ok(S3Response::new(dto::GetBucketLocationOutput { location_constraint }))
}

pub fn delete(store: &Store, input: dto::DeleteBucketInput) -> Reply<dto::DeleteBucketOutput> {
    store.bucket(&input.bucket)?.delete()?;
    Ok(S3Response::new(Default::default()))
}
