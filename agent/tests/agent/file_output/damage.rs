//! A disk that zeroes sectors among lines that were acknowledged.

use super::*;

#[test]
fn zeroed_sectors_cost_only_the_lines_that_they_touch() {
    let sandbox = sandbox("path: out/events.ndjson", 1000);
    sandbox.run_once();
    let before = fs::read(sandbox.path(EVENTS)).unwrap();
    let mut damaged = before.clone();
    // A newline that starts or ends a sector leaves a whole object beside the zeros.
    let newlines = || memchr::memchr_iter(b'\n', &before);
    let beside = [0, 511].map(|place| newlines().find(|at| at % 512 == place));
    let beside = beside.into_iter().flatten().map(|at| at / 512);
    for sector in [0, 7, 8, 100].into_iter().chain(beside) {
        damaged[sector * 512..][..512].fill(0);
    }
    let (mut intact, mut start) = (Vec::new(), 0);
    for (end, message) in newlines().zip(numbered(0..1000)) {
        intact.extend((before[start..end] == damaged[start..end]).then_some(message));
        start = end + 1;
    }
    assert!((950..1000).contains(&intact.len()));
    sandbox.write(EVENTS, damaged);

    // A later repair has to get past the spaces of an earlier one.
    for last in ["one", "two"] {
        sandbox.append(EVENTS, "\0\0\0");
        sandbox.append("logs/a.log", format!("{last}\n"));
        assert!(stderr(&sandbox.run_once()).contains("its intact lines are kept"));
        intact.push(last.into());
        assert_eq!(sandbox.messages(), intact);
    }
}
