//! Reads server-sent events from the app.

use std::{
    fmt,
    io::{BufRead, BufReader, Lines},
};

use serde::de::DeserializeOwned;
use ureq::BodyReader;

use crate::{Request, error::Context};

/// An iterator over the events of a response, which ends with the stream. It panics if reading
/// fails or the client's timeout expires.
///
/// ```no_run
/// let client = sillo_test::TestClient::start()?;
/// let mut events = client.events("/news");
/// client.publish("news", "hello");
/// assert_eq!(events.receive().data, "hello");
/// # sillo_test::Result::Ok(())
/// ```
pub struct Events(Lines<BufReader<BodyReader<'static>>>);

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

/// One server-sent event.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// The `data` lines, joined by `\n`.
    pub data: String,
    /// The `event` field.
    pub name: Option<String>,
    /// The `id` field.
    pub id: Option<String>,
}

impl Request<'_> {
    /// Sends the request, and returns its event stream once the response headers arrive.
    ///
    /// # Panics
    ///
    /// Panics if the request fails, or the response is not an event stream.
    #[track_caller]
    pub fn events(self) -> Events {
        let request = self.with_client_headers();
        let (head, mut body) = request
            .send_streaming()
            .or_panic("the request failed")
            .into_parts();
        if body.mime_type() != Some("text/event-stream") {
            let response = request.process_response(head, body.read_to_vec().unwrap_or_default());
            panic!("expected an event stream, got {response:#?}");
        }
        request.process_response(head, Vec::new());
        Events(BufReader::new(body.into_reader()).lines())
    }
}

impl Events {
    /// Waits for the next event.
    ///
    /// # Panics
    ///
    /// Panics if the stream ends or fails, or the client's timeout expires.
    #[track_caller]
    pub fn receive(&mut self) -> Event {
        self.next().expect("the event stream has ended")
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let (mut event, mut lines) = (Event::default(), Vec::new());
        loop {
            let line = self.0.next()?.or_panic("cannot read the event stream");
            let (field, value) = line.split_once(':').unwrap_or((&line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value).to_owned();
            match field {
                "data" => lines.push(value),
                "event" => event.name = Some(value),
                "id" => event.id = Some(value),
                _ if line.is_empty() && !lines.is_empty() => {
                    return Some(Event {
                        data: lines.join("\n"),
                        ..event
                    });
                }
                _ => {}
            }
        }
    }
}

impl Event {
    /// Deserializes `data` from JSON.
    ///
    /// # Panics
    ///
    /// Panics if `data` is not the JSON of a `T`.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.data).or_panic(format_args!("cannot decode {self:?}"))
    }
}
