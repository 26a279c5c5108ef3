//! A connection's `auth`.

use http::HeaderName;

use super::node::Node;
use super::reader::Reader;
use crate::client::{
    AuthSettings, ClientAuth, GoogleSettings, Grant, JwtSettings, KeyPlace, KeySource, OAuth2Settings,
};
use crate::net::Url;
use crate::secret::Secret;

type Read<'a> = fn(&Reader<'a>, &Node) -> Option<AuthSettings>;

impl<'a> Reader<'a> {
    pub fn auth(&self, node: &Node) -> Option<AuthSettings> {
        let types: [(&str, Read<'a>); 6] = [
            ("basic", Self::basic),
            ("digest", Self::digest),
            ("bearer", Self::bearer),
            ("api_key", Self::api_key),
            ("oauth2", Self::oauth2),
            ("google", Self::google),
        ];
        self.choice(self.required(node, "type", "\"bearer\"")?, &types)?(self, node)
    }

    fn basic(&self, node: &Node) -> Option<AuthSettings> {
        self.only(node, &["username", "password", "preemptive"]);
        if node.get("password").is_none() {
            self.required(node, "username", "\"{{ env.API_USER }}\"");
        }
        let username = self.get(node, "username", Self::text).unwrap_or_default();
        if username.contains(':') {
            self.error(
                node.nearest("username").span,
                "Basic authentication cannot send a `:` in `username`",
                "put what follows it in `password`",
            );
        }
        Some(AuthSettings::Basic {
            username,
            password: self.get(node, "password", Self::secret).unwrap_or_default(),
            preemptive: self.get(node, "preemptive", Self::flag).unwrap_or(true),
        })
    }

    fn digest(&self, node: &Node) -> Option<AuthSettings> {
        self.only(node, &["username", "password"]);
        let username =
            self.required(node, "username", "\"{{ env.API_USER }}\"").and_then(|name| self.text(name));
        let password =
            self.required(node, "password", "\"{{ env.API_PASSWORD }}\"").and_then(|word| self.secret(word));
        Some(AuthSettings::Digest { username: username?, password: password? })
    }

    fn bearer(&self, node: &Node) -> Option<AuthSettings> {
        self.only(node, &["token"]);
        let written = self.required(node, "token", "\"{{ env.API_TOKEN }}\"")?;
        let token = self.credential(written)?;
        if token.expose().split_once(' ').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            return self.fail(
                written.span,
                "`token` starts with the word Bearer, which would be sent twice",
                "give only the token",
            );
        }
        Some(AuthSettings::Bearer { token })
    }

    fn api_key(&self, node: &Node) -> Option<AuthSettings> {
        self.only(node, &["value", "header", "prefix", "query"]);
        let value =
            self.required(node, "value", "\"{{ env.API_KEY }}\"").and_then(|value| self.credential(value));
        let Some(place) = self.one_of(node, &["header", "query"]) else {
            return self.fail(
                node.key,
                "`auth` does not say where the key goes",
                "add `header = \"X-API-Key\"` or `query = \"api_key\"`",
            );
        };
        let name = self.text(place)?;
        let place = if place.name == "query" {
            self.refuse(node, &["prefix"], "with `query`", "remove it, or send the key in a `header`");
            KeyPlace::Query(name)
        } else {
            let name = HeaderName::try_from(name).ok();
            let name = name.or_else(|| {
                self.fail(
                    place.span,
                    "this is not a header's name",
                    "write only the name, as in \"X-API-Key\"",
                )
            });
            KeyPlace::Header { prefix: self.get(node, "prefix", Self::text).unwrap_or_default(), name: name? }
        };
        Some(AuthSettings::ApiKey { value: value?, place })
    }

    fn oauth2(&self, node: &Node) -> Option<AuthSettings> {
        #[rustfmt::skip]
        self.only(node, &[
            "token_url", "client_id", "client_secret", "scopes", "params", "client_auth", "grant", "refresh_token", "jwt",
            "auth_url", "redirect_url",
        ]);
        let token_url = self
            .required(node, "token_url", "\"https://auth.example.com/token\"")
            .and_then(|url| self.url(url));
        let grant = self.grant(node);
        if grant != Grant::JwtBearer {
            self.required(node, "client_id", "\"{{ env.CLIENT_ID }}\"");
        }
        if node.get("auth_url").is_none() {
            self.refuse(
                node,
                &["redirect_url"],
                "without `auth_url`",
                "add `auth_url`, where `flumen login` sends the user",
            );
        }
        let params = node
            .entries_of("params")
            .iter()
            .filter_map(|param| Some((param.name.clone(), self.text(param)?)));
        let client_auths = [("basic", ClientAuth::Basic), ("body", ClientAuth::Body)];
        Some(AuthSettings::OAuth2(Box::new(OAuth2Settings {
            client_id: self.get(node, "client_id", Self::text).unwrap_or_default(),
            client_secret: self.get(node, "client_secret", Self::secret),
            scopes: self.list(node, "scopes", Self::text),
            params: params.collect(),
            client_auth: self.choose(node, "client_auth", &client_auths).unwrap_or_default(),
            grant,
            jwt: self.get(node, "jwt", Self::jwt),
            auth_url: self.get(node, "auth_url", Self::url),
            redirect_url: self.get(node, "redirect_url", Self::url_text),
            token_url: token_url?,
        })))
    }

    fn grant(&self, node: &Node) -> Grant {
        let refresh = Grant::RefreshToken(self.get(node, "refresh_token", Self::secret).unwrap_or_default());
        let grants = [
            ("client_credentials", Grant::ClientCredentials),
            ("refresh_token", refresh.clone()),
            ("jwt_bearer", Grant::JwtBearer),
        ];
        let implied = if node.get("refresh_token").is_some() { refresh } else { Grant::ClientCredentials };
        let grant = self.choose(node, "grant", &grants).unwrap_or(implied);
        match grant {
            Grant::RefreshToken(_) => {
                _ = self.required(node, "refresh_token", "\"{{ env.REFRESH_TOKEN }}\"");
            }
            _ => self.refuse(node, &["refresh_token"], "with this `grant`", "remove one of the two"),
        }
        if grant == Grant::JwtBearer {
            self.required(node, "jwt", "{ private_key = \"key.pem\" }");
        }
        grant
    }

    fn jwt(&self, node: &Node) -> Option<JwtSettings> {
        let algorithm = self.get(node, "algorithm", Self::text);
        let key_id = self.get(node, "key_id", Self::text);
        let claims = self.get(node, "claims", |_, claims| {
            self.accept(claims, serde_json::from_slice(&self.constant_json(claims)?))
        });
        let written = self.required(node, "private_key", "\"key.pem\"")?;
        let key = self.secret(written)?;
        let is_shared_secret = algorithm.as_ref().is_some_and(|name| name.starts_with("HS"));
        let private_key = match is_shared_secret || key.expose().contains("-----BEGIN") {
            true => KeySource::Text(key),
            false => KeySource::File(self.existing_path(written)?),
        };
        Some(JwtSettings { private_key, key_id, algorithm, claims: claims.unwrap_or_default() })
    }

    fn google(&self, node: &Node) -> Option<AuthSettings> {
        self.only(node, &["key_file", "key_json", "scopes"]);
        let scopes = self.list(node, "scopes", Self::text);
        let key = match self.one_of(node, &["key_file", "key_json"]) {
            Some(file) if file.name == "key_file" => Some(KeySource::File(self.existing_path(file)?)),
            Some(json) => Some(KeySource::Text(self.secret(json)?)),
            None => None,
        };
        Some(AuthSettings::Google(GoogleSettings { key, scopes }))
    }

    /// A token or key, without the white space that files and clipboards add around one.
    fn credential(&self, node: &Node) -> Option<Secret> {
        match self.text(node)?.trim() {
            "" => {
                self.fail(node.span, format!("`{}` is empty", node.name), "give it a value, or remove `auth`")
            }
            text => Some(Secret::new(text.to_owned())),
        }
    }

    fn url(&self, node: &Node) -> Option<Url> {
        self.accept(node, Url::parse(&self.url_text(node)?))
    }
}
