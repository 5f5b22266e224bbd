//! The web page as one self-contained text, put together from the files in `web`.

use std::{
    io::{self, BufWriter, Write},
    sync::LazyLock,
};

use anyhow::Result;

use super::{Profile, Style, json};

macro_rules! web_files {
    ($($path:literal),* $(,)?) => { &[$(include_str!(concat!("../../web/", $path))),*] };
}

const MARKUP: &str = include_str!("../../web/index.html");
const STYLES: &[&str] = web_files!["styles/theme.css", "styles/layout.css", "styles/charts.css"];
/// They become one module, so each comes after those that it imports, and no two declare the same name.
const MODULES: &[&str] = web_files![
    "src/dom.js",
    "src/focus.js",
    "src/memo.js",
    "src/units.js",
    "src/time.js",
    "src/names.js",
    "src/selector.js",
    "src/metrics.js",
    "src/types.js",
    "src/state.js",
    "src/api.js",
    "src/ranges.js",
    "src/profile.js",
    "src/tree.js",
    "src/blame.js",
    "src/costs.js",
    "src/colors.js",
    "src/tooltip.js",
    "src/flame-paint.js",
    "src/flame.js",
    "src/table.js",
    "src/workspace.js",
    "src/timeline-chart.js",
    "src/marks.js",
    "src/timeline.js",
    "src/query-bar.js",
    "src/label-picker.js",
    "src/summary.js",
    "src/notice.js",
    "src/health.js",
    "src/downloads.js",
    "src/keys.js",
    "src/live.js",
    "src/main.js",
];

/// Where a saved page holds its profile. The page asks the daemon when it finds nothing there.
const PROFILE_SLOT: &str = r#"<script type="application/json" id="profile">"#;

/// The page that the daemon serves.
pub fn page() -> &'static str {
    static PAGE: LazyLock<String> = LazyLock::new(|| {
        let script: String = MODULES.iter().flat_map(|module| without_imports(module)).collect();
        let styled = MARKUP.replace("<style></style>", &format!("<style>\n{}</style>", STYLES.concat()));
        styled.replace(r#"<script type="module">"#, &format!("<script type=\"module\">\n{script}"))
    });
    &PAGE
}

/// Writes the page with a profile in it, and with `base` for a comparison.
pub fn write(new: &Profile, base: Option<&Profile>, style: &Style, out: &mut dyn Write) -> Result<()> {
    let (before, after) = page().split_once(PROFILE_SLOT).unwrap_or_default();
    let mut out = BufWriter::new(out);
    write!(out, "{before}{PROFILE_SLOT}")?;
    json::write(new, base, style, &mut InScript(&mut out))?;
    out.write_all(after.as_bytes())?;
    Ok(out.flush()?)
}

/// The lines of a module without its `import` statements, which may span several lines.
fn without_imports(module: &str) -> impl Iterator<Item = &str> {
    let mut continues = false;
    module.split_inclusive('\n').filter(move |line| {
        let in_import = continues || line.starts_with("import ");
        continues = in_import && !line.trim_end().ends_with(';');
        !in_import
    })
}

/// Keeps JSON from ending or changing the script element that holds it. JSON has `<` only in strings, where an
/// escape means the same.
struct InScript<W>(W);

impl<W: Write> Write for InScript<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, piece) in bytes.split(|&byte| byte == b'<').enumerate() {
            if index > 0 {
                self.0.write_all(br"\u003c")?;
            }
            self.0.write_all(piece)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_embedded_profile_cannot_end_its_element() {
        let title = "</script><!--<script>";
        let mut bytes = Vec::new();
        write(&Profile::default(), None, &Style { title: title.into(), ..Style::default() }, &mut bytes).unwrap();
        let text = String::from_utf8(bytes).unwrap();
        let (embedded, _) = text.split_once(PROFILE_SLOT).unwrap().1.split_once('<').unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(embedded).unwrap()["title"], title);
        assert_eq!(text.replace(embedded, ""), page());
    }

    #[test]
    fn the_page_holds_every_file() {
        for folder in ["src", "styles"] {
            for file in std::fs::read_dir(format!("{}/web/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
                let path = file.unwrap().path();
                let text: String = without_imports(&std::fs::read_to_string(&path).unwrap()).collect();
                assert!(page().contains(&text), "{} is not listed in html.rs", path.display());
            }
        }
    }

    #[test]
    fn imports_of_several_lines_are_dropped() {
        let module = "// Top.\nimport {\n  a,\n} from \"./a.js\";\nimport { b } from \"./b.js\";\nimportant();\n";
        assert_eq!(without_imports(module).collect::<String>(), "// Top.\nimportant();\n");
    }
}
