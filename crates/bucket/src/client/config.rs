//! Where the service is and how it is spoken to, from flags, variables and the AWS CLI's files.

use std::path::PathBuf;
use std::time::Duration;

use futures::executor::block_on;
use http::{HeaderMap, HeaderValue, Uri};
use reqsign_aws_v4::{Profile, SharedConfig};
use reqsign_core::Context;

/// What the user has given. The rest comes from where the AWS CLI looks for it.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub endpoint_url: Option<String>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub ca_bundle: Option<PathBuf>,
    /// `auto`, `path` or `virtual`.
    pub addressing_style: Option<String>,
    pub no_sign_request: bool,
    pub storage_class: Option<String>,
    pub sse: Option<String>,
    pub sse_kms_key_id: Option<String>,
    /// How long a connection may be silent.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Auto,
    Path,
    Virtual,
}

pub(crate) struct Config {
    /// `None` for AWS itself.
    pub endpoint: Option<Uri>,
    pub region: Option<String>,
    pub ca_bundle: Option<PathBuf>,
    style: Style,
    /// The headers that say how a new object is stored.
    pub storage: HeaderMap,
}

pub(super) fn is_region(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// A setting in an indented block, such as the one below `s3 =`.
fn nested(block: Option<&str>, key: &str) -> Option<String> {
    let mut pairs = block?.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().into())
}

/// The file that `name` names, or else `usual`. One that is missing is empty.
fn read_ini(context: &Context, name: &str, usual: &str) -> Result<ini::Ini, String> {
    let path = context.env_var(name).unwrap_or(usual.into());
    let path = context.expand_home_dir(&path).unwrap_or(path);
    let text = block_on(context.file_read_as_string(&path)).unwrap_or_default();
    let options = ini::ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..Default::default()
    };
    // The parser's own words could quote a secret.
    ini::Ini::load_from_str_opt(&text, options).map_err(|error| {
        format!("line {} of {path} is neither a [section] nor a setting", error.line)
    })
}

fn parse_endpoint(text: &str) -> Result<Uri, String> {
    let is_usable = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.authority().is_some_and(|it| !it.as_str().contains('@'))
            && uri.query().is_none()
    };
    let wrong = "the endpoint must be written http://HOST[:PORT] or https://HOST[:PORT]";
    text.parse().ok().filter(is_usable).ok_or(wrong.into())
}

impl Config {
    /// The error is a message.
    pub fn load(settings: &Settings, context: &Context) -> Result<Self, String> {
        let variable = |name| context.env_var(name);
        let config = read_ini(context, "AWS_CONFIG_FILE", "~/.aws/config")?;
        let keys = read_ini(context, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?;
        let name = variable("AWS_PROFILE").unwrap_or("default".into());
        let is_known =
            config.section(Some(format!("profile {name}"))).or(keys.section(Some(&name)));
        if is_known.is_none() && name != "default" {
            return Err(format!("there is no profile '{name}' in the AWS CLI's files"));
        }
        let profile: Profile =
            block_on(SharedConfig::new().load(context)).map_err(|it| it.to_string())?;
        let own = |key| profile.get(key).map(String::from).filter(|value| !value.is_empty());
        let ignores = variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
            .or(own("ignore_configured_endpoint_urls"));
        let of_service =
            |name| nested(config.get_from(Some(format!("services {name}")), "s3"), "endpoint_url");
        let configured = (variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL")))
            .or(own("services").and_then(of_service).or(own("endpoint_url")))
            .filter(|_| !ignores.is_some_and(|it| it.eq_ignore_ascii_case("true")));
        let region =
            settings.region.clone().or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION"));
        let region = region.or(own("region"));
        if let Some(region) = region.as_ref().filter(|it| !is_region(it)) {
            return Err(format!("'{region}' is not the name of a region"));
        }
        let style =
            settings.addressing_style.clone().or(nested(profile.get("s3"), "addressing_style"));
        let style = match style.as_deref() {
            None | Some("auto") => Style::Auto,
            Some("path") => Style::Path,
            Some("virtual") => Style::Virtual,
            Some(other) => {
                return Err(format!("the addressing style '{other}' is not auto, path or virtual"));
            }
        };
        let bundle = variable("AWS_CA_BUNDLE").or(own("ca_bundle")).map(PathBuf::from);
        Ok(Self {
            endpoint: settings
                .endpoint_url
                .clone()
                .or(configured)
                .as_deref()
                .map(parse_endpoint)
                .transpose()?,
            region,
            ca_bundle: settings.ca_bundle.clone().or(bundle),
            style,
            storage: storage_headers(settings)?,
        })
    }

    pub fn scheme(&self) -> &str {
        self.endpoint.as_ref().and_then(Uri::scheme_str).unwrap_or("https")
    }

    /// The URL of a bucket, without a slash at its end.
    pub fn url_of(&self, bucket: &str, region: &str) -> String {
        let (host, path) = match &self.endpoint {
            Some(uri) => (uri.authority().map_or(String::new(), |it| it.to_string()), uri.path()),
            None if region.starts_with("cn-") => (format!("s3.{region}.amazonaws.com.cn"), ""),
            None => (format!("s3.{region}.amazonaws.com"), ""),
        };
        let (scheme, path) = (self.scheme(), path.trim_end_matches('/'));
        // A certificate's wildcard covers one label.
        let is_label =
            bucket.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
        match self.style == Style::Virtual
            || self.style == Style::Auto && self.endpoint.is_none() && is_label
        {
            true => format!("{scheme}://{bucket}.{host}{path}"),
            false => format!("{scheme}://{host}{path}/{bucket}"),
        }
    }
}

fn storage_headers(settings: &Settings) -> Result<HeaderMap, String> {
    let sse = settings.sse.as_deref().or(settings.sse_kms_key_id.as_ref().map(|_| "aws:kms"));
    let given = [
        ("x-amz-storage-class", settings.storage_class.as_deref()),
        ("x-amz-server-side-encryption", sse),
        ("x-amz-server-side-encryption-aws-kms-key-id", settings.sse_kms_key_id.as_deref()),
    ];
    let mut headers = HeaderMap::new();
    for (name, text) in given.into_iter().filter_map(|(name, text)| Some((name, text?))) {
        let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
        headers.insert(name, value.ok_or_else(|| format!("{text:?} cannot be sent as {name}"))?);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use reqsign_core::StaticEnv;

    use super::*;
    use crate::client::credentials::Files;

    fn url(settings: Settings, variables: &[(&str, &str)], config: &str, bucket: &str) -> String {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), config).unwrap();
        let envs = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let context = Context::new()
            .with_file_read(Files)
            .with_env(StaticEnv { home_dir: Some(home.path().into()), envs });
        let config = Config::load(&settings, &context);
        config
            .map_or_else(|why| why, |it| it.url_of(bucket, it.region.as_deref().unwrap_or("none")))
    }

    #[test]
    fn a_flag_outranks_a_variable_and_that_a_profile() {
        let file = "\u{feff}[default]\r\nENDPOINT_URL = http://file\r\n\r\n[profile p]\r\nservices = own\r\n\
                    s3 =\r\n  addressing_style = virtual\r\n[services own]\r\ns3 =\r\n  endpoint_url = http://service:1/\r\n";
        let flag =
            Settings { endpoint_url: Some("https://flag/s3/".into()), ..Settings::default() };
        let variables = [("AWS_ENDPOINT_URL", "http://all"), ("AWS_ENDPOINT_URL_S3", "http://s3")];
        assert_eq!(url(flag, &variables, file, "b"), "https://flag/s3/b");
        assert_eq!(url(Settings::default(), &variables, file, "b"), "http://s3/b");
        assert_eq!(url(Settings::default(), &variables[..1], file, "b"), "http://all/b");
        assert_eq!(url(Settings::default(), &[], file, "b"), "http://file/b");
        assert_eq!(
            url(Settings::default(), &[("AWS_PROFILE", "p")], file, "b"),
            "http://b.service:1"
        );
        assert!(
            url(Settings::default(), &[("AWS_PROFILE", "q")], file, "b").contains("no profile 'q'")
        );
    }

    #[test]
    fn aws_has_the_bucket_in_the_host_name_where_its_certificate_allows() {
        let at = |region, bucket| url(Settings::default(), &[("AWS_REGION", region)], "", bucket);
        assert_eq!(at("eu-west-1", "b-1"), "https://b-1.s3.eu-west-1.amazonaws.com");
        assert_eq!(at("cn-north-1", "a.b"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
        assert_eq!(at("evil.org/", "b"), "'evil.org/' is not the name of a region");
    }

    #[test]
    fn a_password_in_the_endpoint_is_refused_and_not_repeated() {
        let said =
            url(Settings::default(), &[("AWS_ENDPOINT_URL", "http://me:hush@host")], "", "b");
        assert!(said.starts_with("the endpoint must be") && !said.contains("hush"), "{said}");
    }
}
