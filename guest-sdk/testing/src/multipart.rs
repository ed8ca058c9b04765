//! Encodes `multipart/form-data`.

use std::fmt::{self, Debug, Formatter};

use crate::request::parse_header;

/// A form of fields and files, for [`Request::multipart`](crate::Request::multipart).
///
/// ```no_run
/// use sillo_test::{Multipart, TestClient};
///
/// let client = TestClient::start()?;
/// let form = Multipart::new().field("title", "Me").file("photo", "me.png", "image/png", [0; 8]);
/// client.post("/photos").multipart(form).send().assert_status(201);
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Multipart {
    /// The headers and content of each part.
    parts: Vec<Vec<u8>>,
}

impl Multipart {
    /// Creates a form with no parts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a text field.
    pub fn field(self, name: &str, value: impl ToString) -> Self {
        let parameters = format_parameter("name", name);
        self.append_part(&parameters, value.to_string().as_bytes())
    }

    /// Appends a file. `name` and `file_name` may contain any character.
    ///
    /// # Panics
    ///
    /// Panics if `content_type` is not valid in a header.
    #[track_caller]
    pub fn file(
        self,
        name: &str,
        file_name: &str,
        content_type: &str,
        content: impl AsRef<[u8]>,
    ) -> Self {
        parse_header("content-type", content_type.as_bytes());
        let parameters = format_parameter("name", name) + &format_parameter("filename", file_name);
        let headers = format!("{parameters}\r\nContent-Type: {content_type}");
        self.append_part(&headers, content.as_ref())
    }

    fn append_part(mut self, headers: &str, content: &[u8]) -> Self {
        let head = format!("Content-Disposition: form-data{headers}\r\n\r\n");
        self.parts.push([head.as_bytes(), content].concat());
        self
    }

    /// Returns the content type and the body. The boundary occurs in no part.
    pub(crate) fn encode(&self) -> (String, Vec<u8>) {
        let is_unused = |boundary: &String| {
            let mut windows = (self.parts.iter()).flat_map(|part| part.windows(boundary.len()));
            !windows.any(|window| window == boundary.as_bytes())
        };
        let mut candidates = (0u64..).map(|index| format!("sillo-test-boundary-{index}"));
        let boundary = candidates.find(is_unused).expect("the parts are finite");
        let mut body = Vec::new();
        for part in &self.parts {
            body.extend([b"--", boundary.as_bytes(), b"\r\n", part, b"\r\n"].concat());
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        (format!("multipart/form-data; boundary={boundary}"), body)
    }
}

/// The output omits the parts, which can hold credentials.
impl Debug for Multipart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multipart")
            .field("part_count", &self.parts.len())
            .finish()
    }
}

/// Formats `; NAME="VALUE"`, with the escapes that browsers use. If a parser could not restore
/// `value` from that, it also appends the extended form of RFC 8187.
fn format_parameter(name: &str, value: &str) -> String {
    let escape = |byte: u8| format!("%{byte:02X}");
    let quoted = String::from_iter(value.chars().map(|character| match character {
        '"' | '\0'..='\x1f' | '\x7f' => escape(character as u8),
        '\\' => r"\\".into(),
        other => other.into(),
    }));
    let is_ambiguous = ["%22", "%0D", "%0A"]
        .iter()
        .any(|text| value.contains(text))
        || value.contains(|character: char| {
            character.is_ascii_control() && !matches!(character, '\r' | '\n')
        });
    let mut parameter = format!("; {name}=\"{quoted}\"");
    if is_ambiguous {
        parameter += &format!("; {name}*=UTF-8''");
        parameter.extend(value.bytes().map(escape));
    }
    parameter
}
