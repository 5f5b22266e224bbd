//! Preparing an answer for a format, within the memory that is available.

use super::{Answer, Error, time};
use crate::{
    export,
    memory::headroom::{self, Claim},
    profile::{BytesPerItem, Detail, Format, Frames, Profile, RowChoice, Style},
};

/// How an answer is written.
pub struct View {
    pub format: Format,
    pub detail: Detail,
    pub frames: Frames,
    /// The name of the value to show, if it is not the type's default.
    pub sample_type: Option<String>,
    pub rows: RowChoice,
    pub max_rows: Option<usize>,
    /// See [`Style::binary`].
    pub binary: Option<String>,
    pub is_for_pyroscope: bool,
}

impl View {
    /// Shortens the answers until two thirds of the claim are enough to write them. The rest is for the output.
    pub fn prepare<const N: usize>(&self, mut answers: [Answer; N], claim: &Claim) -> Result<[Answer; N], Error> {
        let max_bytes = claim.bytes() / 3 * 2 / N;
        for answer in &mut answers {
            if let Some(name) = &self.sample_type {
                answer.profile.choose_value(name).map_err(|cause| Error::invalid("sample_type", cause))?;
            }
            answer.profile = std::mem::take(&mut answer.profile).with_frames(self.frames);
            if let Some(shortened) = answer.profile.shortened_to(BytesPerItem::of(self.format, self.detail), max_bytes)
            {
                (answer.profile, answer.was_memory_limited) = (shortened, true);
            }
            if self.is_for_pyroscope {
                answer.profile = export::for_pyroscope(std::mem::take(&mut answer.profile));
            }
        }
        if answers.iter().any(|answer| answer.was_memory_limited) {
            headroom::count_dropped_detail("answer");
        }
        Ok(answers)
    }

    /// For `profiles`, of which a second is the base.
    pub fn style(&self, profiles: &[&Profile]) -> Result<Style, Error> {
        let parameter = if matches!(self.rows, RowChoice::Label(_)) { "by" } else { "callers" };
        let rows =
            self.rows.rows(profiles, self.detail).map_err(|cause| Error::invalid(parameter, cause.to_string()))?;
        let title = Vec::from_iter(profiles.iter().map(|profile| time::ends(profile).join(" to "))).join(" against ");
        Ok(Style { detail: self.detail, title, max_rows: self.max_rows, rows, binary: self.binary.clone() })
    }
}
