//! Fuzz checks for tenant routing and cookie isolation.

use http::{HeaderMap, header::SET_COOKIE};

use super::{Placement, RoutingTable, cookies::remove_foreign_cookies};
use crate::{
    fuzz_input::{parse_header_values, split_fields},
    http::{host_name::parse_host_header, path},
};

/// Checks that the routing table selects the same tenant as a linear search. `input` is a `Host`
/// header, a path, then one tenant's host pattern and prefix per line.
pub fn check_tenant_table(input: &str) {
    let [authority, target, tenants] = split_fields(input);
    let Some(host) = parse_host_header(authority) else {
        return;
    };
    let is_host_byte =
        |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9') || b"-_.[:]".contains(&byte);
    assert!(host.bytes().all(is_host_byte));
    for variant in [host.to_ascii_uppercase(), format!("{host}.:8000")] {
        assert_eq!(parse_host_header(&variant).as_ref(), Some(&host));
    }

    let (mut table, mut entries) = (RoutingTable::default(), Vec::new());
    for (index, line) in tenants.lines().take(16).enumerate() {
        let (pattern, prefix) = line.split_at(line.find('/').unwrap_or(line.len()));
        let prefix = path::normalize(prefix).trim_end_matches('/').to_owned();
        let placement = Placement {
            hosts: pattern.parse().into_iter().collect(),
            prefix: Some(prefix.into()),
            trust_group: Some("all".into()),
            is_private: false,
        };
        let is_duplicate = entries.iter().any(|(_, other)| *other == placement);
        let result = table.insert(&index.to_string(), placement.clone(), index);
        assert_eq!(result.is_err(), is_duplicate);
        entries.extend((!is_duplicate).then_some((index, placement)));
    }

    let get_specificity = |placement: &Placement| match placement.hosts.first() {
        None => Some(0),
        Some(pattern) if pattern.as_str() == host => Some(usize::MAX),
        Some(pattern) => pattern.matches(&host).then_some(pattern.as_str().len()),
    };
    let max_specificity = entries
        .iter()
        .filter_map(|(_, placement)| get_specificity(placement))
        .max();
    let target = path::normalize(&format!("/{target}")).into_owned();
    let candidates = entries.iter().filter_map(|(index, placement)| {
        let prefix = placement.prefix.as_deref()?;
        path::strip_prefix(&target, prefix)?;
        (get_specificity(placement)? == max_specificity?).then_some((prefix.len(), *index))
    });
    let expected = candidates.max().map(|(_, index)| index);
    assert_eq!(
        table.find(&host, &target).map(|mount| mount.tenant),
        expected
    );
}

/// Checks that a browser sends no cookie that passes the filter to another tenant. Each line of
/// `input` is a `Set-Cookie` value.
pub fn check_cookie_domains(input: &[u8]) {
    let mut table = RoutingTable::default();
    for (name, hosts) in [
        ("sender", ["a.t", "b.t", "*.c.t"]),
        ("other", ["d.t", "e.b.t", "*.f.c.t"]),
    ] {
        let placement = Placement {
            hosts: hosts.map(|host| host.parse().unwrap()).into(),
            ..Placement::default()
        };
        table.insert(name, placement, ()).unwrap();
    }
    let lines = Vec::from_iter(parse_header_values(input));
    let mut headers = HeaderMap::from_iter(lines.iter().map(|line| (SET_COOKIE, line.clone())));
    let removed_count =
        remove_foreign_cookies(&mut headers, |domain| table.owns_domain("sender", domain));
    let retained_lines = Vec::from_iter(headers.get_all(SET_COOKIE));
    assert_eq!(retained_lines.len() + removed_count, lines.len());
    for line in &lines {
        let text = String::from_utf8_lossy(line.as_bytes()).to_ascii_lowercase();
        if !retained_lines.contains(&line) {
            assert!(text.contains("domain"));
            continue;
        }
        let cookie = cookie::Cookie::parse(text).ok();
        let Some(domain) = cookie.as_ref().and_then(|cookie| cookie.domain()) else {
            continue;
        };
        for foreign_host in ["d.t", "e.b.t", "x.f.c.t"] {
            assert!(foreign_host != domain && !foreign_host.ends_with(&format!(".{domain}")));
        }
        assert!(!domain.ends_with(".f.c.t"));
    }
}
