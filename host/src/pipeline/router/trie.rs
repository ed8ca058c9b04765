//! A trie of path segments. At each node a literal has priority over a segment with parameters,
//! which has priority over a `{name:path}` catch-all.

use std::sync::Arc;

use http::Method;

use super::pattern::{MAX_MATCH_COST, Matcher, Segment};

/// The methods of one path pattern, each with its route id.
pub(super) type Endpoints = Vec<(Method, usize)>;

#[derive(Default)]
pub(super) struct Node {
    endpoints: Endpoints,
    /// The children for literal segments, in order. A map would be several times as large.
    literals: Vec<(Box<str>, Box<Node>)>,
    /// The children for segments with parameters, most specific first.
    params: Vec<(Arc<Matcher>, Box<Node>)>,
    catch_all: Endpoints,
}

impl Node {
    /// Returns the endpoints of the pattern `segments`, and inserts any missing nodes.
    pub fn endpoints_mut(&mut self, segments: &[Segment]) -> &mut Endpoints {
        let Some((first, remaining)) = segments.split_first() else {
            return &mut self.endpoints;
        };
        let child = match first {
            Segment::CatchAll => return &mut self.catch_all,
            Segment::Literal(text) => {
                let index = self.find_literal(text).unwrap_or_else(|index| {
                    (self.literals).insert(index, (text.as_str().into(), Box::default()));
                    index
                });
                &mut self.literals[index].1
            }
            Segment::Params(matcher) => {
                let position = self
                    .params
                    .binary_search_by(|(other, _)| other.sort_key().cmp(&matcher.sort_key()));
                let index = position.unwrap_or_else(|index| {
                    self.params
                        .insert(index, (Arc::clone(matcher), Box::default()));
                    index
                });
                &mut self.params[index].1
            }
        };
        child.endpoints_mut(remaining)
    }

    /// Returns the index of `segment` in `literals`, or else the index at which to insert it.
    fn find_literal(&self, segment: &str) -> Result<usize, usize> {
        (self.literals).binary_search_by_key(&segment, |(text, _)| text)
    }

    /// Calls `select_route` for each matching pattern, most specific first, until it returns an id.
    /// `path` is the text after the last slash consumed. No node is visited twice. The result is
    /// invalid if `cost` exceeds `MAX_MATCH_COST` on return.
    pub fn search<'n, 'p>(
        &'n self,
        path: Option<&'p str>,
        captures: &mut Vec<&'p str>,
        cost: &mut usize,
        select_route: &mut impl FnMut(&'n Endpoints) -> Option<usize>,
    ) -> Option<usize> {
        let Some(path) = path else {
            return select_route(&self.endpoints);
        };
        let (segment, remaining_path) = path
            .split_once('/')
            .map_or((path, None), |(segment, remaining_path)| {
                (segment, Some(remaining_path))
            });
        if let Ok(index) = self.find_literal(segment)
            && let (_, child) = &self.literals[index]
            && let Some(route) = child.search(remaining_path, captures, cost, select_route)
        {
            return Some(route);
        }
        let capture_count = captures.len();
        for (matcher, child) in &self.params {
            *cost += matcher.estimate_cost(segment);
            if *cost > MAX_MATCH_COST {
                return None;
            }
            if matcher.capture(segment, captures)
                && let Some(route) = child.search(remaining_path, captures, cost, select_route)
            {
                return Some(route);
            }
            captures.truncate(capture_count);
        }
        select_route(&self.catch_all).inspect(|_| captures.push(path))
    }
}
