//! Prints measurements as Markdown tables for the docs.

/// Prints a table's title and header. The first `text_columns` are aligned left.
pub fn head(title: &str, text_columns: usize, names: &[&str]) {
    println!("\n{title}\n\n| {} |", names.join(" | "));
    println!("|{}{}", "---|".repeat(text_columns), "--:|".repeat(names.len() - text_columns));
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

/// One figure over several runs.
pub struct Runs(Vec<f64>);

impl Runs {
    pub fn of<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Self {
        let mut values: Vec<f64> = runs.iter().map(figure).filter(|value| value.is_finite()).collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn median(&self) -> f64 {
        self.0.get(self.0.len() / 2).copied().unwrap_or(f64::NAN)
    }

    /// The median, or an empty string if the tool does not provide this figure.
    pub fn plain(&self, decimals: usize) -> String {
        if self.0.is_empty() { String::new() } else { format!("{:.decimals$}", self.median()) }
    }

    /// The median, and half the distance between the extremes.
    pub fn spread(&self, decimals: usize) -> String {
        match self.0[..] {
            [least, .., most] => format!("{} ±{:.decimals$}", self.plain(decimals), (most - least) / 2.0),
            _ => self.plain(decimals),
        }
    }
}

/// The ratio of a figure in two series of runs that took turns, or an empty string if one lacks the figure. It is the
/// geometric mean of each turn's ratio, in which slow changes of the machine's speed cancel, ± its 95% confidence.
pub fn ratio<T>(ours: &[T], theirs: &[T], figure: impl Fn(&T) -> f64) -> String {
    /// Student's t for 1, 2, … degrees of freedom. The last is a little too large for any more.
    const T_VALUES: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];
    let logs = ours.iter().zip(theirs).map(|(our, their)| (figure(our) / figure(their)).ln());
    let logs: Vec<f64> = logs.filter(|log| log.is_finite()).collect();
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    match logs.len() {
        0 => String::new(),
        1 => format!("{:.2}", mean.exp()),
        length => {
            let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
            let margin = T_VALUES[(length - 2).min(T_VALUES.len() - 1)] * (variance / count).sqrt();
            format!("{:.2} ±{:.2}", mean.exp(), mean.exp() * margin.sinh())
        }
    }
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * part / whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_exact_however_the_machines_speed_changes_between_turns() {
        assert_eq!(ratio(&[1.0, 10.0, 3.0], &[2.0, 20.0, 6.0], |it| *it), "0.50 ±0.00");
        assert_eq!(ratio(&[1.0], &[f64::NAN], |it| *it), "");
        // The logarithms are 0 and ±0.1, so the margin is 4.30 × 0.1 / √3.
        assert_eq!(ratio(&[1.0, 0.1_f64.exp(), (-0.1_f64).exp()], &[1.0; 3], |it| *it), "1.00 ±0.25");
    }
}
