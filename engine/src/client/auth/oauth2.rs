//! OAuth2 token requests (RFC 6749), with signed assertions (RFC 7523).

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::AUTHORIZATION;

use super::endpoint::{Endpoint, Reply, post};
use super::jwt::Signer;
use crate::client::{ClientAuth, Error, FORM, Grant, OAuth2Settings, Request};
use crate::net::{self, Timeouts};
use crate::secret::{self, Secret};

pub(in crate::client) struct OAuth2 {
    pub settings: OAuth2Settings,
    signer: Option<Signer>,
}

impl OAuth2 {
    pub fn new(settings: &OAuth2Settings) -> Result<Self, Error> {
        if settings.grant == Grant::JwtBearer && settings.jwt.is_none() {
            return Err(Error::bad_setting("auth.grant", "`jwt_bearer` needs `jwt = { private_key = .. }`"));
        }
        if settings.grant != Grant::JwtBearer && settings.jwt.is_some() && settings.client_secret.is_some() {
            // RFC 6749, section 2.3.
            let why = "`jwt` stands in for it, and a client may not send both; remove one, or set \
                       `grant = \"jwt_bearer\"` if the JWT is the grant";
            return Err(Error::bad_setting("auth.client_secret", why));
        }
        for (_, value) in settings.params.iter().filter(|(name, _)| secret::is_secret_name(name)) {
            Secret::new(value.clone());
        }
        Ok(Self { settings: settings.clone(), signer: settings.jwt.as_ref().map(Signer::new).transpose()? })
    }

    pub(super) async fn fetch(
        &self,
        endpoint: &Endpoint,
        timeouts: Timeouts,
        advice: impl Fn(&str) -> &'static str,
    ) -> Result<Reply, Error> {
        match &self.settings.grant {
            Grant::ClientCredentials => {
                endpoint
                    .ask(timeouts, || self.request(&[("grant_type", "client_credentials")], true), advice)
                    .await
            }
            Grant::JwtBearer => {
                let build = || {
                    let assertion = self.assertion()?.unwrap_or_default();
                    let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
                    self.request(&[("grant_type", grant), ("assertion", assertion.expose())], true)
                };
                endpoint.ask(timeouts, build, advice).await
            }
            Grant::RefreshToken(configured) => {
                let key = sha256(&format!("{} {}", self.settings.token_url.expose(), configured.expose()));
                let token = endpoint.shared().refresh_token(&key).unwrap_or_else(|| configured.clone());
                let token = super::filled("auth.refresh_token", &token)?;
                let grant = [("grant_type", "refresh_token"), ("refresh_token", token)];
                let reply = endpoint.ask(timeouts, || self.request(&grant, true), advice).await?;
                if let Some(rotated) = reply.text("refresh_token").filter(|rotated| rotated != token) {
                    endpoint.shared().rotate_refresh_token(key, Secret::issued(&rotated));
                }
                Ok(reply)
            }
        }
    }

    /// A token request for `grant`, with the client's authentication.
    pub fn request(&self, grant: &[(&str, &str)], with_scopes: bool) -> Result<Request, Error> {
        let settings = &self.settings;
        let scope = if with_scopes { settings.scopes.join(" ") } else { String::new() };
        let assertion = if settings.grant == Grant::JwtBearer { None } else { self.assertion()? };
        let mut fields = [grant, &[("scope", &scope)]].concat();
        let mut basic = None;
        match (&settings.client_secret, settings.client_auth) {
            (Some(secret), ClientAuth::Basic) => {
                // Both are form-encoded first (RFC 6749, section 2.3.1).
                let [id, secret] = [&settings.client_id, secret.expose()].map(encode_for_basic);
                basic = Some(net::basic(&id, &secret));
            }
            (secret, _) => {
                fields.push(("client_id", &settings.client_id));
                fields.extend(secret.as_ref().map(|secret| ("client_secret", secret.expose())));
            }
        }
        if let Some(assertion) = &assertion {
            fields.push(("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"));
            fields.push(("client_assertion", assertion.expose()));
        }
        let mut request = post(&settings.token_url, FORM, self.form(&fields, |_| true));
        request.private_headers.extend(basic.map(|basic| (AUTHORIZATION, basic)));
        Ok(request)
    }

    /// `fields`, overlaid with the job's `params` that are `wanted`. Empty values are left out.
    pub fn form(&self, fields: &[(&str, &str)], wanted: fn(&str) -> bool) -> String {
        let params = self.settings.params.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let params = params.filter(|(name, _)| wanted(name));
        let ours = fields.iter().copied().filter(|(name, _)| params.clone().all(|(given, _)| given != *name));
        let all = ours.chain(params.clone()).filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::new(String::new()).extend_pairs(all).finish()
    }

    pub fn advice(&self, code: &str) -> &'static str {
        match (code, &self.settings.grant) {
            ("invalid_scope", _) => "check `auth.scopes`",
            ("invalid_grant", Grant::RefreshToken(_)) => {
                "the refresh token has expired, or was revoked or used elsewhere: `flumen login` gets a new one"
            }
            ("invalid_client" | "invalid_grant", _) if self.signer.is_some() => {
                "check `auth.client_id`, `auth.jwt` and this machine's clock"
            }
            ("invalid_client", _) if self.settings.client_auth == ClientAuth::Basic => {
                "check `auth.client_id` and `auth.client_secret`; some servers need `auth.client_auth = \"body\"`"
            }
            ("invalid_client", _) => "check `auth.client_id` and `auth.client_secret`",
            ("unauthorized_client" | "unsupported_grant_type", _) => "check `auth.grant`",
            ("404" | "405", _) => "check `auth.token_url`",
            _ => "check the connection's `auth`",
        }
    }

    fn assertion(&self) -> Result<Option<Secret>, Error> {
        let OAuth2Settings { client_id, token_url, .. } = &self.settings;
        self.signer.as_ref().map(|signer| signer.sign(client_id, &token_url.expose())).transpose()
    }
}

/// Form encoding in the spelling that most servers read: not all of them decode `+`, or decode at all.
fn encode_for_basic(text: &str) -> String {
    super::form_encode(text).replace('+', "%20").replace("%7E", "~")
}

/// In URL-safe Base64.
pub(super) fn sha256(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}
