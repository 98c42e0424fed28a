//! Reads `cases.txt`, which explains the format. The cluster tests include this module too.

pub struct Case {
    title: &'static str,
    parts: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "each test binary has only some of the judges")]
pub enum Judge {
    Check,
    Operator,
    Server,
}

pub fn all() -> Vec<Case> {
    let lines = include_str!("cases.txt").lines();
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let cases = lines.map(|line| {
        let mut parts: Vec<_> = line.split(" | ").collect();
        Case {
            title: parts.remove(0),
            parts,
        }
    });
    cases.collect()
}

impl Case {
    pub fn manifest(&self) -> String {
        let part = |key, default| self.values(key).next().unwrap_or(default);
        if let Some(manifest) = self.values("manifest").next() {
            return manifest
                .replace("\\n", "\n")
                .replace("\\r", "\r")
                .replace("\\uFEFF", "\u{feff}");
        }
        let one_output = ["kafka", "elasticsearch"].into_iter().find_map(|kind| {
            let fields = self.values(kind).next()?;
            let address = if kind == "kafka" {
                "brokers: ['k:1'], topic: t"
            } else {
                "urls: ['https://s'], index: i"
            };
            // Of a repeated key the last wins.
            Some(format!("[{{name: a, {kind}: {{{address}, {fields}}}}}]"))
        });
        let usual_output = "[{name: k, kafka: {brokers: ['k:1'], topic: t}}]";
        let outputs = self.values("outputs").next().or(one_output.as_deref());
        format!(
            "apiVersion: spoolship.dev/v1\nkind: ShipperPipeline\nmetadata: {{name: {}}}\n\
             spec:\n  inputs: {}\n  outputs: {}\n  {}\n",
            part("name", "case"),
            part("inputs", "[{name: pods, containers: {}}]"),
            outputs.unwrap_or(usual_output),
            part("spec", "").replace("\\n", "\n  "),
        )
    }

    /// How a judge's refusal, or its lack of one, differs from what this case expects.
    pub fn mismatch(&self, judge: Judge, refusal: Option<&str>) -> Option<String> {
        let sees_it = match self.values("refusedBy").next() {
            Some("check") => judge != Judge::Server,
            Some("cluster") => judge != Judge::Check,
            Some("operator") => judge == Judge::Operator,
            _ => true,
        };
        let mut wanted: Vec<_> = self
            .values("server")
            .filter(|_| judge == Judge::Server)
            .collect();
        if wanted.is_empty() && sees_it {
            wanted.extend(self.values("field").chain(self.values("says")));
        }
        let agrees = match refusal {
            None => wanted.is_empty(),
            Some(text) => !wanted.is_empty() && wanted.iter().all(|words| text.contains(words)),
        };
        (!agrees).then(|| {
            format!(
                "{}: {judge:?} gave {refusal:?}, expected {wanted:?}",
                self.title
            )
        })
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &'static str> {
        self.parts
            .iter()
            .filter_map(move |part| part.strip_prefix(key)?.strip_prefix('='))
    }
}
