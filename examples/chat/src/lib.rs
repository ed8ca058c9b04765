//! Chat rooms. Run `sillo-host run examples/chat`, and open <http://127.0.0.1:8000> in two tabs.

use std::time::Duration;

use sillo_guest::prelude::*;

const MAX_HISTORY_LINES: usize = 50;

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .title("Chat")
        .get("/", async || Html(include_str!("page.html")))
        .websocket("/rooms/{room:slug}", enter)
        .get(
            "/rooms/{room:slug}/events",
            async |Path(room): Path<String>| Sse::channel(room),
        )
        .task(send_reminder)
        .schedule(Schedule::cron("0 4 * * *"), forget_history)
}

#[model]
struct JoinQuery {
    #[garde(length(min = 1, max = 30))]
    name: String,
}

#[model]
struct ChatMessage {
    #[garde(length(min = 1, max = 2000))]
    text: String,
}

/// A line of the chat. `from` is `None` for a system notice.
#[model]
#[derive(Clone)]
struct Line {
    from: Option<String>,
    text: String,
}

#[model]
struct Member {
    room: String,
    name: String,
}

async fn enter(Path(room): Path<String>, Query(JoinQuery { name }): Query<JoinQuery>) -> Member {
    Member { room, name }
}

impl Connection for Member {
    async fn on_open(&mut self, socket: &Socket) -> Result {
        let history: Option<Vec<Line>> = socket.app_state().get(&history_key(&self.room))?;
        for line in history.unwrap_or_default() {
            socket.send(Message::json(&line)?).await?;
        }
        socket.join(&self.room)?;
        publish_notice(&self.room, format!("{} joined", self.name))
    }

    async fn on_message(&mut self, socket: &Socket, message: Message) -> Result {
        let ChatMessage { text } = message.parse()?;
        if let Some((seconds, text)) = text
            .strip_prefix("/remind ")
            .and_then(|rest| rest.split_once(' '))
        {
            let seconds = seconds
                .parse()
                .map_err(|_| Error::bad_request("write `/remind SECONDS TEXT`"))?;
            return spawn(
                send_reminder,
                Reminder {
                    room: self.room.clone(),
                    seconds,
                    text: text.into(),
                },
            );
        }
        let line = Line {
            from: Some(self.name.clone()),
            text,
        };
        append_to_history(&socket.app_state(), &self.room, &line)?;
        Channel::new(&self.room).publish(Message::json(&line)?)
    }

    async fn on_close(&mut self, _: &Socket, _: Close) -> Result {
        publish_notice(&self.room, format!("{} left", self.name))
    }
}

fn publish_notice(room: &str, text: String) -> Result {
    Channel::new(room).publish(Message::json(&Line { from: None, text })?)
}

#[model]
struct Reminder {
    room: String,
    seconds: u8,
    text: String,
}

/// Publishes `text` after `seconds`, or as soon as the app begins to shut down.
async fn send_reminder(
    Reminder {
        room,
        seconds,
        text,
    }: Reminder,
) -> Result {
    timeout(Duration::from_secs(seconds.into()), stopping()).await;
    publish_notice(&room, text)
}

fn append_to_history(state: &State, room: &str, line: &Line) -> Result {
    let expiring_state = state.expiring(Duration::from_secs(24 * 3600));
    let append = |history: Option<Vec<Line>>| {
        let mut history = history.unwrap_or_default();
        history.push(line.clone());
        history.split_off(history.len().saturating_sub(MAX_HISTORY_LINES))
    };
    expiring_state.update(&history_key(room), append).map(drop)
}

fn forget_history(state: State) -> Result {
    let keys = state.keys(&history_key(""))?;
    keys.iter().try_for_each(|key| state.delete(key).map(drop))
}

fn history_key(room: &str) -> String {
    format!("chat.history.{room}")
}
