//! The route table, which matches a request to a route and builds the path of a named route.

mod body_limits;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod pattern;
mod trie;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderValue, Method, StatusCode, header::ALLOW};

pub use self::{body_limits::BodyLimit, pattern::UrlBuildError};
use self::{
    body_limits::BodyLimits,
    pattern::{MAX_MATCH_COST, MatcherCache, Pattern},
    trie::Node,
};
use super::StaticPage;
use crate::{
    http::{Problem, parse_method, path},
    manifest::{MAX_LAYERS, MAX_METHODS, MAX_PATTERN_BYTES, MAX_ROUTES, RouteEntry, RouterEntry},
    telemetry::metrics::RouteMetrics,
    websocket::WebSocketRoute,
};

/// Maximum number of segments in all routes. Each can add a trie node of about 300 bytes.
const MAX_TOTAL_SEGMENTS: usize = 100_000;

pub struct Route {
    pub pattern: Pattern,
    /// The step ids of the router middleware, the route middleware and the handler, in that order.
    pub steps: Vec<u32>,
    pub streams_body: bool,
    pub methods: Vec<Method>,
    pub handler: u32,
    pub websocket: Option<Arc<WebSocketRoute>>,
    /// The host's response once `steps` have run. Such a route has no handler.
    pub page: Option<Box<StaticPage>>,
    /// The route's entry in the tenant's metrics, which is created at its first request.
    pub(super) metrics: OnceLock<Arc<RouteMetrics>>,
}

pub enum Routing {
    Found { route: usize, params: Vec<String> },
    MethodNotAllowed { allow: String },
    NotFound,
}

impl Routing {
    pub fn route_id(&self) -> Option<usize> {
        match self {
            Self::Found { route, .. } => Some(*route),
            Self::MethodNotAllowed { .. } | Self::NotFound => None,
        }
    }

    pub fn params(&self) -> &[String] {
        match self {
            Self::Found { params, .. } => params,
            Self::MethodNotAllowed { .. } | Self::NotFound => &[],
        }
    }

    /// Returns the 404 or 405 for a request that has no handler to run.
    pub fn to_problem(&self) -> Box<Problem> {
        let Self::MethodNotAllowed { allow } = self else {
            return Problem::from_status(StatusCode::NOT_FOUND);
        };
        let allow = HeaderValue::try_from(allow).expect("methods are tokens");
        Problem::from_status(StatusCode::METHOD_NOT_ALLOWED).with_header(ALLOW, allow)
    }
}

#[derive(Default)]
pub struct Router {
    routes: Vec<Route>,
    root: Node,
    ids_by_name: HashMap<String, usize>,
    segment_count: usize,
    body_limits: Option<Box<BodyLimits>>,
}

/// The settings that a route inherits from its enclosing routers.
#[derive(Default)]
struct Scope {
    prefix: String,
    name: String,
    layers: Vec<u32>,
    body_limit: Option<u64>,
}

impl Router {
    pub fn new(root: &RouterEntry) -> Result<Self> {
        let mut router = Self::default();
        router.add_router(root, &Scope::default(), &mut MatcherCache::default())?;
        router.routes.shrink_to_fit();
        if root.body_limit.is_some() {
            router.body_limits.get_or_insert_default().app = root.body_limit;
        }
        Ok(router)
    }

    pub fn len(&self) -> usize {
        self.routes.len()
    }

    pub fn get_route(&self, id: usize) -> &Route {
        &self.routes[id]
    }

    /// Returns the body limit for `route_id`, or `None` if the app sets no limit anywhere.
    pub fn get_body_limit(&self, route_id: Option<usize>) -> Option<BodyLimit> {
        Some(self.body_limits.as_ref()?.get_limit(route_id))
    }

    /// Finds the most specific route that matches `method` and the normalized `path`.
    pub fn find(&self, method: &Method, path: &str) -> Routing {
        let (mut captures, mut allowed, mut cost) = (Vec::new(), BTreeSet::new(), 0);
        let found = self.root.search(
            Some(&path[1..]),
            &mut captures,
            &mut cost,
            &mut |endpoints| {
                let find_endpoint =
                    |expected: &Method| endpoints.iter().find(|(method, _)| method == expected);
                let fall_back_to_get =
                    || find_endpoint(&Method::GET).filter(|_| method == Method::HEAD);
                let found = find_endpoint(method).or_else(fall_back_to_get);
                if found.is_none() && allowed.len() < MAX_METHODS {
                    allowed.extend(endpoints.iter().map(|(method, _)| method.as_str()));
                }
                found.map(|(_, route)| *route)
            },
        );
        if cost > MAX_MATCH_COST {
            return Routing::NotFound;
        }
        if let Some(route) = found {
            let params = captures.into_iter().map(path::decode).collect();
            return Routing::Found { route, params };
        }
        if allowed.is_empty() {
            return Routing::NotFound;
        }
        if allowed.contains("GET") {
            allowed.insert("HEAD");
        }
        let allow = Vec::from_iter(allowed).join(", ");
        Routing::MethodNotAllowed { allow }
    }

    pub fn url_for(
        &self,
        name: &str,
        params: &[(String, String)],
    ) -> Result<String, UrlBuildError> {
        let id = self
            .ids_by_name
            .get(name)
            .ok_or(UrlBuildError::UnknownRoute)?;
        self.routes[*id].pattern.build_path(params)
    }

    /// Adds a GET route for `page` at the literal `path`, unless the app has one with that pattern.
    pub fn add_page(&mut self, path: &str, page: StaticPage, steps: &[u32]) -> Result<()> {
        let is_literal =
            path.starts_with('/') && !path.contains('{') && path.len() <= MAX_PATTERN_BYTES;
        ensure!(
            is_literal,
            "the path `{path:.200}` must start with `/`, have no parameters, and have at most \
             {MAX_PATTERN_BYTES} bytes"
        );
        let pattern = Pattern::parse(path, &mut MatcherCache::default())?;
        let endpoints = self.root.endpoints_mut(&pattern.segments);
        if endpoints.iter().all(|(method, _)| method != Method::GET) {
            endpoints.reserve_exact(1);
            endpoints.push((Method::GET, self.routes.len()));
            self.routes.reserve_exact(1);
            self.routes.push(Route {
                pattern,
                steps: steps.to_vec(),
                streams_body: false,
                methods: Vec::new(),
                handler: 0,
                websocket: None,
                page: Some(Box::new(page)),
                metrics: OnceLock::new(),
            });
        }
        Ok(())
    }

    fn add_router(
        &mut self,
        entry: &RouterEntry,
        outer: &Scope,
        matchers: &mut MatcherCache,
    ) -> Result<()> {
        let prefix = &entry.prefix;
        ensure!(
            prefix.is_empty() || prefix.starts_with('/'),
            "the router prefix `{prefix:.200}` must start with `/`"
        );
        let scope = Scope {
            prefix: [&outer.prefix, prefix.trim_end_matches('/')].concat(),
            name: match &entry.name {
                Some(name) => format!("{}{name}.", outer.name),
                None => outer.name.clone(),
            },
            layers: [&outer.layers[..], &entry.layers].concat(),
            body_limit: entry.body_limit.or(outer.body_limit),
        };
        ensure!(
            scope.prefix.len().max(scope.name.len()) <= MAX_PATTERN_BYTES,
            "the router `{prefix:.200}` has a prefix of {} bytes and a name of {} bytes, including \
             those of enclosing routers; each has at most {MAX_PATTERN_BYTES} bytes",
            scope.prefix.len(),
            scope.name.len()
        );
        ensure!(
            scope.layers.len() <= MAX_LAYERS,
            "the router `{prefix:.200}` has {} layers, including those of enclosing routers; a \
             route has at most {MAX_LAYERS} layers",
            scope.layers.len()
        );
        for route in &entry.routes {
            let result = self.add_route(route, &scope, matchers);
            result.with_context(|| format!("route `{}{:.200}`", scope.prefix, route.path))?;
        }
        (entry.routers.iter()).try_for_each(|inner| self.add_router(inner, &scope, matchers))
    }

    fn add_route(
        &mut self,
        entry: &RouteEntry,
        scope: &Scope,
        matchers: &mut MatcherCache,
    ) -> Result<()> {
        let id = self.routes.len();
        ensure!(id < MAX_ROUTES, "an app has at most {MAX_ROUTES} routes");
        let methods = parse_methods(&entry.methods)?;
        let steps = [&scope.layers[..], &entry.layers, &[entry.handler]].concat();
        ensure!(
            steps.len() <= MAX_LAYERS + 1,
            "a route has at most {MAX_LAYERS} layers, but this one has {}",
            steps.len() - 1
        );

        // The root route of a mounted router matches with or without a trailing slash.
        let is_mounted_root = !scope.prefix.is_empty() && matches!(&*entry.path, "" | "/");
        ensure!(
            is_mounted_root || entry.path.starts_with('/'),
            "a path must start with `/`"
        );
        let text = [
            &*scope.prefix,
            if is_mounted_root { "" } else { &entry.path },
        ]
        .concat();
        ensure!(
            text.len() <= MAX_PATTERN_BYTES,
            "a path has at most {MAX_PATTERN_BYTES} bytes, but this one has {}",
            text.len()
        );
        let pattern = Pattern::parse(&text, matchers)?;
        self.segment_count += pattern.segments.len();
        ensure!(
            self.segment_count <= MAX_TOTAL_SEGMENTS,
            "an app's routes have at most {MAX_TOTAL_SEGMENTS} segments together"
        );
        self.register_endpoints(&pattern, &methods, id)?;
        if is_mounted_root && !pattern.has_catch_all() {
            self.register_endpoints(&Pattern::parse(&(text + "/"), matchers)?, &methods, id)?;
        }

        if let Some(name) = &entry.name {
            self.register_name(name, scope, &pattern, id)?;
        }
        if let Some(max_bytes) = entry.body_limit.or(scope.body_limit) {
            let limits = self.body_limits.get_or_insert_default();
            limits.routes.insert(id, max_bytes);
        }
        let websocket = (entry.websocket.as_ref())
            .map(|entry| WebSocketRoute::new(entry, &pattern.text))
            .transpose()?;
        self.routes.push(Route {
            pattern,
            steps,
            streams_body: entry.streams_body,
            methods,
            handler: entry.handler,
            websocket,
            page: None,
            metrics: OnceLock::new(),
        });
        Ok(())
    }

    /// Makes route `id` available to `url_for`. Routes that share a name must share a pattern.
    fn register_name(
        &mut self,
        name: &str,
        scope: &Scope,
        pattern: &Pattern,
        id: usize,
    ) -> Result<()> {
        ensure!(
            name.len() <= MAX_PATTERN_BYTES,
            "a route name has at most {MAX_PATTERN_BYTES} bytes, but this one has {}",
            name.len()
        );
        let name = [&*scope.name, name].concat();
        let first_id = *self.ids_by_name.entry(name.clone()).or_insert(id);
        if let Some(other) = self.routes.get(first_id)
            && other.pattern.text != pattern.text
        {
            bail!(
                "the route `{}` already has the name `{name}`; rename one",
                other.pattern.text
            );
        }
        Ok(())
    }

    fn register_endpoints(
        &mut self,
        pattern: &Pattern,
        methods: &[Method],
        id: usize,
    ) -> Result<()> {
        let endpoints = self.root.endpoints_mut(&pattern.segments);
        endpoints.reserve_exact(methods.len());
        for method in methods {
            if let Some((_, other)) = endpoints
                .iter()
                .find(|(other_method, _)| other_method == method)
            {
                let other = &self.routes[*other].pattern.text;
                bail!("duplicate route: {method} {other} is already defined; remove or change one");
            }
            endpoints.push((method.clone(), id));
        }
        ensure!(
            endpoints.len() <= MAX_METHODS,
            "a path has at most {MAX_METHODS} methods"
        );
        Ok(())
    }
}

fn parse_methods(names: &[String]) -> Result<Vec<Method>> {
    ensure!(
        (1..=MAX_METHODS).contains(&names.len()),
        "a route has 1 to {MAX_METHODS} methods, but this one has {}",
        names.len()
    );
    let names: BTreeSet<_> = names.iter().map(|name| name.to_ascii_uppercase()).collect();
    let parse = |name: &String| parse_method(name).map_err(anyhow::Error::msg);
    names.iter().map(parse).collect()
}

#[cfg(test)]
mod tests;
