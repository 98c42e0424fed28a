//! Messages average 191 bytes, and each has a random trace id, which does not compress.

use std::fmt::{self, Write};

use fastrand::Rng;
use jiff::Timestamp;

/// Comes before a line's number, and needs no escaping in any encoding.
pub const MARK: &str = "rq-";
pub const NUMBER_DIGITS: usize = 10;

const METHODS: &[&str] = &["GET", "GET", "GET", "GET", "POST", "POST", "PUT", "DELETE"];
const RESOURCES: &[&str] = &["orders", "carts", "products", "users", "invoices", "stock"];
const STATUSES: &[u16] = &[200, 200, 200, 200, 200, 200, 201, 204, 304, 404, 401, 503];
const LEVELS: &[&str] = &["info", "info", "info", "info", "debug", "debug", "warn"];
const JAVA_LEVELS: &[&str] = &[" INFO", " INFO", " INFO", "DEBUG", " WARN"];
const OUTCOMES: &[&str] = &[
    "request completed",
    "cache miss",
    "item added to cart",
    "upstream \\\"stock\\\" was slow, retrying",
    "session refreshed",
];
const BROWSERS: &[&str] = &[
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/131.0.0.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1) Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Firefox/133.0",
    "okhttp/4.12.0",
];
const STATEMENTS: &[&str] = &[
    "c.e.b.invoice.InvoiceService : Issued and queued an invoice",
    "c.e.b.payment.PaymentGateway : The acquirer authorised the payment",
    "c.e.b.tax.TaxRateResolver : No rate in the cache",
    "o.s.web.servlet.DispatcherServlet : Completed 200 OK",
];

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Json,
    /// nginx's combined format, with a request id, a trace id and a duration.
    Access,
    /// Spring Boot's default pattern.
    Java,
}

impl Format {
    /// Appends one record of a CRI log.
    pub fn write_record(
        self,
        text: &mut String,
        number: u64,
        time: Timestamp,
        rng: &mut Rng,
    ) -> fmt::Result {
        let stream = if rng.u8(..20) == 0 { "err" } else { "out" };
        write!(text, "{time:.9} std{stream} F ")?;
        self.write_message(text, number, time, rng)?;
        text.write_char('\n')
    }

    pub fn write_message(
        self,
        text: &mut String,
        number: u64,
        time: Timestamp,
        rng: &mut Rng,
    ) -> fmt::Result {
        let id = format_args!("{MARK}{number:0NUMBER_DIGITS$}");
        let (method, resource) = (pick(rng, METHODS), pick(rng, RESOURCES));
        let (item, status, millis) = (rng.u32(..100_000), pick(rng, STATUSES), rng.u16(1..400));
        let trace = rng.u128(..);
        match self {
            Self::Json => write!(
                text,
                r#"{{"ts":"{time:.3}","level":"{}","msg":"{}","req":"{id}","trace":"{trace:032x}","user":{},"path":"/{resource}/{item}","status":{status},"ms":{millis}}}"#,
                pick(rng, LEVELS),
                pick(rng, OUTCOMES),
                rng.u32(..1_000_000),
            ),
            Self::Access => write!(
                text,
                r#"10.{}.{}.{} - - [{}] "{method} /v1/{resource}/{item} HTTP/1.1" {status} {} "-" "{}" {id} {trace:032x} 0.{millis:03}"#,
                rng.u8(..4),
                rng.u8(..),
                rng.u8(..),
                time.strftime("%d/%b/%Y:%H:%M:%S +0000"),
                rng.u16(..),
                pick(rng, BROWSERS),
            ),
            Self::Java => write!(
                text,
                "{time:.3} {} 1 --- [nio-8080-exec-{}] {} req={id} trace={trace:032x}",
                pick(rng, JAVA_LEVELS),
                rng.u8(1..=32),
                pick(rng, STATEMENTS),
            ),
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
