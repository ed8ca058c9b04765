//! Serves a request for a bucket's signed URL, which needs no permit or instance.

use super::InFlightRequest;
use crate::{
    capabilities::buckets::SignedRequest,
    http::{Body, Outcome, Problem},
    runtime::Failure,
};

impl InFlightRequest {
    pub(super) async fn serve_signed_url(&self, body: Result<Body, Box<Problem>>) -> Outcome {
        let request = SignedRequest::from_head(&self.head.lock());
        let mut body = body?;
        self.attach_deadline(&mut body);
        tokio::select! {
            biased;
            outcome = self.pipeline.buckets.serve_signed_url(request, body) => outcome,
            () = self.deadline.wait_until_expired() => {
                let failure = Failure::timeout("--request-timeout", self.deadline.timeout());
                Err(self.report_unhandled_failure(failure))
            }
        }
    }
}
