use sillo_test::{Result, TestClient, Value, json};

#[test]
fn a_job_counts_the_words_of_a_note() -> Result {
    let builder = TestClient::builder().database("main").job_queue("main");
    let client = builder.start()?;
    let note = json!({"text": "buy milk"});
    client.post("/notes").json(&note).send().assert_status(201);

    client.run_due_jobs()[0].assert_success();
    let note: Value = client.get("/notes/1").send().json();
    assert_eq!(note, json!({"text": "buy milk", "word_count": 2}));
    Ok(())
}
