//! The routing table, which maps a host name and path to a tenant.
//!
//! The most specific host pattern applies: the exact name, then the longest wildcard, then the
//! tenants with no `hosts`. Among that pattern's tenants, the longest path prefix applies.

use std::{
    collections::{BTreeSet, HashMap},
    iter,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use crate::http::host_name::{HostPattern, domain_suffixes};

/// The host names and path prefix at which a tenant is served.
#[derive(Clone, Default, PartialEq)]
pub struct Placement {
    /// An empty list matches every host that no other tenant's pattern matches.
    pub hosts: Vec<HostPattern>,
    /// The prefix is normalized, and has no trailing slash.
    pub prefix: Option<Arc<str>>,
    /// Apps in one group may share a host name, and so cookies and the rest of a browser origin.
    pub trust_group: Option<String>,
    /// Whether the tenant has no address at all. `hosts` and `prefix` are then empty.
    pub is_private: bool,
}

impl Placement {
    /// Returns a placement that matches no request, and conflicts with no other.
    pub fn new_private() -> Self {
        Self {
            is_private: true,
            ..Self::default()
        }
    }

    /// Returns the host patterns as table keys. The empty key matches every host.
    fn list_host_keys(&self) -> impl Iterator<Item = &str> {
        let patterns = self.hosts.iter().map(HostPattern::as_str);
        patterns.chain((self.hosts.is_empty() && !self.is_private).then_some(""))
    }

    fn prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or("")
    }
}

/// Two tenants cannot both be added to the table.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PlacementConflict {
    #[error(
        "the app `{other_app}` is already at {host} with the prefix `{prefix}/`; change the \
         `hosts` or `prefix` of one of them"
    )]
    DuplicatePrefix {
        other_app: String,
        host: String,
        prefix: String,
    },
    #[error(
        "this app shares {host} with the app `{other_app}`, so in a browser each could read the \
         other's pages and cookies; give them different `hosts`, or if they trust each other, the \
         same `trust_group = \"NAME\"`"
    )]
    UntrustedSharedHost { other_app: String, host: String },
}

/// A set of tenants that may read one another's cookies.
#[derive(Clone, PartialEq)]
enum TrustDomain {
    App(String),
    Group(String),
    /// Tenants of more than one trust domain are served under a domain suffix.
    Mixed,
}

/// One tenant's entry in the routing table.
pub struct Mount<T> {
    pub tenant: T,
    pub name: String,
    pub placement: Placement,
    trust_domain: TrustDomain,
}

impl<T> Mount<T> {
    pub fn new(name: &str, placement: Placement, tenant: T) -> Arc<Self> {
        let trust_domain = (placement.trust_group.clone())
            .map_or_else(|| TrustDomain::App(name.into()), TrustDomain::Group);
        Arc::new(Self {
            tenant,
            name: name.into(),
            placement,
            trust_domain,
        })
    }
}

/// The tenants of one host pattern, by path prefix.
struct Site<T> {
    mounts: HashMap<String, Arc<Mount<T>>>,
    /// The non-empty keys of `mounts`, in order.
    prefixes: BTreeSet<Arc<str>>,
    max_prefix_length: usize,
    first_mount: Arc<Mount<T>>,
}

impl<T> Site<T> {
    /// Returns the mount with the longest prefix of `path`.
    fn find_by_prefix(&self, path: &str) -> Option<&Mount<T>> {
        if self.max_prefix_length == 0 {
            return Some(&self.first_mount);
        }
        let ends = path
            .match_indices('/')
            .map(|(index, _)| index)
            .chain([path.len()]);
        let ends = ends.take_while(|end| *end <= self.max_prefix_length);
        ends.filter_map(|end| self.mounts.get(&path[..end]))
            .last()
            .map(|mount| &**mount)
    }
}

pub struct RoutingTable<T> {
    /// Sites by exact host name. Tenants with no `hosts` are under the empty name.
    exact: HashMap<String, Site<T>>,
    /// Wildcard sites, by the domain after the `*.`.
    wildcards: HashMap<String, Site<T>>,
    /// For each domain, the trust domain of the tenants that are served at or below it.
    trust_domain_by_suffix: HashMap<String, TrustDomain>,
    by_name: HashMap<String, Arc<Mount<T>>>,
    /// The only public mount, if it matches every request.
    catch_all: Option<Arc<Mount<T>>>,
}

impl<T> Default for RoutingTable<T> {
    fn default() -> Self {
        Self {
            exact: HashMap::new(),
            wildcards: HashMap::new(),
            trust_domain_by_suffix: HashMap::new(),
            by_name: HashMap::new(),
            catch_all: None,
        }
    }
}

impl<T> RoutingTable<T> {
    /// Adds `tenant`, or fails and changes nothing if `placement` conflicts with another tenant's.
    pub fn insert(
        &mut self,
        name: &str,
        placement: Placement,
        tenant: T,
    ) -> Result<(), PlacementConflict> {
        self.insert_mount(&Mount::new(name, placement, tenant))
    }

    /// Adds `tenant` with no address.
    pub fn insert_private(&mut self, name: &str, tenant: T) {
        let mount = Mount::new(name, Placement::new_private(), tenant);
        self.by_name.insert(name.into(), mount);
    }

    pub fn insert_mount(&mut self, mount: &Arc<Mount<T>>) -> Result<(), PlacementConflict> {
        self.check_conflicts(mount, |_| true)?;
        let placement = &mount.placement;
        if !placement.is_private {
            let matches_all_requests = placement.hosts.is_empty() && placement.prefix.is_none();
            let is_first = self.exact.is_empty() && self.wildcards.is_empty();
            self.catch_all = (matches_all_requests && is_first).then(|| Arc::clone(mount));
        }
        for host in placement.list_host_keys() {
            self.insert_host(host, mount);
        }
        self.by_name.insert(mount.name.clone(), Arc::clone(mount));
        Ok(())
    }

    /// Returns a table with the mounts of `other` that `is_selected`, and those of `self` that are not.
    pub fn merge(
        &self,
        other: &Self,
        is_selected: impl Fn(&Mount<T>) -> bool,
    ) -> Result<Self, PlacementConflict> {
        let mut table = Self::default();
        let retained = self.mounts().filter(|mount| !is_selected(mount));
        for mount in retained.chain(other.mounts().filter(|mount| is_selected(mount))) {
            table.insert_mount(mount)?;
        }
        Ok(table)
    }

    /// Checks `mount` against the mounts for which `is_relevant` returns `true`.
    pub fn check_conflicts(
        &self,
        mount: &Mount<T>,
        is_relevant: impl Fn(&Mount<T>) -> bool,
    ) -> Result<(), PlacementConflict> {
        let prefix = mount.placement.prefix();
        for host in mount.placement.list_host_keys() {
            let site = match host.strip_prefix("*.") {
                Some(domain) => self.wildcards.get(domain),
                None => self.exact.get(host),
            };
            let Some(site) = site else { continue };
            let host_label = if host.is_empty() { "every host" } else { host };
            if let Some(other) = site.mounts.get(prefix).filter(|other| is_relevant(other)) {
                return Err(PlacementConflict::DuplicatePrefix {
                    other_app: other.name.clone(),
                    host: host_label.into(),
                    prefix: prefix.into(),
                });
            }
            // All of a site's mounts have the same trust domain.
            let mut others = iter::once(&site.first_mount).chain(site.mounts.values());
            if site.first_mount.trust_domain != mount.trust_domain
                && let Some(other) = others.find(|other| is_relevant(other))
            {
                return Err(PlacementConflict::UntrustedSharedHost {
                    other_app: other.name.clone(),
                    host: host_label.into(),
                });
            }
        }
        Ok(())
    }

    fn insert_host(&mut self, host: &str, mount: &Arc<Mount<T>>) {
        let (sites, domain) = match host.strip_prefix("*.") {
            Some(domain) => (&mut self.wildcards, domain),
            None => (&mut self.exact, host),
        };
        let site = sites.entry(domain.into()).or_insert_with(|| Site {
            mounts: HashMap::new(),
            prefixes: BTreeSet::new(),
            max_prefix_length: 0,
            first_mount: Arc::clone(mount),
        });
        let prefix = mount.placement.prefix();
        site.mounts.insert(prefix.into(), Arc::clone(mount));
        site.prefixes.extend(mount.placement.prefix.clone());
        site.max_prefix_length = site.max_prefix_length.max(prefix.len());
        for domain in domain_suffixes(domain) {
            let suffix_trust_domain = self
                .trust_domain_by_suffix
                .entry(domain.into())
                .or_insert_with(|| mount.trust_domain.clone());
            if *suffix_trust_domain != mount.trust_domain {
                *suffix_trust_domain = TrustDomain::Mixed;
            }
        }
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Arc<Mount<T>>> {
        self.by_name.values()
    }

    /// Returns the mounts that currently serve the hosts and prefix of `placement`.
    pub fn find_owners(&self, placement: &Placement) -> impl Iterator<Item = &Mount<T>> {
        placement
            .list_host_keys()
            .filter_map(|host| self.find(host, placement.prefix()))
    }

    /// Returns whether a cookie with `cookie_path` reaches the prefix of `app`, or of another app
    /// that shares a host pattern with it.
    pub fn overlaps_site_prefix(&self, app: &str, cookie_path: &str) -> bool {
        let directory = [cookie_path.trim_end_matches('/'), "/"].concat();
        let overlaps_site = |site: &Site<T>| {
            let first_below = (site.prefixes)
                .range::<str, _>((Included(&*directory), Unbounded))
                .next();
            first_below.is_some_and(|prefix| prefix.starts_with(&directory))
                || (site.find_by_prefix(cookie_path))
                    .is_some_and(|mount| mount.placement.prefix.is_some())
        };
        (self.get(app).into_iter())
            .flat_map(|mount| mount.placement.list_host_keys())
            .filter_map(|host| self.find_site(host))
            .any(overlaps_site)
    }

    pub fn catch_all(&self) -> Option<&Mount<T>> {
        self.catch_all.as_deref()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Mount<T>>> {
        self.by_name.get(name)
    }

    /// Returns the mount for `host` and `path`, both of which must be normalized.
    pub fn find(&self, host: &str, path: &str) -> Option<&Mount<T>> {
        self.find_site(host)?.find_by_prefix(path)
    }

    /// Returns whether a cookie for `domain`, which is also sent to every subdomain, would reach
    /// only the trust domain of `app`.
    pub fn owns_domain(&self, app: &str, domain: &str) -> bool {
        let Some(trust_domain) = self.get(app).map(|mount| &mount.trust_domain) else {
            return false;
        };
        let wildcard_site = domain_suffixes(domain).find_map(|domain| self.wildcards.get(domain));
        self.find_site(domain)
            .is_some_and(|site| site.first_mount.trust_domain == *trust_domain)
            && wildcard_site.is_none_or(|site| site.first_mount.trust_domain == *trust_domain)
            && self
                .trust_domain_by_suffix
                .get(domain)
                .is_none_or(|suffix_trust_domain| suffix_trust_domain == trust_domain)
    }

    /// Returns whether a tenant outside the trust domain of `app` is served at or below `domain`.
    pub fn shares_domain(&self, app: &str, domain: &str) -> bool {
        let trust_domain = self.get(app).map(|mount| &mount.trust_domain);
        // This site serves the subdomains of `domain` that no more specific pattern matches.
        let fallback = domain_suffixes(domain)
            .find_map(|domain| self.wildcards.get(domain))
            .or_else(|| self.exact.get(""));
        let sites = [self.find_site(domain), fallback].into_iter().flatten();
        let suffix_trust_domain = self.trust_domain_by_suffix.get(domain);
        (sites
            .map(|site| &site.first_mount.trust_domain)
            .chain(suffix_trust_domain))
        .any(|other| Some(other) != trust_domain)
    }

    fn find_site(&self, host: &str) -> Option<&Site<T>> {
        let by_wildcard = || {
            domain_suffixes(host)
                .skip(1)
                .find_map(|domain| self.wildcards.get(domain))
        };
        self.exact
            .get(host)
            .or_else(by_wildcard)
            .or_else(|| self.exact.get(""))
    }
}
