//! Route patterns, such as `/notes/{id:int}`. They match normalized, percent-encoded paths.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use crate::http::path;

const MAX_SEGMENTS: usize = 64;
const MAX_PARAMS: usize = 32;
/// Maximum number of distinct segments such as `{name}.{ext}`, each of which compiles to a regex.
const MAX_MIXED_SEGMENTS: usize = 128;
/// Maximum cost of matching one path, which cannot be preempted. A typical request costs a
/// thousandth of this, but a route table can be built to try thousands of slow regexes.
pub(super) const MAX_MATCH_COST: usize = 2_000_000;

/// Each converter's name and regex, most specific first. The last is the default.
const CONVERTERS: [(&str, &str); 5] = [
    ("int", "[0-9]+"),
    ("float", r"[0-9]+(?:\.[0-9]+)?"),
    (
        "uuid",
        "[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}",
    ),
    ("slug", "[a-z0-9]+(?:-[a-z0-9]+)*"),
    ("str", "(?:[!-$&-~]|%[0-9A-F]{2})+"),
];
const STR_CONVERTER: usize = CONVERTERS.len() - 1;

/// The reason why `url_for` cannot build a path.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UrlBuildError {
    #[error("the app has no routes")]
    NoRouter,
    #[error("no route has that name")]
    UnknownRoute,
    #[error("`{pattern}` has no parameter `{name:.100}`")]
    UnknownParam { pattern: String, name: String },
    #[error("the parameter `{0}` is missing")]
    MissingParam(String),
    #[error("the parameter values do not match the pattern `{0}`")]
    ValueMismatch(String),
}

pub struct Pattern {
    pub text: String,
    pub param_names: Vec<String>,
    /// The converter of each parameter, in the order of `param_names`.
    pub converters: Vec<String>,
    pub(super) segments: Vec<Segment>,
}

pub(super) enum Segment {
    Literal(String),
    Params(Arc<Matcher>),
    /// A `{name:path}` parameter, which matches the remainder of the path, even if that is empty.
    CatchAll,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum SegmentPart {
    Text(String),
    /// An index into `CONVERTERS`.
    Param(usize),
}

/// Matches a segment that has parameters.
pub(super) struct Matcher {
    parts: Vec<SegmentPart>,
    regex: Regex,
    /// An estimate of the number of regex states that each input byte can visit.
    weight: usize,
}

/// Deduplicates the matchers of one app's segments that mix text and parameters.
#[derive(Default)]
pub(super) struct MatcherCache(HashMap<Vec<SegmentPart>, Arc<Matcher>>);

impl MatcherCache {
    fn get_or_compile(&mut self, parts: Vec<SegmentPart>) -> Result<Arc<Matcher>> {
        static SINGLE_PARAM_MATCHERS: LazyLock<[Arc<Matcher>; CONVERTERS.len()]> =
            LazyLock::new(|| {
                std::array::from_fn(|converter_index| {
                    Matcher::new(vec![SegmentPart::Param(converter_index)])
                })
            });
        if let [SegmentPart::Param(converter_index)] = parts[..] {
            return Ok(Arc::clone(&SINGLE_PARAM_MATCHERS[converter_index]));
        }
        let matcher = self
            .0
            .entry(parts)
            .or_insert_with_key(|key| Matcher::new(key.clone()));
        let matcher = Arc::clone(matcher);
        ensure!(
            self.0.len() <= MAX_MIXED_SEGMENTS,
            "an app has at most {MAX_MIXED_SEGMENTS} different segments that mix text and parameters"
        );
        Ok(matcher)
    }
}

impl Matcher {
    fn new(parts: Vec<SegmentPart>) -> Arc<Self> {
        let regex_parts = parts.iter().map(|part| match part {
            SegmentPart::Text(text) => regex::escape(text),
            SegmentPart::Param(converter_index) => format!("({})", CONVERTERS[*converter_index].1),
        });
        let regex = Regex::new(&format!("^{}$", regex_parts.collect::<String>()));
        let regex = regex.expect("the regex is short, and consists of escaped text and converters");
        let weight = parts.iter().map(|part| match part {
            SegmentPart::Text(text) => text.len(),
            SegmentPart::Param(_) => 8,
        });
        Arc::new(Self {
            weight: weight.sum(),
            parts,
            regex,
        })
    }

    /// Returns a key that sorts matchers in the order in which they are tried: most literal text,
    /// then most parameters, then the most specific converters.
    pub fn sort_key(&self) -> impl Ord + use<'_> {
        let text = self.parts.iter().map(|part| match part {
            SegmentPart::Text(text) => text.len(),
            SegmentPart::Param(_) => 0,
        });
        (
            Reverse((text.sum::<usize>(), self.parts.len())),
            &self.parts,
        )
    }

    /// Estimates the cost of `capture` for `segment`, in the units of `MAX_MATCH_COST`.
    pub fn estimate_cost(&self, segment: &str) -> usize {
        self.weight * (segment.len() + 8)
    }

    /// Returns whether `segment` matches, and if so appends its parameter values to `captures`.
    pub fn capture<'p>(&self, segment: &'p str, captures: &mut Vec<&'p str>) -> bool {
        let matches = match self.parts[..] {
            [SegmentPart::Param(STR_CONVERTER)] => !segment.is_empty(),
            [SegmentPart::Param(_)] => self.regex.is_match(segment),
            _ => {
                let found = self.regex.captures(segment);
                let groups = found
                    .iter()
                    .flat_map(|found| found.iter().skip(1).flatten());
                captures.extend(groups.map(|group| group.as_str()));
                return found.is_some();
            }
        };
        captures.extend(matches.then_some(segment));
        matches
    }

    /// Builds the segment from `values`, or returns `None` if matching it captures other values.
    fn build_segment(&self, values: &mut impl Iterator<Item = String>) -> Option<String> {
        let (mut segment, mut encoded_values, mut captured) =
            (String::new(), Vec::new(), Vec::new());
        for part in &self.parts {
            match part {
                SegmentPart::Text(text) => segment.push_str(text),
                SegmentPart::Param(_) => {
                    encoded_values.push(path::encode(values.next()?.as_bytes()));
                    segment.push_str(encoded_values.last()?);
                }
            }
        }
        let matches =
            self.estimate_cost(&segment) <= MAX_MATCH_COST && self.capture(&segment, &mut captured);
        (matches && captured == encoded_values).then_some(segment)
    }
}

impl Pattern {
    pub(super) fn parse(text: &str, matchers: &mut MatcherCache) -> Result<Self> {
        let mut pattern = Self {
            text: text.into(),
            param_names: Vec::new(),
            converters: Vec::new(),
            segments: Vec::new(),
        };
        for segment in text.split('/').skip(1) {
            ensure!(
                !pattern.has_catch_all(),
                "a `path` parameter must come last"
            );
            ensure!(
                pattern.segments.len() < MAX_SEGMENTS,
                "a path has at most {MAX_SEGMENTS} segments"
            );
            let segment = pattern.parse_segment(segment, matchers)?;
            pattern.segments.push(segment);
        }
        pattern.segments.shrink_to_fit();
        pattern.param_names.shrink_to_fit();
        pattern.converters.shrink_to_fit();
        Ok(pattern)
    }

    /// Returns the pattern without its converters, which is OpenAPI's path template syntax.
    pub fn to_openapi_template(&self) -> String {
        let params = self.param_names.iter().zip(&self.converters);
        params.fold(self.text.clone(), |text, (name, converter)| {
            text.replace(&format!("{{{name}:{converter}}}"), &format!("{{{name}}}"))
        })
    }

    pub(super) fn has_catch_all(&self) -> bool {
        matches!(self.segments.last(), Some(Segment::CatchAll))
    }

    fn parse_segment(&mut self, segment: &str, matchers: &mut MatcherCache) -> Result<Segment> {
        let (mut parts, mut rest) = (Vec::new(), segment);
        while let Some((text, after)) = rest.split_once('{') {
            let param;
            (param, rest) = after.split_once('}').context("a `{` is not closed")?;
            parts.extend(parse_literal(text)?.map(SegmentPart::Text));
            let (name, converter) = param.split_once(':').unwrap_or((param, "str"));
            self.add_param_name(name)?;
            self.converters.push(converter.into());
            if converter == "path" {
                ensure!(
                    parts.is_empty() && rest.is_empty(),
                    "the `path` parameter `{name}` must be an entire segment"
                );
                return Ok(Segment::CatchAll);
            }
            let Some(converter_index) = CONVERTERS
                .iter()
                .position(|(known_name, _)| *known_name == converter)
            else {
                bail!("`{converter}` is not a converter; use str, int, float, uuid, slug or path");
            };
            parts.push(SegmentPart::Param(converter_index));
        }
        let tail = parse_literal(rest)?;
        if parts.is_empty() {
            let text = tail.unwrap_or_default();
            ensure!(
                text != "." && text != "..",
                "a `{text}` segment can never match, because request paths are normalized"
            );
            return Ok(Segment::Literal(text));
        }
        parts.extend(tail.map(SegmentPart::Text));
        matchers.get_or_compile(parts).map(Segment::Params)
    }

    fn add_param_name(&mut self, name: &str) -> Result<()> {
        ensure!(
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'),
            "`{name}` is not a parameter name; write `{{name}}`, `{{name:int}}` or `{{name:path}}`"
        );
        ensure!(
            !self.param_names.iter().any(|other| other == name),
            "the parameter `{name}` appears twice"
        );
        ensure!(
            self.param_names.len() < MAX_PARAMS,
            "a path has at most {MAX_PARAMS} parameters"
        );
        self.param_names.push(name.into());
        Ok(())
    }

    /// Returns the path that matches this pattern with exactly the values in `params`.
    pub(super) fn build_path(&self, params: &[(String, String)]) -> Result<String, UrlBuildError> {
        if let Some((name, _)) = params
            .iter()
            .find(|(name, _)| !self.param_names.contains(name))
        {
            let (pattern, name) = (self.text.clone(), name.clone());
            return Err(UrlBuildError::UnknownParam { pattern, name });
        }
        let get_value = |name: &String| match params.iter().find(|(key, _)| key == name) {
            Some((_, value)) => Ok(value.clone()),
            None => Err(UrlBuildError::MissingParam(name.clone())),
        };
        let values: Vec<_> = self
            .param_names
            .iter()
            .map(get_value)
            .collect::<Result<_, _>>()?;
        let url = self.substitute_values(values.into_iter());
        // A `.` or `..` segment would resolve to a different path.
        let url = url.filter(|url| path::normalize(url) == *url);
        url.ok_or_else(|| UrlBuildError::ValueMismatch(self.text.clone()))
    }

    fn substitute_values(&self, mut values: impl Iterator<Item = String>) -> Option<String> {
        let mut url = String::new();
        for segment in &self.segments {
            url.push('/');
            url += &match segment {
                Segment::Literal(text) => text.clone(),
                Segment::Params(matcher) => matcher.build_segment(&mut values)?,
                Segment::CatchAll => path::encode(values.next()?.as_bytes()).replace("%2F", "/"),
            };
        }
        // A browser reads `//name` as a host name. Only a slash in a parameter can be escaped.
        if url.starts_with("//") {
            let Segment::CatchAll = self.segments[0] else {
                return None;
            };
            url.replace_range(1..2, "%2F");
        }
        Some(url)
    }
}

/// Returns literal `text` in normalized percent-encoding, or `None` if it is empty.
fn parse_literal(text: &str) -> Result<Option<String>> {
    ensure!(!text.contains('}'), "a `}}` has no matching `{{`");
    ensure!(
        !text.contains(['?', '#']),
        "a route pattern must not contain `?` or `#`; read the query with `Query`"
    );
    Ok((!text.is_empty()).then(|| path::normalize_percent_encoding(text)))
}
