//! What a gateway does with its root before the first request.

use offcopy_core::Kind;

use super::bucket::Bucket;
use super::error::{Code, Doing, Result};
use super::key::{is_bucket_name, is_private};
use super::root::Store;
use super::versity;

impl Store {
    /// Clears away what crashes have left. Returns warnings for the operator.
    pub fn recover(&self) -> Result<Vec<String>> {
        let mut warnings = self.warn_of_invalid_names()?;
        for name in self.bucket_names()? {
            let recovered = self.bucket(&name).and_then(|bucket| {
                let ignored = versity::unhonoured(&bucket.dir).join(", ");
                if !ignored.is_empty() {
                    warnings.push(format!(
                        "bucket {name} has {ignored} from VersityGW, which offcopy does not honour"
                    ));
                }
                if self.settings.read_only { Ok(()) } else { bucket.discard_leftovers() }
            });
            // Another gateway may have deleted it meanwhile.
            let failure = recovered.err().filter(|error| !error.is(Code::NoSuchBucket));
            warnings.extend(failure.map(|error| format!("bucket {name}: {error}")));
        }
        Ok(warnings)
    }

    fn warn_of_invalid_names(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        let listed = self.root.all_entries(|name, kind| {
            let name = name.to_string_lossy();
            let is_expected = is_bucket_name(&name) || is_private(&name) || name == "lost+found";
            if kind == Kind::Directory && !is_expected {
                warnings.push(format!(
                    "the directory {name:?} is not served, since a bucket's name has 3 to 63 \
                     lowercase letters, digits, hyphens and dots, and is no IP address"
                ));
            }
            true
        });
        warnings.sort_unstable();
        listed.map(|_| warnings).doing("list the root")
    }
}

impl Bucket<'_> {
    fn discard_leftovers(&self) -> Result<()> {
        let Some(private) = self.existing_private()? else { return Ok(()) };
        self.discard_staged(&private).doing("remove an unfinished file")?;
        self.discard_finished_uploads()
    }
}
