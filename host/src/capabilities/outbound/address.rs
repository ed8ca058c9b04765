//! Classifies IP addresses as public or special-purpose. A wildcard grant allows only public ones.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

const fn ipv4_net(a: u8, b: u8, c: u8, d: u8, prefix_length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix_length)
}

const fn ipv6_net(a: u16, b: u16, prefix_length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix_length)
}

const SPECIAL_V4: [Ipv4Net; 15] = [
    ipv4_net(0, 0, 0, 0, 8),        // this network
    ipv4_net(10, 0, 0, 0, 8),       // private
    ipv4_net(100, 64, 0, 0, 10),    // carrier-grade NAT
    ipv4_net(127, 0, 0, 0, 8),      // loopback
    ipv4_net(168, 63, 129, 16, 32), // Azure platform services
    ipv4_net(169, 254, 0, 0, 16),   // link-local, including most clouds' metadata services
    ipv4_net(172, 16, 0, 0, 12),    // private
    ipv4_net(192, 0, 0, 0, 24),     // protocol assignments
    ipv4_net(192, 0, 2, 0, 24),     // documentation
    ipv4_net(192, 88, 99, 0, 24),   // 6to4 relays
    ipv4_net(192, 168, 0, 0, 16),   // private
    ipv4_net(198, 18, 0, 0, 15),    // benchmarking
    ipv4_net(198, 51, 100, 0, 24),  // documentation
    ipv4_net(203, 0, 113, 0, 24),   // documentation
    ipv4_net(224, 0, 0, 0, 3),      // multicast, reserved and broadcast
];

const GLOBAL_UNICAST: Ipv6Net = ipv6_net(0x2000, 0, 3);
/// A NAT64 gateway translates an address with this prefix to the IPv4 address in its last 4 bytes.
const NAT64: Ipv6Net = ipv6_net(0x64, 0xff9b, 96);
/// The special-purpose networks within `GLOBAL_UNICAST`.
const SPECIAL_V6: [Ipv6Net; 4] = [
    ipv6_net(0x2001, 0, 23),     // protocol assignments, including Teredo
    ipv6_net(0x2001, 0xdb8, 32), // documentation
    ipv6_net(0x2002, 0, 16),     // 6to4
    ipv6_net(0x3fff, 0, 20),     // documentation
];

pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|net| net.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        IpAddr::V6(address) => {
            GLOBAL_UNICAST.contains(&address)
                && !SPECIAL_V6.iter().any(|net| net.contains(&address))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPECIAL: &str = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 \
        100.100.100.200 100.127.255.255 127.0.0.1 127.255.255.255 168.63.129.16 169.254.169.254 \
        172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.0 192.168.255.255 \
        198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 \
        :: ::1 ::7f00:1 ::ffff:0:7f00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:7f00:1:: \
        3fff::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    const PUBLIC: &str = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 \
        126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 \
        192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 \
        2001:200::1 2600::1 2a00::1";

    #[test]
    fn mapped_and_nat64_addresses_are_classified_as_their_ipv4_address() {
        for (list, expected) in [(SPECIAL, false), (PUBLIC, true)] {
            for text in list.split_whitespace() {
                let prefixes = match text.contains(':') {
                    true => &[""][..],
                    false => &["", "::ffff:", "64:ff9b::"],
                };
                for form in prefixes.iter().map(|prefix| format!("{prefix}{text}")) {
                    assert_eq!(is_public(form.parse().unwrap()), expected, "{form}");
                }
            }
        }
    }
}
