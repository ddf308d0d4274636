//! Access keys, and the caller of a request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::rights::Rights;
use crate::store::{User, lock};

pub struct AccessKey {
    pub access: String,
    pub secret: String,
    pub rights: Rights,
    /// Whom the gateway acts as for this key, if not as itself.
    pub user: Option<User>,
}

/// Says what is wrong with a pair of keys, without showing either.
pub fn check_pair(access: &str, secret: &str) -> Result<(), &'static str> {
    if access.is_empty() || !access.chars().all(|c| c.is_ascii_graphic() && !"/,".contains(c)) {
        return Err(
            "the access key must be ASCII without spaces, commas or slashes, and not empty",
        );
    }
    if secret.is_empty() || secret.chars().any(char::is_control) {
        return Err("the secret key must not be empty or hold control characters");
    }
    Ok(())
}

/// Whoever has sent a request. Its rights stay as they were then, whatever the file says later.
#[derive(Clone)]
pub struct Caller {
    /// `None` if the request is not signed.
    pub key: Option<Arc<AccessKey>>,
    /// What anyone may do.
    pub public: Arc<Rights>,
}

impl Caller {
    pub fn access_key(&self) -> Option<&str> {
        self.key.as_ref().map(|key| key.access.as_str())
    }
}

pub struct Keyring {
    /// The pair from the options, which has every right.
    root: Option<Arc<AccessKey>>,
    from_file: Mutex<HashMap<String, Arc<AccessKey>>>,
    public: Arc<Rights>,
}

impl Keyring {
    pub fn new(root_pair: Option<(String, String)>, public: Rights) -> Self {
        let root = root_pair.map(|(access, secret)| {
            Arc::new(AccessKey { access, secret, rights: Rights::unlimited(), user: None })
        });
        Self { root, from_file: Mutex::default(), public: Arc::new(public) }
    }

    pub fn root_access_key(&self) -> Option<&str> {
        self.root.as_ref().map(|root| root.access.as_str())
    }

    pub fn replace(&self, keys: Vec<AccessKey>) {
        let keys = keys.into_iter().map(|key| (key.access.clone(), Arc::new(key)));
        *lock(&self.from_file) = keys.collect();
    }

    pub fn find(&self, access: &str) -> Option<Arc<AccessKey>> {
        let root = self.root.clone().filter(|root| root.access == access);
        root.or_else(|| lock(&self.from_file).get(access).cloned())
    }

    pub fn caller(&self, key: Option<Arc<AccessKey>>) -> Caller {
        Caller { key, public: Arc::clone(&self.public) }
    }
}
