//! `report --fail-above`.

use profiler_tests::Scratch;

#[test]
fn the_name_of_the_process_is_not_blamed() {
    let scratch = Scratch::new();
    scratch.write("old.folded", "app;main;serve 1000\n");
    scratch.write("new.folded", "app;main;serve 1000\napp;[unknown] 900\n");
    let outcome = scratch.try_sh("$PROFILER report --base old.folded new.folded --fail-above 10%");
    outcome.assert_failure(3, &["[unknown] grew by 900"]);
}

#[test]
fn only_growth_above_the_limit_and_beyond_noise_fails() {
    let scratch = Scratch::new();
    let stacks = |[parse, price, copied]: [u32; 3]| {
        let copies = ["a", "b", "c", "d"].map(|caller| format!("app;main;{caller};memcpy {copied}\n")).concat();
        format!("app;main;serve;parse;strtod {parse}\napp;main;serve;price {price}\n{copies}")
    };
    for (old, new, flags, code, said) in [
        ([400, 400, 50], [600, 400, 50], "10%", 3, "parse grew by 200, 20.00% of the base's total, which is above 10%"),
        ([400, 400, 50], [600, 400, 50], "'20.5 %'", 0, ""),
        (
            [400, 400, 50],
            [100, 410, 50],
            "0%",
            0,
            "price grew by 10, 1.00% of the base's total, which may be sampling noise",
        ),
        ([4, 4, 0], [7, 4, 0], "10", 0, "parse grew by 3, 37.50% of the base's total, which may be sampling noise"),
        ([400, 400, 50], [400, 400, 100], "10%", 3, "memcpy grew by 200"),
        ([400, 400, 50], [800, 800, 100], "10% --normalize", 0, ""),
        ([0, 0, 0], [800, 800, 100], "10%", 1, "the base has no samples"),
        ([400, 400, 50], [400, 400, 50], "0.1", 2, "give a percentage, such as 10%"),
    ] {
        scratch.write("old.folded", stacks(old));
        scratch.write("new.folded", stacks(new));
        let command = format!("$PROFILER report --base old.folded new.folded --fail-above {flags}");
        let outcome = scratch.try_sh(&command);
        outcome.assert_failure(code, &[said]);
        assert_eq!(outcome.stderr.matches(" grew by ").count(), said.matches(" grew by ").count(), "{outcome:#?}");
        assert_eq!(outcome.stdout.contains("self%"), code != 2, "{outcome:#?}");
        scratch.try_sh(&format!("exec > >(true); sleep 0.1; {command}")).assert_failure(code, &[said]);
    }
}
