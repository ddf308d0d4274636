//! Credentials and signing, by reqsign, and what that needs of this host. All of it blocks: its
//! futures are ready when they are first polled.

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::{Command, Stdio};

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use offcopy_core::unstable::lines;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider as WebIdentity, Credential,
    DefaultCredentialProvider, ECSCredentialProvider, IMDSv2CredentialProvider,
    ProcessCredentialProvider,
};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, ProvideCredential, Result,
    StaticEnv,
};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use ureq::Agent;

/// The variables of this process. A profile that a flag names outranks the keys among them.
pub(super) fn environment(profile: Option<&str>) -> StaticEnv {
    let text =
        |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
    let mut envs: HashMap<_, _> =
        std::env::vars_os().filter_map(text).filter(|it| !it.1.is_empty()).collect();
    if let Some(profile) = profile {
        ["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"]
            .iter()
            .for_each(|it| _ = envs.remove(*it));
        envs.insert("AWS_PROFILE".into(), profile.into());
    }
    StaticEnv { home_dir: std::env::home_dir(), envs }
}

/// The providers in the AWS CLI's order. Unlike reqsign's own chain, this stops at one that is
/// configured and fails, so that the job never runs as somebody else.
#[derive(Debug)]
pub(super) struct Providers;

impl ProvideCredential for Providers {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        let stored =
            DefaultCredentialProvider::builder().no_web_identity().no_process().no_ecs().no_imds();
        let mut found = stored.build().provide_credential(context).await?;
        if found.is_none() {
            found = WebIdentity::default().provide_credential(context).await?;
        }
        if found.is_none() {
            found = ProcessCredentialProvider::new().provide_credential(context).await?;
        }
        if found.is_none() {
            found = ECSCredentialProvider::default().provide_credential(context).await?;
        }
        if found.is_none() {
            // Most hosts have no such service.
            found = IMDSv2CredentialProvider::default()
                .provide_credential(context)
                .await
                .ok()
                .flatten();
        }
        let none = "none were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give --profile or --no-sign-request";
        match found {
            Some(it) if it.access_key_id.is_empty() || it.secret_access_key.is_empty() => {
                Err(Error::credential_invalid("the access key or its secret is empty"))
            }
            _ => found.map(Some).ok_or_else(|| Error::credential_invalid(none)),
        }
    }
}

/// The AWS CLI ignores the case of a setting's name, so people paste `AWS_ACCESS_KEY_ID=...` into
/// its files. Text before the first section, such as a token, stays as it is.
fn with_lowercase_settings(mut text: Vec<u8>) -> Vec<u8> {
    let settings = text.split_mut(|&byte| byte == b'\n').skip_while(|line| !line.starts_with(b"["));
    for line in settings.filter(|line| !line.starts_with(b"[")) {
        let name = line.iter().position(|byte| b"=:".contains(byte)).unwrap_or(0);
        line[..name].make_ascii_lowercase();
    }
    text
}

#[derive(Debug)]
pub(super) struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let read = std::fs::read(path).and_then(|saved| lines::decode(&saved, false));
        read.map(with_lowercase_settings).map_err(|error| {
            Error::config_invalid(format!("cannot read {path}: {error}")).with_source(error)
        })
    }
}

#[derive(Debug)]
pub(super) struct Programs;

impl CommandExecute for Programs {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        words: &'a [&'a str],
    ) -> Result<CommandOutput> {
        let output = Command::new(program).args(words).stderr(Stdio::null()).output();
        let output =
            output.map_err(|error| Error::unexpected(format!("cannot run {program}: {error}")))?;
        let stderr = b"run it by hand to see why, as what it prints may be secret".into();
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr,
        })
    }
}

/// Reaches the services that hand out credentials.
#[derive(Debug)]
pub(super) struct Issuers {
    /// For STS and SSO.
    pub distant: Agent,
    /// For the roles of an instance or a container: no proxy, and little patience.
    pub local: Agent,
}

impl HttpSend for Issuers {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let agent =
            if request.uri().scheme_str() == Some("https") { &self.distant } else { &self.local };
        let host = request.uri().host().unwrap_or_default().to_owned();
        let (parts, body) = request.into_parts();
        let sent = match parts.method == http::Method::GET {
            true => agent.run(http::Request::from_parts(parts, ())),
            false => agent.run(http::Request::from_parts(parts, &body[..])),
        };
        let read = sent.map(http::Response::into_parts).and_then(|(parts, mut body)| {
            Ok(http::Response::from_parts(parts, body.read_to_vec()?.into()))
        });
        read.map_err(|error| Error::unexpected(format!("cannot ask {host}: {error}")))
    }
}

#[derive(Debug)]
pub(super) struct Hashes;

fn mac<M: Mac + KeyInit>(key: &[u8], input: &[u8]) -> hmac::digest::Output<M> {
    let mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(input).finalize().into_bytes()
}

impl CryptoProvider for Hashes {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(Sha1::digest(input).into())
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(Sha256::digest(input).into())
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        Ok(mac::<Hmac<Sha1>>(key, input).into())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        Ok(mac::<Hmac<Sha256>>(key, input).into())
    }
}
