"""An OAuth2 server for tests. Authlib makes every check of the protocol; this file only stores things.

Usage: oauth2_server.py PORT. The client's public key, if any, is `client.pub` in the working directory.
"""

# Authlib ships no types.
# mypy: allow-subclassing-any

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import rfc7523, rfc7636
from authlib.oauth2.rfc6749 import grants
from flask import Flask, request
from joserfc import jwk

os.environ["AUTHLIB_INSECURE_TRANSPORT"] = "1"
PORT = int(sys.argv[1])
AUDIENCES = [f"http://127.0.0.1:{PORT}/token"]
METHODS = ["client_secret_basic", "client_secret_post", "client_assertion_jwt"]


@dataclass
class Issued:
    """A code or a token."""

    scope: str
    redirect_uri: str = ""
    code_challenge: str = ""
    code_challenge_method: str = ""

    def get_scope(self) -> str:
        return self.scope

    def get_redirect_uri(self) -> str:
        return self.redirect_uri

    def check_client(self, client: object) -> bool:
        return True


CLIENT = SimpleNamespace(
    client_id="loader",
    get_client_id=lambda: "loader",
    check_client_secret=lambda secret: secret == "s3:cr+t /%41~",
    check_endpoint_auth_method=lambda method, endpoint: method in METHODS,
    check_grant_type=lambda grant_type: True,
    check_response_type=lambda response_type: response_type == "code",
    check_redirect_uri=lambda uri: uri.startswith("http://127.0.0.1:"),
    get_allowed_scope=lambda scope: scope or "",
)
codes: dict[str, Issued] = {}
access_tokens: dict[str, Issued] = {}
refresh_tokens: dict[str, Issued] = {}
seen_ids: set[str] = set()


def find_client(client_id: str) -> SimpleNamespace | None:
    return CLIENT if client_id == CLIENT.client_id else None


def save_token(token: dict[str, str], _request: object) -> None:
    access_tokens[token["access_token"]] = Issued(token.get("scope", ""))
    if "refresh_token" in token:
        refresh_tokens[token["refresh_token"]] = Issued(token.get("scope", ""))


def public_key(_self: object, _client: object) -> object:
    key_type: Any = Path("client.kty").read_text()
    return jwk.import_key(Path("client.pub").read_text(), key_type)


class ClientCredentials(grants.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = METHODS


class Code(grants.AuthorizationCodeGrant):
    def save_authorization_code(self, code: str, request: Any) -> None:
        data = request.payload.data
        codes[code] = Issued(
            data["scope"], data["redirect_uri"], data["code_challenge"], data["code_challenge_method"]
        )

    def query_authorization_code(self, code: str, client: object) -> Issued | None:
        return codes.pop(code, None)

    def delete_authorization_code(self, authorization_code: object) -> None:
        """Looking it up has used it up."""

    def authenticate_user(self, authorization_code: object) -> str:
        return "user"


class Refresh(grants.RefreshTokenGrant):
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token: str) -> Issued | None:
        return refresh_tokens.pop(refresh_token, None)

    def revoke_old_credential(self, refresh_token: object) -> None:
        """Looking it up has used it up."""

    def authenticate_user(self, refresh_token: object) -> str:
        return "user"


class JwtBearer(rfc7523.JWTBearerGrant):
    resolve_client_public_key = public_key

    def resolve_issuer_client(self, issuer: str) -> SimpleNamespace | None:
        return find_client(issuer)

    def get_audiences(self) -> list[str]:
        return AUDIENCES

    def authenticate_user(self, subject: str) -> str:
        return subject

    def has_granted_permission(self, client: object, user: object) -> bool:
        return True


class ClientAssertion(rfc7523.JWTBearerClientAssertion):
    resolve_client_public_key = public_key

    def get_audiences(self) -> list[str]:
        return AUDIENCES

    def validate_jti(self, claims: object, jti: str) -> bool:
        is_new = jti not in seen_ids
        seen_ids.add(jti)
        return is_new


app = Flask(__name__)
app.config["OAUTH2_REFRESH_TOKEN_GENERATOR"] = True
server = AuthorizationServer(app, find_client, save_token)
server.register_client_auth_method(ClientAssertion.CLIENT_AUTH_METHOD, ClientAssertion())
server.register_grant(Code, [rfc7636.CodeChallenge(required=True)])
for grant in (ClientCredentials, Refresh, JwtBearer):
    server.register_grant(grant)


@app.get("/authorize")
def authorize() -> Any:
    consent = server.get_consent_grant(end_user="user")
    return server.create_authorization_response(grant_user="user", grant=consent)


@app.post("/token")
def token() -> Any:
    return server.create_token_response()


@app.get("/data")
def data() -> Any:
    issued = access_tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
    return {"scope": issued.scope} if issued else ({}, 401)


app.run("127.0.0.1", PORT)
