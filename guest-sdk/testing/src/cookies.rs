//! The cookie jar of one client.
//!
//! `Domain` and `Secure` are ignored: there is one host and no TLS, and an app should be tested
//! with the cookies that it has in production.

use std::cmp::Reverse;

use cookie_store::{Cookie, CookieStore, RawCookie};
use url::Url;

#[derive(Default)]
pub(crate) struct CookieJar(CookieStore);

impl CookieJar {
    /// Returns the value of the cookie `name`. Of several, it returns that with the longest path.
    pub fn get(&self, name: &str) -> Option<String> {
        let cookies = self
            .0
            .iter_unexpired()
            .filter(|cookie| cookie.name() == name);
        let cookie = cookies.min_by_key(|cookie| get_precedence(cookie))?;
        Some(cookie.value().into())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.insert(&RawCookie::new(name, value), "/");
    }

    /// Stores the `Set-Cookie` `header` of the response to a request for `path`.
    pub fn store_header(&mut self, header: &str, path: &str) {
        if let Ok(mut cookie) = RawCookie::parse(header) {
            cookie.unset_domain();
            self.insert(&cookie, path);
        }
    }

    /// Returns the `Cookie` header of a request for `path`.
    pub fn build_header(&self, path: &str) -> Option<String> {
        let mut cookies = self.0.matches(&make_url(path));
        cookies.sort_by_key(|cookie| get_precedence(cookie));
        let pairs = Vec::from_iter(cookies.iter().map(|cookie| cookie.stripped().to_string()));
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }

    fn insert(&mut self, cookie: &RawCookie<'_>, path: &str) {
        // Without a domain, this fails only for an expired cookie that has none to replace.
        let _ = self.0.insert_raw(cookie, &make_url(path));
    }
}

/// Returns a sort key that puts longer paths first (RFC 6265 §5.4), which `cookie_store` does not.
fn get_precedence(cookie: &Cookie<'_>) -> Reverse<usize> {
    Reverse(cookie.path.len())
}

/// Returns the URL under which the store sees `path`. It is `https`, so `Secure` cookies match.
fn make_url(path: &str) -> Url {
    let mut url = Url::parse("https://localhost").expect("the literal is a valid URL");
    url.set_path(path);
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_sent_within_its_path_and_the_longest_path_first() {
        let mut jar = CookieJar::default();
        jar.store_header("a=wide; Secure", "/login");
        jar.store_header("a=narrow", "/admin/login");
        assert_eq!(
            jar.build_header("/admin/users").unwrap(),
            "a=narrow; a=wide"
        );
        assert_eq!(jar.build_header("/administer").unwrap(), "a=wide");
        assert_eq!(jar.get("a").unwrap(), "narrow");
    }

    #[test]
    fn max_age_overrides_expires() {
        let (mut jar, past) = (
            CookieJar::default(),
            "Expires=Thu, 01 Jan 1970 00:00:00 GMT",
        );
        jar.store_header(&format!("a=1; Max-Age=60; {past}"), "/");
        jar.store_header(&format!("b=2; {past}"), "/");
        assert_eq!(jar.build_header("/").unwrap(), "a=1");
        jar.store_header("a=; Max-Age=0", "/");
        assert_eq!(jar.build_header("/"), None);
    }

    #[test]
    fn a_cookie_for_another_domain_is_sent_with_its_value_unchanged() {
        let mut jar = CookieJar::default();
        jar.set("a", "manual");
        jar.store_header("a=\"x%20y\"; Domain=shop.example; Secure; HttpOnly", "/");
        jar.set("b", "2");
        assert_eq!(jar.build_header("/").unwrap(), "a=\"x%20y\"; b=2");
    }
}
