//! The settings of a connection, as plain data.

use std::path::PathBuf;

use http::HeaderName;

use super::{Rate, retry};
use crate::net::{self, Origin, Url};
use crate::secret::Secret;

/// A `[connections.NAME]` table.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// TLS, proxy and pool.
    pub net: net::Settings,
    /// The origin of `base_url`.
    pub home: Option<Origin>,
    /// Who else may receive the credentials.
    pub trust: Trust,
    /// How to authenticate.
    pub auth: Option<AuthSettings>,
    /// How many redirects to follow. With 0, a redirect is returned like any response.
    pub redirects: u32,
    /// Whether to keep a cookie jar.
    pub cookies: bool,
    /// The rate shared by all steps on the connection.
    pub rate: Option<Rate>,
    /// The connection's `retry`, which token requests follow.
    pub retry: retry::Settings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            net: net::Settings::default(),
            home: None,
            trust: Trust::default(),
            auth: None,
            redirects: 10,
            cookies: false,
            rate: None,
            retry: retry::Settings::default(),
        }
    }
}

/// The origins beside home that may receive credentials.
#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    /// Exactly these.
    Origins(Vec<Origin>),
    /// `["*"]`.
    Any,
}

impl Default for Trust {
    fn default() -> Self {
        Self::Origins(Vec::new())
    }
}

impl Trust {
    pub(crate) fn covers(&self, origin: &Origin) -> bool {
        match self {
            Self::Origins(origins) => origins.contains(origin),
            Self::Any => true,
        }
    }
}

/// The `auth` table.
#[derive(Clone, Debug, PartialEq)]
pub enum AuthSettings {
    /// RFC 7617.
    Basic {
        /// May be empty. With an empty password it is taken for an API key, and masked.
        username: String,
        /// May be empty.
        password: Secret,
        /// False waits for a 401.
        preemptive: bool,
    },
    /// RFC 7616.
    Digest {
        /// The user.
        username: String,
        /// The password, which is never sent.
        password: Secret,
    },
    /// A fixed bearer token.
    Bearer {
        /// The token, without the word `Bearer`.
        token: Secret,
    },
    /// A key in a header or query parameter.
    ApiKey {
        /// The key.
        value: Secret,
        /// Where it goes.
        place: KeyPlace,
    },
    /// A bearer token from an OAuth2 token endpoint.
    OAuth2(Box<OAuth2Settings>),
    /// A bearer token from Google credentials.
    Google(GoogleSettings),
}

/// Where an API key is sent.
#[derive(Clone, Debug, PartialEq)]
pub enum KeyPlace {
    /// In a header.
    Header {
        /// The header.
        name: HeaderName,
        /// Put before the key; one that ends in a letter or digit is followed by a space. May be empty.
        prefix: String,
    },
    /// In the query parameter of this name.
    Query(String),
}

/// `auth.type = "oauth2"`.
#[derive(Clone, Debug, PartialEq)]
pub struct OAuth2Settings {
    /// The token endpoint.
    pub token_url: Url,
    /// May be empty when an assertion says who asks.
    pub client_id: String,
    /// Absent for a public client.
    pub client_secret: Option<Secret>,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// More form fields for the token request, not yet encoded. They win over ours.
    pub params: Vec<(String, String)>,
    /// How the client secret is sent.
    pub client_auth: ClientAuth,
    /// What is traded for the token.
    pub grant: Grant,
    /// The assertion: the grant itself with [`Grant::JwtBearer`], and otherwise the client's authentication.
    pub jwt: Option<JwtSettings>,
    /// The authorization endpoint, for `flumen login`.
    pub auth_url: Option<Url>,
    /// Where `flumen login` listens, exactly as registered. The default is a free port on 127.0.0.1.
    pub redirect_url: Option<String>,
}

impl OAuth2Settings {
    /// The defaults, with this token endpoint.
    pub fn new(token_url: Url) -> Self {
        Self {
            token_url,
            client_id: String::new(),
            client_secret: None,
            scopes: Vec::new(),
            params: Vec::new(),
            client_auth: ClientAuth::default(),
            grant: Grant::default(),
            jwt: None,
            auth_url: None,
            redirect_url: None,
        }
    }
}

/// How an OAuth2 client sends its secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    /// In the `Authorization` header.
    #[default]
    Basic,
    /// In the form.
    Body,
}

/// An OAuth2 grant.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Grant {
    /// The client's own credentials.
    #[default]
    ClientCredentials,
    /// This refresh token, or the one that the server has replaced it with.
    RefreshToken(Secret),
    /// A signed JWT (RFC 7523).
    JwtBearer,
}

/// `auth.jwt`.
#[derive(Clone, Debug, PartialEq)]
pub struct JwtSettings {
    /// A PEM key, or the shared secret for `HS256`, `HS384` and `HS512`.
    pub private_key: KeySource,
    /// The header's `kid`.
    pub key_id: Option<String>,
    /// A JWS name such as `RS256`. The default suits the key.
    pub algorithm: Option<String>,
    /// Claims that join or replace `iss`, `sub`, `aud`, `iat`, `exp` and `jti`. An empty text removes one.
    pub claims: serde_json::Map<String, serde_json::Value>,
}

/// Key material, given in place or in a file.
#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    /// The text itself.
    Text(Secret),
    /// A file that holds it.
    File(PathBuf),
}

/// `auth.type = "google"`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GoogleSettings {
    /// `key_file` or `key_json`. With neither, the application default credentials are used.
    pub key: Option<KeySource>,
    /// Scopes beside cloud-platform.
    pub scopes: Vec<String>,
}
