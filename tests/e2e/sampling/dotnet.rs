//! .NET frames with no flag. With the feature `full`, most tests run on every version.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Mutex};

use profiler_tests::{Chain, Folded, Recording, Scratch, conda_environment, wait_until};

const SHARE: f64 = 0.95;
const ROOT: &str = "__libc_start_main.* > ... > coreclr_execute_assembly > ... > Shop.Shapes.Main > Shop.Shapes.Repeat";
const CHAIN: &str = "Shop.Shapes.Repeat > Shop.Shapes.Outer > Shop.Shapes.Middle > Shop.Shapes.Hot";

const FILES: [&str; 3] = ["shapes.dll", "shapes.pdb", "shapes.runtimeconfig.json"];

/// The contents of [`FILES`] for each SDK, since the compiler takes as long as a test.
static BUILT: Mutex<BTreeMap<PathBuf, [Vec<u8>; 3]>> = Mutex::new(BTreeMap::new());

/// One version's SDK, and a folder with `shapes.dll`.
struct Sdk {
    root: PathBuf,
    scratch: Scratch,
}

impl Sdk {
    fn new(environment: &str) -> Self {
        println!("{environment}");
        let sdk = Self { root: conda_environment(environment).join("lib/dotnet"), scratch: Scratch::new() };
        let mut built = BUILT.lock().unwrap();
        let contents = built.entry(sdk.root.clone()).or_insert_with(|| {
            sdk.scratch.sh(&sdk.script("$PROGRAMS/runtimes/dotnet/build.sh $ROOT shapes Shapes.cs"));
            FILES.map(|name| fs::read(sdk.scratch.join(name)).unwrap())
        });
        FILES.iter().zip(contents).for_each(|(name, bytes)| drop(sdk.scratch.write(name, bytes)));
        sdk
    }

    fn newest() -> Self {
        Self::new("dotnet")
    }

    fn each() -> impl Iterator<Item = Self> {
        let count = if cfg!(feature = "full") { 3 } else { 1 };
        ["dotnet", "dotnet-9", "dotnet-8"].into_iter().take(count).map(Self::new)
    }

    /// Sets `$ROOT`, and the runtime's folder in `$RUNTIME`.
    fn script(&self, commands: &str) -> String {
        format!("ROOT={}; RUNTIME=$(echo $ROOT/shared/Microsoft.NETCore.App/*); {commands}", self.root.display())
    }

    fn record(&self, args: &[&str], commands: &str) -> Recording {
        println!("{commands}");
        self.scratch.record(args, &self.script(commands))
    }
}

/// The stacks that are not those of the runtime's own threads.
fn managed(profile: &Folded, comm: &str) -> Folded {
    profile.of(comm).filter(|stack| ["_[j]", "[unknown]", "[truncated]"].iter().any(|mark| stack.contains(mark)))
}

/// `calls` are methods of `Shop.Shapes`, or other steps of a chain.
fn chain(calls: &str) -> String {
    let is_method = |step: &str| step.starts_with(char::is_uppercase) && step.chars().all(char::is_alphanumeric);
    let steps =
        calls.split(" > ").map(|step| if is_method(step) { format!("Shop.Shapes.{step}") } else { step.into() });
    steps.collect::<Vec<_>>().join(" > ")
}

/// Asserts that the samples in `leaf` came there by one of `paths`, each of which goes on from `Repeat`.
#[track_caller]
fn assert_paths(stacks: &Folded, leaf: &str, paths: &[&str]) {
    let right: Vec<_> = paths.iter().map(|path| Chain::new(&format!("{ROOT} > {}", chain(path)))).collect();
    let in_leaf = stacks.holding(&chain(leaf));
    let wrong = in_leaf.filter(|stack| !right.iter().any(|path| path.is_in(stack)));
    assert!(in_leaf.total() > 0 && wrong.total() * 100 <= in_leaf.total(), "{leaf}:\n{wrong}\nof\n{stacks}");
}

#[test]
fn frames_of_every_shape_neither_lose_nor_invent_a_caller() {
    for sdk in Sdk::each() {
        // By default, code starts unoptimized. Without tiers it has no frame pointer from the start.
        for (variables, scenarios) in [
            ("", "chain replaced handlers generics native library"),
            ("DOTNET_TieredCompilation=0 DOTNET_ReadyToRun=0", "calls stubs"),
        ] {
            let recording = sdk.record(&[], &format!("{variables} $ROOT/dotnet exec shapes.dll 600 {scenarios}"));
            for scenario in scenarios.split(' ') {
                let stacks = managed(&recording, scenario);
                stacks.assert_share("coreclr_execute_assembly > ... > Shop.Shapes.Main", SHARE);
                assert!(stacks.share(r"\[unknown\]") < 1.0 - SHARE, "{stacks}");
                check_scenario(scenario, &stacks);
            }
        }
    }
}

fn check_scenario(scenario: &str, stacks: &Folded) {
    let paths = |leaf, paths: &[&str]| assert_paths(stacks, leaf, paths);
    match scenario {
        "chain" => stacks.assert_share(&format!("{ROOT} > {}", chain("Outer > Middle > Hot")), SHARE),
        "replaced" => paths("Hot", &["Replaced > Hot", "Replaced > Finish > Hot"]),
        "handlers" => paths("Hot", &["Handlers > Hot"]),
        "generics" => {
            let pair = r"System.Collections.Generic.KeyValuePair`2\[System.Int32,System.Int64\]";
            paths("Hot", &[&format!(r"Shop.Shapes\+Cart`1\+Item`1\[System.__Canon,{pair}\].Total > Hot")]);
        }
        "native" => paths("Hot", &["Sort > ... > .*qsort.* > ... > Compare > Hot"]),
        "library" => stacks.assert_share(r"Shop.Shapes.Library > ... > .*\[System.__Canon\].IntroSort", 0.1),
        "calls" => {
            paths("Allocates", &["Calls > Allocates"]);
            paths("Saves", &["Calls > Allocates > Saves"]);
            paths("Small", &["Calls > Allocates > Saves > Small"]);
            paths("Leaf", &["Calls > Allocates > Saves > Small > Leaf"]);
        }
        "stubs" => {
            paths(r"Shop.Shapes.Stubs > ... > \[stub\]", &[r"Stubs > \[stub\]", r"Stubs > .*StelemRef.* > \[stub\]"]);
            paths("JIT_WriteBarrier", &["Stubs > JIT_WriteBarrier", "Stubs > .*StelemRef.* > JIT_WriteBarrier"]);
            stacks.assert_absent(r"Shop.Shapes.Repeat > JIT_WriteBarrier");
        }
        _ => unreachable!(),
    }
}

#[test]
fn code_that_is_freed_lends_its_name_to_no_other() {
    for sdk in Sdk::each() {
        let recording = sdk.record(&[], "$ROOT/dotnet exec shapes.dll 900 chain dynamic collectible");
        for (scenario, class) in [("dynamic", "dynamicClass"), ("collectible", "Shop.Shapes")] {
            let stacks = managed(&recording, scenario);
            stacks.assert_share(&format!(r"{class}.Work\d > Shop.Shapes.Mark\d"), 0.1);
            for digit in 0..3 {
                stacks.assert_absent(&format!(".*Work{digit} > Shop.Shapes.Mark[^{digit}]"));
            }
        }
    }
}

#[test]
fn lines_come_from_the_pdb_of_the_same_build() {
    let source = include_str!("../../programs/runtimes/dotnet/Shapes.cs");
    let line = |name| source.lines().position(|line| line.ends_with(&format!("the line in {name}"))).unwrap() + 1;
    let calls = ["Outer", "Middle", "Hot"].map(|name| format!(r"Shop.Shapes.{name} \(/src/Shapes.cs:{}\)", line(name)));
    for sdk in Sdk::each() {
        let record = || managed(&sdk.record(&["--show-line"], "$ROOT/dotnet exec shapes.dll 400 chain"), "chain");
        record().assert_share(&calls.join(" > "), 0.9);
        // The ID starts the first stream, whose offset is in the first header.
        let mut pdb = fs::read(sdk.scratch.join("shapes.pdb")).unwrap();
        let id = usize::from(pdb[32]);
        pdb[id] ^= 1;
        sdk.scratch.write("shapes.pdb", pdb);
        record().assert_share(CHAIN, 0.9);
    }
}

#[test]
fn a_process_that_was_there_first_in_a_container_is_walked_in_the_kernel() {
    let sdk = Sdk::newest();
    // A self-contained program: the runtime lies beside it, in a folder of any name.
    let inside = "mount -t tmpfs none /mnt; cp $1/* $2/host/fxr/*/* shapes.dll app/* /mnt; chmod -R a+rX /mnt
        cd /; exec setpriv --reuid 4242 /mnt/shapes 600000 chain";
    sdk.scratch.sh(&sdk.script(&format!(
        r#"mkdir app; {SELF_CONTAINED} >app/shapes.runtimeconfig.json
        perl -0777 -pe 's/c3ab8ff13720e8ad[0-9a-f]{{48}}/pack "a64", "shapes.dll"/e' {HOSTS}/apphost >app/shapes
        chmod +x app/shapes"#
    )));
    let script = format!("exec unshare --pid --kill-child --mount-proc sh -ec '{inside}' sh $RUNTIME $ROOT");
    let container = sdk.scratch.spawn(&sdk.script(&script));
    let pid = container.pid();
    wait_until("the program to start", || sdk.scratch.sh(&format!("ps -o comm= --ppid {pid} || true")) == "chain\n");
    let args = format!("record --pid {pid} --duration 3s -F 97 --stats stats -o out.folded");
    assert!(sdk.scratch.profilerd(&args.split(' ').collect::<Vec<_>>()).status.success());
    managed(&Folded::parse(&sdk.scratch.read("out.folded")), "chain").assert_share(ROOT, 0.99);
    let metrics = sdk.scratch.metrics("stats");
    assert!(metrics.sum("profilerd_stack_copies_total") < metrics.sum("profilerd_samples_total") * 0.8, "{metrics:?}");
}

const HOSTS: &str = "$ROOT/packs/Microsoft.NETCore.App.Host.*/*/runtimes/*/native";
const SELF_CONTAINED: &str = r#"echo '{"runtimeOptions": {
    "includedFrameworks": [{"name": "Microsoft.NETCore.App", "version": "10.0.0"}],
    "configProperties": {"System.Globalization.Invariant": true}}}'"#;

#[test]
fn a_single_file_program_has_its_precompiled_code_named() {
    let sdk = Sdk::newest();
    sdk.scratch.sh(&sdk.script(&format!(
        "cp $ROOT/sdk/*/Microsoft.NET.HostModel.dll .
        $PROGRAMS/runtimes/dotnet/build.sh $ROOT bundle Bundle.cs -r:Microsoft.NET.HostModel.dll
        mkdir parts; cp $RUNTIME/*.dll shapes.dll parts; {SELF_CONTAINED} >parts/shapes.runtimeconfig.json
        $ROOT/dotnet exec bundle.dll {HOSTS}/singlefilehost parts app"
    )));
    // Without tiers, precompiled code is never replaced.
    let stacks = managed(&sdk.record(&[], "DOTNET_TieredCompilation=0 app/shapes 500 library"), "library");
    stacks.assert_share("__libc_start_main.* > ... > Shop.Shapes.Main", SHARE);
    stacks.assert_share("Shop.Shapes.Library > System.*", 0.8);
}

#[test]
fn a_wait_has_its_managed_frames() {
    let waits = Sdk::newest().record(&["--off-cpu"], "$ROOT/dotnet exec shapes.dll 1 nap").of("nap");
    let chain = format!("{ROOT} > Shop.Shapes.Nap > System.Threading.Thread.Sleep > ... > __schedule");
    assert!(waits.count(&chain) >= 300_000, "{waits}");
}

#[test]
fn an_unknown_version_keeps_its_perf_map_and_gets_one_hint() {
    let sdk = Sdk::newest();
    sdk.scratch
        .sh(&sdk.script(r"perl -pe 's/\@\(#\)Version 10/\@(#)Version 99/g' $RUNTIME/libcoreclr.so >libcoreclr.so"));
    let inside = "mount --bind libcoreclr.so $0/libcoreclr.so; mount -t tmpfs none /mnt; cp shapes.* /mnt; cd /mnt
        mount -t tmpfs none /tmp; exec $1/dotnet exec shapes.dll 500 chain";
    // The perf map alone, and the jitdump alone.
    for setting in ["3", "2 DOTNET_PerfMapStubGranularity=4"] {
        let script = format!("DOTNET_PerfMapEnabled={setting} unshare --mount sh -ec '{inside}' $RUNTIME $ROOT");
        let recording = sdk.record(&[], &format!("export DOTNET_TieredCompilation=0; {script}"));
        managed(&recording, "chain").assert_share("coreclr_execute_assembly > ... > Shop.Shapes.Hot", 0.8);
        assert_eq!(recording.stderr.matches(".NET 99 is not supported").count(), 1, "{}", recording.stderr);
    }
}

#[cfg(feature = "full")]
#[test]
fn the_compiler_has_the_names_of_its_perf_map() {
    for sdk in Sdk::each() {
        let class =
            |index| format!("class C{index} {{ int F(int[] all) => all.GroupBy(x => (x, {index})).Count(); }}\n");
        sdk.scratch.write("Many.cs", format!("using System.Linq;\n{}", (0..1000).map(class).collect::<String>()));
        let compile = "$ROOT/dotnet exec $ROOT/sdk/*/Roslyn/bincore/csc.dll -target:library Many.cs \
            $(printf -- '-r:%s ' $ROOT/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll)";
        // The files go to a folder in which profilerd does not look. Only the jitdump has precompiled methods.
        let variables = "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_PerfMapEnabled=1 \
            DOTNET_PerfMapStubGranularity=4 DOTNET_PerfMapJitDumpPath=$PWD";
        let recording = sdk.record(&["-F", "199"], &format!("{variables} {compile}"));
        let stacks = recording.filter(|stack| !stack.starts_with("bash;") && !profiler_tests::is_kernel_only(stack));
        stacks.assert_share("_start|__libc_start_main.*|start_thread", 0.99);
        let listed = sdk.scratch.sh(r"strings jit-*.dump | sed -nE 's/.* \[[^] ]+\] ([^ ]*)::([^(]*)\(.*/\1.\2_[j]/p'");
        // The jitdump lacks precompiled P/Invoke methods, so their names come from reflection.
        let imports = "$PROGRAMS/runtimes/dotnet/build.sh $ROOT imports Imports.cs && $ROOT/dotnet imports.dll";
        let imports = sdk.scratch.sh(&sdk.script(&format!("{imports} | sed 's/$/_[j]/'")));
        assert!(imports.contains("System.ModuleHandle.ResolveType_[j]\n"), "{imports}");
        let listed: std::collections::HashSet<_> =
            listed.lines().chain(imports.lines()).chain(["[stub]_[j]", "JIT_WriteBarrier_[j]"]).collect();
        let frames = || stacks.stacks.iter().flat_map(|(stack, _)| stack.split(';'));
        let named: Vec<_> = frames().filter(|frame| frame.ends_with("_[j]")).collect();
        assert!(named.len() > 1000 && frames().filter(|frame| *frame == "[unknown]").count() * 50 < named.len());
        assert_eq!(named.iter().find(|name| !listed.contains(*name)), None);
    }
}
