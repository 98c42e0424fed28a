//! Logins, vhosts, TLS and failover, which the input and the output share.

use spoolship_e2e::pki::Identity;
use spoolship_e2e::wait::wait_for;

use super::*;
use crate::Test;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("follows_a_corrected_password", |lab| with_rabbit(lab, password)),
    ("says_what_to_fix", |lab| with_rabbit(lab, refusals)),
    ("fails_over_with_tls_and_rotates_certificates", |lab| with_rabbit(lab, certificates)),
];

/// An input and an output with the same access, from `NAME` to `NAME-out`.
fn both(pipeline: &Standalone, name: &str, access: &Value) -> Result<()> {
    let input = amqp(merged(json!({"queues": [name]}), access.clone()));
    let output = amqp(merged(
        json!({"routingKey": format!("{name}-out")}),
        access.clone(),
    ));
    let file = json!({"name": "app", "files": {"paths": [pipeline.path("logs/*.log")]}});
    // The output connects only when it has something to send.
    pipeline.write("logs/app.log", "a line\n")?;
    pipeline.configure(json!({"inputs": [input, file], "outputs": [output]}))
}

fn wait_for_both(agent: &Agent, words: &[&str]) -> Result<()> {
    wait_for_input_error(agent, words)?;
    agent.wait_for_error(0, words).map(drop)
}

fn password(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.run_in(
        "logs%2Feu",
        [queue("login"), queue("login-out"), numbered("login", 0)],
    )?;
    both(
        pipeline,
        "login",
        &json!({"urls": ["amqp://127.0.0.1:5672/logs%2Feu"]}),
    )?;
    fs::remove_file(pipeline.path("password"))?;
    let agent = pipeline.start()?;
    wait_for_both(&agent, &["file password", "does not exist"])?;
    pipeline.write("password", "wrong-password")?;
    wait_for_both(&agent, &["check username and password"])?;
    pipeline.write("password", PASSWORD)?;
    wait_for_delivered(&agent, 2)?;
    wait_for_input_error(&agent, &[])?;
    ensure!(
        !agent.all_it_says()?.contains("-password"),
        "a password was shown"
    );
    agent.stop()
}

fn refusals(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.run([queue("refused"), queue("refused-out")])?;
    let at = |url: &str| json!({"urls": [url]});
    for (access, words) in [
        (json!({"username": "idler"}), "permission for it"),
        (at("amqp://127.0.0.1/nowhere"), "create the vhost"),
        (
            merged(
                at("amqp://127.0.0.1/logs%2Feu"),
                json!({"username": "idler"}),
            ),
            "user's permissions",
        ),
        (at("amqp://127.0.0.1:1"), "cannot connect"),
        (at("amqp://127.0.0.1:5671"), "both sides or neither use TLS"),
        (at("amqps://127.0.0.1:5672"), "check tls"),
        (at("amqps://127.0.0.1"), "UnknownIssuer"),
    ] {
        both(pipeline, "refused", &access)?;
        wait_for_both(&pipeline.start()?, &[words])?;
    }
    pipeline.check_no_dead_letters()
}

fn certificates(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.run([queue("tls-out")])?;
    rabbit.fill("tls", 0..2000)?;
    let install = |name| {
        let identity = Identity::issue(rabbit.0, "rabbitmq", name)?;
        let [certificate, key] = [identity.certificate, identity.key].map(fs::read);
        pipeline.write("own.pem", [certificate?, key?].concat())?;
        anyhow::Ok(identity.ca)
    };
    let own = json!({"file": "own.pem"});
    let tls = json!({"ca": {"file": install("stranger")?}, "certificate": own, "key": own});
    let urls = ["amqps://127.0.0.1:1", "amqps://localhost"];
    both(
        pipeline,
        "tls",
        &json!({"urls": urls, "tls": tls, "username": null, "password": null}),
    )?;
    let agent = pipeline.start()?;
    wait_for_both(&agent, &["ACCESS_REFUSED"])?;
    install("shipper")?;
    wait_for_delivered(&agent, 2001)?;
    check_exactly(&rabbit.take_events("tls-out")?, 2000)?;
    // A connection that works is replaced too, though not at once.
    install("stranger")?;
    wait_for_input_error(&agent, &["ACCESS_REFUSED"])?;
    let mut more = pipeline.log("more")?;
    wait_for("the output to be refused", || {
        more.append_lines(1)?;
        let status = agent.status()?;
        ensure!(
            status.last_error(0).contains("tls.certificate"),
            "{}",
            status.0
        );
        Ok(())
    })?;
    ensure!(rabbit.ready("tls")? == 0, "messages were not acknowledged");
    Ok(())
}
