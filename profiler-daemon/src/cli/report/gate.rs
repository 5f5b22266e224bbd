//! `--fail-above`: fails a CI job when a function got slower.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::{
    cli::warning::warn,
    profile::{Profile, Scale, difference, top},
};

const EXIT_GROWN: u8 = 3;

/// `10%` as 0.1. A bare number below 1 could be a share or a percentage.
pub fn share(text: &str) -> Result<f64, &'static str> {
    let (number, has_sign) = text.trim().strip_suffix('%').map_or((text, false), |number| (number, true));
    let percent = number.trim().replace(',', ".").parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
    percent
        .filter(|it| has_sign || *it > 1.0 || *it == 0.0)
        .map(|it| it / 100.0)
        .ok_or("give a percentage, such as 10% or 0.5%")
}

/// `base_scale` is the factor by which `base` was scaled.
pub fn judge(base: &Profile, new: &Profile, limit: f64, base_scale: f64) -> Result<ExitCode> {
    for (profile, side) in [(base, "the base"), (new, "the new profile")] {
        ensure!(profile.total(profile.default_value) > 0, "--fail-above has nothing to judge: {side} has no samples");
    }
    let change = difference(base, new)?;
    let scale = Scale::of(&change);
    let grown = top::grown(&change, limit * scale.total as f64, base_scale);
    let percent = (limit * 1e6).round() / 1e4;
    for top::Growth { function, amount, is_beyond_noise } in &grown {
        let verdict = match is_beyond_noise {
            true => format!("which is above {percent}%"),
            false => "which may be sampling noise; record for longer to tell".into(),
        };
        warn(&format!(
            "{function} grew by {}, {} of the base's total, {verdict}",
            scale.value(*amount),
            scale.share(*amount)
        ));
    }
    Ok(if grown.iter().any(|growth| growth.is_beyond_noise) { EXIT_GROWN.into() } else { ExitCode::SUCCESS })
}
