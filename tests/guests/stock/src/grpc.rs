//! The gRPC service `test.Words`, with one method of each call type. Every message is a
//! `google.protobuf.StringValue`, which prost maps to `String`.
#![cfg(target_arch = "wasm32")]

use futures_util::{Stream, TryStreamExt, stream};
use spin_sdk::{
    http::{self, IntoResponse},
    http_service,
};
use tonic::{Request, Response, Status, Streaming, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

#[http_service]
async fn main(request: http::Request) -> impl IntoResponse {
    let mut grpc = Grpc::new(ProstCodec::<String, String>::default());
    match request.uri().path() {
        "/test.Words/Greet" => grpc.unary(service_fn(greet_name), request).await,
        "/test.Words/Split" => grpc.server_streaming(service_fn(split_text), request).await,
        "/test.Words/Join" => grpc.client_streaming(service_fn(join_words), request).await,
        "/test.Words/Echo" => grpc.streaming(service_fn(echo_words), request).await,
        _ => Status::unimplemented("no such method").into_http(),
    }
}

async fn greet_name(request: Request<String>) -> Result<Response<String>, Status> {
    match request.get_ref().as_str() {
        "" => Err(Status::invalid_argument("the name is empty")),
        name => Ok(Response::new(format!("Hello, {name}!"))),
    }
}

/// Streams each word, and ends with an error status at the word `fail`.
async fn split_text(
    request: Request<String>,
) -> Result<Response<impl Stream<Item = Result<String, Status>>>, Status> {
    let words = request.get_ref().split(' ').map(|word| match word {
        "fail" => Err(Status::aborted("the text contains `fail`")),
        word => Ok(word.to_owned()),
    });
    Ok(Response::new(stream::iter(Vec::from_iter(words))))
}

async fn join_words(request: Request<Streaming<String>>) -> Result<Response<String>, Status> {
    let words: Vec<String> = request.into_inner().try_collect().await?;
    Ok(Response::new(words.join(" ")))
}

async fn echo_words(
    request: Request<Streaming<String>>,
) -> Result<Response<Streaming<String>>, Status> {
    Ok(Response::new(request.into_inner()))
}
