//! Demangles C++ and Rust names.

use std::borrow::Cow;
use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use super::bytes::MAX_NAME_BYTES;

/// How much of a C++ or Rust name is spelled out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum, Serialize, Deserialize)]
pub enum Demangle {
    /// The mangled name
    None,
    /// No template arguments and no parameters
    Simplified,
    /// Template arguments, no parameters
    #[default]
    Templates,
    /// Template arguments, parameters and return type
    Full,
}

/// `name` in the given style, or unchanged if it is not a mangled name.
pub fn demangle(name: &str, style: Demangle) -> Cow<'_, str> {
    if style == Demangle::None || !(name.starts_with("_Z") || name.starts_with("_R")) {
        return name.into();
    }
    let (symbol, suffix) = name.strip_suffix("@plt").map_or((name, ""), |symbol| (symbol, "@plt"));
    let Some(mut text) = rust(symbol, style).or_else(|| cpp(symbol, style)) else { return name.into() };
    if style == Demangle::Simplified {
        text = without_template_arguments(&text);
    }
    (text + suffix).into()
}

fn rust(symbol: &str, style: Demangle) -> Option<String> {
    // Rust's older scheme is valid C++ too, and differs by the hash at its end.
    if symbol.starts_with("_Z") && !symbol.contains("17h") {
        return None;
    }
    let mut text = BoundedString::default();
    match style {
        Demangle::Full => write!(text, "{}", rustc_demangle::try_demangle(symbol).ok()?),
        _ => {
            let plain = rustc_demangle::try_demangle(without_clone_suffix(symbol));
            write!(text, "{:#}", plain.or_else(|_| rustc_demangle::try_demangle(symbol)).ok()?)
        }
    }
    .ok()?;
    Some(text.0)
}

/// Drops `.cold`, `.llvm.123` and the like, so that the pieces of one Rust function share a name.
fn without_clone_suffix(symbol: &str) -> &str {
    // The older scheme has dots inside the name, before its hash.
    let from = symbol.rfind("17h").unwrap_or(0);
    let dot = symbol.get(from..).and_then(|tail| tail.find('.'));
    dot.and_then(|dot| symbol.get(..from + dot)).unwrap_or(symbol)
}

fn cpp(symbol: &str, style: Demangle) -> Option<String> {
    // Only the parser can tell where a clone suffix starts: GCC's coroutines have a dot in a parameter's type.
    let parsing = cpp_demangle::ParseOptions::default().recursion_limit(192);
    let (parsed, rest) = cpp_demangle::Symbol::with_tail_and_options(symbol, &parsing).ok()?;
    let rest = str::from_utf8(rest).ok()?;
    // The name comes first, so it is whole even where the parser gives up on the signature.
    let has_signature = style == Demangle::Full && (rest.is_empty() || rest.starts_with('.'));
    let options = cpp_demangle::DemangleOptions::new().recursion_limit(256);
    let options = if has_signature { options } else { options.no_params().no_return_type() };
    let mut text = BoundedString::default();
    parsed.structured_demangle(&mut text, &options).ok()?;

    let mut text = with_literal_suffixes(without_empty_packs(text.0));
    if !has_signature {
        // `cpp_demangle` writes these qualifiers even when it omits the parameters, as in `operator() const`.
        for qualifier in [" &&", " &", " volatile", " const"] {
            text.truncate(text.strip_suffix(qualifier).unwrap_or(&text).len());
        }
    } else if !rest.is_empty() {
        text += &format!(" [clone {rest}]");
    }
    Some(text)
}

/// `cpp_demangle` writes the comma of an empty parameter pack, and the `&&` of its expansion: `f<int, >(int, &&)`.
fn without_empty_packs(mut name: String) -> String {
    for (found, meant) in [(", ,", ","), (", >", ">"), ("<, ", "<"), (", &&)", ")"), (">(&&)", ">()"), (", )", ")")] {
        while name.contains(found) {
            name = name.replace(found, meant);
        }
    }
    name
}

/// Writes `(unsigned long)8` as `8ul`, as c++filt, perf and gdb do.
fn with_literal_suffixes(mut name: String) -> String {
    const CASTS: [(&str, &str); 5] = [
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long)", "ul"),
        ("(long long)", "ll"),
        ("(unsigned long long)", "ull"),
    ];
    for (cast, suffix) in CASTS {
        let mut pieces = name.split(cast);
        let mut written = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let unsigned = piece.strip_prefix('-').unwrap_or(piece);
            let rest = unsigned.trim_start_matches(|next: char| next.is_ascii_digit());
            match piece.strip_suffix(rest).filter(|_| rest.len() < unsigned.len()) {
                Some(number) => written.extend([number, suffix, rest]),
                None => written.extend([cast, piece]),
            }
        }
        name = written;
    }
    name
}

/// A string with a length limit, because back-references let a short symbol expand to gigabytes of text.
#[derive(Default)]
struct BoundedString(String);

impl Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// Removes argument lists in angle brackets, but keeps `operator<<` and Rust's `<T as Trait>` and `<impl T>`.
fn without_template_arguments(name: &str) -> String {
    const OPERATORS: [&str; 11] = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">"];
    let mut kept = String::with_capacity(name.len());
    let mut depth = 0_usize;
    let mut after_operator = false;
    let mut rest = name;
    while let Some(next) = rest.chars().next() {
        let operator =
            rest.strip_prefix("operator").and_then(|tail| OPERATORS.iter().find(|op| tail.starts_with(**op)));
        let length = match operator {
            Some(operator) => "operator".len() + operator.len(),
            None if rest.starts_with("->") || (after_operator && depth == 0 && rest.starts_with(" <")) => 2,
            None => next.len_utf8(),
        };
        let Some((token, tail)) = rest.split_at_checked(length) else { break };
        match token {
            "<" if depth > 0 => depth += 1,
            ">" if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            "<" | " <" if after_operator => depth = 1,
            "<" if kept.ends_with("::") && !tail.starts_with("impl ") => {
                kept.truncate(kept.len() - 2);
                depth = 1;
            }
            "<" if !kept.is_empty() && !kept.ends_with([' ', ':', '<', '(', '&']) => depth = 1,
            _ => kept.push_str(token),
        }
        after_operator = operator.is_some();
        rest = tail;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn styles(symbol: &str) -> [String; 3] {
        assert_eq!(demangle(symbol, Demangle::None), symbol);
        [Demangle::Simplified, Demangle::Templates, Demangle::Full].map(|style| demangle(symbol, style).into_owned())
    }

    #[test]
    fn cpp_names_have_three_levels_of_detail() {
        assert_eq!(
            styles("_ZN4shop4CartIiE5totalEl"),
            ["shop::Cart::total", "shop::Cart<int>::total", "shop::Cart<int>::total(long)"]
        );
        assert_eq!(styles("_Z3maxIiET_S0_S0_"), ["max", "max<int>", "int max<int>(int, int)"]);
        assert_eq!(styles("_Z4workv.cold"), ["work", "work", "work() [clone .cold]"]);
        assert_eq!(styles("_Znwm@plt"), ["operator new@plt", "operator new@plt", "operator new(unsigned long)@plt"]);
    }

    /// The expected names are those of `c++filt`.
    #[test]
    fn a_dot_inside_a_coroutines_name_starts_no_suffix() {
        let symbol = "_ZN4shop3payEPZNS_3payEiE20_ZN4shop3payEi.Frame.actor.cold";
        let full = "shop::pay(shop::pay(int)::_ZN4shop3payEi.Frame*) [clone .actor] [clone .cold]";
        assert_eq!(styles(symbol), ["shop::pay", "shop::pay", full]);
    }

    #[test]
    fn a_signature_or_suffix_that_does_not_parse_still_gives_the_name() {
        let swap = "_ZSt4swapIiENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EESt21is_move_constructibleIS4_E\
                    St18is_move_assignableIS4_EEE5valueEvE4typeERS4_SE_";
        assert_eq!(styles(swap), ["std::swap", "std::swap<int>", "std::swap<int>"]);
        assert_eq!(styles("_Z4workv.-1"), ["work", "work", "work() [clone .-1]"]);
    }

    #[test]
    fn rust_names_lose_their_hash_unless_full() {
        assert_eq!(
            styles("_ZN5chain3hot17h0123456789abcdefE.llvm.123"),
            ["chain::hot", "chain::hot", "chain::hot::h0123456789abcdef"]
        );
        let [simplified, templates, _] = styles("_RINvNtC3std3mem8align_ofdE");
        assert_eq!([simplified, templates], ["std::mem::align_of", "std::mem::align_of::<f64>"]);
    }

    #[test]
    fn simplifying_keeps_brackets_that_are_not_arguments() {
        for (name, simplified) in [
            ("std::operator<< <std::char_traits<char> >", "std::operator<<"),
            ("Ptr<a<b>, c>::operator->", "Ptr::operator->"),
            ("Less<int>::operator()<long>", "Less::operator()"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "<alloc::vec::Vec as core::ops::Drop>::drop"),
            ("core::ptr::<impl Cell<T>>::call::<fn() -> u8>", "core::ptr::<impl Cell>::call"),
        ] {
            assert_eq!(without_template_arguments(name), simplified);
        }
    }

    #[test]
    fn other_names_are_left_alone() {
        for name in ["main", "i", "main.(*Cart).Total", "work.cold", "_Z", "_Rubbish", ""] {
            assert_eq!(styles(name), [name; 3]);
        }
    }

    #[test]
    fn a_name_that_doubles_forty_times_stays_mangled() {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
        let doublings: String = digits.chars().map(|last| format!("S_IS{last}_S{last}_E")).collect();
        let symbol = format!("_Z1f1AIiE{doublings}");
        assert_eq!(demangle(&symbol, Demangle::Full), symbol);
    }
}
