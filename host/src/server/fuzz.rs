//! The fuzz check for the `X-Forwarded-*` headers.

use std::net::IpAddr;

use http::HeaderValue;

use super::ReloadableServerConfig;
use crate::{fuzz_input::parse_headers, http::ClientInfo};

/// Checks that a client cannot spoof its address or scheme with the headers in `input`.
pub fn check_forwarded_for(input: &[u8]) {
    let config = ReloadableServerConfig {
        trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
        ..Default::default()
    };
    let [proxy, untrusted_peer] = [[10, 0, 0, 1], [192, 0, 2, 1]].map(IpAddr::from);
    let resolve_client = |address, headers: &_| {
        let peer = ClientInfo {
            address,
            is_secure: false,
            is_proxied: false,
        };
        let client = config.resolve_client(peer, headers);
        assert_eq!(client.is_proxied, address == proxy);
        (client.address, client.is_secure)
    };
    let headers = parse_headers(input);
    assert_eq!(
        resolve_client(untrusted_peer, &headers),
        (untrusted_peer, false)
    );
    let (address, _) = resolve_client(proxy, &headers);
    assert_eq!(address, address.to_canonical());

    // A proxy either adds a header line or extends the client's last one.
    for extends_line in [false, true] {
        let mut forwarded_headers = headers.clone();
        for (name, proxy_value) in [
            ("x-forwarded-for", "192.0.2.1, 10.0.0.2"),
            ("x-forwarded-proto", "http"),
        ] {
            let last_line = headers
                .get_all(name)
                .iter()
                .next_back()
                .filter(|_| extends_line);
            let prefix = last_line.map(|line| [line.as_bytes(), b","].concat());
            let line = [&prefix.unwrap_or_default(), proxy_value.as_bytes()].concat();
            forwarded_headers.append(name, HeaderValue::try_from(line).unwrap());
        }
        assert_eq!(
            resolve_client(proxy, &forwarded_headers),
            (untrusted_peer, false)
        );
    }
}
