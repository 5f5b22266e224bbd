//! Finds the script, module, jar or main class on an interpreter's command line.
//!
//! Any other argument may be a secret. So when an option is unknown and may have taken the next word as its value, that
//! word counts only if it is clearly a script.

use crate::profile::base_name;

/// How one interpreter reads its options. Letters are those of short options, which may be joined, as in `-um`. Lists
/// of long options are separated by spaces.
struct Syntax {
    /// Without the version that may follow, as in `python3.11`.
    programs: &'static [&'static str],
    extensions: &'static [&'static str],
    /// The code is on the command line, on standard input, or somewhere unknown.
    no_script: (&'static str, &'static str),
    /// Their value names the program.
    naming: (&'static str, &'static str),
    /// They take a value, which may be the next word.
    with_value: (&'static str, &'static str),
    /// They take the rest of their word.
    with_suffix: &'static str,
    /// Long options that take no value.
    switches: &'static str,
    /// Whether one dash starts a whole word, as in `-server`, and not a run of letters.
    has_no_letters: bool,
    /// Whether a letter's value is the next word even if more letters follow, as in `-oe pipefail`.
    has_values_apart: bool,
    /// Whether any other first word is one of the interpreter's own commands.
    needs_extension: bool,
}

const PLAIN: Syntax = Syntax {
    programs: &[],
    extensions: &[],
    no_script: ("", ""),
    naming: ("", ""),
    with_value: ("", ""),
    with_suffix: "",
    switches: "",
    has_no_letters: false,
    has_values_apart: false,
    needs_extension: false,
};

const SYNTAXES: [Syntax; 9] = [
    Syntax {
        programs: &["python", "pypy"],
        extensions: &["py"],
        no_script: ("c", ""),
        naming: ("m", ""),
        with_value: ("WX", "--check-hash-based-pycs"),
        ..PLAIN
    },
    Syntax {
        programs: &["node", "nodejs"],
        extensions: &["js", "mjs", "cjs", "ts"],
        no_script: ("ep", "--eval --print --run --test"),
        with_value: ("rC", "--require --import --loader --experimental-loader --conditions --env-file --title"),
        switches: "--inspect --enable-source-maps --expose-gc --no-warnings --perf-basic-prof --perf-prof --watch",
        ..PLAIN
    },
    Syntax {
        programs: &["java"],
        extensions: &["java"],
        // `-jar` and `-m` only say what the first word that is no option is.
        naming: ("", "--module"),
        with_value: (
            "",
            "-cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules --limit-modules \
             --add-opens --add-exports --add-reads --patch-module --enable-native-access --source -d",
        ),
        switches: "--enable-preview --show-version",
        has_no_letters: true,
        ..PLAIN
    },
    Syntax {
        programs: &["ruby"],
        extensions: &["rb"],
        no_script: ("e", ""),
        with_value: ("CEIXr", "--enable --disable --encoding --external-encoding --internal-encoding"),
        with_suffix: "0FKWix",
        switches: "--yjit --jit --zjit --disable-gems",
        ..PLAIN
    },
    Syntax {
        programs: &["perl"],
        extensions: &["pl"],
        no_script: ("eE", ""),
        with_value: ("I", ""),
        with_suffix: "CDFMVdimx",
        ..PLAIN
    },
    Syntax {
        programs: &["php"],
        extensions: &["php", "phar"],
        no_script: ("rBRFESa", "--run --server --"),
        naming: ("f", "--file"),
        with_value: ("cdtz", "--php-ini --define"),
        ..PLAIN
    },
    Syntax {
        programs: &["lua", "luajit"],
        extensions: &["lua"],
        no_script: ("b", ""),
        with_value: ("ejl", ""),
        with_suffix: "O",
        ..PLAIN
    },
    Syntax {
        programs: &["sh", "bash", "dash", "zsh"],
        extensions: &["sh"],
        no_script: ("cs", ""),
        with_value: ("oO", "--rcfile --init-file"),
        switches: "--login --noprofile --norc --posix",
        has_values_apart: true,
        ..PLAIN
    },
    Syntax {
        programs: &["dotnet"],
        extensions: &["dll"],
        with_value: ("", "--runtimeconfig --depsfile --additionalprobingpath --roll-forward --fx-version"),
        switches: "exec",
        needs_extension: true,
        ..PLAIN
    },
];

pub fn is_interpreter(program: &str) -> bool {
    syntax_of(program).is_some()
}

fn syntax_of(program: &str) -> Option<&'static Syntax> {
    // Such as `3.13t` or `-2.1.0`, but not `-fpm8.2` or the `256sum` of `sha256sum`.
    let is_version = |text: &str| {
        let numbers = text.trim_start_matches('-').trim_end_matches("-dbg").trim_end_matches(['t', 'd', 'm']);
        text.is_empty() || !numbers.is_empty() && numbers.bytes().all(|it| it.is_ascii_digit() || it == b'.')
    };
    SYNTAXES.iter().find(|it| it.programs.iter().any(|name| program.strip_prefix(name).is_some_and(is_version)))
}

/// What an option does with its value.
enum Effect {
    None,
    NoScript,
    Names,
    TakesValue,
    Unknown,
}

/// `words` start with the interpreter, unless the program has replaced them with a title.
pub fn script_name<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let syntax = syntax_of(base_name(words.next()?))?;
    let is_script = |word: &str| word.rsplit_once('.').is_some_and(|(_, it)| syntax.extensions.contains(&it));
    let mut is_in_doubt = false;
    let script = loop {
        let word = words.next()?;
        if word == "--" && !is_listed(syntax.no_script.1, word) {
            break words.next()?;
        }
        if !word.starts_with('-') && !is_listed(syntax.switches, word) {
            // Java reads options from `@file`, and a shell turns one off with `+x`.
            let is_sure = !is_in_doubt && !syntax.needs_extension && !word.starts_with(['@', '+']);
            break Some(word).filter(|_| is_sure || is_script(word) && !(is_in_doubt && words.any(is_script)))?;
        }
        let (effect, value) = syntax.option(word);
        is_in_doubt = matches!(effect, Effect::Unknown);
        match effect {
            Effect::NoScript => return None,
            Effect::Names => break value.or_else(|| words.next())?,
            Effect::TakesValue if syntax.has_values_apart && value.is_some() => return None,
            Effect::TakesValue => drop(value.or_else(|| words.next())),
            Effect::None | Effect::Unknown => {}
        }
    };
    let is_pipe =
        ["/dev/", "/proc/"].iter().any(|folder| script.starts_with(folder)) && !script.starts_with("/dev/shm/");
    let is_option_or_code = script.starts_with('-') || script.contains(['"', '\'', ';', '$', '=', '{', '\n']);
    Some(base_name(script.trim_end_matches('/')))
        .filter(|name| !is_pipe && !is_option_or_code && !["", ".", ".."].contains(name))
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

impl Syntax {
    /// What the option in `word` does, and its value if that is in the same word.
    fn option<'a>(&self, word: &'a str) -> (Effect, Option<&'a str>) {
        if word == "-" {
            return (Effect::NoScript, None);
        }
        if let Some(letters) = word.strip_prefix('-').filter(|rest| !self.has_no_letters && !rest.starts_with('-')) {
            let effect_of = |(at, letter): (usize, char)| {
                let rest = Some(&letters[at + letter.len_utf8()..]).filter(|rest| !rest.is_empty());
                // Some suffixes end after a digit or a letter, as in `-W0e`.
                let may_go_on = rest.is_some_and(|rest| rest.chars().any(|it| self.effect_of_letter(it).is_some()));
                let of_suffix = if may_go_on { Effect::Unknown } else { Effect::None };
                let effect = self.effect_of_letter(letter).or(self.with_suffix.contains(letter).then_some(of_suffix));
                effect.map(|effect| (effect, rest))
            };
            return letters.char_indices().find_map(effect_of).unwrap_or((Effect::None, None));
        }
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let is_complete = value.is_some() || !word.starts_with("--") || is_listed(self.switches, word);
        let otherwise = if is_complete { Effect::None } else { Effect::Unknown };
        (self.effect(|(_, names)| is_listed(names, name)).unwrap_or(otherwise), value)
    }

    fn effect_of_letter(&self, letter: char) -> Option<Effect> {
        self.effect(|(letters, _)| letters.contains(letter))
    }

    fn effect(&self, holds: impl Fn((&str, &str)) -> bool) -> Option<Effect> {
        let kinds =
            [(self.no_script, Effect::NoScript), (self.naming, Effect::Names), (self.with_value, Effect::TakesValue)];
        kinds.into_iter().find_map(|(options, effect)| holds(options).then_some(effect))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_and_no_other_argument() {
        for (command, expected) in [
            ("/usr/bin/python3.11 -u /srv/shop/app.py secret", "app.py"),
            ("python -X dev -Wignore -um http.server secret", "http.server"),
            ("python3.13t -mgunicorn secret", "gunicorn"),
            ("python3 -- tool/ secret", "tool"),
            ("python3 -Bc secret.py", ""),
            ("python3 - secret", ""),
            ("python3 /dev/stdin secret", ""),
            ("python3", ""),
            ("gunicorn: worker secret", ""),
            ("node -r secret.js --max-old-space-size=99 --inspect server secret", "server"),
            ("node --new-switch main.mjs secret", "main.mjs"),
            ("node --new-option secret main.js", ""),
            ("node --eval=1 secret", ""),
            ("java -Xmx1g -Dkey=secret -cp secret.jar --add-opens a/b=c -ea com.shop.Main secret", "com.shop.Main"),
            ("java -server -jar /opt/shop.jar secret", "shop.jar"),
            ("java -p mods --module shop/com.shop.Main secret", "com.shop.Main"),
            ("java -jar -Dkey=secret -Xmx64m shop.jar secret", "shop.jar"),
            ("java --module -Dsecret shop", ""),
            ("node --new-option secret.js main.js", ""),
            ("ruby -0777ne secret", ""),
            ("ruby -W0e key='secret';x.rb", ""),
            ("ruby -Kur secret run", ""),
            ("perl -de secret", ""),
            ("bash -oc pipefail secret", ""),
            ("java @options secret", ""),
            ("ruby3.1 -I secret -rsecret -w --yjit bin/rails secret", "rails"),
            ("ruby -ne secret", ""),
            ("perl -Mstrict=secret -i.secret report.pl", "report.pl"),
            ("perl -0777 -lane secret", ""),
            ("php8.2 -d key=secret artisan secret", "artisan"),
            ("php -f cron.php secret", "cron.php"),
            ("php -- secret", ""),
            ("php -S localhost secret", ""),
            ("luajit -l secret -O3 game.lua secret", "game.lua"),
            ("bash -euo pipefail deploy.sh secret", "deploy.sh"),
            ("sh -ec secret", ""),
            ("bash +o secret run", ""),
            ("dotnet exec --depsfile secret.dll Shop.dll secret", "Shop.dll"),
            ("dotnet secret", ""),
        ] {
            assert_eq!(script_name(command.split(' ')).unwrap_or(""), expected, "{command}");
        }
        assert!(!["php-fpm8.2", "sha256sum", "shd", "nodes", "javac"].into_iter().any(is_interpreter));
    }
}
