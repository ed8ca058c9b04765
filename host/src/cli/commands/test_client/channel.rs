//! Reads the parent's requests on a thread of its own, and performs them on the app.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Signal, getpid, kill_process};
use serde::Serialize;
use tokio::{runtime::Handle, sync::mpsc};

use super::{
    buckets,
    mail::MailRecorder,
    protocol::{Message, Request, send_message},
    sql,
};
use crate::{
    app::App,
    capabilities::{
        channels::Payload,
        state::{Error, MAX_KEY_BYTES, Store},
    },
    jobs::JobReport,
    telemetry::log,
};

pub struct ControlChannel {
    pub app: Arc<OnceLock<Arc<App>>>,
    pub mail: Arc<MailRecorder>,
    pub has_automatic_jobs: bool,
    pub runtime: Handle,
    /// Starts the app. The value is whether to run its lifespan hooks.
    pub start_sender: mpsc::UnboundedSender<bool>,
}

impl ControlChannel {
    pub fn listen(self) {
        for line in io::stdin().lines().map_while(Result::ok) {
            if let Err(error) = self.runtime.block_on(self.handle_request(&line)) {
                send_message(&Message::Refused(format!("{error:#}")));
            }
        }
        // This cannot fail, because a process may always signal itself.
        let _ = kill_process(getpid(), Signal::TERM);
    }

    async fn handle_request(&self, line: &str) -> Result<()> {
        let app = self.app.get().context("the app is not loaded yet")?;
        let capabilities = app.capabilities();
        let get_bucket = |name: &str| capabilities.buckets.get(name);
        let request = serde_json::from_str(line);
        match request
            .context("invalid request; sillo-test and sillo-host are of different versions")?
        {
            Request::Start { lifespan } => Ok(self.start_sender.send(lifespan)?),
            Request::Read => {
                send_message(&Message::State(capabilities.state.copy_entries()));
                Ok(())
            }
            Request::Write { key, value } => send_result(
                write_state_entry(&capabilities.state, &key, value)
                    .with_context(|| format!("state key `{key:.100}`")),
            ),
            Request::FlushLog => {
                log::flush();
                send_result(Ok(()))
            }
            Request::Publish { channel, text } => {
                let payload = Payload {
                    data: text.into(),
                    is_text: true,
                };
                (capabilities.hub).publish_locally(&channel, payload.into(), None)?;
                send_result(Ok(()))
            }
            Request::RunJob { name, timeout } => {
                let result = run_with_timeout(timeout, app.scheduler.run_task(&name)).await?;
                send_result(result.map(drop))
            }
            Request::AwaitTasks { timeout } => {
                send_result(run_with_timeout(timeout, app.wait_for_tasks()).await)
            }
            Request::RunJobs {
                include_delayed,
                timeout,
            } => send_result(run_with_timeout(timeout, self.run_jobs(app, include_delayed)).await?),
            Request::TakeMail => send_result(Ok(self.mail.take_messages())),
            Request::FailNextMail { is_permanent } => {
                send_result(self.mail.add_failure(app, is_permanent))
            }
            Request::ListObjects { bucket } => {
                send_result(buckets::list_keys(&get_bucket(&bucket)?).await)
            }
            Request::GetObject { bucket, key } => {
                send_result(buckets::read_object(&get_bucket(&bucket)?, &key).await)
            }
            Request::PutObject {
                bucket,
                key,
                content_type,
                bytes,
            } => send_result(
                buckets::write_object(&get_bucket(&bucket)?, &key, content_type, &bytes).await,
            ),
            Request::DeleteObject { bucket, key } => {
                get_bucket(&bucket)?.delete(&key).await?;
                send_result(Ok(()))
            }
            Request::RunSql {
                database,
                sql,
                params,
            } => {
                let database = capabilities.databases.get(&database)?;
                send_result(sql::run_statement(&database, sql, params).await)
            }
        }
    }

    async fn run_jobs(&self, app: &App, include_delayed: bool) -> Result<Vec<JobReport>> {
        ensure!(
            !self.has_automatic_jobs,
            "the client was started `with_automatic_jobs`, so the host runs them itself"
        );
        let dispatcher = app.jobs.as_ref();
        let dispatcher = dispatcher.context("the app has no jobs; add one with `App::job`")?;
        dispatcher.run_pending(include_delayed).await
    }
}

/// Sends `Done` with the value of `result`. The caller of `handle_request` sends an error.
fn send_result(result: Result<impl Serialize>) -> Result<()> {
    send_message(&Message::Done(serde_json::to_value(result?)?));
    Ok(())
}

async fn run_with_timeout<T>(timeout: Duration, future: impl Future<Output = T>) -> Result<T> {
    let result = tokio::time::timeout(timeout, future).await;
    result.map_err(|_| anyhow!("a job or task is still running after {timeout:?}"))
}

fn write_state_entry(state: &Store, key: &str, value: Option<String>) -> Result<()> {
    let Some(value) = value else {
        state.delete(key);
        return Ok(());
    };
    state
        .set(key, value.into(), None)
        .map_err(|error| match error {
            Error::Full { quota } => anyhow!("--state-limit allows only {quota} bytes"),
            Error::KeyTooLong => anyhow!("the key is longer than {MAX_KEY_BYTES} bytes"),
            error => anyhow!("{error}"),
        })
}
