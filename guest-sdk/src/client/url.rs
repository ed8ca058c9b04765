//! Minimal URL parsing and resolution for the client. The host validates the origin.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const TARGET_ENCODE_SET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Debug)]
pub(super) enum UrlError {
    UnsupportedScheme,
    HasUserInfo,
}

impl fmt::Display for UrlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnsupportedScheme => "the URL must start with `http://` or `https://`",
            Self::HasUserInfo => {
                "the URL must not contain a user or password; set the `authorization` header"
            }
        })
    }
}

#[derive(Clone)]
pub(super) struct Url {
    pub is_https: bool,
    pub authority: String,
    /// The path and query, which start with a slash.
    pub target: String,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text
            .trim()
            .split_once("://")
            .ok_or(UrlError::UnsupportedScheme)?;
        let is_https = scheme.eq_ignore_ascii_case("https");
        if !is_https && !scheme.eq_ignore_ascii_case("http") {
            return Err(UrlError::UnsupportedScheme);
        }
        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(UrlError::HasUserInfo);
        }
        Ok(Self {
            is_https,
            authority: authority.to_ascii_lowercase(),
            target: encode_target(target),
        })
    }

    /// Resolves the reference `location` against this URL (RFC 3986 §5.2).
    pub fn join(&self, location: &str) -> Result<Self, UrlError> {
        let location = location.split('#').next().unwrap_or_default();
        let path = self.target.split('?').next().unwrap_or_default();
        let (first_segment, origin) = (location.split(['/', '?']).next(), self.origin());
        let mut url = Self::parse(&match location.as_bytes() {
            _ if first_segment.is_some_and(|segment| segment.contains(':')) => location.into(),
            [] => return Ok(self.clone()),
            [b'/', b'/', ..] => format!("{}:{location}", self.scheme()),
            [b'/', ..] => format!("{origin}{location}"),
            [b'?', ..] => format!("{origin}{path}{location}"),
            _ => format!(
                "{origin}{}/{location}",
                path.rsplit_once('/').unwrap_or_default().0
            ),
        })?;
        url.target = remove_dot_segments(&url.target);
        Ok(url)
    }

    pub fn add_query(&mut self, encoded: &str) {
        if !encoded.is_empty() {
            let has_query = self.target.contains('?');
            self.target.push(if has_query { '&' } else { '?' });
            self.target.push_str(encoded);
        }
    }

    /// Returns the origin without a default port, so that equal origins compare equal.
    pub fn origin(&self) -> String {
        let default_port = if self.is_https { ":443" } else { ":80" };
        let authority = self.authority.strip_suffix(default_port);
        format!(
            "{}://{}",
            self.scheme(),
            authority.unwrap_or(&self.authority)
        )
    }

    /// Returns whether the host is `NAME.internal`, which may be another app.
    pub fn is_internal(&self) -> bool {
        let host = self.authority.split(':').next().unwrap_or_default();
        host.trim_end_matches('.').ends_with(".internal")
    }

    fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }
}

fn encode_target(target: &str) -> String {
    let target = target.split('#').next().unwrap_or_default();
    let mut encoded = String::with_capacity(target.len() + 1);
    if !target.starts_with('/') {
        encoded.push('/');
    }
    encoded.extend(utf8_percent_encode(target, TARGET_ENCODE_SET));
    encoded
}

fn remove_dot_segments(target: &str) -> String {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        segments.push("");
    }
    format!("/{}{query}", segments.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_resolved_against_the_base_url() {
        let base = Url::parse("HTTP://A:80/b/c/d?q#f").unwrap();
        for (location, expected) in [
            ("", "http://a/b/c/d?q"),
            ("g", "http://a/b/c/g"),
            ("./g/.", "http://a/b/c/g/"),
            ("../../../g?x=../y", "http://a/g?x=../y"),
            ("..", "http://a/b/"),
            ("?y#s", "http://a/b/c/d?y"),
            ("/é z", "http://a/%C3%A9%20z"),
            ("/g?to=http://b", "http://a/g?to=http://b"),
            ("//g", "http://g/"),
            ("https://g:443?x", "https://g/?x"),
        ] {
            let url = base.join(location).unwrap();
            assert_eq!(url.origin() + &url.target, expected, "{location}");
        }
        for location in ["file:///etc/passwd", "mailto:a", "//me@g"] {
            assert!(base.join(location).is_err(), "{location}");
        }
    }
}
