use sillo_test::{Result, TestClient};

#[test]
fn hello_greets_by_name() -> Result {
    let client = TestClient::start()?;
    let response = client.get("/hello/Ada").send();
    assert_eq!(response.assert_status(200).text(), "Hello, Ada!");
    Ok(())
}
