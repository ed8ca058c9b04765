//! Authentication by a JSON Web Token.

use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind, Validation};
use serde_json::{Value, json};

use super::{Backend, User};
use crate::{Error, Request, Result, debug::impl_opaque_debug};

/// Minimum length of an HS256 secret (RFC 7518, section 3.2). A shorter one can be brute-forced
/// offline from any token that it has signed.
const MIN_SECRET_BYTES: usize = 32;
/// Minimum size of an RSA modulus (RFC 7518, section 3.3).
const MIN_MODULUS_BITS: usize = 2048;

/// A backend that verifies a JSON Web Token in `Authorization: Bearer`. Its scheme is named
/// `bearerAuth`.
///
/// A token must have the claims `sub`, which is the user's id, and `exp`. Permissions come from the
/// list `permissions` and from the space-separated `scope`. A token with an `aud` claim is rejected
/// unless it matches [`audience`](Self::audience).
///
/// ```
/// # use sillo_guest::{auth::Jwt, prelude::*};
/// let secret = std::env::var("JWT_SECRET").unwrap_or_default();
/// let app = App::new()
///     .auth(Jwt::hs256(secret).issuer("https://login.example.com"))
///     .get("/me", async |user: User| user.id);
/// ```
#[must_use]
pub struct Jwt {
    name: String,
    /// The verification key. If it is `None`, every token is rejected.
    key: Option<DecodingKey>,
    validation: Validation,
}

impl_opaque_debug!(Jwt);

impl Jwt {
    /// Creates a backend for tokens signed with a shared `secret`. An empty secret rejects every
    /// token, so an unset environment variable fails closed.
    ///
    /// # Panics
    /// Panics if `secret` has 1 to 31 bytes, which fails the app's load.
    #[track_caller]
    pub fn hs256(secret: impl AsRef<[u8]>) -> Self {
        let secret = secret.as_ref();
        if !secret.is_empty() {
            assert_secret_length("Jwt::hs256", secret);
        }
        Self::new(Algorithm::HS256, DecodingKey::from_secret(secret).ok())
    }

    /// Creates a backend for tokens signed with RSA.
    ///
    /// # Errors
    /// Fails unless `public_key` is an RSA public key in PEM, of at least 2048 bits.
    pub fn rs256(public_key: &str) -> Result<Self> {
        let key = DecodingKey::from_rsa_pem(public_key.as_bytes())?;
        if !has_minimum_modulus(&key) {
            return Err(Error::internal(format_args!(
                "`Jwt::rs256` needs an RSA public key of at least {MIN_MODULUS_BITS} bits"
            )));
        }
        Ok(Self::new(Algorithm::RS256, Some(key)))
    }

    /// Creates a backend for tokens signed with ECDSA on the curve P-256.
    ///
    /// # Errors
    /// Fails unless `public_key` is an elliptic-curve public key in PEM.
    pub fn es256(public_key: &str) -> Result<Self> {
        let key = DecodingKey::from_ec_pem(public_key.as_bytes())?;
        Ok(Self::new(Algorithm::ES256, Some(key)))
    }

    /// Requires the `aud` claim to include `audience`.
    pub fn audience(mut self, audience: &str) -> Self {
        self.validation.set_audience(&[audience]);
        self.validation.required_spec_claims.insert("aud".into());
        self
    }

    /// Requires the `iss` claim to match `issuer`.
    pub fn issuer(mut self, issuer: &str) -> Self {
        self.validation.set_issuer(&[issuer]);
        self.validation.required_spec_claims.insert("iss".into());
        self
    }

    /// Sets the scheme's name.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Returns the claims of `token`, or `None` if it is invalid.
    pub(super) fn verify(&self, token: &str) -> Option<Value> {
        let decoded = jsonwebtoken::decode(token, self.key.as_ref()?, &self.validation);
        decoded.ok().map(|decoded| decoded.claims)
    }

    fn new(algorithm: Algorithm, key: Option<DecodingKey>) -> Self {
        let mut validation = Validation::new(algorithm);
        (validation.leeway, validation.validate_nbf) = (0, true);
        let name = "bearerAuth".into();
        Self {
            name,
            key,
            validation,
        }
    }

    fn authenticate_header(&self, authorization: &str) -> Option<User> {
        let (scheme, token) = authorization.split_once(' ')?;
        let claims = self.verify(
            scheme
                .eq_ignore_ascii_case("bearer")
                .then_some(token.trim())?,
        )?;
        let listed = claims["permissions"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let scopes = claims["scope"]
            .as_str()
            .unwrap_or_default()
            .split_whitespace();
        Some(User {
            id: claims["sub"].as_str()?.into(),
            permissions: listed.chain(scopes).map(String::from).collect(),
            claims,
        })
    }
}

/// Panics if `secret`, which was passed to `function`, is too short for HS256.
#[track_caller]
pub(super) fn assert_secret_length(function: &str, secret: &[u8]) {
    assert!(
        secret.len() >= MIN_SECRET_BYTES,
        "the secret of `{function}` has {} bytes, and needs at least {MIN_SECRET_BYTES} bytes; generate one with `openssl rand -hex 32`",
        secret.len()
    );
}

/// Reads the modulus length from the DER of a PKCS #1 public key: a SEQUENCE that starts with an
/// INTEGER. At 2048 bits and above, both have a two-byte length, and the INTEGER has a sign byte.
fn has_minimum_modulus(key: &DecodingKey) -> bool {
    let DecodingKeyKind::SecretOrDer(der) = key.kind() else {
        return false;
    };
    matches!(der[..], [0x30, 0x82, _, _, 0x02, 0x82, high, low, ..]
        if usize::from(u16::from_be_bytes([high, low])) > MIN_MODULUS_BITS / 8)
}

impl Backend for Jwt {
    fn name(&self) -> &str {
        &self.name
    }

    fn scheme(&self) -> Value {
        json!({ "type": "http", "scheme": "bearer", "bearerFormat": "JWT" })
    }

    fn challenge(&self) -> String {
        "Bearer".into()
    }

    async fn authenticate(&self, request: &Request) -> Result<Option<User>> {
        Ok(request
            .header("authorization")
            .and_then(|header| self.authenticate_header(&header)))
    }
}
