//! Records tick claims in Redis. `tick.lua` describes the keys.

use std::sync::LazyLock;

use async_trait::async_trait;

use super::{
    RedisUnavailable, Replicas, Script,
    ticks::{CLAIM_RETENTION, Claim, ClaimBackend, ClaimFailed, ClaimRequest, LEASE_DURATION},
};

impl Replicas {
    async fn run_tick_script(
        &self,
        operation: &str,
        request: &ClaimRequest,
    ) -> Result<String, RedisUnavailable> {
        static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("tick.lua")));
        let mut command =
            SCRIPT.build_command(&format!("{}jobs:{}:tick", self.prefix, request.job));
        let durations = [LEASE_DURATION, CLAIM_RETENTION].map(|time| time.as_millis() as u64);
        command.arg(operation).arg(request.tick);
        command.arg(&request.lease_id).arg(&durations);
        self.client.execute(&command, Some(&SCRIPT)).await
    }
}

#[async_trait]
impl ClaimBackend for Replicas {
    fn name(&self) -> &'static str {
        "Redis"
    }

    async fn claim_tick(&self, request: &ClaimRequest) -> Result<Claim<()>, ClaimFailed> {
        match self.run_tick_script("claim", request).await.as_deref() {
            Ok("won") => Ok(Claim::Won(())),
            Ok("running") => Ok(Claim::Running),
            Ok(_) => Ok(Claim::Taken),
            Err(RedisUnavailable) => Err(ClaimFailed),
        }
    }

    async fn release_lease(&self, request: &ClaimRequest) {
        let _ = self.run_tick_script("release", request).await;
    }

    async fn close(&self) {
        self.client.close();
    }
}
