//! `--frames user`, on profiles that name their binaries and on folded stacks.

use super::*;

#[test]
fn internals_are_folded_into_the_function_that_ran_them() {
    const PYTHON: &str = "/usr/bin/python3.11";
    const LIBC: &str = "/usr/lib/libc.so.6";
    for (stack, expected) in [
        (format!("_start@{PYTHON};run (app.py);list_sort@{PYTHON};memcpy@{LIBC};page_fault@[kernel]"), "run (app.py)"),
        (format!("run (app.py);0x10@{PYTHON};dot@/v/site-packages/numpy.so;memcpy@{LIBC}"), "run (app.py);dot"),
        (
            "run (app.py);dumps (/usr/lib/python3.11/json.py);encode@/lib-dynload/_json.so".into(),
            "run (app.py);dumps (/usr/lib/python3.11/json.py)",
        ),
        ("[truncated];run (app.rb);Array#sort ();[sleeping]".into(), "[truncated];run (app.rb);[sleeping]"),
        (format!("_start;main;std::sort+compare+std::less;write@{LIBC};ksys_write@[kernel]"), "main;compare"),
        ("runtime.goexit;main.serve;runtime.mallocgc".into(), "main.serve"),
        ("runtime.goexit;runtime.gcDrain".into(), "runtime.goexit;runtime.gcDrain"),
    ] {
        let folded = shown(&program_profile("ab", [(stack, 3)]).with_frames(Frames::User), Format::Folded);
        assert_eq!(folded, format!("{expected} 3\n"));
    }
}

#[test]
fn folded_stacks_keep_their_process_and_merge() {
    let text =
        "py;_start;run (app.py);list_sort;do_fault_[k] 2\npy;_start;run (app.py) 1\njava;Cart.total_[j];memcpy 4\n";
    let folded = shown(&read_folded(text).unwrap().with_frames(Frames::User), Format::Folded);
    assert_eq!(folded, "java;Cart.total_[j] 4\npy;run (app.py) 3\n");
}
