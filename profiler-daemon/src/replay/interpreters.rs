use super::{player::Replay, tests::assert_share};
use crate::{profile::FrameKind, runtimes::RUNTIMES};

#[test]
fn each_interpreter() {
    for (name, frame_type, calls) in [
        ("ruby", "ruby", "_start > ... > <main> > ... > Shop::Cart#sorted > Enumerable#sort_by > ... > Object#spin"),
        ("php", "php", r"_start > ... > \{main\} > ... > Shop.callback > array_map > Shop.Cart::price > Shop.spin"),
        ("perl", "perl", "_start > ... > <main> > ... > main::callback > ... > main::__ANON__ > main::spin"),
        ("erlang", "beam", "init:do_boot/3 > ... > shapes:outer/0 > shapes:middle/0 > shapes:spin/2"),
        ("lua", "lua", r"lua_pcallk > ... > <main> > run > shape > resume > <function:\d+> > produce > spin"),
        ("luajit", "luajit", r"lua_pcall > ... > <main> > run > shape > resume > <function:\d+> > produce > spin"),
    ] {
        println!("{name}");
        let mut replayed = Replay::load(name).run(RUNTIMES);
        let mut frames = replayed.profile.frames.iter().filter(|frame| frame.kind == FrameKind::Interpreted);
        assert!(frames.all(|frame| frame.runtime.0 == Some(frame_type)));
        replayed.stacks.retain(|(stack, _)| stack.starts_with("steady;"));
        assert_share(&replayed, calls, 0.85);
    }
}
