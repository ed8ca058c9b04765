//! Tests the `permessage-deflate` extension.

use std::io::{Read, Write};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Control, OpCode},
};

use crate::support::*;

const ENABLED: &str = "--websocket-compression";
const NEGOTIATED_EXTENSION: &str =
    "permessage-deflate; server_no_context_takeover; client_no_context_takeover";
/// The next five constants are bits and opcodes of a frame's first byte.
const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const PING: u8 = 9;

/// This client reads and writes frames itself, because tungstenite rejects compressed frames.
struct RawWebSocket(std::net::TcpStream);

struct Received {
    opcode: OpCode,
    is_compressed: bool,
    wire_length: usize,
    data: Vec<u8>,
}

impl RawWebSocket {
    /// Offers compression as browsers do.
    fn connect(client: &Client, target: &str) -> Self {
        let offer = (
            "sec-websocket-extensions",
            "permessage-deflate; client_max_window_bits",
        );
        let socket = client.try_open_websocket(target, &[offer]).unwrap();
        Self(socket.stream.get_ref().try_clone().unwrap())
    }

    /// Sends one frame with a masking key of zero.
    fn send(&mut self, first_byte: u8, payload: &[u8]) -> &mut Self {
        let mut frame = Vec::new();
        let header = FrameHeader {
            mask: Some([0; 4]),
            ..FrameHeader::default()
        };
        header.format(payload.len() as u64, &mut frame).unwrap();
        frame[0] = first_byte;
        self.0.write_all(&[&frame, payload].concat()).unwrap();
        self
    }

    fn read_frame(&mut self) -> (FrameHeader, Vec<u8>) {
        let mut bytes = Vec::new();
        let (header, length) = loop {
            let mut byte = [0];
            self.0.read_exact(&mut byte).unwrap();
            bytes.extend(byte);
            if let Some(parsed) = FrameHeader::parse(&mut std::io::Cursor::new(&bytes)).unwrap() {
                break parsed;
            }
        };
        let mut payload = vec![0; length as usize];
        self.0.read_exact(&mut payload).unwrap();
        (header, payload)
    }

    /// Returns the next message or control frame, inflated with no earlier context.
    fn receive(&mut self) -> Received {
        let (first, mut data) = self.read_frame();
        let mut is_final = first.is_final;
        while !is_final {
            let (header, payload) = self.read_frame();
            assert!(u8::from(header.opcode) == 0 && !header.rsv1, "{header:?}");
            data.extend(payload);
            is_final = header.is_final;
        }
        let wire_length = data.len();
        if first.rsv1 {
            let stream = [&std::mem::take(&mut data)[..], b"\0\0\xff\xff\x03\0"].concat();
            DeflateDecoder::new(&stream[..])
                .read_to_end(&mut data)
                .unwrap();
        }
        Received {
            opcode: first.opcode,
            is_compressed: first.rsv1,
            wire_length,
            data,
        }
    }

    #[track_caller]
    fn read_close_code(&mut self) -> u16 {
        let close = self.receive();
        assert_eq!(close.opcode, OpCode::Control(Control::Close));
        u16::from_be_bytes([close.data[0], close.data[1]])
    }
}

fn compress(message: &[u8]) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).unwrap();
    // A flush that first has to drain earlier output does not write the suffix.
    while !encoder.get_ref().ends_with(b"\0\0\xff\xff") {
        encoder.flush().unwrap();
    }
    encoder
        .get_ref()
        .strip_suffix(b"\0\0\xff\xff")
        .unwrap()
        .into()
}

fn get_agreed_extensions(client: &Client, offer: &str) -> Option<String> {
    let socket = client
        .try_open_websocket("/talk", &[("sec-websocket-extensions", offer)])
        .unwrap();
    let agreed = socket.headers.get("sec-websocket-extensions")?;
    Some(agreed.to_str().unwrap().into())
}

#[test]
fn compression_is_off_by_default() {
    let host = run("realtime-app").start();
    assert_eq!(get_agreed_extensions(&host, "permessage-deflate"), None);
    let mut socket = RawWebSocket::connect(&host, "/talk");
    assert!(
        !socket
            .send(FINAL | BINARY, &[0; 1000])
            .receive()
            .is_compressed
    );
    socket.send(FINAL | COMPRESSED | TEXT, &compress(b"text"));
    assert_eq!(socket.read_close_code(), 1002);
}

#[test]
fn the_first_offer_that_the_host_can_meet_is_accepted() {
    let host = run("realtime-app").flags(ENABLED).start();
    for (parameters, expected_suffix) in [
        ("", Some("")),
        ("; client_max_window_bits", Some("")),
        (
            ";client_max_window_bits=\"9\"; server_no_context_takeover",
            Some(""),
        ),
        (
            "; server_max_window_bits=15",
            Some("; server_max_window_bits=15"),
        ),
        ("; server_max_window_bits=10, permessage-deflate", Some("")),
        ("; server_max_window_bits=10", None),
        ("; server_max_window_bits", None),
        ("; client_max_window_bits=16", None),
        ("; client_no_context_takeover=1", None),
        (
            "; client_no_context_takeover; client_no_context_takeover",
            None,
        ),
        ("; unknown", None),
        ("-other", None),
    ] {
        let agreed = get_agreed_extensions(&host, &format!("permessage-deflate{parameters}"));
        let expected = expected_suffix.map(|suffix| [NEGOTIATED_EXTENSION, suffix].concat());
        assert_eq!(agreed, expected, "{parameters}");
    }
}

#[test]
fn messages_of_every_size_are_inflated_and_compressed() {
    let host = run("realtime-app").flags(ENABLED).start();
    let mut socket = RawWebSocket::connect(&host, "/talk");
    for length in [0, 255, 256, 8193, 32_768, 32_769, 65_536, MIB] {
        let reply = socket
            .send(
                FINAL | COMPRESSED | BINARY,
                &compress(&random_bytes(length)),
            )
            .receive();
        assert!(reply.data == random_bytes(length), "{length}");
        assert_eq!(
            (reply.opcode.into(), reply.is_compressed),
            (BINARY, length >= 256)
        );

        let text = "é".repeat(length / 2);
        let reply = socket
            .send(FINAL | COMPRESSED | TEXT, &compress(text.as_bytes()))
            .receive();
        assert!(
            u8::from(reply.opcode) == TEXT && reply.data == text.as_bytes(),
            "{length}"
        );
        assert!(
            reply.wire_length < 256 + length / 20,
            "{length}: {}",
            reply.wire_length
        );
    }
}

#[test]
fn the_examples_of_rfc_7692_are_read_when_mixed_with_other_frames() {
    let host = run("realtime-app").flags(ENABLED).start();
    let mut socket = RawWebSocket::connect(&host, "/talk");
    let payloads: [&[u8]; 4] = [
        b"\xf2\x48\xcd\xc9\xc9\x07\x00",
        b"\x00\x05\x00\xfa\xffHello\x00",
        b"\xf3\x48\xcd\xc9\xc9\x07\x00\x00",
        b"\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00",
    ];
    for payload in payloads {
        socket
            .send(FINAL | COMPRESSED | TEXT, payload)
            .send(FINAL | TEXT, b"Hello");
    }
    for _ in 0..2 * payloads.len() {
        assert_eq!(socket.receive().data, b"Hello");
    }
    let (start, end) = payloads[0].split_at(3);
    socket
        .send(COMPRESSED | TEXT, start)
        .send(FINAL | PING, b"ping");
    assert_eq!(socket.receive().data, b"ping");
    assert_eq!(socket.send(FINAL, end).receive().data, b"Hello");
}

#[test]
fn each_member_of_a_channel_gets_the_encoding_that_it_negotiated() {
    let host = run("probe").flags(ENABLED).start();
    let mut compressed = RawWebSocket::connect(&host, "/ws/room");
    let mut plain = host.open_websocket("/ws/room");
    let texts = [300, 100_000, 10, 300_000].map(|length| "a".repeat(length));
    texts.iter().for_each(|text| _ = plain.send(text.as_str()));
    for text in texts {
        assert!(plain.receive_text() == text && compressed.receive().data == text.as_bytes());
    }
}

#[test]
fn an_invalid_or_oversized_message_closes_the_socket() {
    let host = run("realtime-app")
        .flags(ENABLED)
        .flags("--message-limit 100KiB")
        .start();
    let oversized = vec![b'a'; 100 * 1024 + 1];
    for (first_byte, payload, expected) in [
        (COMPRESSED | TEXT, compress(&oversized), 1009),
        (COMPRESSED | TEXT, compress(&vec![b'a'; 8 * MIB]), 1009),
        (TEXT, oversized, 1009),
        (COMPRESSED | TEXT, compress(b"\xff"), 1007),
        (COMPRESSED | BINARY, vec![0xff; 10], 1007),
        (
            COMPRESSED | BINARY,
            b"\x03\0after the final block".into(),
            1007,
        ),
        (COMPRESSED | PING, Vec::new(), 1002),
    ] {
        let mut socket = RawWebSocket::connect(&host, "/talk");
        let code = socket.send(FINAL | first_byte, &payload).read_close_code();
        assert_eq!(
            code,
            expected,
            "{first_byte:#x} with {} bytes",
            payload.len()
        );
    }
    let mut socket = RawWebSocket::connect(&host, "/talk");
    socket
        .send(COMPRESSED | TEXT, b"\xf2")
        .send(FINAL | COMPRESSED, b"\x48");
    assert_eq!(socket.read_close_code(), 1002);
}

#[test]
fn inflated_data_counts_against_the_apps_memory() {
    let limits = "--message-limit 64MiB --memory-limit 4MiB --total-memory-limit 8MiB";
    let host = run("realtime-app")
        .admin()
        .flags(ENABLED)
        .flags(limits)
        .start();
    let mut socket = RawWebSocket::connect(&host, "/talk");
    socket.send(FINAL | COMPRESSED | BINARY, &compress(&vec![0; 10 * MIB]));
    assert_eq!(socket.read_close_code(), 1013);
    drop(socket);
    wait_until("the memory is released", || {
        host.get_app_status("realtime_app")["memory_bytes"]
            .as_u64()
            .unwrap()
            < 4 << 20
    });
}
