//! Which layout an interpreter has.

use profiler_common::runtimes::python::Layout;

use super::{binary::Interpreter, layouts, published::COOKIE};

/// Structures still change in alphas and betas.
const RELEASE_CANDIDATE: u8 = 0xc0;

/// The minor version and its layout, or a description of the interpreter if it has no layout.
pub fn identify(interpreter: &Interpreter) -> Result<(u8, Layout), String> {
    let [major, minor, _, level] = interpreter.version.to_be_bytes();
    let unknown = |kind: &str| match major {
        0 => "Python before 3.9".to_owned(),
        _ => format!("{kind}Python {major}.{minor}"),
    };
    let is_free_threaded = matches!(interpreter.published[..], [COOKIE, _, 1, ..]);
    let (suffix, kind) = if is_free_threaded { ("t", "free-threaded ") } else { ("", "") };
    let version = format!("{major}.{minor}{suffix}");
    let column = layouts::VERSIONS.iter().position(|known| *known == version).ok_or_else(|| unknown(kind))?;
    if interpreter.is_debug_build {
        return Err(unknown("a debug build of "));
    }
    if level < RELEASE_CANDIDATE {
        return Err(unknown("a pre-release of "));
    }
    let (mut layout, mut at) = Default::default();
    layouts::fill(column, &mut layout, &mut at);
    if at.thread_id != 0 {
        let word = |offset: usize| interpreter.published.get(offset / 8).copied();
        let read = |offset| {
            let value = word(offset).filter(|_| word(0) == Some(COOKIE));
            value.and_then(|value| u16::try_from(value).ok()).ok_or_else(|| unknown("an unusual build of "))
        };
        layout.runtime_interpreters = read(at.runtime_interpreters)?;
        layout.interpreter_next = read(at.interpreter_next)?;
        layout.interpreter_threads = read(at.interpreter_threads)?;
        layout.thread_frame = read(at.thread_frame)?;
        layout.thread_id = read(at.thread_id)?;
    }
    Ok((minor, layout))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built(version: u32, published: &[u64]) -> Interpreter {
        Interpreter { version, published: published.to_vec(), ..Interpreter::default() }
    }

    #[test]
    fn what_has_no_row_is_refused_by_name() {
        for (interpreter, name) in [
            (built(0, &[]), "Python before 3.9"),
            (built(0x0363_00f0, &[]), "Python 3.99"),
            (built(0x040b_00f0, &[]), "Python 4.11"),
            (built(0x030c_00b1, &[]), "a pre-release of Python 3.12"),
            (built(0x0363_01f0, &[COOKIE, 0, 1]), "free-threaded Python 3.99"),
            (built(0x030d_01f0, &[0; 64]), "an unusual build of Python 3.13"),
            (Interpreter { is_debug_build: true, ..built(0x030b_02f0, &[]) }, "a debug build of Python 3.11"),
        ] {
            assert_eq!(identify(&interpreter), Err(name.to_owned()));
        }
    }

    #[test]
    fn published_offsets_win_over_the_table() {
        let mut published = [4000; 64];
        (published[0], published[2]) = (COOKIE, 0);
        let (minor, layout) = identify(&built(0x030e_05f0, &published)).unwrap();
        assert_eq!((minor, layout.interpreter_threads), (14, 4000));
    }
}
