//! Google credentials: a service account's key, gcloud's login, or the machine's metadata server.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method};
use serde_json::{Map, Value};

use super::endpoint::{Endpoint, Reply};
use super::oauth2::OAuth2;
use super::token::Issuer;
use crate::client::{
    ClientAuth, Error, GoogleSettings, Grant, JwtSettings, KeySource, OAuth2Settings, Request, Settings,
    Shared,
};
use crate::net::{Timeouts, Url};
use crate::secret::Secret;

pub(super) const QUOTA_PROJECT: HeaderName = HeaderName::from_static("x-goog-user-project");

const CLOUD_PLATFORM: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const UNIVERSE: &str = "googleapis.com";
const BY_HAND: &str = "pass the output of `gcloud auth print-access-token` as a bearer token instead";
const METADATA_HOST: &str = "metadata.google.internal";
/// The metadata server is on the machine itself, so it answers at once or is not there.
const METADATA_CONNECT: Duration = Duration::from_secs(2);

pub(in crate::client) struct Google {
    source: Source,
    /// The project that is billed for a user's requests.
    pub quota_project: Option<HeaderValue>,
}

enum Source {
    File(Box<OAuth2>),
    Metadata(Url),
}

/// Finds the credentials, in the order of Google's own libraries. `env` looks up a variable.
pub(super) fn issuer(
    settings: &GoogleSettings,
    env: impl Fn(&str) -> Option<OsString>,
) -> Result<Issuer, Error> {
    let env = |name| env(name).filter(|value| !value.is_empty());
    let mut scopes = vec![CLOUD_PLATFORM.to_owned()];
    scopes.extend(settings.scopes.iter().filter(|scope| *scope != CLOUD_PLATFORM).cloned());

    let gcloud = env("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(|| {
        let (base, folder) = if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
        Some(PathBuf::from(env(base)?).join(folder))
    });
    let gcloud =
        gcloud.map(|folder| folder.join("application_default_credentials.json")).filter(|file| file.exists());
    let key = match (&settings.key, env("GOOGLE_APPLICATION_CREDENTIALS")) {
        (Some(key @ KeySource::File(_)), _) => Some(("auth.key_file", key.clone())),
        (Some(key @ KeySource::Text(_)), _) => Some(("auth.key_json", key.clone())),
        (None, Some(path)) => Some(("GOOGLE_APPLICATION_CREDENTIALS", KeySource::File(path.into()))),
        (None, None) => gcloud.map(|path| ("application_default_credentials.json", KeySource::File(path))),
    };

    let mut project = env("GOOGLE_CLOUD_QUOTA_PROJECT").map(|project| project.to_string_lossy().into_owned());
    let source = if let Some((setting, key)) = key {
        let file = KeyFile::parse(setting, &key)?;
        project = project.or(file.text("quota_project_id").ok());
        Source::File(Box::new(file.oauth2(&scopes)?))
    } else {
        let host = env("GCE_METADATA_HOST").unwrap_or_else(|| METADATA_HOST.into());
        let (host, scopes) = (host.display(), super::form_encode(&scopes.join(",")));
        let url = format!(
            "http://{host}/computeMetadata/v1/instance/service-accounts/default/token?scopes={scopes}"
        );
        Source::Metadata(
            Url::parse(&url).map_err(|error| Error::bad_setting("GCE_METADATA_HOST", error.to_string()))?,
        )
    };
    let quota_project = project.map(HeaderValue::try_from).transpose();
    let quota_project =
        quota_project.map_err(|_| Error::bad_setting("quota_project_id", "it is no project's name"))?;
    Ok(Issuer::Google(Google { source, quota_project }))
}

impl Google {
    pub(super) fn endpoint(&self, connection: &Settings, shared: &Shared) -> Result<Endpoint, Error> {
        let mut connection = connection.clone();
        if matches!(self.source, Source::Metadata(_)) {
            // A proxy would reach its own metadata server, not ours.
            connection.net = Default::default();
            connection.net.proxy.direct = true;
        }
        Endpoint::new(&connection, shared)
    }

    pub(super) async fn fetch(&self, endpoint: &Endpoint, timeouts: Timeouts) -> Result<Reply, Error> {
        let url = match &self.source {
            Source::File(oauth2) => {
                let advice = |_: &str| match oauth2.settings.grant {
                    Grant::JwtBearer => {
                        "check that the key is still valid, `auth.scopes`, and this machine's clock"
                    }
                    _ => "run `gcloud auth application-default login` again",
                };
                return oauth2.fetch(endpoint, timeouts, advice).await;
            }
            Source::Metadata(url) => url,
        };
        let mut request = Request::new(Method::GET, url.clone());
        request.private_headers.insert("metadata-flavor", HeaderValue::from_static("Google"));
        let timeouts = Timeouts { connect: Some(METADATA_CONNECT), ..timeouts };
        let reply = endpoint
            .ask(timeouts, || Ok(request.clone()), |_| "the machine may have no service account")
            .await;
        reply.map_err(|error| {
            Error::token(format!(
                "found no Google credentials; set `auth.key_file` or GOOGLE_APPLICATION_CREDENTIALS, or run \
                 `gcloud auth application-default login`. The metadata server was asked last: {error}"
            ))
        })
    }
}

struct KeyFile {
    setting: &'static str,
    members: Map<String, Value>,
}

impl KeyFile {
    fn parse(setting: &'static str, key: &KeySource) -> Result<Self, Error> {
        // The parser's own message may quote the key.
        let members = serde_json::from_str(key.read(setting)?.expose().trim_start_matches('\u{feff}'))
            .map_err(|error| {
                Error::bad_setting(
                    setting,
                    format!("it is no JSON key file (line {}, column {})", error.line(), error.column()),
                )
            })?;
        Ok(Self { setting, members })
    }

    fn text(&self, name: &str) -> Result<String, Error> {
        let text = self.members.get(name).and_then(Value::as_str);
        text.map(String::from).ok_or_else(|| self.error(format!("the key file has no `{name}`")))
    }

    fn error(&self, message: String) -> Error {
        Error::bad_setting(self.setting, message)
    }

    fn oauth2(&self, scopes: &[String]) -> Result<OAuth2, Error> {
        // Elsewhere Google's libraries sign their own tokens, and ask no endpoint.
        if let Some(universe) =
            self.text("universe_domain").ok().filter(|name| !["", UNIVERSE].contains(&&**name))
        {
            return Err(self.error(format!(
                "its `universe_domain` is {universe}, and only {UNIVERSE} is supported; {BY_HAND}"
            )));
        }
        let token_url = self.text("token_uri").unwrap_or_else(|_| TOKEN_URL.into());
        let token_url =
            Url::parse(&token_url).map_err(|error| self.error(format!("its `token_uri`: {error}")))?;
        let mut settings = OAuth2Settings::new(token_url);
        match self.text("type")?.as_str() {
            "service_account" => {
                // A `sub` would ask to act for a user of the domain.
                // The audience is the public endpoint even where `token_uri` is a private one.
                let claims = [
                    ("iss", self.text("client_email")?),
                    ("scope", scopes.join(" ")),
                    ("aud", TOKEN_URL.into()),
                ];
                settings.grant = Grant::JwtBearer;
                settings.jwt = Some(JwtSettings {
                    private_key: KeySource::Text(Secret::new(self.text("private_key")?)),
                    key_id: self.text("private_key_id").ok(),
                    algorithm: Some("RS256".into()),
                    claims: claims.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
                });
            }
            // A user's scopes were fixed at the login.
            "authorized_user" => {
                settings.grant = Grant::RefreshToken(Secret::new(self.text("refresh_token")?));
                settings.client_id = self.text("client_id")?;
                settings.client_secret = Some(Secret::new(self.text("client_secret")?));
                settings.client_auth = ClientAuth::Body;
            }
            other => {
                return Err(self.error(format!(
                    "credentials of type `{other}` are not supported, only `service_account` and `authorized_user`; \
                     {BY_HAND}"
                )));
            }
        }
        OAuth2::new(&settings).map_err(|_| self.error("its `private_key` is no RSA key in PEM".into()))
    }
}
